"""How a check's text is found in an answer: olmOCR-Bench's normalisation, and near matches."""

from __future__ import annotations

import re

from fuzzysearch import find_near_matches
from rapidfuzz import fuzz

from pytest_ocrbench.scoring.normalize import unicode_form

_EMPHASIS = (
    (re.compile(r"\*\*(.*?)\*\*"), r"\1"),
    (re.compile(r"__(.*?)__"), r"\1"),
    (re.compile(r"</?[bi]>"), ""),
    (re.compile(r"(\*\*|__)(.*?)\1"), r"\2"),
    (re.compile(r"([*_])(.*?)\1"), r"\2"),
)
_FOLDED = str.maketrans("‘’‚“”„＿‑‒–—−µ", "'''\"\"\"_-----μ")
_STRETCH = 20_000
"""fuzzysearch takes quadratic time in its matches, of which a loop has many."""


def normalised(text: str) -> str:
    text = re.sub(r"<br/?>", " ", text)
    for pattern, kept in _EMPHASIS:
        text = pattern.sub(kept, text)
    return folded(text)


def folded(text: str) -> str:
    return unicode_form("NFC", re.sub(r"\s+", " ", text)).translate(_FOLDED)


def least_ratio(text: str, max_diffs: int) -> float:
    """The official verdicts depend on the rounding of just this expression."""
    return 1.0 - max_diffs / max(1, len(text))


def start_of(text: str, page: str, max_diffs: int, last: bool = False) -> int | None:
    """Return where the first occurrence within `max_diffs` edits starts, or the last."""
    if max_diffs == 0:
        start = page.rfind(text) if last else page.find(text)
        return None if start < 0 else start
    offsets = range(0, len(page), _STRETCH)
    for offset in reversed(offsets) if last else offsets:
        stretch = page[offset : offset + _STRETCH + len(text) + max_diffs]
        if matches := find_near_matches(text, stretch, max_l_dist=max_diffs):
            starts: list[int] = [offset + match.start for match in matches]
            return max(starts) if last else min(starts)
    return None


def nearest(text: str, page: str) -> tuple[str, float]:
    """Return the stretch of the page that is most like the text, and how alike they are."""
    page = page[: 5 * _STRETCH]
    found = fuzz.partial_ratio_alignment(text, page) if len(page) > len(text) else None
    stretch = page[found.dest_start : found.dest_end] if found else page
    return stretch, fuzz.ratio(text, stretch) / 100
