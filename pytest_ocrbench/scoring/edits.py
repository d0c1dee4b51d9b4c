"""Levenshtein distances over characters and words."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from rapidfuzz.distance import Levenshtein

# The hint only picks the algorithm: a band that widens as needed, much faster on similar pages.
_HINT = 32


@lru_cache(maxsize=1)  # Finding causes asks for the distance that the scorer has just had.
def char_edits(a: str, b: str) -> int:
    return Levenshtein.distance(a, b, score_hint=_HINT)


def word_ids(a: Sequence[str], b: Sequence[str]) -> tuple[list[int], list[int]]:
    """Number the words of two texts alike. rapidfuzz would compare hashes, which can collide."""
    ids: dict[str, int] = {}
    return [ids.setdefault(w, len(ids)) for w in a], [ids.setdefault(w, len(ids)) for w in b]


def word_edits(a: Sequence[str], b: Sequence[str]) -> int:
    return Levenshtein.distance(*word_ids(a, b), score_hint=_HINT)


def edit_share(a: str, b: str) -> float:
    """Return the edits over the longer length, which is 0 for two empty strings."""
    return char_edits(a, b) / max(len(a), len(b), 1)
