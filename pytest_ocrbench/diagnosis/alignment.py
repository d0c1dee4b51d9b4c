"""Lines up an answer with its gold, for the causes and for a reader.

All rests on `edit_runs`, the Levenshtein alignment. That knows no moves, and it scatters the
letters beside a missing stretch over that stretch. So `pair_passages` keeps only what can't be
chance and looks for the rest elsewhere, and `differences` aligns within those passages.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex
from rapidfuzz.distance import LCSseq, Levenshtein, Postfix, Prefix

from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.scoring.edits import LIKELY_EDITS, char_edits, edit_operations, word_ids
from pytest_ocrbench.scoring.unspaced import UNSPACED

LONG = 50_000
"""Characters that a text must exceed to be no ordinary page."""
_SECTION = 2000
_PROBE = 16
_SURROUNDINGS = 60

_SURE = 14  # so many matching letters are no coincidence
_SEED = 5
_RESYNC = 4  # letters that must agree again after a misreading,
_REACH = 12  # within this distance
_DRIFT = 3  # and this difference in length

_VARIETY = 7  # letters that could as well come next, in running text
_MOST_WORD_PAIRS = 100_000_000
_BARE_WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_GRAPHEME = regex.compile(r"\X")

Cut = tuple[int, int]
"""A position in the gold, and the one that stands for it in the answer."""


class Stretch(NamedTuple):
    """A stretch of the gold, and what stands for it in the answer. One of them may be empty."""

    gold: int
    gold_end: int
    answer: int
    answer_end: int

    @property
    def size(self) -> int:
        return max(self.gold_end - self.gold, self.answer_end - self.answer)

    def through(self, last: Stretch) -> Stretch:
        return Stretch(self.gold, last.gold_end, self.answer, last.answer_end)


def edit_runs(gold: str, answer: str) -> list[Stretch]:
    """Return the runs of neighbouring edits. Each has as many edits as its `size`."""
    runs = []
    i = j = 0
    for (top, left), (foot, right) in pairwise(_cuts(gold, answer)):
        for match in edit_operations(gold[top:foot], answer[left:right]).as_matching_blocks():
            if size := match.size:
                a, b = top + match.a, left + match.b
                if a > i or b > j:
                    runs.append(Stretch(i, a, j, b))
                i, j = a + size, b + size
    if i < len(gold) or j < len(answer):
        runs.append(Stretch(i, len(gold), j, len(answer)))
    return runs


def section_edits(gold: str, answer: str) -> int:
    """Return the Levenshtein distance, or for long texts a count that is no lower."""
    if gold == answer:
        return 0
    sections = pairwise(_cuts(gold, answer))
    return sum(char_edits(gold[i:i_end], answer[j:j_end]) for (i, j), (i_end, j_end) in sections)


def between(stretches: Iterable[Stretch], gold: str, answer: str) -> list[Stretch]:
    """Return what the stretches leave of the texts: the matches of differences, or the reverse."""
    start, end = Stretch(0, 0, 0, 0), Stretch(len(gold), len(gold), len(answer), len(answer))
    return [
        Stretch(before.gold_end, after.gold, before.answer_end, after.answer)
        for before, after in pairwise([start, *stretches, end])
        if before.gold_end < after.gold or before.answer_end < after.answer
    ]


def _cuts(gold: str, answer: str) -> list[Cut]:
    """Cut two long texts into sections with one short side at least. Leave all others whole.

    An exact alignment takes the product of the lengths, and sections take their sum. Where the
    texts are alike the cuts lie on the best alignment. Elsewhere they cost some edits.
    """
    found, ends = [(0, 0)], (len(gold), len(answer))
    if min(ends) <= LONG:
        return [*found, ends]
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
        gold[i : i + 2 * _SECTION], answer[j : j + 2 * _SECTION], score_hint=LIKELY_EDITS
    )
    block = next(block for block in blocks if block.src_end > _SECTION)
    across = min(block.dest_start + _SECTION - block.src_start, block.dest_end)
    return i + _SECTION, j + across


def pair_passages(gold: str, answer: str) -> list[Stretch]:
    """Return passages that both texts have, in the gold's order. They overlap on neither side."""
    passages = _in_place(gold, answer)
    taken = bytearray(len(answer)) + b"\1"
    for passage in passages:
        _take(taken, passage)
    holes = between(passages, gold, answer)
    seeds = defaultdict(list)
    for hole in holes:
        for start in range(hole.answer, hole.answer_end):
            seeds[answer[start : start + _SEED]].append(start)

    for at, limit, expected, _ in holes:
        while at + _SURE <= limit:
            starts = seeds.get(gold[at : at + _SEED], [])
            nearest = bisect_left(starts, expected - _REACH)
            for start in starts[nearest : nearest + 3] + starts[max(nearest - 2, 0) : nearest]:
                if found := _follow(gold, answer, at, limit, start, taken):
                    passages.append(found)
                    _take(taken, found)
                    at, expected = found.gold_end, found.answer_end
                    break
            else:
                at += 1
    return sorted(passages)


