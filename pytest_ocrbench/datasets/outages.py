"""Repeats a request to the hub through an outage. What waiting won't mend fails at once."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

_LONGEST_OUTAGE = 90.0
_PASSING = (408, 429, 500, 502, 503, 504)
# By name, because huggingface_hub 1 and 2 use different HTTP libraries.
_NETWORK_FAULTS = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
_LASTING = re.compile(r"CERTIFICATE_VERIFY_FAILED|^40[37] ")
_SAME_OUTAGE = 30.0
_given_up: dict[str, float] = {}
"""When each hub was last found unreachable. The next data set doesn't wait all over again."""


def wait(seconds: float, abandoned: threading.Event) -> bool:
    """Return False as soon as nobody needs the answer any more."""
    return not abandoned.wait(seconds)


def patiently(
    request: Callable[[], T],
    pauses: Sequence[float],
    progress: Callable[[str], None],
    abandoned: threading.Event,
) -> T:
    """Raise the request's last error once the pauses are used up, or the outage is too long."""
    from huggingface_hub import constants, errors

    hub, began = constants.ENDPOINT, None
    is_known_down = hub in _given_up and monotonic() - _given_up[hub] < _SAME_OUTAGE
    remaining = iter(pauses)
    while True:
        try:
            answer = request()
        except errors.HTTPError as error:  # type: ignore[attr-defined]
            unreachable = _is_network_fault(error)
            busy = (
                isinstance(error, errors.HfHubHTTPError) and error.response.status_code in _PASSING
            )
            if not (unreachable or busy):
                raise
            began = monotonic() if began is None else began
            lasted, pause = monotonic() - began, next(remaining, None)
            if pause is None or lasted > _LONGEST_OUTAGE or (unreachable and is_known_down):
                if unreachable:
                    _given_up[hub] = monotonic()
                raise
            progress(f"no answer from {hub} for {lasted:.0f} s; trying again")
            if not wait(pause, abandoned):
                raise
        else:
            _given_up.pop(hub, None)
            return answer


def _is_network_fault(error: Exception) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & _NETWORK_FAULTS) and not _LASTING.search(str(error))
