"""Ranks several runs by paired tests, and finds slow drifts and pages that keep flipping.

docs/evidence.md has the method and its error rates.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_ocrbench.ranking.score_table import Column, ScoreTable
from pytest_ocrbench.records import EPSILON, Metric, Part
from pytest_ocrbench.stats.paired import LEVEL, Difference

_LEVEL = 0.02
"""On each side. The test samples its sets, and 4% in all leaves room for that within 5%."""
_USUAL_TOLERANCE = 0.01
_SWING = 0.1
"""A page's score flips when it turns back by this much."""


@dataclass(frozen=True)
class Gap:
    """How much worse one run is than another."""

    size: float
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, difference: Difference, level: float) -> Gap:
        return cls(difference.worse, difference.interval(level))

    @property
    def is_clear(self) -> bool:
        return self.interval is not None and self.interval[0] > 0


@dataclass(frozen=True)
class Standing:
    column: Column
    value: float
    rank: int
    behind: Gap | None
    """The first run."""
    beaten_by: Column | None = None
    """Where a new rank begins: the nearest run that is clearly better."""


@dataclass(frozen=True)
class Lead:
    """Who is first in one slice value, or in one field of all samples."""

    part: Part
    count: int
    metric: Metric
    order: list[tuple[Column, float]]
    gap: Gap
    """To the second."""
    is_clear: bool
    """Against every other run."""

    @property
    def title(self) -> tuple[str, str]:
        return self.part or ("field", str(self.metric.path))


def standings(table: ScoreTable) -> list[Standing]:
    """Best first. A run shares the rank above it unless a run of that rank is clearly better."""
    metric, order = table.metric, _best_first(table, table.metric, None)
    level = _LEVEL / max(1, math.comb(len(order), 2))

    def gap(better: Column, worse: Column) -> Gap:
        return Gap.of(table.difference(better, worse, metric, None), level)

    found = [Standing(*order[0], rank=1, behind=None)]
    for place, (column, value) in enumerate(order[1:], 2):
        rank = found[-1].rank
        peers = (above.column for above in reversed(found[rank - 1 :]))
        beaten_by = next((peer for peer in peers if gap(peer, column).is_clear), None)
        behind = gap(order[0][0], column)
        found.append(Standing(column, value, place if beaten_by else rank, behind, beaten_by))
    return found


def leads(table: ScoreTable) -> list[Lead]:
    rivals = len(table.columns) - 1
    if not rivals:
        return []
    contests: list[tuple[Part, Metric | None]] = [
        *((part, table.leading_metric(part)) for part in table.parts),
        *((None, one) for one in table.benchmark.fields if None not in table.values(one, None)),
    ]
    level = _LEVEL / (rivals * max(1, len(contests)))
    found = []
    for part, metric in contests:
        if metric is None:
            continue
        order = _best_first(table, metric, part)
        differences = (table.difference(order[0][0], c, metric, part) for c, _ in order[1:])
        to_second = Gap.of(next(differences), level)
        is_clear = to_second.is_clear and all(Gap.of(d, level).is_clear for d in differences)
        found.append(Lead(part, len(table.rows(part)), metric, order, to_second, is_clear))
    return found


def _best_first(table: ScoreTable, metric: Metric, part: Part) -> list[tuple[Column, float]]:
    values = zip(table.columns, table.values(metric, part), strict=True)
    known = [(column, value) for column, value in values if value is not None]
    return sorted(known, key=lambda pair: pair[1], reverse=metric.higher_is_better)


@dataclass(frozen=True)
class Drift:
    metric: Metric
    part: Part
    runs: Sequence[tuple[Column, float]]
    """From its start to its end, each with its value."""
    largest_step: float
    tolerance: float
    gap: Gap


def drifts(table: ScoreTable) -> list[Drift]:
    """Find what got worse by more than its tolerance, in steps that each went through.

    The whole benchmark comes first. A slice is named only if its drift is beyond noise.
    """
    watched = list(_watched(table))
    slices = sum(part is not None for _, part, _ in watched)
    found = []
    for metric, part, tolerance in watched:
        family = len(watched) - slices if part is None else slices
        level = LEVEL / (family * max(1, len(table.columns) - 1))
        drift = _drift(table, metric, part, tolerance, level)
        if drift and (part is None or drift.gap.is_clear):
            found.append(drift)
    return sorted(found, key=lambda drift: (drift.part is not None, -drift.gap.size))


def _watched(table: ScoreTable) -> Iterator[tuple[Metric, Part, float]]:
    for part in (None, *table.parts):
        leading = table.leading_metric(part)
        for metric in table.benchmark.metrics:
            if metric.name in table.tolerances:
                yield metric, part, table.tolerances[metric.name]
            elif metric == leading and metric.is_fraction:
                yield metric, part, _USUAL_TOLERANCE


def _drift(
    table: ScoreTable, metric: Metric, part: Part, tolerance: float, level: float
) -> Drift | None:
    values = [value for value in table.values(metric, part) if value is not None]
    if len(values) < len(table.columns):
        return None
    losses = [-value if metric.higher_is_better else value for value in values]
    steps = [new - old for old, new in pairwise(losses)]
    allowed = tolerance + EPSILON
    caught = [
        place
        for place, step in enumerate(steps, 1)
        if _was_caught(table.columns[place], metric, part, step > allowed)
    ]
    # In each stretch between two steps that were caught: from its best run to its last.
    stretches = [
        (min(reversed(range(start, end)), key=losses.__getitem__), end - 1)
        for start, end in pairwise([0, *caught, len(losses)])
    ]
    lasting = [
        (first, last)
        for first, last in stretches
        if last - first >= 2 and min(losses[last:]) - losses[first] > allowed
    ]
    if not lasting:
        return None
    first, last = max(lasting, key=lambda ends: losses[ends[1]] - losses[ends[0]])
    runs = list(zip(table.columns, values, strict=True))[first : last + 1]
    gap = Gap.of(table.difference(table.columns[first], table.columns[last], metric, part), level)
    return Drift(metric, part, runs, max(steps[first:last]), tolerance, gap)


def _was_caught(column: Column, metric: Metric, part: Part, is_large: bool) -> bool:
    """Go by the run's regression gates. Of a run without any, go by the size of its step."""
    gates = [
        j for j in column.gates if j.gate.tolerance is not None and j.gate.metric == metric.name
    ]
    if not gates:
        return is_large
    its = (judgement for judgement in gates if judgement.gate.slice in (None, part))
    return any(one.outcome != "passed" and not one.waits for one in its)


def flips(scores: Sequence[float | None], within_limits: Sequence[bool]) -> int:
    """Count how often a page crossed its limits, or else swung, from run to run."""
    crossings = sum(before != after for before, after in pairwise(within_limits))
    return max(crossings, _swings([score for score in scores if score is not None]))


def _swings(scores: Sequence[float]) -> int:
    """A move counts once, however many steps it takes, until the score turns back."""
    if not scores:
        return 0
    count, direction, low, high = 0, 0, scores[0], scores[0]
    for score in scores:
        low, high = min(low, score), max(high, score)
        rose = direction <= 0 and score - low >= _SWING - EPSILON
        fell = direction >= 0 and high - score >= _SWING - EPSILON
        if rose or fell:
            count, direction, low, high = count + 1, 1 if rose else -1, score, score
    return count
