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
        self._sizes, self._times = sizes[self.order], times[self.order]

    def total(self, amounts: Floats) -> float:
        """Estimate it without bias, from the amounts of the draw's first items.

        Given the others' times, an item is among the first if it comes before the next one did.
        """
        count = len(amounts)
        if count == len(self._sizes):
            return float(amounts.sum())
        chances = -np.expm1(-self._sizes[:count] * self._times[count])
        return float((amounts / chances).sum())

    def interval(self, amounts: Floats, margin: float = 0) -> tuple[float, float]:
        """An amount that is NaN is not known, and counts as whatever widens the interval."""
        worst, floor = -self._sizes[: len(amounts)], -float(self._sizes.sum())
        least, most = (self._least(np.where(np.isnan(a), worst, a)) for a in (amounts, -amounts))
        return max(least - margin, floor) + 0, 0 - max(most - margin, floor)

    def _least(self, amounts: Floats) -> float:
        """Find the smallest total that the bets have not refuted."""
        sizes = self._sizes[: len(amounts)]
        unseen = self._sizes.sum() - (np.cumsum(sizes) - sizes)
        seen = np.cumsum(amounts) - amounts
        rest = self._sizes.sum() - sizes.sum()
        low, high = amounts.sum() - rest, amounts.sum() + rest
        for _ in range(_HALVINGS if rest else 0):
            total = (low + high) / 2
            # A bet pays the amount over the one expected, both counted up from minus the size.
            payoffs = (1 + amounts / sizes) / np.maximum(1 + (total - seen) / unseen, 1e-300)
            growths = np.log1p(np.outer(_STAKES, payoffs - 1)).sum(axis=1)
            is_refuted = np.logaddexp.reduce(growths) >= np.log(len(_STAKES) / LEVEL)
            low, high = (total, high) if is_refuted else (low, total)
        return float(low)
