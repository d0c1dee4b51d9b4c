"""Which of a benchmark's limits, gates and snapshots could have failed a worse model."""

from __future__ import annotations

from pytest_ocrbench.gates.aggregate import RATE_NAMES, SAMPLES, terms_of
from pytest_ocrbench.gates.binding import sample_metrics
from pytest_ocrbench.gates.collapse import COLLAPSED, is_collapsed
from pytest_ocrbench.gates.plan import Plan
from pytest_ocrbench.gates.rules import stops_nothing
from pytest_ocrbench.records import BenchmarkRun, Gate, Result


class Safeguards:
    def __init__(self, benchmark: BenchmarkRun, plan: Plan) -> None:
        self._benchmark, self._rules = benchmark, plan.rules.sample
        self._metrics = {metric.name: metric for metric in benchmark.metrics}
        per_sample = sample_metrics(benchmark)
        self._limited_scores = [
            score
            for score, limit in self._rules.limits.items()
            if not stops_nothing(per_sample[score], limit.min, limit.max)
        ]
        self._gates = [gate for gate in plan.gates if self._can_fail(gate)]

    @property
    def exist(self) -> bool:
        if self._gates:
            return True
        if not self._benchmark.results:  # That nothing reported is a gap of its own.
            return bool(self._limited_scores) or self._benchmark.snapshots == "checked"
        return any(map(self._holds_by_itself, self._benchmark.results))

    @property
    def use_the_baseline(self) -> bool:
        return any(gate.tolerance is not None for gate in self._gates)

    def unseen_collapses(self) -> list[str]:
        """Name the collapsed samples that count towards nothing, and that nobody has excused."""
        return [
            result.sample.id
            for result in self._benchmark.results
            if result.outcome in ("passed", "xfailed")
            and result.test != "xfailed"
            and result.sample.id not in self._rules.known_failures
            and is_collapsed(self._benchmark.metrics, result)
            and not self._holds_by_itself(result)
            and not any(self._counts_against(gate, result) for gate in self._gates)
        ]

    def _can_fail(self, gate: Gate) -> bool:
        """Tell whether worse answers could fail a gate, short of answers worse than none."""
        if gate.metric in (SAMPLES.name, COLLAPSED):
            return False  # The one ignores the answers, and the other comes with any table at all.
        if gate.metric == "pass_rate" and not self._limited_scores:
            return False
        if gate.tolerance is not None:
            return gate.tolerance < 1
        return not stops_nothing(self._metrics[gate.metric], gate.min, gate.max)

    def _holds_by_itself(self, result: Result) -> bool:
        """Tell whether this sample's own test would fail with a bad answer."""
        if result.test == "xfailed":
            return False
        if self._benchmark.snapshots == "checked":
            return True
        limited = any(result.scores.get(score) is not None for score in self._limited_scores)
        return limited and not self._rules.excuse(result.sample.id)

    def _counts_against(self, gate: Gate, result: Result) -> bool:
        sample = result.sample
        if gate.tolerance is not None:
            return sample.id in self._benchmark.baseline  # At least the gate on collapses sees it.
        if gate.slice is not None and gate.slice not in sample.slices.items():
            return False
        if gate.metric == "pass_rate":
            return bool(result.misses)
        if gate.metric in RATE_NAMES:
            return gate.metric.removesuffix("_rate") in result.flags
        return any(
            term.covers(sample.slices) and result.scores.get(term.score) is not None
            for term in terms_of(self._metrics[gate.metric])
        )
