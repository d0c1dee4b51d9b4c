"""How a test process asks the controller: by a call, or over xdist's own channel."""

from __future__ import annotations

import pickle
import queue
from collections.abc import Callable
from typing import Any, Protocol

from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.records import Result

Reply = Callable[[Any], None]
Serve = Callable[[str, tuple[Any, ...], Reply], None]


class Link(Protocol):
    def call(self, what: str, *arguments: Any) -> Any: ...

    def pack(self, benchmark: str, result: Result) -> object:
        """Put a result in a form that can travel on a test's report."""


def unpack(packed: Any) -> tuple[str, Result]:
    name, result = pickle.loads(packed) if isinstance(packed, bytes) else packed
    return name, result


def _unwrap(answer: Any) -> Any:
    if isinstance(answer, OcrbenchError):
        raise answer
    return answer


class DirectLink:
    def __init__(self, serve: Serve) -> None:
        self._serve = serve

    def call(self, what: str, *arguments: Any) -> Any:
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._serve(what, arguments, answers.put)
        return _unwrap(answers.get())

    def pack(self, benchmark: str, result: Result) -> object:
        return benchmark, result


class ChannelLink:
    """Pickles, because execnet aborts the run on a lone surrogate or a NumPy number."""

    def __init__(self, channel: Any) -> None:
        self._channel, self._calls = channel, 0

    def call(self, what: str, *arguments: Any) -> Any:
        self._calls += 1
        self._channel.send(pickle.dumps((self._calls, what, arguments)))
        while True:
            # An answer to a call that a time-out broke off must not pass for this one's.
            number, answer = pickle.loads(self._channel.receive())
            if number == self._calls:
                return _unwrap(answer)

    def pack(self, benchmark: str, result: Result) -> object:
        return pickle.dumps((benchmark, result))


def listen(channel: Any, serve: Serve) -> None:
    """Serve a worker's ChannelLink. `serve` runs on execnet's thread and must not block."""

    def received(data: bytes) -> None:
        number, what, arguments = pickle.loads(data)

        def reply(answer: Any) -> None:
            try:
                channel.send(pickle.dumps((number, answer)))
            except OSError:
                return  # The worker died, which xdist reports.

        serve(what, arguments, reply)

    channel.setcallback(received)
