"""The geometry of the charts. The templates draw it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_ocrbench.gates.limits import breach
from pytest_ocrbench.records import (
    DEGRADATION,
    BenchmarkRun,
    Change,
    Estimate,
    Gate,
    Group,
    Judgement,
    Metric,
    Part,
)
from pytest_ocrbench.report.html.sample_list import Entry

_MOST_VALUES = 100
_UNFOLDED = 10
_SMALL_SLICE = 10
_OUTCOMES = ("failed", "inconclusive", "passed")
_BINS = 20


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def spanning(cls, values: Iterable[float]) -> Axis:
        """Round outwards to a step of 1, 2 or 5 times a power of ten."""
        everything = list(values)
        low, high = min(everything), max(everything)
        size = max(abs(low), abs(high), 1)
        is_flat = high - low < size * 1e-6  # A finer step would be lost in rounding.
        rough = size / 100 if is_flat else high / 5 - low / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = min(math.floor(low / step), math.ceil(high / step) - 1) if low else 0
        return cls(first * step, max(math.ceil(high / step), first + 1) * step)

    def at(self, value: float) -> str:
        return f"{min(max((value - self.low) / (self.high - self.low), 0), 1):.2%}"


@dataclass(frozen=True)
class SliceRow:
    part: tuple[str, str] | None
    count: int
    estimate: Estimate
    change: Change | None
    gates: Sequence[Judgement]

    @property
    def limits(self) -> list[tuple[str, float]]:
        # The row's figure has no cap, and so may lie past a capped limit that is met.
        value = self.estimate.value
        met = (j.gate for j in self.gates if j.outcome == "passed")
        misleading = [gate for gate in met if breach(value, gate.min, gate.max)]
        gates = [judgement.gate for judgement in self.gates if judgement.gate not in misleading]
        bounds = ((word, getattr(gate, word)) for gate in gates for word in ("min", "max"))
        return [(word, bound) for word, bound in bounds if bound is not None]

    @property
    def outcome(self) -> str | None:
        outcomes = {judgement.outcome for judgement in self.gates}
        return next((o for o in _OUTCOMES if o in outcomes), None)

    @property
    def open_gate(self) -> Gate | None:
        """The one that gave the row an outcome other than "passed"."""
        found = (one.gate for one in self.gates if one.outcome == self.outcome != "passed")
        return next(found, None)

    @property
    def deciding(self) -> list[tuple[str, float]]:
        """The limits of the gates that had the row's outcome."""
        gates = [judgement.gate for judgement in self.gates if judgement.outcome == self.outcome]
        bounds = ((w, getattr(gate, w)) for gate in gates for w in ("min", "max", "tolerance"))
        return [(word, bound) for word, bound in bounds if bound is not None]


@dataclass(frozen=True)
class SliceChart:
    metric: Metric
    axis: Axis
    overall: SliceRow | None
    slices: dict[str, list[SliceRow]]
    """Gates that did not pass come first, then the worst figure."""
    hidden: dict[str, int]
    unfolded: dict[str, int]


def by_figure(gates: Iterable[Judgement]) -> dict[tuple[str, Part], list[Judgement]]:
    """Group gates by their metric and slice value."""
    found: dict[tuple[str, Part], list[Judgement]] = {}
    for judgement in gates:
        found.setdefault((judgement.gate.metric, judgement.gate.slice), []).append(judgement)
    return found


def slice_charts(benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> list[SliceChart]:
    """Chart each metric that leads some group's figures, is gated by slice, or did not pass."""
    groups: dict[tuple[str, str] | None, Group] = {None: benchmark.overall}
    gated = {judgement.gate.slice for judgement in gates}
    for name, values in benchmark.slices.items():
        for value, group in values.items():
            is_copy = name == DEGRADATION and benchmark.is_copy({name: value})
            if group.count < benchmark.overall.count or is_copy or (name, value) in gated:
                groups[name, value] = group
    judged = by_figure(gates)
    wanted = {one.gate.metric for one in gates if one.gate.slice or one.outcome != "passed"}
    for group in groups.values():
        wanted.update([m.name for m in benchmark.metrics if m.name in group.figures][:1])

    charts = []
    for metric in benchmark.metrics:
        rows = [
            SliceRow(
                part,
                group.count,
                group.figures[metric.name],
                group.changes.get(metric.name),
                judged.get((metric.name, part), ()),
            )
            for part, group in groups.items()
            if metric.name in wanted and metric.name in group.figures
        ]
        if any(row.part or row.gates for row in rows):
            charts.append(_slice_chart(metric, rows))
    return charts


def _slice_chart(metric: Metric, rows: list[SliceRow]) -> SliceChart:
    sign = 1 if metric.higher_is_better else -1
    slices: dict[str, list[SliceRow]] = {row.part[0]: [] for row in rows if row.part}
    for row in sorted(
        rows, key=lambda r: (r.outcome != "failed", not r.open_gate, sign * r.estimate.value)
    ):
        if row.part:
            slices[row.part[0]].append(row)
    points = [row.estimate.value for row in rows]
    points += [row.change.old for row in rows if row.change]
    points += [bound for row in rows for _, bound in row.limits if math.isfinite(bound)]
    # The interval of a small slice can be so wide that it would squeeze all else: it may run off.
    sure = [row.estimate for row in rows if row.part is None or row.count >= _SMALL_SLICE]
    points += [end for one in sure for end in (one.low, one.high) if end is not None]
    opened = {name: sum(bool(row.open_gate) for row in found) for name, found in slices.items()}
    kept = {name: found[: max(opened[name], _MOST_VALUES)] for name, found in slices.items()}
    return SliceChart(
        metric,
        Axis.spanning(points),
        next((row for row in rows if row.part is None), None),
        kept,
        {name: len(found) - len(kept[name]) for name, found in slices.items()},
        {name: max(count, _UNFOLDED) for name, count in opened.items()},
    )


@dataclass(frozen=True)
class Spread:
    """A histogram of the samples' scores."""

    metric: Metric
    axis: Axis
    new: list[int]
    old: list[int]
    open_ended: bool
    """The last bin also holds all that lies beyond the axis."""

    def edge(self, index: int) -> float:
        return self.axis.low + (self.axis.high - self.axis.low) * index / _BINS


def spreads(entries: Sequence[Entry]) -> list[Spread]:
    by_score: dict[str, tuple[Metric, list[Entry]]] = {}
    for entry in entries:
        if entry.metric is not None and entry.result.sample.original is None:
            by_score.setdefault(entry.metric.score, (entry.metric, []))[1].append(entry)
    found = []
    for metric, members in sorted(by_score.values(), key=lambda pair: -len(pair[1]))[:3]:
        new = [entry.score for entry in members if entry.score is not None]
        old = [entry.old_score for entry in members if entry.old_score is not None]
        # One looping page can have a CER of 50.
        axis = Axis.spanning([0, *(min(score, 1) for score in new + old)])
        found.append(
            Spread(metric, axis, _binned(new, axis), _binned(old, axis), max(new + old) > axis.high)
        )
    return found


def _binned(scores: list[float], axis: Axis) -> list[int]:
    width = (axis.high - axis.low) / _BINS
    counts = Counter(min(int((score - axis.low) / width + 1e-9), _BINS - 1) for score in scores)
    return [counts[index] for index in range(_BINS)]
