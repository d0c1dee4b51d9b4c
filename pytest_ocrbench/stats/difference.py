"""How one figure changed between two runs, page by page."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pytest_ocrbench.records import Change, Metric
from pytest_ocrbench.stats.aggregate import Floats, Rows, Sums, totals_by
from pytest_ocrbench.stats.signflip import SignFlips

LEVEL = 0.025
"""The chance of a false alarm on one side of a 95% interval."""
USUAL_TOLERANCE = 0.01
_IMAGINED_GAIN = 0.05


@dataclass(frozen=True)
class Difference:
    metric: Metric
    old: float
    new: float
    drops: Floats
    """Each page's part of the worsening. One that got better has a negative part."""
    weights: Floats
    """Each page's part of the figure. They sum to 1."""
    growth: float
    """Of the denominators: 1, unless they count the answers' lengths."""

    @classmethod
    def between(cls, old: Sums, new: Sums, pages: Rows) -> Difference:
        """`pages` numbers the samples by their page."""
        scored = (old.present | new.present).any(axis=1)
        _, pages = np.unique(pages[scored], return_inverse=True)
        drops = totals_by(pages, new.drops_since(old)[scored])
        weights = totals_by(pages, old.weights[scored])
        weights[weights == 0] = 1 / len(weights)  # A blank page has no length, but can get worse.
        weights /= weights.sum()
        return cls(new.metric, old.value, new.value, drops, weights, new.growth_since(old))

    @property
    def pages(self) -> int:
        return len(self.drops)

    @property
    def worse(self) -> float:
        return self.old - self.new if self.metric.higher_is_better else self.new - self.old

    @property
    def page_drops(self) -> Floats:
        """How much worse each page's own figure got."""
        return self.drops / self.weights

    @property
    def steady_drop(self) -> float:
        """The worsening, with the worst of several pages counted only as bad as the next."""
        second_worst = np.sort(self.page_drops)[-2]
        return float(np.minimum(self.page_drops, second_worst) @ self.weights)

    def noise(self, pages: int) -> float:
        """Return the standard error of the change of so many of these pages.

        Noise moves pages both ways alike, so those that got better show its size, and a page that
        gets worse can't add to it. One imagined gain keeps a few quiet pages from proving there
        is none, where the metric has a scale to imagine it on.
        """
        gains = np.minimum(self.drops, 0)
        imagined = _IMAGINED_GAIN if self.metric.is_fraction else 0.0
        variance = 2 * float(gains @ gains) + (imagined / self.pages) ** 2
        return math.sqrt(variance * self.pages / pages)

    def flips(self, level: float) -> SignFlips:
        return SignFlips(self.drops, self.weights, level)

    def change(self, interval: tuple[float, float] | None) -> Change:
        """Put an interval of the worsening in the metric's own direction."""
        if interval is None:
            return Change(self.old, self.new)
        least, most = (end / self.growth for end in interval)
        if self.metric.higher_is_better:
            return Change(self.old, self.new, 0 - most, 0 - least)
        return Change(self.old, self.new, least, most)
