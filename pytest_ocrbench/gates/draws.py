"""What a draw can tell about a limit that was set for the whole benchmark."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
from scipy.special import logsumexp

from pytest_ocrbench.records import EPSILON, BenchmarkRun
from pytest_ocrbench.stats.aggregate import Floats

_STAKES = np.array([0.1, 0.4, 0.7, 0.95])


def stands_for(benchmark: BenchmarkRun) -> Mapping[str, float]:
    """Return how many samples of the whole set each drawn one stands for.

    A draw takes from each combination of slice values in turn, so it has too many of the rare ones.
    """
    sizes = {frozenset(slices.items()): size for slices, size in benchmark.census}
    kinds = {name: frozenset(slices.items()) for name, slices in benchmark.planned.items()}
    drawn = Counter(kinds.values())
    return {name: sizes[kind] / drawn[kind] for name, kind in kinds.items() if kind in sizes}


def disproves(losses: Floats, weights: Floats, allowed: float, level: float) -> bool:
    """Tell whether these pages are too bad to come from a set whose loss is within `allowed`.

    Bet on each page in turn that it is over the limit. No loss is below 0, so no stake is more than
    lost, and if the set is within the limit, the bets are at best fair. Then the chance of
    multiplying one's money by 1 / level is at most `level` (Markov's inequality), whatever the
    scores' distribution and however few the pages.
    """
    excess = losses - allowed * weights
    most_to_lose = allowed * weights.max()
    if most_to_lose <= EPSILON:
        return bool(excess.sum() > EPSILON)
    log_winnings = np.log1p(np.outer(_STAKES, excess / most_to_lose)).sum(axis=1)
    return bool(logsumexp(log_winnings) - math.log(len(_STAKES)) >= -math.log(level))
