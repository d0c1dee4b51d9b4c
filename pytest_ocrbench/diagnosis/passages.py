"""Pair the passages of an answer with those of its gold, in whatever order they stand.

A Levenshtein alignment can't do this: it knows no moves, and it scatters the letters beside a
missing stretch over that stretch. The texts here are skeletons: letters and digits alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.diagnosis.sections import sections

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
