"""Finds the JSON in an answer, and has json_repair mend it within a bound on the work.

json_repair takes quadratic time on some loops. The bound is counted in characters and never in
seconds, so an answer scores the same on every machine.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

_FENCE = re.compile(r"```[A-Za-z0-9]*[ \t]*\r?\n")
_OPENER = re.compile(r"[\[{]")
_BRACKET = re.compile(r"[\[\]{}()]")
_BETWEEN_OBJECTS = re.compile(r"""(?<=\})[\s,]*+(?=\{\s*+["']?\w++["']?\s*+:)""")
_BETWEEN_BOXES = re.compile(r"(?<=\])[\s,]*+(?=\[\s*+[\"']?-?\d)")
_DECODER = json.JSONDecoder()

_WINDOW = 2000
_DEPTH = 64
# In the units of `_cost`, of which json_repair needs about a second for 1e8 at its worst.
_PIECE_COST = 100_000_000
_ANSWER_COST = 500_000_000


@dataclass(frozen=True)
class Found:
    sound: list[Any]
    """The top-level values that were valid JSON."""
    mended: list[Any]
    broken: bool = False
    too_broken: bool = False
    """Mending it all would have passed the bound."""

    @property
    def values(self) -> list[Any]:
        return self.sound + self.mended


def unfence(answer: str) -> str:
    """Return the inside of the first code fence, closed or not, or else the whole answer."""
    fence = _FENCE.search(answer)
    return answer[fence.end() :].partition("```")[0] if fence else answer


def find_json(body: str) -> Found:
    """Decode the top-level lists and objects, skipping the text around them."""
    sound: list[Any] = []
    position = 0
    while opener := _OPENER.search(body, position):
        try:
            value, position = _DECODER.raw_decode(body, opener.start())
        except (ValueError, RecursionError):
            mended = _mend(body[opener.start() :])
            return Found(sound, mended or [], broken=True, too_broken=mended is None)
        sound.append(value)
    return Found(sound, [])


def _mend(text: str) -> list[Any] | None:
    if _affordable(text) == text:
        return [_repair(text)]
    values = []
    spent = 0
    for window in _windows(text):
        try:
            values.append(json.loads(f"{window}]"))
            continue
        except (ValueError, RecursionError):
            pass
        window = _affordable(window)  # Of one item that runs on and on, the start will do.
        spent += _cost(window)
        if spent > _ANSWER_COST:
            return None
        values.append(_repair(window))
    return values


def _windows(text: str) -> Iterator[str]:
    """Cut a long list between its items, into lists that are left open."""
    between = _BETWEEN_OBJECTS if _BETWEEN_OBJECTS.search(text) else _BETWEEN_BOXES
    start = 0
    opening = "[" if between is _BETWEEN_OBJECTS and text.startswith("{") else ""
    gaps = [gap.span() for gap in between.finditer(text)]
    for (end, resume), (following, _) in pairwise([*gaps, (len(text), 0)]):
        if following - start > _WINDOW:
            yield opening + text[start:end]
            start, opening = resume, "["
    yield opening + text[start:]


def _cost(text: str) -> int:
    """At each quote or opening bracket, json_repair may look ahead to the end."""
    return len(text) * (300 + sum(map(text.count, "\"'“”[{(")))


def _affordable(text: str) -> str:
    """Return as much of the text's start as json_repair can be given at once."""
    while _cost(text) > _PIECE_COST:
        text = text[: len(text) * 3 // 4]
    depth = 0
    for bracket in _BRACKET.finditer(text):
        depth = depth + 1 if bracket[0] in "[{(" else max(depth - 1, 0)
        if depth > _DEPTH:
            return text[: bracket.start()]
    return text


def _repair(text: str) -> Any:
    import json_repair

    try:
        return json_repair.loads(text, skip_json_loads=True)
    except Exception:  # Its heuristics meet input that nobody foresaw: that answer is unusable.
        return None
