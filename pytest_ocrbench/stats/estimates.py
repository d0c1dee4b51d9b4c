"""A benchmark's aggregates, overall and by slice, with their intervals and their changes.

An interval is the value plus or minus Student's t times the standard error of a seeded bootstrap
that resamples whole pages. The percentiles of the replicates would be too narrow for 30 pages.
No gate depends on these intervals.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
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
from pytest_ocrbench.stats.aggregate import (
    Floats,
    Pairs,
    Rows,
    Sums,
    Table,
    combine,
    originals_of,
    terms_of,
)
from pytest_ocrbench.stats.capped import Errors
from pytest_ocrbench.stats.paired import Difference

_SEED = 0
_CELLS = 500_000  # Of the replicates-by-pages matrix that exists at one time.
_Z = 1.959963984540054
_DRIVER_SHARE = 0.5
_DRIVER_PAGES = 5  # Among fewer, one page with half the error is nothing to remark on.


class Aggregates:
    """Computes on demand, for any part of the samples."""

    def __init__(
        self, metrics: Sequence[Metric], results: Sequence[Result], baseline: Mapping[str, Result]
    ) -> None:
        self._metrics = metrics
        # Sorted, so that neither the order of arrival nor sharding changes a last digit.
        self._table = Table(sorted(results, key=lambda result: result.sample.id))
        self._since_the_baseline = Pairs(self._table, baseline)
        self._changes: dict[tuple[str, Part], Change | None] = {}

    def sums(self, metric: Metric, part: Part) -> Sums | None:
        return self._table.sums(metric, self._table.rows(part))

    def change(self, metric: Metric, part: Part) -> Change | None:
        """Return the change on the samples that both runs have, if any has the metric."""
        if (metric.name, part) not in self._changes:
            pair = self._since_the_baseline.sums(metric, part)
            self._changes[metric.name, part] = pair and Difference.between(*pair).change
        return self._changes[metric.name, part]

    def own_errors(self, metric: Metric, part: Part) -> Errors | None:
        sums = self.sums(metric, part)
        return None if sums is None else Errors(sums.without_runaways())

    def whole(self, metric: Metric, of_the_baseline: bool = False) -> Errors | None:
        """Return what a few samples' errors are a part of: all samples', or all fields'."""
        wholes = [metric] if metric.path is None else [metric, self._metrics[0]]
        if of_the_baseline:
            found = [pair[0] for one in wholes if (pair := self.errors(one, None))]
        else:
            found = [errors for one in wholes if (errors := self.own_errors(one, None))]
        return max(found, key=lambda errors: errors.total(None), default=None)

    def errors(self, metric: Metric, part: Part) -> tuple[Errors, Errors] | None:
        """Return the baseline's errors and this run's, on the samples that both have."""
        pair = self._since_the_baseline.sums(metric, part)
        return pair and (Errors(pair[0].without_runaways()), Errors(pair[1].without_runaways()))

    def ids(self, part: Part) -> list[str]:
        return [self._table.results[row].sample.id for row in self._table.rows(part).tolist()]

    def loss(self, metric: Metric, degradation: str) -> Difference | None:
        """Return the change from the originals to their copies, if any pair has the metric."""
        pair = self._since_the_originals.sums(metric, (DEGRADATION, degradation))
        return pair and Difference.between(*pair)

    def fill(self, benchmark: BenchmarkRun) -> BenchmarkRun:
        """Return the benchmark with its `overall`, `slices` and `losses`."""
        slices = {
            name: {value: self._group((name, value)) for value in values}
            for name, values in self._table.slices.items()
        }
        scores = [metric for metric in self._metrics if metric.kind in ("score", "user")]
        losses = {
            kind: {m.name: loss.change for m in scores if (loss := self.loss(m, kind))}
            for _, kind in benchmark.copies
        }
        return replace(benchmark, overall=self._group(None), slices=slices, losses=losses)

    @cached_property
    def _since_the_originals(self) -> Pairs:
        return Pairs(self._table, originals_of(self._table.results))

    def _group(self, part: Part) -> Group:
        found = [sums for metric in self._metrics if (sums := self.sums(metric, part))]
        estimates = {one.metric.name: _wilson(one) for one in found if one.metric.yes_or_no}
        others = [one for one in found if not one.metric.yes_or_no]
        for stratum in {_stratum_of(one.metric) for one in others}:
            alike = [one for one in others if _stratum_of(one.metric) == stratum]
            estimates.update(_bootstrap(alike, stratum))
        metrics = [one.metric for one in found]
        changes = {m.name: change for m in metrics if (change := self.change(m, part))}
        in_order = {metric.name: estimates[metric.name] for metric in metrics}
        return Group(len(self._table.rows(part)), in_order, changes)


