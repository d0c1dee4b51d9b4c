"""Tells an answer that ends in a loop, without looking at what the page says."""

from __future__ import annotations

import re

_SHORTEST_TEXT = 100
_SHORTEST_MARKUP = 600
"""A real page may well end in empty cells or a dotted line."""
_SHORTEST_IN_A_CLOSED_TABLE = 5000
"""A converter closes the table that a model never finished."""
_PROBE = 100
_LEAST_TIMES = 8
_MARKUP = re.compile(r"<[^<>]*+>|[-|_.=*…\\\s]")


def runs_away(answer: str, gold: str = "") -> bool:
    """This also sees a loop of markup, such as empty cells, which leaves no trace in the text."""
    answer = answer[-40_000:]
    if (tail := _loop_at_the_end(_MARKUP.sub("", answer), _SHORTEST_TEXT)) is not None:
        return tail not in _MARKUP.sub("", gold)
    markup = "".join(answer.split())
    if markup.endswith("</table>"):
        tail = _loop_at_the_end(markup[:-_PROBE], _SHORTEST_IN_A_CLOSED_TABLE)
    else:
        tail = _loop_at_the_end(markup, _SHORTEST_MARKUP)
    return tail is not None and tail not in "".join(gold.split())


def _loop_at_the_end(text: str, shortest: int) -> str | None:
    probe = text[-min(_PROBE, shortest // 2) :]
    period = len(text) - len(probe) - text.rfind(probe, 0, len(text) - 1)
    length = max(shortest, _LEAST_TIMES * period)
    tail = text[-length:]
    return tail if len(text) >= length and tail[period:] == tail[:-period] else None
