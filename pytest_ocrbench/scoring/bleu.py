"""Sentence BLEU-4 without smoothing, and the "13a" tokens that some scorers feed it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from pytest_ocrbench.scoring.edits import word_ids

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
