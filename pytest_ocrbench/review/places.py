"""The places where two answers to a page differ. Everywhere else, their errors cancel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import regex
from rapidfuzz.distance import Postfix, Prefix

from pytest_ocrbench.diagnosis.alignment import Stretch, between, edit_runs, merge, section_edits
from pytest_ocrbench.diagnosis.parity import options_of
from pytest_ocrbench.errors import counted
from pytest_ocrbench.records import Sample
from pytest_ocrbench.scoring import installed
from pytest_ocrbench.scoring.fields.leaves import Leaf
from pytest_ocrbench.scoring.fields.scorer import Fields
from pytest_ocrbench.scoring.fields.values import Value
from pytest_ocrbench.scoring.text import Text
from pytest_ocrbench.scoring.unspaced import UNSPACED

_EDGE = regex.compile(rf"\A|\Z|(?:(?<=[\s{UNSPACED}])|(?=[{UNSPACED}]))(?![\s\p{{M}}])")
"""Where a word starts. In a script without spaces, each letter is a word."""
CONTEXT = 32
_CHANCE = 4
"""Shared words are taken for chance between two differences that are so many times as long."""
_MOST_BY_CHANCE = 12
_SIBLINGS = 2


class Place(NamedTuple):
    before: str
    old: str
    new: str
    after: str
    """Both answers have this context, which so gives neither away."""
    size: int
    """The most that the new reading can be worse or better by: in edits, or 1 for a field."""
    starts: tuple[int, int]
    """Of the readings, in the two `texts`."""
    space: str = ""
    """What parts a reading from the next word."""
    leaf: Leaf | None = None
    """In a record. The old answer's value stands for the gold's."""

    @property
    def is_a_field(self) -> bool:
        return self.leaf is not None

    def weight(self, reading: str) -> int:
        """Return what a reading adds to the page's length, if it is the right one."""
        return int(bool(reading)) if self.is_a_field else len(self._spaced(reading))

    def loss(self, typed: str, sample: Sample) -> tuple[int, int]:
        """Return how much farther the new reading is from a typed one, and that one's weight."""
        if self.leaf:
            rules = Fields(**options_of(sample)).rules
            right = rules.value(rules.field(None, self.leaf.path), typed)
            old, new = (
                shown != typed and not (value and right and value.equals(right))
                for shown, value in ((self.old, self.leaf.gold), (self.new, self.leaf.answer))
            )
            return new - old, self.weight(typed)
        right_words = self._spaced(Text(**options_of(sample)).normalised(typed))
        was, now = (section_edits(self._spaced(one), right_words) for one in (self.old, self.new))
        return max(-self.size, min(now - was, self.size)), len(right_words)

    def _spaced(self, reading: str) -> str:
        return reading.strip() and reading.strip() + self.space


class Differences(NamedTuple):
    places: Sequence[Place]
    shared: int
    """The length of all the rest, in characters or fields."""
    texts: tuple[str, str] = ("", "")
    """The answers as they were compared. Of a record, its values."""


def differences(sample: Sample, old: str, new: str) -> Differences:
    """Compare the answers as the scorer would, so that nothing is asked which costs nothing."""
    if sample.form == "json":
        return _in_fields(Fields(**options_of(sample)).between(old, new) or ())
    scorer = installed("markdown" if sample.form == "markdown" else "text")(**options_of(sample))
    compared = scorer.prepare(new, old)
    if old == new:
        return Differences((), len(compared.gold or ""))
    return _in_text(compared.gold or "", compared.answer or "")


def _in_text(old: str, new: str) -> Differences:
    # An alignment finds a "the" in any two passages, and so would cut a lost paragraph up.
    joined = merge(_unlike_words(old, new, 1), _MOST_BY_CHANCE, _CHANCE)
    passages = (_trimmed(one, old, new) for one in joined)
    stretches = [one for passage in passages for one in _word_by_word(passage, old, new)]
    start, end = Stretch(0, 0, 0, 0), Stretch(len(old), len(old), len(new), len(new))
    gaps = [old[a.gold_end : b.gold] for a, b in pairwise([start, *stretches, end])]
    places = []
    for (i, i_end, j, j_end), (before, after) in zip(stretches, pairwise(gaps), strict=True):
        was, now = old[i:i_end], new[j:j_end]
        space, size = " " * (was.endswith(" ") or now.endswith(" ")), section_edits(was, now)
        if was.endswith(" ") and now.endswith(" "):
            was, now, after = was[:-1], now[:-1], f" {after[: 2 * CONTEXT]}"
        if size:
            before, after = _last_words(before), _first_words(after)
            places.append(Place(before, was, now, after, size, (i, j), space))
    return Differences(places, len(old) - sum(one.weight(one.old) for one in places), (old, new))


