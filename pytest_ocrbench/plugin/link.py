"""How a worker calls the controller, over xdist's own channel.

Messages are pickled, because execnet aborts the run on a lone surrogate or a NumPy number.
"""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any

from pytest_ocrbench.errors import OcrbenchError

Link = Callable[..., Any]
"""`Controller.call`, or a worker's way to it."""


class ChannelLink:
    def __init__(self, channel: Any) -> None:
        self._channel, self._calls = channel, 0

    def __call__(self, *call: Any) -> Any:
        self._calls += 1
        self._channel.send(pickle.dumps((self._calls, call)))
        number, answer = 0, None
        # An answer to a call that a time-out broke off must not pass for this one's.
        while number != self._calls:
            number, answer = pickle.loads(self._channel.receive())
        if isinstance(answer, OcrbenchError):
            raise answer
        return answer


def listen(channel: Any, link: Link) -> None:
    """Serve a worker's ChannelLink. Each call gets a thread, since execnet's must not wait."""

    def serve(data: bytes) -> None:
        number, call = pickle.loads(data)
        try:
            reply = pickle.dumps((number, link(*call)))
        except OcrbenchError as error:
            reply = pickle.dumps((number, error))
        except BaseException:  # Here nobody would see it, and the worker would wait for ever.
            reply = pickle.dumps((number, OcrbenchError(traceback.format_exc())))
        with suppress(OSError):  # The worker died, which xdist reports.
            channel.send(reply)

    channel.setcallback(lambda data: Thread(target=serve, args=[data], daemon=True).start())
