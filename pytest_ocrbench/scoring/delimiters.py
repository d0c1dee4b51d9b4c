"""Finds text between delimiters in linear time, however many of them are never closed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Delimited(NamedTuple):
    start: int
    end: int
    opening: str
    body: str


class Closers:
    """Looks for closing delimiters from rising positions, and remembers what it found."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._next: dict[str, int] = {}

    def find(self, closing: str, start: int) -> int:
        """Return -1 if there is none."""
        known = self._next.get(closing)
        if known is None or 0 <= known < start:
            known = self._next[closing] = self._text.find(closing, start)
        return known


def delimited(text: str, pairs: Mapping[str, str], least: int = 0) -> Iterator[Delimited]:
    """Yield the shortest matches from left to right, with bodies of at least `least` characters.

    `pairs` has each opening's closing. Where several fit, the first of them wins.
    """
    openings = re.compile("|".join(map(re.escape, pairs)))
    closers, at = Closers(text), 0
    while found := openings.search(text, at):
        start, at = found.start(), found.start() + 1
        for opening, closing in pairs.items():
            first = start + len(opening)
            if (
                text.startswith(opening, start)
                and (end := closers.find(closing, first + least)) > 0
            ):
                at = end + len(closing)
                yield Delimited(start, at, opening, text[first:end])
                break


def cut_out(text: str, found: list[Delimited], blank: bool = False) -> str:
    """Remove the matches, or overwrite them with spaces."""
    pieces: list[str] = []
    at = 0
    for one in found:
        pieces += text[at : one.start], " " * (one.end - one.start) * blank
        at = one.end
    return "".join(pieces) + text[at:]
