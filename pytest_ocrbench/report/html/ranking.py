"""Which samples of a benchmark to look at first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pytest_ocrbench.records import BenchmarkRun, Metric, Result
from pytest_ocrbench.report.findings import regressed, sample_causes
from pytest_ocrbench.stats.blame import error_shares, regression_shares

_URGENCY = {"error": 0, "failed": 1, "xfailed": 2, "passed": 3, "skipped": 4}


@dataclass(frozen=True)
class Entry:
    result: Result
    before: Result | None
    metric: Metric | None
    """The first of the benchmark's metrics that this sample has a score for."""
    error: float
    regression: float
    """Shares of the benchmark's."""
    causes: Sequence[str]
    """Those of its regression if it got worse, the largest first; then its other flags."""
    original: Result | None = None
    """Of a degraded copy."""

    @property
    def score(self) -> float | None:
        return self._score_of(self.result)

    @property
    def old_score(self) -> float | None:
        return self._score_of(self.before)

    def _score_of(self, result: Result | None) -> float | None:
        return result.scores.get(self.metric.score) if result and self.metric else None

    @property
    def gain(self) -> float:
        """How much better than the baseline's its score is."""
        return self._gain_over(self.old_score)

    @property
    def loss(self) -> float:
        """How much worse than its original's a copy's score is."""
        return 0.0 - self._gain_over(self._score_of(self.original))

    def _gain_over(self, other: float | None) -> float:
        if self.metric is None or self.score is None or other is None:
            return 0.0
        return (self.score - other) * (1 if self.metric.higher_is_better else -1)


@dataclass(frozen=True)
class Ranking:
    entries: Sequence[Entry]
    """By share of the regression if there is one, else of the error."""
    by_regression: bool
    errors: Mapping[str, float]
    regressions: Mapping[str, float]

    def places(self) -> dict[str, int]:
        """Give each sample its best place in the lists that a reader is likely to open."""
        lists = (
            self.entries,
            [entry for entry in self.entries if entry.result.outcome in ("error", "failed")],
            sorted((e for e in self.entries if e.regression), key=lambda e: -e.regression),
            sorted((e for e in self.entries if e.error), key=lambda e: -e.error),
            sorted((e for e in self.entries if e.original), key=lambda e: -e.loss),
        )
        return best_places([entry.result.sample.id for entry in some] for some in lists)


def best_places(lists: Iterable[Sequence[str]]) -> dict[str, int]:
    places: dict[str, int] = {}
    for names in lists:
        for place, name in enumerate(names):
            places[name] = min(place, places.get(name, place))
    return places


def rank(benchmark: BenchmarkRun) -> Ranking:
    errors = error_shares(benchmark) if benchmark.results else {}
    regressions = regression_shares(benchmark) if benchmark.baseline else {}
    by_regression = bool(regressions) and regressed(benchmark)
    metrics = [
        term
        for metric in (benchmark.headline, *benchmark.metrics)
        for term in metric.terms or (metric,)
        if metric.kind == "score"
    ]
    results = {result.sample.id: result for result in benchmark.results}

    def entry(result: Result) -> Entry:
        name, slices = result.sample.id, result.sample.slices
        before = benchmark.baseline.get(name)
        scored = (m for m in metrics if result.scores.get(m.score) is not None and m.covers(slices))
        causes: list[str] = []
        if name in regressions:
            causes += sample_causes(result, before)
        if name in errors or result.causes or result.prediction.error is not None:
            causes += sample_causes(result)
        return Entry(
            result,
            before,
            next(scored, None),
            errors.get(name, 0.0),
            regressions.get(name, 0.0),
            list(dict.fromkeys([*causes, *result.flags])),
            results.get(result.sample.original or ""),
        )

    entries = sorted(
        map(entry, benchmark.results),
        key=lambda e: (
            -e.regression * by_regression,
            -e.error,
            e.result.sample.original is not None,
            _URGENCY[e.result.outcome],
            e.result.sample.id,
        ),
    )
    return Ranking(entries, by_regression, errors, regressions)
