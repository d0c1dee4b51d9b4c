"""A metric's errors sample by sample, none counting as more than a cap.

One page that loops can outweigh fifty that got worse. Under a cap it can't, and a page that gets
worse still never helps. docs/statistics.md gives the reasons for the numbers here.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_ocrbench.records import Metric, Result
from pytest_ocrbench.stats.aggregate import Floats, Rows, Sums, Table, terms_of, totals_by

_LEAST_CAP = 0.02
_UNSEEN_SLIPS = 8
_MOST_BY_CHANCE = 0.02
"""Collapses beyond this share of the pages are taken to stay where they are."""
_PAGE_NOISE = 0.25
"""Between two equally good runs, a page's error differs by about this share of itself."""


def slip(metric: Metric, result: Result) -> float:
    """Return what one wrong character, word, number or box adds to a sample's error."""
    if metric.yes_or_no:
        return 1.0
    if metric.score in result.counts:
        return 1 / max(result.counts[metric.score][1], 1)
    gold = result.sample.gold
    return 1 / max(len(gold), 1) if isinstance(gold, str | list | tuple) else 0.0


def usual_cap(errors: Sequence[float] | Floats, slips: Sequence[float] | Floats) -> float:
    """Leave every ordinary sample uncapped: twice the error of a hard one, or a few slips."""
    hard = np.quantile(errors, 0.9, method="lower")
    return float(np.clip(max(2 * hard, 3 * np.median(slips)), _LEAST_CAP, 1))


@dataclass(frozen=True)
class Errors:
    """Its arrays have a row for each sample, and a column for each term of the metric."""

    sums: Sums
    table: Table
    rows: Rows

    @cached_property
    def _lengths(self) -> Floats:
        """A blank page has no length, but can go wrong, so it counts as one of the usual length."""
        below = self.sums.below
        usual = self.sums.totals / np.maximum((below > 0).sum(axis=0), 1)
        return np.where(below > 0, below, usual)

    @cached_property
    def weights(self) -> Floats:
        shares = self._lengths / self.sums.totals / len(terms_of(self.sums.metric))
        return np.where(self.sums.present, shares, 0)

    @cached_property
    def sizes(self) -> Floats:
        return self.sums.lost / self._lengths

    @cached_property
    def _slips(self) -> Floats:
        results = (self.table.results[row] for row in self.rows)
        terms = terms_of(self.sums.metric)
        return np.array([[slip(term, result) for term in terms] for result in results])

    @cached_property
    def cap(self) -> float | None:
        """A part of a page, such as its tables, is often all right or all wrong, and has none."""
        metric, present = self.sums.metric, self.sums.present
        if metric.partial or not metric.is_fraction:
            return None
        return usual_cap(self.sizes[present], self._slips[present])

    @property
    def pages(self) -> int:
        return len(self._by_page(self.weights))

    @property
    def things_right(self) -> float:
        """How many characters, numbers or boxes the samples have right."""
        slips = np.where(self._slips > 0, self._slips, 1)
        return float((np.clip(1 - self.sizes, 0, 1) / slips)[self.sums.present].sum())

    def total(self, cap: float | None) -> float:
        """Return the figure's distance from a perfect one."""
        return float((self.weights * self._capped(cap)).sum())

    def moves_since(self, old: Errors, cap: float | None) -> Floats:
        """Return each page's part of how much worse the figure got."""
        most = math.inf if cap is None else cap
        moves = np.clip(self.sizes - old.sizes, -most, most) * old.weights
        return old._by_page(np.where(self.sums.present, moves, 0))

    def noise(self, cap: float | None, whole: Errors) -> float:
        """Estimate from this run alone how far an equally good one's total lies from it.

        Pages turn out easier or harder, and slips come by chance. A few samples may have had
        none by luck, so they are taken to have some more, up to the `whole` benchmark's rate.
        """
        sizes, present = abs(self._capped(cap)), self.sums.present
        rate = float((self.weights * sizes).sum())
        a_few_more = _UNSEEN_SLIPS * float((self.weights * self._slips).sum() / present.sum())
        rate = max(rate, min(rate + a_few_more, whole.total(cap)))
        # Where most samples are perfect, a whole error comes and goes at once.
        sporadic = np.mean(sizes[present] == 0) * (sizes**2).sum() / (sizes.sum() or 1)
        by_chance = 2 * rate * self.weights**2 * np.maximum(self._slips, sporadic)
        by_page = _PAGE_NOISE * self._by_page(self.weights * sizes)
        collapses = whole._collapse_rate * self.worst(cap) ** 2
        return math.sqrt(by_chance.sum() + by_page @ by_page + collapses.sum())

    @cached_property
    def _collapse_rate(self) -> float:
        """A model that loops or falls silent on some pages will do so on others next time."""
        flags = (self.table.results[row].flags for row in self.rows)
        return min(
            statistics.fmean(["loop" in some or "empty" in some for some in flags]), _MOST_BY_CHANCE
        )

    def worst(self, cap: float | None) -> Floats:
        """Return what each page would add to the total, were it all wrong."""
        all_wrong = cap or max(1.0, float(abs(self.sizes).max()))
        return self._by_page(self.weights * (all_wrong - self._capped(cap)))

    def _capped(self, cap: float | None) -> Floats:
        return self.sizes if cap is None else np.minimum(self.sizes, cap)

    def _by_page(self, cells: Floats) -> Floats:
        scored = self.sums.present.any(axis=1)
        _, pages = np.unique(self.table.codes("page")[self.rows][scored], return_inverse=True)
        return totals_by(pages, cells.sum(axis=1)[scored])
