"""A benchmark's figures, overall and by slice, with their intervals and their changes.

A figure's interval, from a seeded bootstrap that resamples whole pages.

An interval is the figure plus or minus Student's t times the bootstrap's standard error. The
percentiles of the replicates would be too narrow for 30 pages. No gate depends on these intervals.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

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
from pytest_ocrbench.stats.aggregate import Floats, Rows, Sums, Table, combine, terms_of
from pytest_ocrbench.stats.capped import Errors
from pytest_ocrbench.stats.paired import LEVEL, Difference

_SEED = 0
_CELLS = 500_000  # Of the replicates-by-pages matrix that exists at one time.
_Z = 1.959963984540054


@dataclass(frozen=True)
class Spread:
    error: float
    pages: int
    freedom: int

    def margin(self) -> float | None:
        """Half the width of a 95% interval."""
        if self.freedom < 1:
            return None
        return float(stdtrit(self.freedom, 0.975)) * self.error


def stratum_of(metric: Metric) -> str | None:
    """Name the slice within whose values a metric's pages are redrawn."""
    return next((t.across for t in terms_of(metric) if t.across not in (None, "page")), None)


class Resampling:
    """The same draws of pages, applied to several metrics with the same `stratum_of`."""

    def __init__(self, table: Table, rows: Rows, sums: Sequence[Sums]) -> None:
        _, first, self.pages = np.unique(
            table.codes("page")[rows], return_index=True, return_inverse=True
        )
        across = stratum_of(sums[0].metric)
        strata = np.zeros(len(first), np.intp)
        if across is not None:
            _, clusters = np.unique(table.codes(across)[rows][first], return_inverse=True)
            # A cluster of one page would seem to have no variance.
            if np.bincount(clusters).min() > 1:
                strata = clusters
        self._strata = strata
        columns = np.hstack([side for one in sums for side in (one.above, one.below)])
        totals = self._draw(np.stack([np.bincount(self.pages, c) for c in columns.T], axis=1))
        self._replicates: dict[int, Floats] = {}
        for one in sums:
            width = one.above.shape[1]
            above, below, totals = np.split(totals, [width, 2 * width], axis=1)
            below = np.where(one.below.any(axis=0), below, 1)  # Blank pages only, as in Sums.
            ratios = np.divide(above, below, out=np.full_like(above, np.nan), where=below > 0)
            self._replicates[id(one)] = combine(one.metric, ratios)

    def spread(self, sums: Sums) -> Spread:
        replicates = self._replicates[id(sums)]
        replicates = replicates[~np.isnan(replicates)]
        # A composite is as uncertain as its term with the fewest pages.
        pages = min((np.unique(self.pages[term]) for term in sums.present.T), key=len)
        freedom = len(pages) - len(np.unique(self._strata[pages]))
        if freedom < 1 or len(replicates) < 2:
            return Spread(0.0, len(pages), 0)
        error = float(replicates.std(ddof=1)) * math.sqrt(len(pages) / freedom)
        return Spread(error if error > 1e-12 else 0.0, len(pages), freedom)

    def _draw(self, by_page: Floats) -> Floats:
        """Sum the columns over many draws of the pages, each stratum keeping its size."""
        order = np.argsort(self._strata, kind="stable")
        by_page, strata, count = by_page[order], self._strata[order], len(order)
        sizes, starts = np.bincount(strata)[strata], np.searchsorted(strata, strata)
        generator = np.random.default_rng(_SEED)
        wanted = min(1000, max(400, 250_000 // count))
        step = max(1, _CELLS // count)
        totals = []
        for done in range(0, wanted, step):
            draws = min(step, wanted - done)
            picks = (generator.random((draws, count)) * sizes).astype(np.intp)
            picks += starts + np.arange(draws)[:, None] * count
            times = np.bincount(picks.ravel(), minlength=draws * count).reshape(draws, count)
            totals.append(times.astype(float) @ by_page)
        return np.vstack(totals)


def wilson(rate: float, pages: int) -> tuple[float, float]:
    """Return a rate's 95% interval. The bootstrap would give a rate of 0 or 1 no width."""
    pull = _Z**2 / pages
    margin = _Z * math.sqrt(rate * (1 - rate) / pages + pull / (4 * pages))
    return (rate + pull / 2 - margin) / (1 + pull), (rate + pull / 2 + margin) / (1 + pull)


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
