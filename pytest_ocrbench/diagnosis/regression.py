"""Why an answer is worse or better than an earlier one, from the places where the two differ.

Each place is judged against the gold. Undoing those that got worse gives a better answer, which
shares all old errors with this one. So comparing the two names the new errors and no others.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from pytest_ocrbench.diagnosis.alignment import (
    Stretch,
    between,
    differences,
    edit_runs,
    section_edits,
)
from pytest_ocrbench.diagnosis.answers import explain_faults, name_faults, unexplained
from pytest_ocrbench.diagnosis.causes import Diagnosis, Swaps, diagnose, share_out, small_swaps
from pytest_ocrbench.records import Result
from pytest_ocrbench.scoring import BUILT_IN, scorer_for
from pytest_ocrbench.scoring.base import Compared, Measured

_ANCHOR = 5
"""So many characters in a row that both answers have right are taken for no coincidence."""
_STRETCH = 8
"""A change of so many characters is no slip."""
_SHORT_WORD = 3
"""With its space."""
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class Shift:
    """Edits by cause. What was `lost`, less what was `won`, is the change in the page's edits."""

    lost: Mapping[str, int] = field(default_factory=dict)
    won: Mapping[str, int] = field(default_factory=dict)
    confusions: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """How much more often each (gold, answer) occurs. Negative for less often."""
    fields: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By path, the faults of the newly wrong leaves, where those outnumber the mended ones."""
    flags: Sequence[str] = ()
    """The new ones."""

    @property
    def grown(self) -> Mapping[str, int]:
        """The causes with a net loss. A page may have none, and still be worse in some metric."""
        return Counter(self.lost) - Counter(self.won) or self.lost


class _Place(NamedTuple):
    gold: str
    readings: tuple[str, str]
    """The old one and the new one."""
    lead: str
    anchor: str
    """What all three texts have before it, and after it."""
    loss: float
    is_stretch: bool
    """It holds a change of words or more, whose edits say little about its loss."""

    @property
    def has_a_digit(self) -> bool:
        return any(map(str.isdigit, self.lead[-1:] + self.gold + self.anchor[:1]))

    @property
    def unchanged(self) -> _Place:
        return self._replace(readings=(self.readings[1],) * 2, loss=0, is_stretch=False)

    def lost_words(self, side: int) -> str | None:
        """Name the fault of a reading that only lacks whole words, or only has some more."""
        if self.is_stretch or abs(len(self.readings[0]) - len(self.readings[1])) < _SHORT_WORD:
            return None
        own, other = (
            Counter(_WORD.findall(self.lead[-_STRETCH:] + reading + self.anchor[:_STRETCH]))
            for reading in (self.readings[side], self.readings[1 - side])
        )
        return "omission" if own < other else "insertion" if own > other else None


class _Reading(NamedTuple):
    result: Result
    compared: Compared
    measured: Measured


def as_compared(result: Result, for_a_reader: bool = False) -> Compared:
    """A run keeps the texts only of a third party's scorer, which may not be installed here."""
    if result.compared is not None:
        return Compared(*result.compared)
    scorer = scorer_for(result.sample, result.prediction)
    compared = scorer.prepare(result.prediction.text, result.sample.gold)
    return scorer.for_a_reader(compared) if for_a_reader else compared


def explain_shift(old: Result, new: Result, of_numbers: bool = False) -> Shift:
    """`of_numbers` leaves out the places that have no digit in or beside them."""
    flags = [flag for flag in new.flags if flag not in old.flags]
    return replace(_shift(old, new, of_numbers), flags=flags)


def _shift(old: Result, new: Result, of_numbers: bool) -> Shift:
    if old.prediction.text == new.prediction.text and old.causes == new.causes:
        return Shift()
    if new.prediction.error is not None:
        return Shift({"no_answer": sum(new.causes.values())}, old.causes)
    before, after = _reading(old), _reading(new)
    if after.compared.leaves is not None:
        return _of_records(before, after)
    gold = after.compared.gold or ""
    was, now = (unexplained(one.compared, one.measured) for one in (before, after))
    places = _with_moves_as_one(list(_places(gold, was, now)))
    if of_numbers:
        places = [one if one.has_a_digit else one.unchanged for one in places]
    confusions = _confusions(places, side=1)
    confusions.subtract(_confusions(places, side=0))
    lost, won = _losses(places, before, after, side=1), _losses(places, after, before, side=0)
    return Shift(lost, won, {pair: count for pair, count in confusions.items() if count})


def _reading(result: Result) -> _Reading:
    """Tables, formulas and checks are measured, not classified, so their losses do subtract."""
    sample, compared = result.sample, as_compared(result)
    if compared.gold is None:
        return _Reading(result, compared, Measured({}, flags=result.flags, causes=result.causes))
    if sample.form != "markdown" or sample.protocol not in BUILT_IN:
        return _Reading(result, compared, Measured({}, flags=result.flags))
    without_cdm = {key: value for key, value in sample.context.items() if key != "cdm"}  # Slow.
    scorer = scorer_for(replace(sample, context=without_cdm), result.prediction)
    return _Reading(result, compared, scorer.measure(compared))


