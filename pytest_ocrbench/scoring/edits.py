"""Levenshtein distances over characters and words."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

import numpy as np
from rapidfuzz.distance import LCSseq, Levenshtein

LIKELY_EDITS = 64
"""A hint for rapidfuzz, which then searches a band that widens as needed. No result changes."""


@lru_cache(maxsize=1)  # Finding causes asks for the distance that the scorer has just had.
def char_edits(a: str, b: str) -> int:
    return Levenshtein.distance(a, b, score_hint=LIKELY_EDITS)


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


_ENTITIES = (("<skipped>", ""), ("&quot;", '"'), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">"))
_SPACED_PUNCTUATION = {ord(c): f" {c} " for c in '!"#$%&()*+/:;<=>?@[\\]^_`{|}~'}
_SPLITS = (
    (re.compile(r"([^0-9])([.,])"), r"\1 \2 "),
    (re.compile(r"([.,])([^0-9])"), r" \1 \2"),
    (re.compile(r"([0-9])(-)"), r"\1 \2 "),
)


def tokens_13a(text: str) -> list[str]:
    """Split one line of text as mteval-v13a does."""
    for entity, character in _ENTITIES:
        text = text.replace(entity, character)
    text = f" {text} ".translate(_SPACED_PUNCTUATION)
    for pattern, spaced in _SPLITS:
        text = pattern.sub(spaced, text)
    return text.split()


def sentence_bleu(gold: Sequence[str], answer: Sequence[str]) -> float:
    """Return what NLTK's `sentence_bleu([gold], answer)` does, with 0 for its 1e-77 and less."""
    return bleu_of_ids(*word_ids(gold, answer))


def bleu_of_ids(gold: Sequence[int], answer: Sequence[int]) -> float:
    """The same, for words that `word_ids` has numbered."""
    if min(len(gold), len(answer)) < 4:
        return 0.0
    words = np.array([*gold, *answer], dtype=np.int64)
    kinds = vocabulary = int(words.max()) + 1
    grams, log_precision = words, 0.0
    for extra in range(4):
        if extra:
            # Numbering the n-grams afresh at each order keeps their codes far below overflow.
            codes, grams = np.unique(grams[:-1] * vocabulary + words[extra:], return_inverse=True)
            kinds = len(codes)
        in_gold = np.bincount(grams[: len(gold) - extra], minlength=kinds)
        in_answer = np.bincount(grams[len(gold) :], minlength=kinds)
        matches = int(np.minimum(in_gold, in_answer).sum())
        if not matches:
            return 0.0
        log_precision += math.log(matches / (len(answer) - extra)) / 4
    return math.exp(log_precision + min(0.0, 1 - len(gold) / len(answer)))
