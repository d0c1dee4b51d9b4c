"""An aggregate as every view shows it: one value or change, one interval, and one judgement."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_ocrbench.gates.limits import deciding_limit, number
from pytest_ocrbench.records import (
    DEGRADATION,
    EPSILON,
    BenchmarkRun,
    Change,
    Judgement,
    Metric,
    Part,
)
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, worsening

OUTCOMES = ("failed", "inconclusive", "passed", "")


@dataclass(frozen=True)
class Figure:
    metric: Metric
    part: Part
    count: int
    value: float
    old: float | None
    low: float | None
    high: float | None
    """The 95% interval: of the change if there is an `old` value, and else of the value."""
    gate: Judgement | None
    """Of several, the one with the worst outcome."""

    @property
    def outcome(self) -> str:
        return self.gate.outcome if self.gate else ""

    @property
    def limit(self) -> tuple[str, float | None]:
        return deciding_limit(self.gate, self.metric, self.value) if self.gate else ("", None)

    @property
    def worse(self) -> float:
        """By how much it is worse than before, or else than a perfect score."""
        best = float(self.metric.higher_is_better)
        return worsening(self.metric, best if self.old is None else self.old, self.value)

    def course(self, to: str = "to") -> str:
        if self.old is None or not self._has_moved:
            return number(self.value)
        return f"{number(self.old, self.value)} {to} {number(self.value, self.old)}"

    @property
    def spread(self) -> str:
        """The change with its interval, or without a baseline the value's interval."""
        write = number if self.old is None else signed
        ends = [write(end) for end in (self.low, self.high) if end is not None]
        interval = f"[{', '.join(ends)}]" * bool(ends)
        if self.old is None:
            return interval
        return f"{signed(self.value - self.old)} {interval}".strip() if self._has_moved else "none"

    @property
    def judgement(self) -> str:
        """A gate's outcome is the last word on a loss. Without one, "?" marks what may be noise."""
        if self.gate and not (self.outcome == "passed" and self.worse < -EPSILON):
            return self.outcome
        if not self._has_moved:
            return ""
        is_clear = self.low is not None and self.high is not None and self.low * self.high > 0
        return ("worse" if self.worse > 0 else "better") + "?" * (not is_clear)

    @property
    def _has_moved(self) -> bool:
        return self.old is not None and abs(self.worse) > EPSILON


class Figures:
    """Those of one benchmark."""

    def __init__(self, benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> None:
        self.benchmark, self.gates, self._judged = benchmark, gates, gates_by_aggregate(gates)

    def of(self, metric: Metric, part: Part = None) -> Figure | None:
        group = self.benchmark.group(part)
        if (estimate := group.estimates.get(metric.name)) is None:
            return None
        if change := group.changes.get(metric.name):
            return self._of_a_change(metric, part, change, metric.name)
        gate = self._judged.get((metric.name, part))
        return Figure(
            metric, part, group.count, estimate.value, None, estimate.low, estimate.high, gate
        )

    def _of_a_change(self, metric: Metric, part: Part, change: Change, gated: str) -> Figure:
        count, gate = self.benchmark.group(part).count, self._judged.get((gated, part))
        return Figure(metric, part, count, change.new, change.old, change.low, change.high, gate)

    def overall(self) -> list[Figure]:
        """Leave out the rates of faults that neither run has, unless they are gated."""
        found = filter(None, map(self.of, self.benchmark.metrics))
        return [f for f in found if f.value or f.old or f.gate or f.metric.kind != "rate"]

    def leading(self, part: Part) -> Figure:
        return next(filter(None, (self.of(metric, part) for metric in self.benchmark.metrics)))

    def losses(self) -> list[Figure]:
        """The headline from the originals to each kind of copy, the largest loss first."""
        metric = self.benchmark.headline
        found = [
            self._of_a_change(metric, (DEGRADATION, kind), changes[metric.name], PAIRED_LOSS.name)
            for kind, changes in self.benchmark.losses.items()
            if metric.name in changes
        ]
        return sorted(found, key=lambda figure: -figure.worse)

    def by_slice(self) -> list[Figure]:
        """Give each slice value that is not the whole in the metrics that lead or are gated.

        Fields are too many to show by slice, unless they did not pass.
        """
        benchmark = self.benchmark
        named = {*benchmark.copies, *(one.gate.slice for one in self.gates)}
        parts = [
            (name, value)
            for name, groups in benchmark.slices.items()
            for value, group in groups.items()
            if group.count < benchmark.overall.count or (name, value) in named
        ]
        fields = {metric.name for metric in benchmark.fields}
        wanted = {self.leading(part).metric.name for part in parts} | {
            one.gate.metric
            for one in self.gates
            if one.outcome != "passed" or (one.gate.slice and one.gate.metric not in fields)
        }
        metrics = [metric for metric in benchmark.metrics if metric.name in wanted]
        found = filter(None, (self.of(metric, part) for metric in metrics for part in parts))
        return sorted(found, key=lambda one: (min(OUTCOMES.index(one.outcome), 2), -one.worse))


def gates_by_aggregate(gates: Iterable[Judgement]) -> dict[tuple[str, Part], Judgement]:
    """Keep the one with the worst outcome."""
    best_first = sorted(gates, key=lambda one: OUTCOMES.index(one.outcome))[::-1]
    return {(one.gate.metric, one.gate.slice): one for one in best_first}


def signed(change: float) -> str:
    return "-" + number(-change, 0) if change < -EPSILON else "+" + number(abs(change), 0)