def _in_place(gold: str, answer: str) -> list[Stretch]:
    """Return the runs of close matches in the alignment, where they are too long to be chance."""
    runs: list[tuple[Stretch, int]] = []
    for block in between(edit_runs(gold, answer), gold, answer):
        i, j, matched = block.gold, block.answer, block.gold_end - block.gold
        if matched < _RESYNC:
            continue
        if runs:
            last, before = runs[-1]
            skipped, answer_skipped = i - last.gold_end, j - last.answer_end
            if skipped <= 2 * _REACH and abs(skipped - answer_skipped) <= _DRIFT:
                i, j, matched = last.gold, last.answer, matched + before
                runs.pop()
        runs.append((Stretch(i, block.gold_end, j, block.answer_end), matched))
    ends = len(gold), len(answer)
    return [
        run
        for run, matched in runs
        if matched >= _SURE or run.gold == run.answer == 0 or (run.gold_end, run.answer_end) == ends
    ]


def _take(taken: bytearray, passage: Stretch) -> None:
    taken[passage.answer : passage.answer_end] = b"\1" * (passage.answer_end - passage.answer)


def _follow(
    gold: str, answer: str, gold_start: int, gold_limit: int, start: int, taken: bytearray
) -> Stretch | None:
    """Follow a seed for as long as the texts agree, across misread letters."""
    i, j, matched = gold_start, start, 0
    while True:
        while i < gold_limit and not taken[j] and gold[i] == answer[j]:
            i, j, matched = i + 1, j + 1, matched + 1
        for skip in range(min(_REACH, gold_limit - i - _RESYNC + 1)):
            piece = gold[i + skip : i + skip + _RESYNC]
            again = answer.find(piece, j + max(skip - _DRIFT, 0), j + skip + _DRIFT + _RESYNC)
            if again >= 0 and 1 not in taken[j : again + _RESYNC]:
                i, j = i + skip, again
                break
        else:
            return Stretch(gold_start, i, start, j) if matched >= _SURE else None


def differences(gold: str, answer: str) -> list[Stretch]:
    """Return the places where the texts differ, in whole graphemes. All else is the same."""
    if gold == answer:
        return []
    places = _for_a_reader(gold, answer)
    if gold.isascii() and answer.isascii():
        return places
    return _widened(places, gold, answer)


def graphemes(text: str) -> list[str]:
    found: list[str] = list(text) if text.isascii() else _GRAPHEME.findall(text)
    return found


def _lower(text: str) -> str:
    """Go letter for letter: "İ" would become two, and "Σ" depend on its neighbours."""
    return text.replace("İ", "I").replace("Σ", "σ").lower()


def _for_a_reader(gold: str, answer: str) -> list[Stretch]:
    places = edit_runs(gold, answer)
    if all(i_end - i <= _DRIFT and j_end - j <= _DRIFT for i, i_end, j, j_end in places):
        return places  # Misread letters alone, so nothing is scattered.

    # Letter case is left aside at first, or a gold in capitals would line up with nothing.
    left, right = _lower(gold), _lower(answer)
    passages = _longest_chain(pair_passages(left, right))
    parts = sorted([*passages, *between(passages, left, right)])
    places = [place for part in parts for place in _within(part, left, right)]
    return merge(sorted([*places, *_in_case_alone(places, gold, answer)]), 0)


def _longest_chain(passages: list[Stretch]) -> list[Stretch]:
    """Keep the passages with the most text that stand in the same order on both sides."""
    steps = [
        (number, j)
        for number, passage in enumerate(passages)
        for j in range(passage.answer, passage.answer_end, _SURE)
    ]
    return [passages[number] for number in dict(_in_order(steps))]


