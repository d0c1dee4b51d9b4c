"""A figure's interval, from a seeded bootstrap that resamples whole pages.

An interval is the figure plus or minus Student's t times the bootstrap's standard error. The
percentiles of the replicates would be too narrow for 30 pages. No gate depends on these intervals.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from pytest_ocrbench.records import Metric
from pytest_ocrbench.stats.aggregate import Floats, Rows, Sums, Table, combine, terms_of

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
