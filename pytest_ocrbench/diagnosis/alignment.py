"""Line up two texts for a reader: by words first, then by graphemes within the words that differ.

The fewest edits read badly: they scatter chance matches over a stretch that is simply missing.

Cut two long texts into sections that can be aligned one by one.

An exact alignment takes the product of the lengths, and sections take their sum. Where the texts
are alike the cuts lie on the best alignment, so nothing is lost. Elsewhere they cost some edits.

Pair the passages of an answer with those of its gold, in whatever order they stand.

A Levenshtein alignment can't do this: it knows no moves, and it scatters the letters beside a
missing stretch over that stretch. The texts here are skeletons: letters and digits alone.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import regex
from rapidfuzz.distance import Indel, LCSseq, Levenshtein, Postfix, Prefix

from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.scoring.edits import char_edits, word_ids
from pytest_ocrbench.scoring.unspaced import UNSPACED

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


_SURE = 14  # so many matching letters are no coincidence
_SEED = 5
_RESYNC = 4  # letters that must agree again after a misreading,
_REACH = 12  # within this distance
_DRIFT = 3  # and this difference in length


class Passage(NamedTuple):
    gold: int
    gold_end: int
    answer: int
    answer_end: int


def pair_passages(gold: str, answer: str) -> list[Passage]:
    """Return passages that overlap on neither side, in the gold's order."""
    passages = _in_place(gold, answer)
    taken = bytearray(len(answer)) + b"\1"
    for passage in passages:
        _take(taken, passage)
    seeds = defaultdict(list)
    for start in range(len(answer) - _SEED + 1):
        if not taken[start]:
            seeds[answer[start : start + _SEED]].append(start)

    at = expected = 0
    for bound in [*passages, Passage(len(gold), len(gold), 0, 0)]:
        while at + _SURE <= bound.gold:
            starts = seeds.get(gold[at : at + _SEED], [])
            nearest = bisect_left(starts, expected - _REACH)
            for start in starts[nearest : nearest + 3] + starts[max(nearest - 2, 0) : nearest]:
                if found := _follow(gold, answer, at, bound.gold, start, taken):
                    passages.append(found)
                    _take(taken, found)
                    at, expected = found.gold_end, found.answer_end
                    break
            else:
                at += 1
        at, expected = bound.gold_end, bound.answer_end
    return sorted(passages)


def _in_place(gold: str, answer: str) -> list[Passage]:
    """Return the runs of close matches in the alignment, where they are too long to be chance."""
    runs: list[tuple[Passage, int]] = []
    for block in _matching_blocks(gold, answer):
        i, j, matched = block.gold, block.answer, block.gold_end - block.gold
        if runs:
            last, before = runs[-1]
            skipped, answer_skipped = i - last.gold_end, j - last.answer_end
            if skipped <= 2 * _REACH and abs(skipped - answer_skipped) <= _DRIFT:
                i, j, matched = last.gold, last.answer, matched + before
                runs.pop()
        runs.append((Passage(i, block.gold_end, j, block.answer_end), matched))
    ends = len(gold), len(answer)
    return [
        run
        for run, matched in runs
        if matched >= _SURE or run.gold == run.answer == 0 or (run.gold_end, run.answer_end) == ends
    ]


def _matching_blocks(gold: str, answer: str) -> Iterator[Passage]:
    for left, right in sections(gold, answer):
        operations = Levenshtein.editops(gold[left], answer[right], score_hint=32)
        for block in operations.as_matching_blocks():
            if block.size >= _RESYNC:
                i, j = left.start + block.a, right.start + block.b
                yield Passage(i, i + block.size, j, j + block.size)


def _take(taken: bytearray, passage: Passage) -> None:
    taken[passage.answer : passage.answer_end] = b"\1" * (passage.answer_end - passage.answer)


def _follow(
    gold: str, answer: str, gold_start: int, gold_limit: int, start: int, taken: bytearray
) -> Passage | None:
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
            return Passage(gold_start, i, start, j) if matched >= _SURE else None


_GRAPHEME = regex.compile(r"\X")
# A mark stays with whatever it follows, a space included.
_WORD = regex.compile(
    rf"(?:[^\s{UNSPACED}]++| ?\p{{M}})++ *(?!\p{{M}})|(?=[{UNSPACED}])\X *(?!\p{{M}})|\X"
)
_ASCII_WORD = re.compile(r"\S+ *|\r\n|\s")
_MOST_WORD_PAIRS = 100_000_000
_MOST_LETTER_PAIRS = 16_000_000
_LONGEST_REFINED = 100_000
_SURE = 14  # so many matching characters are no coincidence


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
    # Letter case is left aside at first, or a gold in capitals would line up with nothing.
    left, right = _lower(gold), _lower(answer)
    coarse = _without_islands(_merged(_by_words(left, right), 8), 30)
    fine = [part for place in coarse for part in _refined(left, right, place)]
    return _merged(_with_case(gold, answer, _without_islands(fine, 10)), 0)


def word_differences(gold: str, answer: str) -> list[Difference]:
    """Mark whole words, whatever their case and line breaks, in a fraction of the time."""
    left, right = (_lower(text).replace("\n", " ") for text in (gold, answer))
    return _merged(_by_words(left, right), 0)


def _lower(text: str) -> str:
    """Keep every position: "İ" alone would become two characters."""
    return text.replace("İ", "I").lower()


def _starts(pieces: Sequence[str]) -> list[int]:
    return list(accumulate(map(len, pieces), initial=0))


