"""The geometry of the charts. The templates draw it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_ocrbench.gates.limits import breach
from pytest_ocrbench.records import DEGRADATION, BenchmarkRun, Gate, Group, Judgement, Metric, Part
from pytest_ocrbench.report.html.sample_list import Entry
from pytest_ocrbench.report.tables import worth_a_view

_MOST_VALUES = 100
_UNFOLDED = 10
_SMALL_SLICE = 10
_OUTCOMES = ("failed", "inconclusive", "passed", None)
_BINS = 20


class Axis(NamedTuple):
    low: float
    high: float

    @classmethod
    def spanning(cls, values: Sequence[float]) -> Axis:
        """Round outwards to a step of 1, 2 or 5 times a power of ten."""
        low, high = min(values), max(values)
        size = max(abs(low), abs(high), 1)
        is_flat = high - low < size * 1e-6  # A finer step would be lost in rounding.
        rough = size / 100 if is_flat else high / 5 - low / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = min(math.floor(low / step), math.ceil(high / step) - 1) if low else 0
        return cls(first * step, max(math.ceil(high / step), first + 1) * step)

    def at(self, value: float) -> str:
        return f"{min(max((value - self.low) / (self.high - self.low), 0), 1):.2%}"


class SliceRow:
    def __init__(self, part: Part, group: Group, metric: str, judged: Sequence[Judgement]) -> None:
        self.part, self.count = part, group.count
        self.estimate, self.change = group.estimates[metric], group.changes.get(metric)
        self.outcome = worst_outcome(judged)
        deciding = [one.gate for one in judged if one.outcome == self.outcome]
        self.deciding = _bounds(deciding, "min", "max", "tolerance")
        self.open_gate = deciding[0] if deciding and self.outcome != "passed" else None
        # The row's value has no cap, and so may lie past a capped limit that is met.
        drawn = [
            one.gate
            for one in judged
            if one.outcome != "passed"
            or not breach(self.estimate.value, one.gate.min, one.gate.max)
        ]
        self.limits = [bound for _, bound in _bounds(drawn, "min", "max")]


class SliceRows(NamedTuple):
    rows: list[SliceRow]
    """Gates that did not pass come first, then the worst value."""
    unfolded: int
    total: int


class SliceChart(NamedTuple):
    metric: Metric
    axis: Axis
    overall: SliceRow | None
    slices: dict[str, SliceRows]


def worst_outcome(judged: Iterable[Judgement]) -> str | None:
    return min((one.outcome for one in judged), key=_OUTCOMES.index, default=None)


def gates_by_aggregate(gates: Iterable[Judgement]) -> dict[tuple[str, Part], list[Judgement]]:
    found = defaultdict(list)
    for judgement in gates:
        found[judgement.gate.metric, judgement.gate.slice].append(judgement)
    return found


def slice_charts(benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> list[SliceChart]:
    """Chart each metric that leads in some group, is gated by slice, or did not pass."""
    groups: dict[Part, Group] = {None: benchmark.overall}
    gated = {judgement.gate.slice for judgement in gates}
    for name, values in benchmark.slices.items():
        for value, group in values.items():
            is_copy = name == DEGRADATION and benchmark.is_copy({name: value})
            if group.count < benchmark.overall.count or is_copy or (name, value) in gated:
                groups[name, value] = group
    wanted = worth_a_view(benchmark, (j for j in gates if j.gate.slice or j.outcome != "passed"))
    for group in groups.values():
        wanted.update([m.name for m in benchmark.metrics if m.name in group.estimates][:1])

    charts, judged = [], gates_by_aggregate(gates)
    for metric in benchmark.metrics:
        rows = [
            SliceRow(part, group, metric.name, judged[metric.name, part])
            for part, group in groups.items()
            if metric.name in wanted and metric.name in group.estimates
        ]
        if any(row.part or row.outcome for row in rows):
            charts.append(_slice_chart(metric, rows))
    return charts


def _slice_chart(metric: Metric, rows: list[SliceRow]) -> SliceChart:
    points = [row.estimate.value for row in rows]
    points += [row.change.old for row in rows if row.change]
    points += [bound for row in rows for bound in row.limits if math.isfinite(bound)]
    # The interval of a small slice can be so wide that it would squeeze all else: it may run off.
    sure = [row.estimate for row in rows if row.part is None or row.count >= _SMALL_SLICE]
    points += [end for one in sure for end in (one.low, one.high) if end is not None]

    slices, sign = {}, 1 if metric.higher_is_better else -1
    for name in dict.fromkeys(row.part[0] for row in rows if row.part):
        some = [row for row in rows if row.part and row.part[0] == name]
        some.sort(key=lambda r: (r.outcome != "failed", not r.open_gate, sign * r.estimate.value))
        kept = sum(bool(row.open_gate) for row in some)  # These are never folded or left out.
        slices[name] = SliceRows(some[: max(kept, _MOST_VALUES)], max(kept, _UNFOLDED), len(some))
    overall = next((row for row in rows if row.part is None), None)
    return SliceChart(metric, Axis.spanning(points), overall, slices)


def _bounds(gates: Sequence[Gate], *words: str) -> list[tuple[str, float]]:
    bounds = ((word, getattr(gate, word)) for gate in gates for word in words)
    return [(word, bound) for word, bound in bounds if bound is not None]


class Histogram:
    def __init__(self, score: str, entries: Sequence[Entry]) -> None:
        new = [entry.score for entry in entries if entry.score is not None]
        old = [entry.old_score for entry in entries if entry.old_score is not None]
        # One looping page can have a CER of 50, so the last bin holds all beyond the axis.
        self.axis = Axis.spanning([0, *(min(one, 1) for one in new + old)])
        self.open_ended = max(new + old) > self.axis.high
        self._width = (self.axis.high - self.axis.low) / _BINS
        self.score, self.new, self.old = score, self._binned(new), self._binned(old)

    def edge(self, index: int) -> float:
        return self.axis.low + self._width * index

    def _binned(self, scores: list[float]) -> list[int]:
        bins = (int((score - self.axis.low) / self._width + 1e-9) for score in scores)
        counts = Counter(min(index, _BINS - 1) for index in bins)
        return [counts[index] for index in range(_BINS)]


def histograms(entries: Sequence[Entry]) -> list[Histogram]:
    """Of the three scores that lead for the most samples."""
    by_score = defaultdict(list)
    for entry in entries:
        if entry.metric is not None and entry.result.sample.original is None:
            by_score[entry.metric.score].append(entry)
    commonest = sorted(by_score, key=lambda score: -len(by_score[score]))[:3]
    return [Histogram(score, by_score[score]) for score in commonest]
