"""Tells an answer that ends in a loop, without looking at what the page says."""

from __future__ import annotations

_SHORTEST = 600
_PROBE = 100
_LEAST_TIMES = 8


def runs_away(answer: str, gold: str = "") -> bool:
    """This also sees a loop of markup, such as empty cells, which leaves no trace in the text."""
    answer = "".join(answer[-40_000:].split())
    period = len(answer) - _PROBE - answer.rfind(answer[-_PROBE:], 0, len(answer) - 1)
    length = max(_SHORTEST, _LEAST_TIMES * period)
    if len(answer) < length:
        return False
    tail = answer[-length:]
    return tail[period:] == tail[:-period] and tail not in "".join(gold.split())
