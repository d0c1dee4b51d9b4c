"""What a limit can be set on, and how a score or a sample misses it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pytest_ocrbench.diagnosis.parity import with_parity, without_parity
from pytest_ocrbench.gates.collapse import Breakage
from pytest_ocrbench.records import (
    EPSILON,
    BenchmarkRun,
    Judgement,
    Metric,
    Miss,
    Result,
    Sample,
)
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES
from pytest_ocrbench.stored.thresholds import Limit


def number(value: float, beside: float | None = None) -> str:
    """Write a score with enough digits to tell it from the limit beside it."""
    if type(value) is int:
        return str(value)
    digits = 3
    while beside is not None and digits < 12 and abs(value - beside) < 10**-digits:
        digits += 1
    return f"{value:.{digits if digits < 12 else 3}f}"


def breach(value: float, low: float | None, high: float | None) -> str | None:
    """Say how a value misses its limits, if it does. NaN misses any."""
    if low is not None and not value >= low - EPSILON:
        return f"{number(value, low)} is below the minimum {low:.12g}"
    if high is not None and not value <= high + EPSILON:
        return f"{number(value, high)} is above the maximum {high:.12g}"
    return None


def deciding_limit(judgement: Judgement, metric: Metric, shown: float) -> tuple[str, float | None]:
    """Word the limit that gave a gate its outcome, and place it on the metric's scale.

    It has no place where the `shown` value lies on its other side, and the words say why.
    """
    gate, value, change = judgement.gate, judgement.value, judgement.change
    has_passed, is_above = judgement.outcome == "passed", not metric.higher_is_better
    if is_past := value is not None and bool(breach(value, gate.min, gate.max)):
        is_above = bool(value is not None and breach(value, None, gate.max))
    bound = gate.max if is_above else gate.min
    if bound is not None and (is_past or has_passed or gate.tolerance is None):
        words = f"{'max' if is_above else 'min'} {bound:.12g}"
    elif gate.tolerance is not None and change:
        words = f"tolerance {f'{100 * gate.share:g}%' if gate.share else f'{gate.tolerance:g}'}"
        bound = change.old + (gate.tolerance if is_above else -gate.tolerance)
    else:
        return "", None
    looks_past = breach(shown, *((None, bound) if is_above else (bound, None))) is not None
    if not (math.isfinite(bound) and gate.metric == metric.name):
        return words, None
    if looks_past != has_passed:
        return words, bound
    is_unproven = has_passed and words.startswith("tolerance")
    return f"{words}, {'no loss proven' if is_unproven else 'with pages capped'}", None


@dataclass(frozen=True)
class SampleRules:
    limits: Mapping[str, Limit] = field(default_factory=dict)
    known_failures: frozenset[str] = frozenset()
    blocking: bool = True
    known: Mapping[str, Mapping[str, Limit]] = field(default_factory=dict)
    """How bad each known failure may get, by id and score."""
    breakage: Breakage | None = None
    """Set where a gate counts the pages that broke."""
    has_parity: bool = False
    """An answer is also measured against the baseline's."""

    def excuse(self, sample: Sample) -> str | None:
        """Say why a miss of this sample is only an xfail, if it is."""
        if sample.original is not None:
            return "a degraded copy"
        if sample.id in self.known_failures:
            return "a known failure"
        return None if self.blocking else "not blocking"

    def judge_all(self, benchmark: BenchmarkRun) -> BenchmarkRun:
        """Hold the results that a benchmark already has, and its baseline's, to these limits."""
        alone = without_parity if self.has_parity else lambda result: result
        baseline = {name: self.judge(alone(old)) for name, old in benchmark.baseline.items()}
        pairs = ((new, baseline.get(new.sample.id)) for new in benchmark.results)
        results = [self.judge(new if old else alone(new), old) for new, old in pairs]
        return replace(benchmark, results=results, baseline=baseline)

    def judge(self, result: Result, old: Result | None = None) -> Result:
        """`old` is the baseline's result."""
        if old and self.has_parity:
            result = with_parity(result, old)
        misses = _misses(self.limits, result)
        beyond_excuse = _misses(self.known.get(result.sample.id, {}), result) if misses else ()
        excused = bool(self.excuse(result.sample)) and not (beyond_excuse and self.blocking)
        misses = beyond_excuse or misses
        broke = bool(old and self.breakage and self.breakage.broke(old, result))
        outcome = result.test
        if result.prediction.error is not None:
            outcome = "error"
        elif (misses or broke) and result.test == "passed":
            outcome = "failed" if misses and not excused else "xfailed"
        excused = excused and bool(misses) and result.test == "failed"
        before = tuple(result.misses), result.broke, result.outcome, result.excused
        if (misses, broke, outcome, excused) == before:
            return result
        return replace(result, misses=misses, broke=broke, outcome=outcome, excused=excused)


def _misses(limits: Mapping[str, Limit], result: Result) -> tuple[Miss, ...]:
    found = []
    for metric, limit in limits.items():
        if (value := result.scores.get(metric)) is None:
            continue
        if limit.min is not None and breach(value, limit.min, None):
            found.append(Miss(metric, value, "min", limit.min, limit.origin))
        elif limit.max is not None and breach(value, None, limit.max):
            found.append(Miss(metric, value, "max", limit.max, limit.origin))
    return tuple(found)


def sample_metrics(benchmark: BenchmarkRun) -> dict[str, Metric]:
    """Return a metric for each score that a single sample can be limited by."""
    return {m.score: m for m in benchmark.metrics if not m.terms and m.kind != "rate"}


def limit_metrics(benchmark: BenchmarkRun) -> dict[str, Metric]:
    """Return all that an `aggregate` or `by` table can limit."""
    return {metric.name: metric for metric in (PAIRED_LOSS, *benchmark.metrics, SAMPLES)}
