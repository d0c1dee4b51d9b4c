"""Cut two long texts into sections that can be aligned one by one.

An exact alignment takes the product of the lengths, and sections take their sum. Where the texts
are alike the cuts lie on the best alignment, so nothing is lost. Elsewhere they cost some edits.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.scoring.edits import char_edits

LONG = 50_000
"""Characters that a text must exceed to be no ordinary page."""
_SECTION = 2000
_PROBE = 16
_SURROUNDINGS = 60

Cut = tuple[int, int]
"""A position in the gold, and the one that stands for it in the answer."""


def sections(gold: str, answer: str) -> list[tuple[slice, slice]]:
    """Return the slices of both texts, or one pair for the whole unless both are long."""
    ends = len(gold), len(answer)
    found = cuts(gold, answer) if min(ends) > LONG else [(0, 0), ends]
    return [(slice(i, i_end), slice(j, j_end)) for (i, j), (i_end, j_end) in pairwise(found)]


def section_edits(gold: str, answer: str) -> int:
    """Return the Levenshtein distance, or for long texts a figure that is no lower."""
    if gold == answer:
        return 0
    if min(len(gold), len(answer)) <= LONG:
        return char_edits(gold, answer)
    return sum(char_edits(gold[left], answer[right]) for left, right in sections(gold, answer))


def cuts(gold: str, answer: str) -> list[Cut]:
    """Return cuts from the texts' starts to their ends. Between two, one side at least is short."""
    found = [(0, 0)]
    ends = len(gold), len(answer)
    for i, j in [*_anchors(gold, answer), ends]:
        while min(i - found[-1][0], j - found[-1][1]) > 2 * _SECTION:
            found.append(_next_cut(gold, answer, *found[-1]))
        if i - found[-1][0] >= _SECTION or j - found[-1][1] >= _SECTION or (i, j) == ends:
            found.append((i, j))
    return found


def _anchors(gold: str, answer: str) -> list[Cut]:
    """Return places that both texts have in the same order, whatever their marks and format."""
    gold_bones, answer_bones = bones(gold), bones(answer)
    matches = _matches(gold_bones.replace(" ", ""), answer_bones.replace(" ", ""))
    gold_places = [place for place, bone in enumerate(gold_bones) if bone != " "]
    answer_places = [place for place, bone in enumerate(answer_bones) if bone != " "]
    return [(gold_places[i], answer_places[j]) for i, j in _in_order(matches)]


def _matches(gold: str, answer: str) -> list[Cut]:
    """Find pieces that the gold has only once in the answer, amid text that is also alike."""
    probes = {gold[at : at + _PROBE] for at in range(0, len(gold) - _PROBE, _PROBE)}
    in_answer = _occurrences(probes, answer)
    matches = []
    for probe, (i, *others) in _occurrences(set(in_answer), gold).items():
        j = in_answer[probe][0]
        if not others and Levenshtein.normalized_distance(_near(gold, i), _near(answer, j)) < 0.4:
            matches.append((i + _PROBE // 2, j + _PROBE // 2))
    return matches


def _occurrences(probes: set[str], text: str) -> dict[str, list[int]]:
    found = defaultdict(list)
    for at in range(len(text)):
        if text[at : at + _PROBE] in probes:
            found[text[at : at + _PROBE]].append(at)
    return found


def _near(text: str, at: int) -> str:
    return text[max(at - _SURROUNDINGS, 0) : at + _PROBE + _SURROUNDINGS]


def _in_order(matches: list[Cut]) -> list[Cut]:
    """Of matches in the gold's order, keep the most that are in the answer's order too."""
    lowest_ends: list[int] = []  # in the answer, of a chain of one match, of two, and so on
    chained = []
    for _, j in matches:
        before = bisect_left(lowest_ends, j)
        lowest_ends[before : before + 1] = [j]
        chained.append(before + 1)
    chain: list[Cut] = []
    for match, length in zip(reversed(matches), reversed(chained), strict=True):
        if length == len(lowest_ends) - len(chain):
            chain.append(match)
    return chain[::-1]


def _next_cut(gold: str, answer: str, i: int, j: int) -> Cut:
    """Go on without an anchor: align two sections' worth, and trust the first half."""
    blocks = Levenshtein.opcodes(
        gold[i : i + 2 * _SECTION], answer[j : j + 2 * _SECTION], score_hint=32
    )
    block = next(block for block in blocks if block.src_end > _SECTION)
    across = min(block.dest_start + _SECTION - block.src_start, block.dest_end)
    return i + _SECTION, j + across
