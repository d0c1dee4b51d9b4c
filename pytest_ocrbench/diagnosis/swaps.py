"""Finds pages whose answer is another page's ground truth, as when two labels were swapped.

Each gold is reduced to a few of its runs of letters. A poor answer looks its own runs up, and is
compared with the three golds that share the rarest. So the work is linear in the pages.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.diagnosis.characters import letters
from pytest_ocrbench.records import Result

Hashes = NDArray[np.uint64]

_RUN = 5
_SKETCH = 128
_COMMON = 20
"""A run of letters that more golds have than this points at none of them."""
_CANDIDATES = 3
_LONGEST = 5000
"""Characters of each text that are looked at."""
_POOR = 0.1
_ALIKE = 0.5
_CLEARLY_LESS = 0.7
_LEAST_GAIN = 12
"""Edits. A short text can be misread as another page's by chance, but hardly both ways."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Swap(NamedTuple):
    id: str
    other: str
    """The sample whose gold this one's answer matches."""
    own_likeness: float
    likeness: float
    """1 less the edits over the longer length."""
    gain: int
    """The edits that the other gold saves."""
    mutual: bool = False


def swaps(results: Sequence[Result]) -> list[Swap]:
    """Return the best matches first. A mutual one is there once."""
    pages = [result for result in results if _reads_its_image(result)]
    poor = [row for row, result in enumerate(pages) if _is_poor(result)]
    if not poor:
        return []
    # Like texts keep the same runs, since each keeps those with the smallest hashes.
    index = _Index([_runs(_letters(result.sample.gold))[:_SKETCH].copy() for result in pages])
    matches = {swap.id: swap for row in poor if (swap := _best_match(pages, row, index))}
    found = []
    for swap in matches.values():
        mutual = swap.other in matches and matches[swap.other].other == swap.id
        if swap.id < swap.other if mutual else swap.gain >= _LEAST_GAIN:
            found.append(swap._replace(mutual=mutual))
    return sorted(found, key=lambda swap: (not swap.mutual, -swap.likeness, swap.id))


def _reads_its_image(result: Result) -> bool:
    """Tell an answered original whose gold is all the text of its image."""
    sample = result.sample
    is_whole = sample.task in ("text", "text2d", "formula") and isinstance(sample.gold, str)
    return is_whole and sample.original is None and result.prediction.error is None


def _is_poor(result: Result) -> bool:
    edits = sum(result.causes.values())
    return edits > _POOR * len(result.sample.gold) and "empty" not in result.flags


def _letters(text: str) -> str:
    return letters(text[:_LONGEST])


def _runs(text: str) -> Hashes:
    """Hash each run of letters, and return the hashes in order of size."""
    codes = np.frombuffer(text.ljust(_RUN).encode("utf-32-le"), np.uint32).astype(np.uint64)
    hashes = np.zeros(len(codes) - _RUN + 1, np.uint64)
    for offset in range(_RUN):
        hashes = (hashes + codes[offset : offset + len(hashes)]) * _MIXER
    hashes.sort()
    distinct: Hashes = hashes[np.append(True, hashes[1:] != hashes[:-1])]
    return distinct


class _Index:
    def __init__(self, sketches: Sequence[Hashes]) -> None:
        hashes = np.concatenate(sketches)
        order = np.argsort(hashes, kind="stable")
        self._hashes = hashes[order]
        self._rows = np.repeat(np.arange(len(sketches)), list(map(len, sketches)))[order]

    def likeliest(self, sketch: Hashes) -> Iterator[int]:
        starts, ends = (np.searchsorted(self._hashes, sketch, side) for side in ("left", "right"))
        votes: Counter[int] = Counter()
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            if 0 < end - start <= _COMMON:
                for row in self._rows[start:end].tolist():
                    votes[row] += _COMMON // (end - start)
        return (row for row, _ in votes.most_common())


def _best_match(pages: Sequence[Result], row: int, index: _Index) -> Swap | None:
    sample, answer = pages[row].sample, _letters(pages[row].prediction.text)
    if not answer:
        return None
    runs, own = _runs(answer), _letters(sample.gold)
    own_runs = _shared(runs, own)
    matches, tried = [], 0
    for other in index.likeliest(runs[:_SKETCH]):
        theirs = pages[other].sample
        if theirs.task != sample.task or theirs.page_id == sample.page_id:
            continue
        if (tried := tried + 1) > _CANDIDATES:
            break
        gold = _letters(theirs.gold)
        # An answer that is a part of its own page may well be nearer to a shorter page.
        if _shared(runs, gold) <= own_runs:
            continue
        edits, own_edits = (Levenshtein.distance(answer, text) for text in (gold, own))
        share = edits / max(len(answer), len(gold))
        own_share = own_edits / max(len(answer), len(own))
        if share <= min(_ALIKE, _CLEARLY_LESS * own_share):
            matches.append(Swap(sample.id, theirs.id, 1 - own_share, 1 - share, own_edits - edits))
    return max(matches, key=lambda match: match.likeness, default=None)


def _shared(runs: Hashes, text: str) -> int:
    return len(np.intersect1d(runs, _runs(text), assume_unique=True))