def _places(gold: str, old: str, new: str) -> Iterator[_Place]:
    """Cut where both answers' best alignments pass, so that the losses add up to the change."""
    changes, starts, lead = differences(old, new), (0, 0, 0), ""
    anchors = _anchors(gold, old, new, between(changes, old, new))
    stretches = [one for one in reversed(changes) if one.size >= _STRETCH]
    for g, i, j, size in [*anchors, (len(gold), len(old), len(new), 0)]:
        right, was, now = gold[starts[0] : g], old[starts[1] : i], new[starts[2] : j]
        count = len(stretches)
        while stretches and stretches[-1].gold_end <= i:
            stretches.pop()
        loss = 0 if was == now else section_edits(right, now) - section_edits(right, was)
        anchor = gold[g : g + size]
        yield _Place(right, (was, now), lead, anchor, loss, len(stretches) < count)
        starts, lead = (g + size, i + size, j + size), anchor


def _anchors(
    gold: str, old: str, new: str, unchanged: Sequence[Stretch]
) -> Iterator[tuple[int, int, int, int]]:
    """Find text that did not change, and that both answers have right.

    Yield its start in each text, and its length.
    """
    olds, news = (between(edit_runs(gold, text), gold, text)[::-1] for text in (old, new))
    while olds and news:
        a, b = olds[-1], news[-1]
        start, end = max(a.gold, b.gold), min(a.gold_end, b.gold_end)
        i, j = a.answer + start - a.gold, b.answer + start - b.gold
        (olds if a.gold_end == end else news).pop()
        if end - start >= _ANCHOR and (n := bisect_right(unchanged, i, key=lambda s: s.gold)):
            same = unchanged[n - 1]
            size = min(end - start, same.gold_end - i)
            if size > 0 and j - i == same.answer - same.gold:
                yield start, i, j, size


def _with_moves_as_one(places: list[_Place]) -> list[_Place]:
    """Text that moves changes two places, one of which may gain by chance. They share the loss."""
    losses = [one.loss for one in places if one.is_stretch]
    if len({(loss > 0) - (loss < 0) for loss in losses}) < 2:
        return places
    old = "".join(one.readings[0] + one.anchor for one in places)
    moved = "".join(one.readings[one.is_stretch] + one.anchor for one in places)
    if next(iter(diagnose(old, moved, False).causes), None) != "reading_order":
        return places
    return [one._replace(loss=fmean(losses)) if one.is_stretch else one for one in places]


def _confusions(places: Sequence[_Place], side: int) -> Swaps:
    changed = [one for one in places if one.readings[0] != one.readings[1]]
    changed = [one for one in changed if not (one.is_stretch or one.lost_words(side))]
    gold = "".join(one.gold + one.anchor[:_ANCHOR] for one in changed)
    answer = "".join(one.readings[side] + one.anchor[:_ANCHOR] for one in changed)
    return small_swaps(gold, answer)[0]


def _losses(
    places: Sequence[_Place], other: _Reading, own: _Reading, side: int
) -> Mapping[str, int]:
    """Name what an answer has worse than the other. `side` is its place among the readings."""
    sign, causes = 1 if side else -1, Counter[str]()
    flags: set[str] = set()
    worse: dict[bool, set[int]] = defaultdict(set)
    for number, place in enumerate(places):
        if place.loss * sign > 0 and (cause := place.lost_words(side)):
            causes[cause] += round(place.loss * sign)
        elif place.loss * sign > 0:
            worse[place.is_stretch].add(number)
    answer = "".join(one.readings[side] + one.anchor for one in places)
    for undone in worse.values():  # Stretches and slips apart, so that each keeps its own loss.
        better = (one.readings[side ^ (n in undone)] + one.anchor for n, one in enumerate(places))
        found = diagnose("".join(better), answer, own.result.prediction.was_cut)
        causes += share_out(
            round(sum(places[n].loss * sign for n in undone)), Counter(found.causes)
        )
        flags.update(found.flags)
    if "loop" in own.result.flags and "loop" in other.result.flags:  # It has grown longer.
        causes["loop"] += causes.pop("insertion", 0)
    parts = Counter(own.measured.causes) - Counter(other.measured.causes)
    if set(own.result.flags) <= set(other.result.flags):
        return dict((causes + parts).most_common())
    found = Diagnosis(tuple(flags), dict(causes.most_common()))
    measured, result = replace(own.measured, causes=parts), own.result
    return name_faults(found, own.compared, measured, result.prediction, result.sample.gold).causes


def _of_records(old: _Reading, new: _Reading) -> Shift:
    lost, won = _wrong_leaves(new, old), _wrong_leaves(old, new)
    fields = {}
    for path, faults in lost.wrong_fields.items():
        if (net := sum(faults.values()) - sum(won.wrong_fields.get(path, {}).values())) > 0:
            fields[path] = +share_out(net, Counter(faults))
    return Shift(lost.causes, won.causes, fields=fields)


def _wrong_leaves(own: _Reading, other: _Reading) -> Diagnosis:
    """Name those that the other answer has right. Being wrong in another way is no change."""
    shared = {leaf.place for leaf in other.compared.leaves or () if leaf.fault}
    by_path: dict[str, Counter[str]] = defaultdict(Counter)
    for leaf in own.compared.leaves or ():
        if leaf.fault and leaf.place not in shared:
            by_path[leaf.path][leaf.fault] += 1
    causes = sum(by_path.values(), Counter[str]())
    measured = replace(own.measured, causes=causes, wrong_fields=by_path)
    return explain_faults(own.compared, measured, own.result.prediction, None)
