"""Ranks several runs by paired tests, and finds slides and pages that keep flipping.

docs/evidence.md has the method and its error rates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_ocrbench.ranking.score_table import Column, ScoreTable
from pytest_ocrbench.records import EPSILON, Metric, Part
from pytest_ocrbench.stats.aggregate import loss_of
from pytest_ocrbench.stats.paired import LEVEL, Difference

_LEVEL = 0.02
"""On each side. The test samples its sets, and 4% in all leaves room for that within 5%."""
_USUAL_TOLERANCE = 0.05
"""Of the best run's error."""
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
class Slide:
    metric: Metric
    part: Part
    runs: Sequence[tuple[Column, float]]
    """From the best to the newest, each with its value."""
    rise: float
    """Of the error, as a share of the best run's."""
    worse_steps: int


def slides(table: ScoreTable) -> list[Slide]:
    """Find what has got worse step by step since its best run, whatever the gates said.

    The whole benchmark comes first, then the ranking's metric, and then the largest rise.
    """
    leaders = {part: table.leading_metric(part) for part in (None, *table.parts)}
    watched = [
        (metric, part)
        for part, leader in leaders.items()
        for metric in table.benchmark.metrics
        if metric.is_fraction and (metric.name in table.tolerances or metric == leader)
    ]
    found = filter(None, (_slide(table, *one, LEVEL / len(watched)) for one in watched))
    return sorted(
        found, key=lambda slide: (slide.part is not None, slide.metric != table.metric, -slide.rise)
    )


def _slide(table: ScoreTable, metric: Metric, part: Part, level: float) -> Slide | None:
    values = [value for value in table.values(metric, part) if value is not None]
    if len(values) < len(table.columns):
        return None
    errors = [loss_of(metric, value) for value in values]
    best = min(reversed(range(len(errors))), key=errors.__getitem__)
    steps = [new - old for old, new in pairwise(errors[best:])]
    tolerance = table.tolerances.get(metric.name) or _USUAL_TOLERANCE * errors[best]
    if sum(steps) - max(steps, default=0) <= tolerance + EPSILON:  # One jump is no slide.
        return None
    # A few pages prove nothing, but equal runs seldom fall into one order either.
    worse = sum(step > EPSILON for step in steps)
    is_steady = worse == len(steps) and 1 / math.factorial(worse + 1) <= level
    difference = table.difference(table.columns[best], table.columns[-1], metric, part)
    if not (is_steady or Gap.of(difference, level / (len(errors) - 1)).is_clear):
        return None
    runs = list(zip(table.columns, values, strict=True))[best:]
    return Slide(metric, part, runs, sum(steps) / errors[best] if errors[best] else math.inf, worse)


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