def _within(part: Stretch, gold: str, answer: str, by_words: bool = True) -> list[Stretch]:
    """Align like stretches letter by letter, and unlike ones only around what they share."""
    i, i_end, j, j_end = part
    left, right = gold[i:i_end], answer[j:j_end]
    allowed = 0.6 * part.size
    is_alike = abs(len(left) - len(right)) <= allowed and section_edits(left, right) <= allowed
    if is_alike or part.size <= 2 * _REACH:
        places = merge(edit_runs(left, right), 2)
    elif shared := (by_words and _shared_words(left, right)) or _shared_phrases(left, right):
        holes = between(shared, left, right)
        places = [place for hole in holes for place in _within(hole, left, right, by_words=False)]
    else:
        head = Prefix.similarity(left, right)
        tail = Postfix.similarity(left[head:], right[head:])
        places = [Stretch(head, len(left) - tail, head, len(right) - tail)]
    return [Stretch(i + a, i + a_end, j + b, j + b_end) for a, a_end, b, b_end in places]


def _shared_words(gold: str, answer: str) -> list[Stretch]:
    """Pair words in order, such as a table's in two syntaxes. Give none if it may be chance."""
    left, right = (list(_BARE_WORD.finditer(text)) for text in (gold, answer))
    if len(left) * len(right) > _MOST_WORD_PAIRS:
        return []
    ids = word_ids([word[0] for word in left], [word[0] for word in right])
    shared = [
        Stretch(*left[block.a + n].span(), *right[block.b + n].span())
        for block in LCSseq.editops(*ids).as_matching_blocks()
        for n in range(block.size)
    ]
    return shared if 2 * len(shared) > min(len(left), len(right)) else []


def _shared_phrases(gold: str, answer: str) -> list[Stretch]:
    """Pair pieces in order that are too long to be chance in two texts of these lengths."""
    size = 1 + math.ceil(math.log(len(gold) * len(answer) + 1, _VARIETY))
    firsts = {answer[j : j + size]: j for j in reversed(range(len(answer) - size + 1))}
    pieces = (gold[i : i + size] for i in range(len(gold) - size + 1))
    shared = [Stretch(0, 0, 0, 0)]
    for i, j in _in_order([(i, firsts[one]) for i, one in enumerate(pieces) if one in firsts]):
        last = shared[-1]
        if i - j == last.gold - last.answer and i <= last.gold_end > 0:
            shared[-1] = last.through(Stretch(i, i + size, j, j + size))
        elif i >= last.gold_end and j >= last.answer_end:
            shared.append(Stretch(i, i + size, j, j + size))
    return shared[1:]


def _in_case_alone(places: list[Stretch], gold: str, answer: str) -> Iterator[Stretch]:
    """Yield the letters between the places that differ, which they can only in their case."""
    for i, i_end, j, j_end in between(places, gold, answer):
        if gold[i:i_end] != answer[j:j_end]:
            for a, b in zip(range(i, i_end), range(j, j_end), strict=True):
                if gold[a] != answer[b]:
                    yield Stretch(a, a + 1, b, b + 1)


def _widened(places: list[Stretch], gold: str, answer: str) -> list[Stretch]:
    """Widen the places until they cut no grapheme."""
    in_gold, in_answer = (
        set(accumulate(map(len, graphemes(t)), initial=0)) for t in (gold, answer)
    )
    matches = []
    for i, i_end, j, j_end in between(places, gold, answer):
        while i < i_end and not (i in in_gold and j in in_answer):
            i, j = i + 1, j + 1
        while i < i_end and not (i_end in in_gold and j_end in in_answer):
            i_end, j_end = i_end - 1, j_end - 1
        if i < i_end:
            matches.append(Stretch(i, i_end, j, j_end))
    return between(matches, gold, answer)


def merge(places: Iterable[Stretch], chance: int, times: int = 3) -> list[Stretch]:
    """Join neighbours across a match of up to `chance` characters, if both are `times` as long."""
    merged: list[Stretch] = []
    for place in places:
        while merged:
            last = merged[-1]
            match = place.gold - last.gold_end
            if match > chance or (match and times * match > min(last.size, place.size)):
                break
            place = merged.pop().through(place)
        merged.append(place)
    return merged
