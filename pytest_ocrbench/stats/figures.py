"""A benchmark's figures, overall and by slice, with their intervals and their changes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pytest_ocrbench.records import (
    DEGRADATION,
    BenchmarkRun,
    Change,
    Estimate,
    Group,
    Metric,
    Part,
    Result,
)
from pytest_ocrbench.stats.aggregate import Rows, Sums, Table
from pytest_ocrbench.stats.bootstrap import Resampling, stratum_of, wilson
from pytest_ocrbench.stats.capped import Errors
from pytest_ocrbench.stats.difference import LEVEL, Difference

_DRIVER_SHARE = 0.5
_DRIVER_PAGES = 5  # Among fewer, one page with half the error is nothing to remark on.


class Figures:
    """Computes on demand, and once, for any part of the samples."""

    def __init__(
        self, metrics: Sequence[Metric], results: Sequence[Result], baseline: Mapping[str, Result]
    ) -> None:
        self._metrics = metrics
        # Sorted, so that neither the order of arrival nor sharding changes a last digit.
        self._table = Table(sorted(results, key=lambda result: result.sample.id))
        earlier = [baseline.get(result.sample.id) for result in self._table.results]
        self._paired = np.array([one is not None for one in earlier], bool)
        self._old = Table([a or b for a, b in zip(earlier, self._table.results, strict=True)])
        self._changes: dict[tuple[str, Part], Change | None] = {}

    def value(self, metric: Metric, part: Part) -> float | None:
        sums = self._table.sums(metric, self._table.rows(part))
        return None if sums is None else sums.value

    def change(self, metric: Metric, part: Part) -> Change | None:
        """Return the change on the samples that both runs have, if any has the metric."""
        if (metric.name, part) not in self._changes:
            self._changes[metric.name, part] = self._change(metric, part)
        return self._changes[metric.name, part]

    def own_errors(self, metric: Metric, part: Part) -> Errors | None:
        rows = self._table.rows(part)
        sums = self._table.sums(metric, rows)
        return None if sums is None else Errors(sums, self._table, rows)

    def errors(self, metric: Metric, part: Part) -> tuple[Errors, Errors] | None:
        """Return the baseline's errors and this run's, on the samples that both have."""
        rows = self._table.rows(part)
        if not len(rows := rows[self._paired[rows]]):
            return None
        old, new = self._old.sums(metric, rows), self._table.sums(metric, rows)
        if old is None or new is None:
            return None
        return Errors(old, self._old, rows), Errors(new, self._table, rows)

    def ids(self, part: Part) -> list[str]:
        return [self._table.results[row].sample.id for row in self._table.rows(part).tolist()]

    def loss(self, metric: Metric, degradation: str) -> Difference | None:
        """Return the change from the originals to their copies, if any pair has the metric."""
        copies = self._table.rows((DEGRADATION, degradation))
        originals = self._rows_of_originals[copies]
        copies, originals = copies[originals >= 0], originals[originals >= 0]
        old, new = self._table.sums(metric, originals), self._table.sums(metric, copies)
        if old is None or new is None:
            return None
        return Difference.between(old, new, self._table.codes("page")[copies])

    def fill(self, benchmark: BenchmarkRun) -> BenchmarkRun:
        """Return the benchmark with its `overall`, `slices` and `losses`."""
        slices = {
            name: {value: self._group((name, value)) for value in values}
            for name, values in self._table.slices.items()
        }
        losses = {one.kind: self._losses(one.kind) for one in benchmark.degradations}
        return replace(benchmark, overall=self._group(None), slices=slices, losses=losses)

    @cached_property
    def _rows_of_originals(self) -> Rows:
        """For each copy, the row of its original. That is -1 if it did not run."""
        samples = [result.sample for result in self._table.results]
        row_of = {sample.id: row for row, sample in enumerate(samples)}
        return np.array([row_of.get(sample.original or "", -1) for sample in samples], np.intp)

    def _losses(self, degradation: str) -> dict[str, Change]:
        scores = (metric for metric in self._metrics if metric.kind in ("score", "user"))
        found = filter(None, (self.loss(metric, degradation) for metric in scores))
        return {one.metric.name: one.change(one.flips(LEVEL).interval) for one in found}

    def _change(self, metric: Metric, part: Part) -> Change | None:
        if (pair := self.errors(metric, part)) is None:
            return None
        old, new = pair
        difference = Difference.between(old.sums, new.sums, self._table.codes("page")[new.rows])
        if not difference.drops.any() and 0.5**difference.pages <= LEVEL:
            return difference.change((0.0, 0.0))  # Most rates never move, and flipping takes time.
        return difference.change(difference.flips(LEVEL).interval)

    def _group(self, part: Part) -> Group:
        rows = self._table.rows(part)
        found = [sums for metric in self._metrics if (sums := self._table.sums(metric, rows))]
        resamplings = {
            stratum: Resampling(
                self._table, rows, [s for s in found if stratum_of(s.metric) == stratum]
            )
            for stratum in {stratum_of(sums.metric) for sums in found}
        }
        figures, changes = {}, {}
        for sums in found:
            metric = sums.metric
            figures[metric.name] = self._estimate(sums, rows, resamplings[stratum_of(metric)])
            if change := self.change(metric, part):
                changes[metric.name] = change
        return Group(len(rows), figures, changes)

    def _estimate(self, sums: Sums, rows: Rows, resampling: Resampling) -> Estimate:
        value, spread = sums.value, resampling.spread(sums)
        if sums.metric.yes_or_no:
            low, high = wilson(value, spread.pages)
            return Estimate(value, min(value, max(0.0, low)), max(value, min(1.0, high)))
        if (margin := spread.margin()) is None:
            return Estimate(value)
        losses = np.bincount(resampling.pages, sums.losses)
        driver = None
        if spread.pages >= _DRIVER_PAGES and losses.max() > _DRIVER_SHARE * losses.sum() > 1e-12:
            sample = self._table.results[rows[resampling.pages == losses.argmax()][0]].sample
            driver = sample.page_id
        floor, ceiling = _range(sums)
        low, high = max(floor, value - margin), min(max(ceiling, value), value + margin)
        return Estimate(value, low, high, driver if sums.metric.is_fraction else None)


def _range(sums: Sums) -> tuple[float, float]:
    """Return what an interval is cut to. A user's metric declares none, so its scores tell."""
    if sums.metric.kind != "user":
        return 0.0, sums.metric.maximum or math.inf
    if sums.above.min() < 0:
        return -math.inf, math.inf
    return 0.0, 1.0 if sums.above.max() <= 1 else math.inf
