"""What only a series of runs shows: a slow drift, and pages that keep flipping."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_ocrbench.records import EPSILON, Metric, Part
from pytest_ocrbench.stats.difference import LEVEL, USUAL_TOLERANCE
from pytest_ocrbench.stats.lineup import Column, Lineup
from pytest_ocrbench.stats.ranking import Gap

SWING = 0.1
"""A page's score flips when it turns back by this much."""


@dataclass(frozen=True)
class Drift:
    metric: Metric
    part: Part
    first: Column
    last: Column
    old: float
    new: float
    steps: int
    largest_step: float
    tolerance: float
    gap: Gap


def drifts(lineup: Lineup) -> list[Drift]:
    """Find what got worse by more than its tolerance, in steps that each went through.

    The whole benchmark comes first. A slice is named only if its drift is beyond noise.
    """
    watched = list(_watched(lineup))
    slices = sum(part is not None for _, part, _ in watched)
    found = []
    for metric, part, tolerance in watched:
        family = len(watched) - slices if part is None else slices
        level = LEVEL / (family * max(1, len(lineup.columns) - 1))
        drift = _drift(lineup, metric, part, tolerance, level)
        if drift and (part is None or drift.gap.is_clear):
            found.append(drift)
    return sorted(found, key=lambda drift: (drift.part is not None, -drift.gap.size))


def _watched(lineup: Lineup) -> Iterator[tuple[Metric, Part, float]]:
    for part in (None, *lineup.parts):
        leading = lineup.leading_metric(part)
        for metric in lineup.benchmark.metrics:
            if metric.name in lineup.tolerances:
                yield metric, part, lineup.tolerances[metric.name]
            elif metric == leading and metric.is_fraction:
                yield metric, part, USUAL_TOLERANCE


def _drift(
    lineup: Lineup, metric: Metric, part: Part, tolerance: float, level: float
) -> Drift | None:
    values = [value for value in lineup.values(metric, part) if value is not None]
    if len(values) < len(lineup.columns):
        return None
    losses = [-value if metric.higher_is_better else value for value in values]
    steps = [new - old for old, new in pairwise(losses)]
    allowed = tolerance + EPSILON
    caught = [
        place
        for place, step in enumerate(steps, 1)
        if _was_caught(lineup.columns[place], metric, part, step > allowed)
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
    old, new = lineup.columns[first], lineup.columns[last]
    return Drift(
        metric=metric,
        part=part,
        first=old,
        last=new,
        old=values[first],
        new=values[last],
        steps=last - first,
        largest_step=max(steps[first:last]),
        tolerance=tolerance,
        gap=Gap.of(lineup.difference(old, new, metric, part), level),
    )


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
        rose = direction <= 0 and score - low >= SWING - EPSILON
        fell = direction >= 0 and high - score >= SWING - EPSILON
        if rose or fell:
            count, direction, low, high = count + 1, 1 if rose else -1, score, score
    return count
