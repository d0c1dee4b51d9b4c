"""How an aggregate changed between two runs: the paired sign-flip test, and its interval.

If two runs are equally good, each page's change is as likely to have had the other sign. Flipping
the signs of some pages gives a total at least as bad as the real one exactly when those pages,
taken by themselves, did not get worse. So the test's p-value is the share of all sets of pages
that did not get worse, and the quantiles of those sets' changes are an interval (Hartigan's
subsample means). A page that gets worse makes no set better, so it can never clear a failure.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from pytest_ocrbench.records import EPSILON, Change, Metric
from pytest_ocrbench.stats.aggregate import Floats, Sums, totals_by, worsening

LEVEL = 0.025
"""The chance of a false alarm on one side of a 95% interval."""
_SEED = 0
_MOST_UNITS = 256
_FEWEST_SETS, _MOST_SETS = 2**11, 2**16
_FEWEST_IN_THE_TAIL, _SETS_IN_THE_TAIL = 4, 16
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0, bitorder="little").astype(float)
"""Column N has the eight bits of the byte N."""


def chance(drops: Floats, level: float) -> float:
    """Tell how often two equally good runs would give as large a drop, finely enough for `level`.

    `drops` are the pages' parts of the worsening, and `level` a one-sided chance of a false alarm.
    """
    return float(np.mean(_set_totals(drops, level) <= EPSILON))


def is_proven(drops: Floats, level: float) -> bool:
    return chance(_evened(drops), level) <= level


def _evened(drops: Floats) -> Floats:
    """Take roots, or the noise of a few long, hard pages would drown what all the others show."""
    return np.where(abs(drops) > EPSILON, np.sign(drops) * np.sqrt(abs(drops)), 0)


def pages_to_prove(drops: Floats, level: float) -> int | None:
    """Estimate how many pages like these it would take, if they got worse at all."""
    drops = _evened(drops)
    if (total := float(drops.sum())) <= EPSILON:
        return None
    by_size = NormalDist().inv_cdf(1 - level) ** 2 * float(drops @ drops) / total**2
    by_signs = math.ceil(-math.log2(level)) / int((drops > EPSILON).sum())
    needed = max(math.ceil(len(drops) * max(by_size, by_signs)), len(drops) + 1)
    return math.ceil(float(f"{needed - len(drops):.2g}")) + len(drops)


def interval_at(drops: Floats, weights: Floats, level: float) -> tuple[float, float] | None:
    """Return the least and the most that the value got worse by, or None for too few pages.

    `weights` are the pages' parts of the aggregate.
    """
    if level * _MOST_SETS < _FEWEST_IN_THE_TAIL:
        return _bound(drops, weights, level)
    drops, weights = _set_totals(drops, level), _set_totals(weights, level)
    filled = weights > 0
    # An empty set speaks neither for nor against a change, so it counts in both tails.
    if (rank := int(level * len(drops)) - int(np.sum(~filled))) < 0:
        return None
    changes = np.partition(drops[filled] / weights[filled], [rank, -1 - rank])
    # Rounded, so that gains and losses that cancel don't seem to exclude 0.
    return round(float(changes[rank]), 13), round(float(changes[-1 - rank]), 13)


def _bound(drops: Floats, weights: Floats, level: float) -> tuple[float, float] | None:
    """Give a wider interval, at a level that is finer than the sets can show."""
    # By Hoeffding's inequality, flipped signs sum to over `reach` times the root of their squares
    # no more often than that. The changes that this doesn't rule out lie between two roots.
    reach_squared, total = -2 * math.log(level), float(drops.sum())
    a = 1 - reach_squared * float(weights @ weights)
    b = total - reach_squared * float(drops @ weights)
    c = total**2 - reach_squared * float(drops @ drops)
    if a <= 0:
        return None
    root = math.sqrt(max(b * b - a * c, 0))
    return round((b - root) / a, 13), round((b + root) / a, 13)


def _set_totals(values: Floats, level: float) -> Floats:
    """Sum the pages' values in each set, of enough sets to fill a tail of this `level`."""
    count = _FEWEST_SETS
    while count * level < _SETS_IN_THE_TAIL and count < _MOST_SETS:
        count *= 2
    # Flipping pages in bundles is as valid, and keeps the work from growing with the set.
    bundles = totals_by(np.arange(len(values)) % _MOST_UNITS, values)
    sets = _sets(len(bundles), count)
    padded = np.zeros(8 * len(sets))
    padded[: len(bundles)] = bundles
    totals = np.zeros(sets.shape[1])
    for sums_by_byte, chosen in zip(padded.reshape(-1, 8) @ _BITS, sets, strict=True):
        totals += sums_by_byte.take(chosen)  # Eight at a time.
    return totals


@lru_cache(maxsize=32)
def _sets(units: int, most: int) -> NDArray[np.uint8]:
    """Return all sets of the units, or a seeded choice. A column is a set, with a bit a unit."""
    rows = -(-units // 8)
    if 2**units <= most:
        numbers = np.arange(2**units)
        return np.array([numbers >> 8 * row & 255 for row in range(rows)], np.uint8)
    sets = np.random.default_rng(_SEED).integers(256, size=(rows, most), dtype=np.uint8)
    sets[:, 0] = 0  # The run as it is, with no sign flipped.
    return sets


@dataclass(frozen=True)
class Difference:
    metric: Metric
    old: float
    new: float
    drops: Floats
    """Each page's part of the worsening. One that got better has a negative part."""
    weights: Floats
    """Each page's part of the aggregate. They sum to 1."""
    growth: float
    """Of the denominators: 1, unless they count the answers' lengths."""

    @classmethod
    def between(cls, old: Sums, new: Sums) -> Difference:
        scored = (old.present | new.present).any(axis=1)
        _, pages = np.unique(new.pages[scored], return_inverse=True)
        drops = totals_by(pages, new.drops_since(old)[scored])
        weights = totals_by(pages, old.weights[scored])
        weights[weights == 0] = 1 / len(weights)  # A blank page has no length, but can get worse.
        weights /= weights.sum()
        return cls(new.metric, old.value, new.value, drops, weights, new.growth_since(old))

    @property
    def worse(self) -> float:
        return worsening(self.metric, self.old, self.new)

    def interval(self, level: float) -> tuple[float, float] | None:
        if not self.drops.any() and 0.5 ** len(self.drops) <= level:
            return 0.0, 0.0  # Most rates never move, and flipping takes time.
        ends = interval_at(self.drops, self.weights, level)
        return ends and (ends[0] / self.growth, ends[1] / self.growth)

    @property
    def change(self) -> Change:
        """With its 95% interval in the metric's own direction."""
        if (interval := self.interval(LEVEL)) is None:
            return Change(self.old, self.new)
        least, most = interval
        if self.metric.higher_is_better:
            return Change(self.old, self.new, 0 - most, 0 - least)
        return Change(self.old, self.new, least, most)
