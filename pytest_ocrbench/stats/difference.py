"""How one figure changed between two runs, page by page."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_ocrbench.records import Change, Metric
from pytest_ocrbench.stats.aggregate import Floats, Rows, Sums, totals_by
from pytest_ocrbench.stats.signflip import SignFlips

LEVEL = 0.025
"""The chance of a false alarm on one side of a 95% interval."""
USUAL_TOLERANCE = 0.01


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
