"""Line up two texts for a reader: by words first, then by graphemes within the words that differ.

The fewest edits read badly: they scatter chance matches over a stretch that is simply missing.
"""

from __future__ import annotations

from typing import NamedTuple

import regex
from rapidfuzz.distance import Indel, Levenshtein

from pytest_ocrbench.scoring.edits import word_ids

_GRAPHEME = regex.compile(r"\X")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# A mark stays with whatever it follows, a space included.
_WORD = regex.compile(rf"(?=[{_UNSPACED}])\X *(?!\p{{M}})|(?:[^\s{_UNSPACED}]| \p{{M}})+ *|\X")
_LONGEST_REFINED = 4000


class Difference(NamedTuple):
    """A stretch of the gold, and what stands for it in the answer. One of them may be empty."""

    gold: int
    gold_end: int
    answer: int
    answer_end: int

    @property
    def size(self) -> int:
        return max(self.gold_end - self.gold, self.answer_end - self.answer)


def graphemes(text: str) -> list[str]:
    found: list[str] = list(text) if text.isascii() else _GRAPHEME.findall(text)
    return found


def differences(gold: str, answer: str) -> list[Difference]:
    """Return the places where the texts differ. All between them is the same on both sides."""
    if gold == answer:
        return []
    whole = Difference(0, len(gold), 0, len(answer))
    coarse = _compare(_WORD.findall(gold), _WORD.findall(answer), whole, words=True)
    return [fine for place in _merged(coarse, 8) for fine in _refined(gold, answer, place)]


def _compare(left: list[str], right: list[str], whole: Difference, words: bool) -> list[Difference]:
    found: list[Difference] = []
    i, j = whole.gold, whole.answer
    for kind, a, a_end, b, b_end in (Indel if words else Levenshtein).opcodes(
        *word_ids(left, right)
    ):
        i_end, j_end = i + sum(map(len, left[a:a_end])), j + sum(map(len, right[b:b_end]))
        if kind != "equal":
            found.append(Difference(i, i_end, j, j_end))
        i, j = i_end, j_end
    return found


def _merged(places: list[Difference], chance: int) -> list[Difference]:
    """Join neighbours across a match of up to `chance` characters that is small beside both."""
    merged: list[Difference] = []
    for place in places:
        while merged:
            last = merged[-1]
            if place.gold - last.gold_end > min(chance, last.size // 3, place.size // 3):
                break
            place = Difference(last.gold, place.gold_end, last.answer, place.answer_end)
            merged.pop()
        merged.append(place)
    return merged


def _refined(gold: str, answer: str, place: Difference) -> list[Difference]:
    left, right = gold[place.gold : place.gold_end], answer[place.answer : place.answer_end]
    if not left or not right or place.size > _LONGEST_REFINED:
        return [place]
    if place.size > 12 and Levenshtein.normalized_distance(left.lower(), right.lower()) > 0.6:
        return [_trimmed(graphemes(left), graphemes(right), place)]
    return _merged(_compare(graphemes(left), graphemes(right), place, words=False), 2)


def _trimmed(left: list[str], right: list[str], place: Difference) -> Difference:
    """Leave out what two unlike stretches begin and end with alike."""
    shorter = min(len(left), len(right))
    head = next((n for n in range(shorter) if left[n] != right[n]), shorter)
    tail = next((n for n in range(shorter - head) if left[~n] != right[~n]), shorter - head)
    before, after = sum(map(len, left[:head])), sum(map(len, left[len(left) - tail :]))
    return Difference(
        place.gold + before, place.gold_end - after, place.answer + before, place.answer_end - after
    )