def _unlike_words(old: str, new: str, least: int) -> Iterator[Stretch]:
    """Cut where the best alignment matches whole words, of at `least` so many characters."""
    i = j = 0
    for same in between(edit_runs(old, new), old, new):
        steps = range(same.size + 1)
        first = _edge(old, new, same.gold, same.answer, steps)
        last = _edge(old, new, same.gold, same.answer, reversed(steps))
        if first is not None and last is not None and last - first >= least:
            if (i, j) != (same.gold + first, same.answer + first):
                yield Stretch(i, same.gold + first, j, same.answer + first)
            i, j = same.gold + last, same.answer + last
    if (i, j) != (len(old), len(new)):
        yield Stretch(i, len(old), j, len(new))


def _edge(old: str, new: str, i: int, j: int, steps: Iterable[int]) -> int | None:
    """Find the first of these steps from a position that leads to a word's start in both texts."""
    return next((n for n in steps if _EDGE.match(old, i + n) and _EDGE.match(new, j + n)), None)


def _trimmed(stretch: Stretch, old: str, new: str) -> Stretch:
    """An alignment scatters the words beside a lost paragraph over that. Give them back."""
    i, i_end, j, j_end = stretch
    alike = Prefix.similarity(old[i:i_end], new[j:j_end])
    head = _edge(old, new, i, j, range(alike, 0, -1)) or 0
    alike = Postfix.similarity(old[i + head : i_end], new[j + head : j_end])
    tail = _edge(old, new, i_end, j_end, range(-alike, 0)) or 0
    return Stretch(i + head, i_end + tail, j + head, j_end + tail)


def _word_by_word(passage: Stretch, old: str, new: str) -> list[Stretch]:
    """Part neighbours that are two readings of one word each. One is often right, and both not."""
    i, i_end, j, j_end = passage
    old, new = old[i:i_end], new[j:j_end]
    kept: list[Stretch] = []
    follows_unlike = False
    for one in _unlike_words(old, new, 0):
        edits = section_edits(old[one.gold : one.gold_end], new[one.answer : one.answer_end])
        is_unlike = 2 * edits > one.size
        kept.append(kept.pop().through(one) if is_unlike and follows_unlike else one)
        follows_unlike = is_unlike
    return [Stretch(i + a, i + a_end, j + b, j + b_end) for a, a_end, b, b_end in kept]


def around(text: str, start: int, end: int, most: int) -> tuple[str, str]:
    """Return the words on each side, also where the other answer has others."""
    before, after = text[max(start - 2 * most, 0) : start], text[end : end + 2 * most]
    return _last_words(before, most), _first_words(after, most)


def _last_words(text: str, most: int = CONTEXT) -> str:
    start = max(len(text) - most, 0)
    edge = _EDGE.search(text, start)
    return text[edge.start() if edge and edge.start() < len(text) else start :]


def _first_words(text: str, most: int = CONTEXT) -> str:
    return text[: _edge(text, text, 0, 0, range(min(most, len(text)), 1, -1)) or most]


def _in_fields(leaves: Sequence[Leaf]) -> Differences:
    rows: dict[str, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        rows[leaf.place.rpartition("]")[0]].append(leaf)
    agreed = Counter((leaf.path, leaf.texts[0]) for leaf in leaves if not leaf.fault)
    places, starts = [], (0, 0)
    for leaf in leaves:
        if leaf.fault:
            row = leaf.place.rpartition("]")[0]
            twins = sum(agreed[leaf.path, text] for text in leaf.texts)
            after = _telling_the_row(leaf, rows[row], twins) if row else ""
            old, new = (
                map(_as_written, (leaf.gold, leaf.answer))
                if len({*leaf.texts}) == 1
                else leaf.texts
            )
            places.append(Place(f"{leaf.path}: ", old, new, after, 1, starts, leaf=leaf))
        starts = starts[0] + len(leaf.texts[0]) + 1, starts[1] + len(leaf.texts[1]) + 1
    olds, news = ("\n".join(leaf.texts[side] for leaf in leaves) for side in (0, 1))
    return Differences(places, len(leaves) - len(places), (olds, news))


def _as_written(value: Value | None) -> str:
    """Only quotes tell true from "true"."""
    return "" if value is None else f'"{value.text}"' if value.kind == "string" else value.text


def _telling_the_row(leaf: Leaf, row: Sequence[Leaf], twins: int) -> str:
    """Name its other values, and its `twins` in rows that both have. A number would tell whose."""
    others = (one for one in row if one is not leaf and not (one.fault and all(one.texts)))
    named = [f"{one.path}: {max(one.texts)[:CONTEXT]}" for one in islice(others, _SIBLINGS)]
    words = [f"beside {'; '.join(named)}"] * bool(named)
    words += [f"not counting {counted(twins, 'other row')} with this value"] * bool(twins)
    return f" ({', '.join(words)})" * bool(words)
