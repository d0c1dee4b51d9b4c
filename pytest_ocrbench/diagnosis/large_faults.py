"""Undo an answer's large faults, so that what is left can be compared letter by letter."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from rapidfuzz.distance import Prefix

from pytest_ocrbench.diagnosis.alignment import LONG, Stretch, pair_passages, section_edits
from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.scoring.loops import Repeats, filler_loops, is_spanning_cell, recites

UNRELATED = 0.1
"""An answer with less of the page is another text, which may well have few words."""


@dataclass(frozen=True)
class Undone:
    """The texts without loops and without missing or added stretches, both in the gold's order."""

    gold: str
    answer: str
    faults: Counter[str]
    """The size of what was undone, in characters, by flag."""
    found: float
    """The share of the gold that was recognised anywhere in the answer."""


class _Text:
    """A text, addressed by positions in its skeleton of letters and digits."""

    def __init__(self, text: str, blanked: str) -> None:
        self.text = text
        self.skeleton = blanked.replace(" ", "")
        self._places = [place for place, bone in enumerate(blanked) if bone != " "] + [len(text)]

    def cut(self, start: int, end: int) -> str:
        if start == end and self.skeleton:
            return ""
        return self.text[self._places[start] if start else 0 : self._places[end]]


@dataclass
class _Hole:
    """What follows a passage on each side, up to that side's next passage."""

    gold: str
    answer: str
    gold_letters: int
    answer_letters: int
    last: bool
    """Nothing of the answer comes later."""
    at_a_move: bool
    looped: int = 0


@dataclass
class _Faults:
    sizes: Counter[str] = field(default_factory=Counter)
    words: dict[str, Counter[str]] = field(default_factory=dict)

    def add(self, flag: str, text: str) -> None:
        self.sizes[flag] += len(text)
        if flag in ("omission", "insertion"):
            self.words.setdefault(flag, Counter()).update(bones(text).split())


def undo_large_faults(gold: str, answer: str, truncated: bool, least: int) -> Undone:
    """`least` is the number of letters that make a stretch."""
    faults = _Faults()
    gold_bones, answer_bones = bones(gold), bones(answer)
    ends_in_filler = False
    if fillers := filler_loops(gold_bones, answer, answer_bones, truncated):
        ends_in_filler = fillers[-1][1] == len(answer)
        faults.sizes["loop"] = sum(end - start for start, end in fillers)
        kept = _between(fillers, 0, len(answer))
        answer = "".join(answer[start:end] for start, end in kept)
        answer_bones = "".join(answer_bones[start:end] for start, end in kept)

    left, right = _Text(gold, gold_bones), _Text(answer, answer_bones)
    passages = [Stretch(0, 0, 0, 0), *pair_passages(left.skeleton, right.skeleton)]
    found = sum(p.gold_end - p.gold for p in passages) / max(len(left.skeleton), 1)
    holes = _holes(left, right, passages, may_loop=found > UNRELATED or recites(right.skeleton))

    # Where passages have moved, a hole's other half may lie at another of the cuts.
    pooled = sum(hole.gold_letters - hole.answer_letters for hole in holes if hole.at_a_move)
    lacking = 0
    for hole in holes:
        faults.sizes["loop"] += hole.looped
        short, long = sorted((hole.gold_letters, hole.answer_letters))
        missing = hole.gold_letters > hole.answer_letters
        flag, enough = ("omission" if missing else "insertion"), least + short // 2
        if hole.looped or (hole.last and ends_in_filler):
            flag, enough = ("loop", 1) if missing else (flag, enough)
        elif hole.last and truncated and missing:
            flag, enough = "truncated", 1
        elif hole.at_a_move or long - short >= least or len(gold) <= LONG:
            # On a long page, single dropped and added letters would outweigh a stretch.
            lacking += hole.gold_letters - hole.answer_letters
            if hole.at_a_move and (pooled if missing else -pooled) < 2 * least:
                continue
        if long - short >= enough:
            if missing:
                hole.gold, surplus = _cut_down(hole.gold, hole.answer, short / long)
            else:
                hole.answer, surplus = _cut_down(hole.answer, hole.gold, short / long)
            faults.add(flag, surplus)

    pairs = list(zip(passages, holes, strict=True))
    gold = "".join(left.cut(p.gold, p.gold_end) + hole.gold for p, hole in pairs)
    pieces = [(p.answer_end, right.cut(p.answer, p.answer_end) + hole.answer) for p, hole in pairs]
    answer = "".join(piece for _, piece in sorted(pieces))
    if any(hole.at_a_move for hole in holes):
        ordered = "".join(piece for _, piece in pieces)
        if (saved := section_edits(gold, answer) - section_edits(gold, ordered)) >= least:
            answer, faults.sizes["reading_order"] = ordered, saved
    if faults.sizes["reading_order"]:
        _credit_unpaired_moves(faults, lacking, least)
    else:
        _credit_moved_words(faults)
    return Undone(gold.strip(), answer.strip(), +faults.sizes, found)


