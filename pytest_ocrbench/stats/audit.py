"""The total of many amounts, from a draw of them without replacement and in proportion to size.

Each amount lies between minus and plus its size. Every item gets an exponential waiting time at
the rate of its size, and the draw is the order in which they come. So a longer draw begins with
the shorter one.

The interval is a confidence sequence, made by betting (Waudby-Smith and Ramdas, arXiv 2010.09686).
Against each possible total, stakes are put on the next amount being larger than that total
implies. If it is the true total the bets are fair, and by Ville's inequality the chance that they
*ever* multiply their capital by 40 is at most 1 in 40. So one may look after every item.
"""

from __future__ import annotations

import random

import numpy as np

from pytest_ocrbench.stats.aggregate import Floats, Rows
from pytest_ocrbench.stats.paired import LEVEL

_STAKES = np.geomspace(0.02, 0.9, 10)
"""Shares of the capital to bet each time. Each of these has an equal part of it."""
_HALVINGS = 50


class Audit:
    def __init__(self, sizes: Floats, seed: str) -> None:
        # Only `random.random` is promised to give the same numbers in every later release.
        draw = random.Random(seed).random
        uniform = np.fromiter((draw() for _ in range(len(sizes))), float, len(sizes))
        times = -np.log1p(-uniform) / sizes
        self.order: Rows = np.argsort(times, kind="stable")
        self.sizes, self._times = sizes[self.order], times[self.order]
        """Both in the order of the draw."""

    def total(self, amounts: Floats) -> float:
        """Estimate it without bias, from the amounts of the draw's first items.

        Given the others' times, an item is among the first if it comes before the next one did.
        """
        count = len(amounts)
        if count == len(self.sizes):
            return float(amounts.sum())
        chances = -np.expm1(-self.sizes[:count] * self._times[count])
        return float((amounts / chances).sum())

    def interval(self, amounts: Floats, bounds: Floats, margin: float = 0) -> tuple[float, float]:
        """No item's amount is beyond its bound, which is its size or less.

        An amount that is NaN is not known, and counts as whatever widens the interval.
        """
        worst, unseen = -bounds[: len(amounts)], float(bounds[len(amounts) :].sum())
        sides = (np.where(np.isnan(side), worst, side) for side in (amounts, -amounts))
        least, most = (max(self._least(side, unseen) - margin, -bounds.sum()) for side in sides)
        return float(least + 0), float(0 - most)

    def _least(self, amounts: Floats, rest: float) -> float:
        """Find the smallest total that the bets have not refuted. The others add up to ±`rest`."""
        sizes = self.sizes[: len(amounts)]
        unseen = self.sizes.sum() - (np.cumsum(sizes) - sizes)
        seen = np.cumsum(amounts) - amounts
        low, high = amounts.sum() - rest, amounts.sum() + rest
        for _ in range(_HALVINGS if rest else 0):
            total = (low + high) / 2
            # A bet pays the amount over the one expected, both counted up from minus the size.
            payoffs = (1 + amounts / sizes) / np.maximum(1 + (total - seen) / unseen, 1e-300)
            growths = np.log1p(np.outer(_STAKES, payoffs - 1)).sum(axis=1)
            is_refuted = np.logaddexp.reduce(growths) >= np.log(len(_STAKES) / LEVEL)
            low, high = (total, high) if is_refuted else (low, total)
        return float(low)