def _by_words(gold: str, answer: str) -> Iterator[Difference]:
    left, right = ((_ASCII_WORD if t.isascii() else _WORD).findall(t) for t in (gold, answer))
    gold_at, answer_at = _starts(left), _starts(right)
    bounds = [(0, 0), (len(left), len(right))]
    if len(left) * len(right) > _MOST_WORD_PAIRS:
        bounds = [
            (bisect_right(gold_at, i) - 1, bisect_right(answer_at, j) - 1)
            for i, j in cuts(gold, answer)
        ]
    for (i, j), (i_end, j_end) in pairwise(bounds):
        for kind, a, a_end, b, b_end in _word_blocks(*word_ids(left[i:i_end], right[j:j_end])):
            if kind != "equal":
                yield Difference(
                    gold_at[i + a], gold_at[i + a_end], answer_at[j + b], answer_at[j + b_end]
                )


def _word_blocks(gold: list[int], answer: list[int]) -> list[Any]:
    """The fewest edits keep a misread word opposite its own, also beside its like: "0 0 0".

    But they replace both of two swapped columns, where the most matches keep one.
    """
    blocks: list[Any] = Levenshtein.opcodes(gold, answer, score_hint=32).as_list()
    if len(gold) * len(answer) <= _MOST_WORD_PAIRS:
        matched = sum(end - start for kind, start, end, _, _ in blocks if kind == "equal")
        if LCSseq.similarity(gold, answer, score_cutoff=matched + 5):
            return Indel.opcodes(gold, answer).as_list()
    return blocks


def _refined(gold: str, answer: str, place: Difference) -> list[Difference]:
    left, right = gold[place.gold : place.gold_end], answer[place.answer : place.answer_end]
    if not 0 < len(left) * len(right) <= _MOST_LETTER_PAIRS or place.size > _LONGEST_REFINED:
        return [place]
    return _shifted(_by_graphemes(left, right), place.gold, place.answer)


def _shifted(places: list[Difference], i: int, j: int) -> list[Difference]:
    return [Difference(i + a, i + a_end, j + b, j + b_end) for a, a_end, b, b_end in places]


@lru_cache(maxsize=256)
def _by_graphemes(gold: str, answer: str) -> list[Difference]:
    if gold.isascii() and answer.isascii():
        return _by_letters(gold, answer)
    left, right = graphemes(gold), graphemes(answer)
    gold_at, answer_at = _starts(left), _starts(right)
    # One character stands for each grapheme.
    gold, answer = ("".join(map(chr, ids)) for ids in word_ids(left, right))
    return [
        Difference(gold_at[a], gold_at[a_end], answer_at[b], answer_at[b_end])
        for a, a_end, b, b_end in _by_letters(gold, answer)
    ]


def _by_letters(gold: str, answer: str, depth: int = 0) -> list[Difference]:
    """Align like stretches letter by letter, and unlike ones only around their long matches."""
    if max(len(gold), len(answer)) <= 12 or Levenshtein.normalized_distance(gold, answer) <= 0.6:
        blocks = Levenshtein.opcodes(gold, answer).as_list()
        return _merged([Difference(*block[1:]) for block in blocks if block[0] != "equal"], 2)
    i, j, size = _longest_match(gold, answer) if depth < 7 else (0, 0, 0)
    if not size:
        head = Prefix.similarity(gold, answer)
        tail = Postfix.similarity(gold[head:], answer[head:])
        return [Difference(head, len(gold) - tail, head, len(answer) - tail)]
    before = _by_letters(gold[:i], answer[:j], depth + 1)
    after = _by_letters(gold[i + size :], answer[j + size :], depth + 1)
    return before + _shifted(after, i + size, j + size)


def _longest_match(gold: str, answer: str) -> tuple[int, int, int]:
    """Return where it starts on each side and its size, which is 0 if it may be chance."""
    if len(gold) > len(answer):
        j, i, size = _longest_match(answer, gold)
        return i, j, size
    found = 0, 0, 0
    wanted = min(5 + len(gold) // 30, _SURE)
    for i in range(len(gold)):
        while i + wanted <= len(gold) and (j := answer.find(gold[i : i + wanted])) >= 0:
            found = i, j, wanted
            wanted += 1
    return found


def _with_case(gold: str, answer: str, places: list[Difference]) -> Iterator[Difference]:
    """Add the graphemes between the places that differ in letter case alone."""
    i = j = 0
    for place in [*places, None]:
        stretch = gold[i : place.gold if place else None]
        if not answer.startswith(stretch, j):
            for piece in graphemes(stretch):
                if not answer.startswith(piece, j):
                    yield Difference(i, i + len(piece), j, j + len(piece))
                i, j = i + len(piece), j + len(piece)
        if place:
            yield place
            i, j = place.gold_end, place.answer_end


def _merged(places: Iterable[Difference], chance: int) -> list[Difference]:
    """Join neighbours across a match of up to `chance` characters that is small beside both."""
    merged: list[Difference] = []
    for place in places:
        while merged:
            last = merged[-1]
            match = place.gold - last.gold_end
            if match > chance or (match and 3 * match > min(last.size, place.size)):
                break
            place = Difference(last.gold, place.gold_end, last.answer, place.answer_end)
            merged.pop()
        merged.append(place)
    return merged


def _without_islands(places: list[Difference], large: int) -> list[Difference]:
    """Join two differences of a `large` size where next to nothing matches between them."""
    kept: list[Difference] = []
    shore, matched = 0, _SURE  # where the last large one is kept, and what has matched since
    for place in places:
        if matched < _SURE:
            matched += place.gold - kept[-1].gold_end
        if place.size >= large:
            if matched < _SURE:
                first = kept[shore]
                place = Difference(first.gold, place.gold_end, first.answer, place.answer_end)
                del kept[shore:]
            shore, matched = len(kept), 0
        kept.append(place)
    return kept