def _stratum_of(metric: Metric) -> str | None:
    """Name the slice within whose values a metric's pages are resampled."""
    return next((t.across for t in terms_of(metric) if t.across not in (None, "page")), None)


def _fewest_pages(sums: Sums, pages: Rows) -> Rows:
    """A composite is as uncertain as its term with the fewest pages."""
    return min((np.unique(pages[term]) for term in sums.present.T), key=len)


def _wilson(sums: Sums) -> Estimate:
    """The bootstrap would give a rate of 0 or 1 no width."""
    rate, pages = sums.value, len(_fewest_pages(sums, sums.pages))
    pull = _Z**2 / pages
    margin = _Z * math.sqrt(rate * (1 - rate) / pages + pull / (4 * pages))
    low, high = (rate + pull / 2 - margin) / (1 + pull), (rate + pull / 2 + margin) / (1 + pull)
    return Estimate(rate, min(rate, max(0.0, low)), max(rate, min(1.0, high)))


def _bootstrap(several: Sequence[Sums], stratum: str | None) -> Iterator[tuple[str, Estimate]]:
    """Resample the pages once for several metrics of the same samples."""
    from scipy.special import stdtrit

    table, rows = several[0].table, several[0].rows
    _, firsts, pages = np.unique(several[0].pages, return_index=True, return_inverse=True)
    strata = np.zeros(len(firsts), np.intp)
    if stratum is not None:
        _, clusters = np.unique(table.codes(stratum)[rows][firsts], return_inverse=True)
        if np.bincount(clusters).min() > 1:  # A cluster of one page would seem to have no variance.
            strata = clusters
    columns = np.hstack([side for sums in several for side in (sums.above, sums.below)])
    totals = _resampled(np.stack([np.bincount(pages, c) for c in columns.T], axis=1), strata)
    for sums in several:
        metric, value, width = sums.metric, sums.value, sums.above.shape[1]
        above, below, totals = np.split(totals, [width, 2 * width], axis=1)
        below = np.where(sums.below.any(axis=0), below, 1)  # Blank pages only, as in Sums.
        ratios = np.divide(above, below, out=np.full_like(above, np.nan), where=below > 0)
        replicates = combine(metric, ratios)
        replicates = replicates[~np.isnan(replicates)]
        scored = _fewest_pages(sums, pages)
        freedom = len(scored) - len(np.unique(strata[scored]))
        if freedom < 1 or len(replicates) < 2:
            yield metric.name, Estimate(value)
            continue
        error = float(replicates.std(ddof=1)) * math.sqrt(len(scored) / freedom)
        margin = float(stdtrit(freedom, 0.975)) * error if error > 1e-12 else 0.0
        floor, ceiling = _range(sums)
        low, high = max(floor, value - margin), min(max(ceiling, value), value + margin)
        driver = _driver(sums, pages) if len(scored) >= _DRIVER_PAGES else None
        yield metric.name, Estimate(value, low, high, driver)


def _resampled(by_page: Floats, strata: Rows) -> Floats:
    """Sum the columns over many resamples of the pages, each stratum keeping its size."""
    order = np.argsort(strata, kind="stable")
    by_page, strata, count = by_page[order], strata[order], len(order)
    sizes, starts = np.bincount(strata)[strata], np.searchsorted(strata, strata)
    generator = np.random.default_rng(_SEED)
    wanted = min(1000, max(400, 250_000 // count))
    step = max(1, _CELLS // count)
    totals = []
    for done in range(0, wanted, step):
        batch = min(step, wanted - done)
        picks = (generator.random((batch, count)) * sizes).astype(np.intp)
        picks += starts + np.arange(batch)[:, None] * count
        times = np.bincount(picks.ravel(), minlength=batch * count).reshape(batch, count)
        totals.append(times.astype(float) @ by_page)
    return np.vstack(totals)


def _driver(sums: Sums, pages: Rows) -> str | None:
    losses = np.bincount(pages, sums.losses)
    if sums.metric.is_fraction and losses.max() > _DRIVER_SHARE * losses.sum() > 1e-12:
        return sums.results[np.argmax(pages == losses.argmax())].sample.page_id
    return None


def _range(sums: Sums) -> tuple[float, float]:
    """Return what an interval is cut to. A user's metric declares none, so its scores tell."""
    if sums.metric.kind != "user":
        return 0.0, sums.metric.maximum or math.inf
    if sums.above.min() < 0:
        return -math.inf, math.inf
    return 0.0, 1.0 if sums.above.max() <= 1 else math.inf
