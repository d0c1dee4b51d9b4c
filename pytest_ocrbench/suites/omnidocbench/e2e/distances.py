"""The measures of likeness by which the toolkit matches pieces of a page."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

Shares = NDArray[np.float64]

MOST_PIECES = 3000
"""Of an answer. Later ones are left out of the matching."""


def edit_shares(gold: Sequence[str], answer: Sequence[str]) -> Shares:
    """Return the edits over the longer length, with a row for each of the gold's texts."""
    if not (gold and answer):
        return np.zeros((len(gold), len(answer)))
    edits = cdist(gold, answer, scorer=Levenshtein.distance, dtype=np.int64)
    longer = np.maximum.outer([len(text) for text in gold], [len(text) for text in answer])
    shares: Shares = edits / np.maximum(longer, 1)
    return shares


def assign(costs: Shares) -> list[tuple[int, int]]:
    from scipy.optimize import linear_sum_assignment

    return [(int(i), int(j)) for i, j in zip(*linear_sum_assignment(costs), strict=True)]


def lies_in(part: str, whole: str, share: float, or_equal: bool = False) -> bool:
    """Tell whether `whole` has a stretch as long as `part` with under this share of edits."""
    size = len(part)
    allowed = int(share * size) + 1
    while allowed / size > share or (allowed / size == share and not or_equal):
        allowed -= 1
    start = 0
    while start + size <= len(whole):
        surplus = Levenshtein.distance(part, whole[start : start + size]) - allowed
        if surplus <= 0:
            return True
        start += (surplus + 1) // 2  # Moving on by one character saves two edits at most.
    return False
