"""Levenshtein distances over characters and words."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from rapidfuzz.distance import Editops, LCSseq, Levenshtein

LIKELY_EDITS = 64
"""A hint for rapidfuzz, which then searches a band that widens as needed. No result changes."""
_ORDINARY_PAGE = 10_000


@lru_cache(maxsize=1)  # Finding causes asks for the distance that the scorer has just had.
def char_edits(a: str, b: str) -> int:
    return Levenshtein.distance(a, b, score_hint=LIKELY_EDITS)


@lru_cache(maxsize=1)
def edit_operations(a: str, b: str) -> Editops:
    return Levenshtein.editops(a, b, score_hint=LIKELY_EDITS)


def page_edits(gold: str, answer: str) -> int:
    """Return `char_edits` by way of the alignment, which finding a page's causes needs next."""
    if max(len(gold), len(answer)) > _ORDINARY_PAGE:
        return char_edits(gold, answer)
    return len(edit_operations(gold, answer))


def word_ids(a: Sequence[str], b: Sequence[str]) -> tuple[list[int], list[int]]:
    """Number the words of two texts alike. rapidfuzz would compare hashes, which can collide."""
    ids: dict[str, int] = {}
    unused = count()
    return list(map(ids.setdefault, a, unused)), list(map(ids.setdefault, b, unused))


def id_edits(a: Sequence[int], b: Sequence[int]) -> int:
    return Levenshtein.distance(a, b, score_hint=LIKELY_EDITS)


def shared_ids(a: Sequence[int], b: Sequence[int]) -> int:
    """Count what two bags have in common. Once both are sorted, that is a common subsequence."""
    return LCSseq.similarity(sorted(a), sorted(b))


def edit_share(a: str, b: str) -> float:
    """Return the edits over the longer length, which is 0 for two empty strings."""
    return char_edits(a, b) / max(len(a), len(b), 1)