def _cut_down(text: str, other: str, share: float) -> tuple[str, str]:
    """Split a text into the ends that stand for `other`, about `share` of it, and the rest."""
    keep = int(len(text) * share)
    keep = len(other) if abs(len(other) - keep) <= 8 and len(other) < len(text) else keep
    cut = len(text) - keep
    heads = {0, keep, min(Prefix.similarity(text, other), keep)}
    head = min(sorted(heads), key=lambda n: section_edits(text[:n] + text[n + cut :], other))
    return text[:head] + text[head + cut :], text[head : head + cut]


def _between(spans: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    return [(a[1], b[0]) for a, b in pairwise([(start, start), *spans, (end, end)])]


def _holes(gold: _Text, answer: _Text, passages: list[Stretch], may_loop: bool) -> list[_Hole]:
    end = Stretch(len(gold.skeleton), -1, len(answer.skeleton), -1)
    next_in_answer = dict(pairwise([*sorted(passages, key=lambda p: p.answer_end), end]))
    repeats = Repeats(gold.skeleton, answer.skeleton)
    holes = []
    for passage, next_in_gold in pairwise([*passages, end]):
        following = next_in_answer[passage]
        stretch = passage.answer_end, following.answer
        is_long = len(gold.text) > LONG
        loops = repeats.nearby(*stretch, passage.gold_end) if is_long else repeats.within(*stretch)
        loops = [loop for loop in loops if may_loop and not is_spanning_cell(answer.cut(*loop))]
        kept = _between(loops, *stretch)
        holes.append(
            _Hole(
                gold=gold.cut(passage.gold_end, next_in_gold.gold),
                answer="".join(answer.cut(*span) for span in kept),
                gold_letters=next_in_gold.gold - passage.gold_end,
                answer_letters=sum(stop - start for start, stop in kept),
                last=following is end,
                at_a_move=following is not next_in_gold,
                looped=sum(len(answer.cut(*loop)) for loop in loops),
            )
        )
    return holes


def _credit_unpaired_moves(faults: _Faults, lacking: int, least: int) -> None:
    """A passage that moved and was also garbled looks missing here and added there.

    So on a reordered page, only what the answer lacks or has to spare overall counts as either.
    """
    for flag, balance in (("omission", lacking), ("insertion", -lacking)):
        if balance < max(least, faults.sizes[flag] / 3):
            faults.sizes["reading_order"] += faults.sizes.pop(flag, 0)


def _credit_moved_words(faults: _Faults) -> None:
    """Table cells are too short to pair as passages: missing here and added there, they moved."""
    if len(faults.words) < 2:
        return
    shared = faults.words["omission"] & faults.words["insertion"]
    moved = min(faults.sizes["omission"], faults.sizes["insertion"])
    if sum((len(word) + 1) * count for word, count in shared.items()) >= 0.6 * moved:
        faults.sizes["reading_order"] += 2 * moved
        for flag in faults.words:
            rest = faults.sizes[flag] - moved
            faults.sizes[flag] = rest if rest > moved / 2 else 0
