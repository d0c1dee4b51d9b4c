"""olmOCR-Bench's math test: does one of an answer's formulas, once rendered, hold the test's?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.suites.olmocr.katex import render
from pytest_ocrbench.suites.olmocr.layout import Glyph

MOST_RENDERED = 100_000
"""Characters of an answer's formulas. Later ones can only match exactly."""
_MOST_STEPS = 200_000
_IN_LINE = 5.0

Neighbours = list[int | None]
"""The glyph above, below, to the left and to the right."""


def has_formula(math: str, candidates: Sequence[str]) -> bool:
    if math in candidates:
        return True
    if not candidates or (wanted := render(math)) is None:
        return False
    room = MOST_RENDERED
    for candidate in candidates:
        room -= len(candidate)
        found = render(candidate) if room >= 0 else None
        if found and (wanted.mathml in found.mathml or _maps_onto(wanted.glyphs, found.glyphs)):
            return True
    return False


def check_engine() -> None:
    """Raise InputError unless a right formula passes by its layout alone, and a wrong one fails."""
    right, wrong = r"\left(\frac{a}{b}\right)^2", r"(\frac{b}{a})^2"
    if not has_formula(r"\frac{\mathrm a}{b}", [right]) or has_formula(r"\frac{a}{b}", [wrong]):
        raise InputError(
            'KaTeX gives a wrong verdict on a known formula. Install the "math" extra again.'
        )


class _Layout:
    def __init__(self, glyphs: Sequence[Glyph]) -> None:
        self.characters = [glyph.character for glyph in glyphs]
        self._x, self._y = np.array([g.x for g in glyphs]), np.array([g.y for g in glyphs])
        self.neighbours = cache(self._neighbours)

    def _neighbours(self, glyph: int) -> Neighbours:
        across, down = self._x - self._x[glyph], self._y - self._y[glyph]
        found: Neighbours = []
        for along, aside in (-down, across), (down, across), (-across, down), (across, down):
            distances = np.where((along > 0) & (np.abs(aside) <= _IN_LINE), along, np.inf)
            nearest = int(distances.argmin())
            found.append(nearest if distances[nearest] < np.inf else None)
        return found


def _maps_onto(wanted: Sequence[Glyph], found: Sequence[Glyph]) -> bool:
    """Search for a mapping of the test's glyphs that keeps their neighbours, by backtracking."""
    if Counter(g.character for g in wanted) - Counter(g.character for g in found):
        return False
    test, answer = _Layout(wanted), _Layout(found)
    places: dict[str, list[int]] = {}
    for place, character in enumerate(answer.characters):
        places.setdefault(character, []).append(place)

    def fits(glyph: int, image: int) -> bool:
        for ours, theirs in zip(test.neighbours(glyph), answer.neighbours(image), strict=True):
            if ours is None:
                continue
            if theirs is None or test.characters[ours] != answer.characters[theirs]:
                return False
            if ours < glyph and images[ours] != theirs:
                return False
        return True

    images: list[int] = []
    untried: list[Iterator[int]] = []
    for _ in range(_MOST_STEPS):
        glyph = len(images)
        if glyph == len(wanted):
            return True
        if len(untried) == glyph:
            untried.append(iter(places[test.characters[glyph]]))
        image = next(untried[-1], None)
        if image is None and not images:
            return False
        if image is None:
            untried.pop()
            images.pop()
        elif fits(glyph, image) and image not in images:
            images.append(image)
    return False
