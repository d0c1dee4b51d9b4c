"""A metric's errors sample by sample, none counting as more than a cap.

One page that loops can outweigh fifty that got worse. Under a cap it can't, and a page that gets
worse still never helps. docs/evidence.md gives the reasons for the numbers here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_ocrbench.records import Metric, Result
from pytest_ocrbench.stats.aggregate import Floats, Rows, Sums, loss_of, terms_of, totals_by

ROOM = 3.5
"""Standard deviations of noise between an aggregate and its limit."""
_MOST_ROOM = 0.8
"""Of the way to blank answers, noise may take this share, so that those fail even a tiny set."""
_TOO_MANY_TO_LOSE, _TOO_MANY_OF_A_FIELD = 8, 4
"""A slice, or a rare field, with fewer things right may lose them all by chance."""
_LEAST_CAP, _LEAST_CAP_OF_A_FIELD = 0.02, 0.5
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


def _uncorrected(metric: Metric, result: Result) -> float:
    """Return the error by the earlier truth, or infinity where there was no other."""
    if metric.score not in result.uncorrected:
        return math.inf
    score = result.uncorrected[metric.score]
    return 0.0 if score is None else loss_of(metric, score)


def usual_cap(errors: Sequence[float] | Floats, slips: Sequence[float] | Floats) -> float:
    """Leave every ordinary sample uncapped: twice the error of a hard one, or a few slips."""
    hard = np.quantile(errors, 0.9, method="lower")
    # Where the gold has no length, the smallest error that there is stands for a slip.
    one_slip = np.median(slips) or min((error for error in errors if error > 0), default=0)
    return float(np.clip(max(2 * hard, 3 * one_slip), _LEAST_CAP, 1))


@dataclass(frozen=True)
class Errors:
    """Its arrays have a row for each sample, and a column for each term of the metric."""

    sums: Sums

    @cached_property
    def _lengths(self) -> Floats:
        """A blank page has no length, but can go wrong, so it counts as one of the usual length."""
        below = self.sums.below
        usual = self.sums.totals / np.maximum((below > 0).sum(axis=0), 1)
        return np.where(below > 0, below, usual)

    @cached_property
    def _shares(self) -> Floats:
        return self._lengths / self.sums.totals / len(terms_of(self.sums.metric))

    @cached_property
    def weights(self) -> Floats:
        return np.where(self.sums.present, self._shares, 0)

    @cached_property
    def sizes(self) -> Floats:
        return self.sums.lost / self._lengths

    @cached_property
    def _slips(self) -> Floats:
        terms = terms_of(self.sums.metric)
        return np.array([[slip(term, result) for term in terms] for result in self.sums.results])

    @cached_property
    def cap(self) -> float | None:
        """A part of a page, such as its tables, is often all right or all wrong, and has none.

        A field of long lists has a high one, or its limit would have room to lose a whole list.
        """
        metric, present = self.sums.metric, self.sums.present
        if not metric.is_fraction or (metric.partial and metric.path is None):
            return None
        cap = usual_cap(self.sizes[present], self._slips[present])
        if metric.path is None:
            return cap
        return max(cap, _LEAST_CAP_OF_A_FIELD) if cap < 1 else None

    @property
    def one_slip(self) -> float:
        """What one slip on a typical sample adds to the total."""
        return float((self.weights * self._slips).sum() / self.sums.present.sum())

    @property
    def pages(self) -> int:
        return int(self._pages.max()) + 1

    @property
    def _things_right(self) -> float:
        """How many characters, numbers or boxes the samples have right."""
        slips = np.where(self._slips > 0, self._slips, 1)
        return float((np.clip(1 - self.sizes, 0, 1) / slips)[self.sums.present].sum())

    def total(self, cap: float | None) -> float:
        """Return the aggregate's distance from a perfect one."""
        return float((self.weights * self._capped(cap)).sum())

    def total_since(self, old: Errors, cap: float | None) -> float:
        """Leave out what correcting the truth has added to the errors of `old`, the baseline."""
        terms = terms_of(self.sums.metric)
        before = [[_uncorrected(term, result) for term in terms] for result in old.sums.results]
        forgiven = np.maximum(old.sizes - before, 0)
        sizes = np.maximum(self.sizes - forgiven, np.minimum(self.sizes, 0))
        return float((self.weights * np.minimum(sizes, cap or math.inf)).sum())

    def scale(self, cap: float | None) -> float:
        """Return what a tolerance is a share of. A user's score may lie nearer to 0 than to 1."""
        total, metric = self.total(cap), self.sums.metric
        is_users = metric.kind == "user" and metric.higher_is_better
        return min(abs(total), abs(1 - total)) if is_users else abs(total)

    def room(self, cap: float | None, whole: Errors) -> float:
        """Return how far above its total a limit lies: for noise, and for one collapsed page."""
        worst, noise = self._worst(cap), ROOM * self.noise(cap, whole)
        least = 0 if self.sums.metric.path is None else _TOO_MANY_OF_A_FIELD
        if self._things_right >= (_TOO_MANY_TO_LOSE if self._is_a_slice_of(whole) else least):
            noise = min(noise, _MOST_ROOM * worst.sum())
        # Noise and a collapse are independent, and seldom strike together.
        room = max(math.hypot(noise, worst.mean()), worst.max())
        return float(min(room, max(noise, (noise + worst.sum()) / 2)))

    def moves_since(self, old: Errors, cap: float | None) -> Floats:
        """Return each page's part of how much worse the aggregate got."""
        most = math.inf if cap is None else cap
        moves = np.clip(self.sizes - old.sizes, -most, most) * old._shares
        # A pooled score that a sample lacks is 0 of 0: a field that was rightly left blank.
        has = np.logical_or if self.sums.metric.pooled else np.logical_and
        counted = has(old.sums.present, self.sums.present)
        rows = (old.sums.present | counted).any(axis=1)
        pages = np.unique(old.sums.pages[rows], return_inverse=True)[1]
        return totals_by(pages, np.where(counted, moves, 0).sum(axis=1)[rows])

    def noise(self, cap: float | None, whole: Errors) -> float:
        """Estimate from this run alone how far an equally good one's total lies from it.

        Pages turn out easier or harder, and slips come by chance. A few samples may have had
        few by luck, so they are taken to have some more, up to twice the `whole` set's rate.
        """
        sizes, present = abs(self._capped(cap)), self.sums.present
        rate = float((self.weights * sizes).sum())
        rate = max(rate, min(rate + _UNSEEN_SLIPS * self.one_slip, 2 * whole.total(cap)))
        if self.sums.metric.path is not None and self._is_a_slice_of(whole):
            rate = max(rate, self.one_slip)  # There are so many that some are perfect by luck.
        # Where most samples are perfect, a whole error comes and goes at once.
        sporadic = np.mean(sizes[present] == 0) * (sizes**2).sum() / (sizes.sum() or 1)
        by_chance = 2 * rate * self.weights**2 * np.maximum(self._slips, sporadic)
        by_page = _PAGE_NOISE * self._by_page(self.weights * sizes)
        collapses = whole._collapse_rate * self._worst(cap) ** 2
        return math.sqrt(by_chance.sum() + by_page @ by_page + collapses.sum())

    @cached_property
    def _collapse_rate(self) -> float:
        """A model that loops or falls silent on some pages will do so on others next time."""
        collapsed = ["loop" in one.flags or "empty" in one.flags for one in self.sums.results]
        return min(sum(collapsed) / len(collapsed), _MOST_BY_CHANCE)

    def _is_a_slice_of(self, whole: Errors) -> bool:
        return len(self.sums.rows) != len(whole.sums.rows)

    def _worst(self, cap: float | None) -> Floats:
        """Return what each page would add to the total, were it all wrong."""
        most = float(self.sizes.max())
        all_wrong = cap or (1.0 if most <= 1 else 2 * most)  # A user's metric may have no worst.
        return self._by_page(self.weights * (all_wrong - self._capped(cap)))

    def _capped(self, cap: float | None) -> Floats:
        return self.sizes if cap is None else np.minimum(self.sizes, cap)

    @cached_property
    def _pages(self) -> Rows:
        """Number the pages of the samples that have a score."""
        return np.unique(self.sums.pages[self.sums.present.any(axis=1)], return_inverse=True)[1]

    def _by_page(self, cells: Floats) -> Floats:
        return totals_by(self._pages, cells.sum(axis=1)[self.sums.present.any(axis=1)])
