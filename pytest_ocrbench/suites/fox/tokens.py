"""The tokens of Fox's two scorers, and GutenOCR's soft matching of them."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cache
from typing import Any

import regex
from rapidfuzz import fuzz, process

_WORD = regex.compile(r"\p{L}++(?:['’-]\p{L}++)*+|\p{N}++(?:[.,]\p{N}++)*+")
_HAN = re.compile("[\u4e00-\u9fa5]")
# jieba takes quadratic time on a run without a break, so a loop is cut every 2,000 characters.
_PIECES = re.compile("([\u4e00-\u9fd5a-zA-Z0-9+#&._%-]{1,2000})")
_SOFT = 0.85


def words(text: str) -> list[str]:
    """Return the runs of letters and of numbers."""
    found: list[str] = _WORD.findall(text)
    return found


def soft_matches(gold: Sequence[str], answer: Sequence[str]) -> float:
    """Give each gold token in turn the most similar unused token, and sum the similarities."""
    unused: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, token in enumerate(answer):
        unused[token].append(place)
    choices = list(unused)

    @cache
    def similar(token: str) -> list[tuple[float, str]]:
        found = process.extract(token, choices, scorer=fuzz.ratio, score_cutoff=84, limit=None)
        return [(score / 100, other) for other, score, _ in found if score / 100 >= _SOFT]

    total = 0.0
    for token in gold:
        near = [(1.0, token)] if unused.get(token) else similar(token)
        free = [(score, -unused[other][0], other) for score, other in near if unused[other]]
        if free:
            score, _, other = max(free)
            unused[other].popleft()
            total += score
    return total


def official_tokens(gold: str, answer: str) -> tuple[list[str], list[str]]:
    """Split on whitespace, or with jieba where either text has a Chinese character."""
    if _HAN.search(gold) or _HAN.search(answer):
        return _segment(gold), _segment(answer)
    return gold.split(), answer.split()


def _segment(text: str) -> list[str]:
    return [token for piece in _PIECES.split(text) for token in _segmenter().lcut(piece)]


@cache
def _segmenter() -> Any:
    with warnings.catch_warnings(action="ignore"):
        import jieba

    # Left to itself, jieba logs, and trusts a cache file in the shared temporary folder.
    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
