"""Pairs the parts of two pages, such as their headings, one to one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

_PULL_OF_PLACE = 1e-6


def best_pairs(merits: NDArray[np.float64], least: float) -> list[tuple[int, int]]:
    """Return the pairs of row and column with the greatest sum, of those that have `least`."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(np.where(merits >= least, merits, 0), maximize=True)
    return [(int(i), int(j)) for i, j in zip(rows, columns, strict=True) if merits[i, j] >= least]


def pair_alike(
    gold: Sequence[Sequence[Hashable]], answer: Sequence[Sequence[Hashable]], least: float
) -> list[tuple[int, int, float]]:
    """Return indices into both, and 1 - edits over the longer length, which is `least` or more."""
    if not (gold and answer):
        return []
    alike = cdist(gold, answer, scorer=Levenshtein.normalized_similarity, dtype=np.float64)
    apart = np.abs(np.subtract.outer(np.arange(len(gold)), np.arange(len(answer))))
    merits = alike + _PULL_OF_PLACE / (1 + apart)  # Between equals, the order decides.
    return [(i, j, float(alike[i, j])) for i, j in best_pairs(merits, least)]
