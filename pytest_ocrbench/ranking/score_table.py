"""Several runs of one benchmark, on the samples that all of them have."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pytest_ocrbench.records import (
    BenchmarkRun,
    Judgement,
    Metric,
    Part,
    Prediction,
    Result,
    Run,
    Sample,
)
from pytest_ocrbench.stats.aggregate import Rows, Sums, Table
from pytest_ocrbench.stats.paired import Difference

_MOST_VALUES = 100
_ANSWERED = Prediction()


@dataclass(frozen=True, slots=True)
class Packed:
    """A result with its answer compressed, so that many runs fit in memory."""

    scores: Result
    """All that its aggregates need."""
    words: bytes

    @classmethod
    def of(cls, result: Result) -> Packed:
        prediction = result.prediction
        scores = Result(
            result.sample,
            _ANSWERED if prediction.error is None else Prediction(error=prediction.error),
            result.scores,
            result.counts,
            result.flags,
            misses=result.misses,
            outcome=result.outcome,
        )
        words = pickle.dumps((prediction, result.causes, result.compared))
        return cls(scores, zlib.compress(words, 1))

    def whole(self) -> Result:
        prediction, causes, compared = pickle.loads(zlib.decompress(self.words))
        return replace(self.scores, prediction=prediction, causes=causes, compared=compared)


@dataclass(frozen=True, eq=False)
class RankedRun:
    label: str
    """No other run has it."""
    file: str
    run: Run
    """Without its benchmarks."""


@dataclass(frozen=True, eq=False)
class Column:
    """One run of one benchmark."""

    ranked: RankedRun
    benchmark: BenchmarkRun
    """Its results have only their scores."""
    results: Mapping[str, Packed]
    """By id. In a ScoreTable, all columns have the same ids in the same order."""

    @cached_property
    def originals(self) -> frozenset[str]:
        return frozenset(n for n, one in self.results.items() if not one.scores.sample.original)

    @cached_property
    def gates(self) -> list[Judgement]:
        return self.ranked.run.gates_of(self.benchmark)

    @cached_property
    def table(self) -> Table:
        return Table([one.scores for one in self.results.values()])

    def sample(self, name: str) -> Sample:
        return self.results[name].scores.sample


@dataclass(frozen=True, eq=False)
class ScoreTable:
    benchmark: BenchmarkRun
    """As the newest run has it."""
    metric: Metric
    """The one that ranks the runs."""
    columns: Sequence[Column]
    """The oldest first."""
    left_out: Sequence[tuple[RankedRun, str]] = ()
    """The runs that can't be compared with these, each with the reason."""
    notes: Sequence[str] = ()
    tolerances: Mapping[str, float | None] = field(default_factory=dict)
    """Of the newest run's gates against its baseline, by metric. None stands for a share."""

    def rows(self, part: Part) -> Rows:
        return self.columns[0].table.rows(part)

    def sums(self, column: Column, metric: Metric, part: Part) -> Sums | None:
        return column.table.sums(metric, self.rows(part))

    def value(self, column: Column, metric: Metric, part: Part) -> float | None:
        sums = self.sums(column, metric, part)
        return None if sums is None else sums.value

    def values(self, metric: Metric, part: Part) -> list[float | None]:
        return [self.value(column, metric, part) for column in self.columns]

    def difference(self, old: Column, new: Column, metric: Metric, part: Part) -> Difference:
        """Both must have a value."""
        before, after = self.sums(old, metric, part), self.sums(new, metric, part)
        assert before is not None
        assert after is not None
        return Difference.between(before, after)

    def leading_metric(self, part: Part) -> Metric | None:
        """A composite has no value within one task, so there the task's own metric leads."""
        others = self.benchmark.metrics if self.metric == self.benchmark.headline else ()
        slices = self.columns[0].table.results[self.rows(part)[0]].sample.slices
        terms = {term.score for term in self.metric.terms if term.covers(slices)}
        scores = (metric for metric in others if metric.kind == "score")
        usable = (self.metric, *sorted(scores, key=lambda metric: metric.score not in terms))
        return next((metric for metric in usable if None not in self.values(metric, part)), None)

    @cached_property
    def parts(self) -> list[tuple[str, str]]:
        """The slice values that are not the whole. Of very many, the gated and largest stay."""
        gated = {judgement.gate.slice for judgement in self.columns[-1].gates}
        found = []
        for name, values in self.columns[0].table.slices.items():
            some = [(name, value) for value in values if not self._is_whole((name, value))]
            some.sort(key=lambda part: (part not in gated, -len(self.rows(part))))
            found += sorted(some[:_MOST_VALUES])
        return found

    def _is_whole(self, part: tuple[str, str]) -> bool:
        rows, whole = self.rows(part), self.rows(None)
        return len(rows) == len(whole) and rows[0] == whole[0]
