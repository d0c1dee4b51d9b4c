"""The toolkit's `quick_match`: which pieces of an answer stand for which blocks of the gold.

The toolkit gives up after 30 seconds and pairs them one to one. There is no clock here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from pytest_ocrbench.benchmarks.omnidocbench.e2e.pieces import (
    FORMULA,
    FURNITURE,
    TABLE,
    Block,
    Piece,
)
from pytest_ocrbench.benchmarks.omnidocbench.scorer import normalize_formula, normalize_text
from pytest_ocrbench.scoring.delimiters import delimited

Shares = NDArray[np.float64]

MOST_PIECES = 3000
"""Of an answer. Later ones are left out of the matching."""
_SETTLED = 0.25
_PART_OF_A_RUN = 0.6
_WORST_PAIR = 0.7
_INSIDE_A_PIECE = 0.4
_ONE_COLUMN = re.compile(r"\{[\s|]*[lcr][\s|]*\}")
_text = lru_cache(maxsize=1024)(normalize_text)


class Item(NamedTuple):
    text: str
    """Normalised, and never empty."""
    raw: str
    kind: str
    """A block's category, or a piece's kind."""
    place: float | None
    """A block's order, or a piece's position."""


class Group(NamedTuple):
    gold: Sequence[Item]
    answer: Sequence[Item]


class _Run(NamedTuple):
    pieces: range
    cost: float


def match(gold: Sequence[Item], answer: Sequence[Item]) -> list[Group]:
    """A piece that matches no part of the gold is in no group, and so costs nothing."""
    furniture = [item.text for item in gold if item.kind in FURNITURE]
    if len(gold) == len(answer) == 1:
        return [] if furniture else [Group(gold, answer)]
    is_close = edit_shares(furniture, [item.text for item in answer]) < _SETTLED
    answer = [item for j, item in enumerate(answer) if not is_close[:, j].any()]
    gold = [item for item in gold if item.kind not in FURNITURE]

    groups = _Matcher([item.text for item in gold], [item.text for item in answer]).groups()
    return [Group([gold[i] for i in sorted(own)], [answer[j] for j in run]) for own, run in groups]


def edit_shares(gold: Sequence[str], answer: Sequence[str]) -> Shares:
    """Return the edits over the longer length, with a row for each of the gold's texts."""
    if not (gold and answer):
        return np.zeros((len(gold), len(answer)))
    edits = cdist(gold, answer, scorer=Levenshtein.distance, dtype=np.int64)
    longer = np.maximum.outer([len(text) for text in gold], [len(text) for text in answer])
    shares: Shares = edits / np.maximum(longer, 1)
    return shares


def assign(costs: Shares) -> list[tuple[int, int]]:
    from scipy.optimize import linear_sum_assignment

    return [(int(i), int(j)) for i, j in zip(*linear_sum_assignment(costs), strict=True)]


def lies_in(part: str, whole: str, share: float, or_equal: bool = False) -> bool:
    """Tell whether `whole` has a stretch as long as `part` with under this share of edits."""
    size = len(part)
    allowed = int(share * size) + 1
    while allowed / size > share or (allowed / size == share and not or_equal):
        allowed -= 1
    start = 0
    while start + size <= len(whole):
        surplus = Levenshtein.distance(part, whole[start : start + size]) - allowed
        if surplus <= 0:
            return True
        start += (surplus + 1) // 2  # Moving on by one character saves two edits at most.
    return False


def gold_items(blocks: Sequence[Block]) -> list[Item]:
    items = []
    for category, content, order in blocks:
        if category == FORMULA and (rows := _rows(content)) is not None:
            for number, (row, _) in enumerate(rows, 1):
                place = round((order or 0) + number / 10, 1)
                items.append(Item(normalize_formula(row), row, category, place))
        elif category != TABLE:
            normalise = normalize_formula if category == FORMULA else _text
            items.append(Item(normalise(content), content, category, order))
    # The toolkit drops the empty texts but not their places, so the later ones shift.
    pairs = zip((item for item in items if item.text), items, strict=False)
    return [one._replace(place=other.place) for one, other in pairs]


def answer_items(pieces: Sequence[Piece], cells: Sequence[Piece]) -> list[Item]:
    items = list(islice(_answer_items(_in_order(pieces, cells)), MOST_PIECES))
    pairs = zip((item for item in items if item.text), items, strict=False)  # Kinds shift too.
    return [one._replace(kind=other.kind, place=other.place) for one, other in pairs]


def _in_order(pieces: Sequence[Piece], cells: Sequence[Piece]) -> list[Piece]:
    own = sorted((p for p in pieces if p.kind not in ("html", "latex")), key=lambda p: p.position)
    text_leads = bool(own) and own[0].kind == "text"
    own.sort(key=lambda piece: (piece.kind == "text") != text_leads)
    return sorted([*own, *cells], key=lambda piece: (piece.kind == "inline", piece.position))


def _answer_items(pieces: Sequence[Piece]) -> Iterator[Item]:
    for kind, content, position in pieces:
        if kind == "text":
            yield Item(_text(content), content, kind, position)
        elif (rows := _rows(content)) is None:
            yield Item(normalize_formula(content), content, kind, position)
        else:
            for row, offset in rows:
                yield Item(normalize_formula(row), row, kind, position + offset)


def _rows(formula: str) -> list[tuple[str, int]] | None:
    """Return the rows of a one-column array as formulas, each with its offset. The rest is lost."""
    array = next(delimited(formula, {"\\begin{array}": "\\end{array}"}), None)
    if array is None or (columns := _ONE_COLUMN.match(array.body)) is None:
        return None
    rows, offset = [], array.start + len(array.opening) + columns.end()
    for row in array.body[columns.end() :].split("\\\\"):
        if row.strip():
            rows.append((f"\\[{row.strip()}\\]", offset + len(row) - len(row.lstrip())))
        offset += len(row) + 2
    return rows


class _Matcher:
    def __init__(self, gold: Sequence[str], pieces: Sequence[str]) -> None:
        self._gold, self._pieces = gold, pieces
        self._shares = edit_shares(gold, pieces)
        close = self._shares < _SETTLED
        self._gold_is_settled = [bool(row.any()) for row in close]
        self._is_settled = [bool(column.any()) for column in close.T]
        self._lies_in = cache(lies_in)

    def groups(self) -> list[tuple[list[int], range]]:
        """Return the gold items and the pieces of each group, in the order of their making."""
        candidates = self._candidates()
        texts = [" ".join(self._pieces[j] for j in run) for run in candidates]
        shares = edit_shares(self._gold, texts)
        groups = {candidates[c]: [i] for i, c in assign(shares) if shares[i, c] <= _WORST_PAIR}
        used = {piece for run in groups for piece in run}
        grouped = {i for (i,) in groups.values()}

        free = [i for i in range(len(self._gold)) if i not in grouped]
        for j, piece in enumerate(self._pieces):
            inside = [i for i in free if self._lies_in(self._gold[i], piece, _INSIDE_A_PIECE)]
            used.update([j] if inside else [])
            if unclaimed := [i for i in inside if i not in grouped]:
                groups.setdefault(range(j, j + 1), []).extend(unclaimed)
                grouped.update(unclaimed)

        left = [i for i in free if i not in grouped]
        unused = [j for j in range(len(self._pieces)) if j not in used]
        partners = {left[i]: unused[j] for i, j in assign(self._shares[left][:, unused])}
        return [
            *((some, run) for run, some in groups.items()),
            *(([i], range(j, j + 1)) for i, j in partners.items()),
            *(([i], range(0)) for i in left if i not in partners),
        ]

    def _candidates(self) -> list[range]:
        """Return all pieces in order, with those of a winning run fused."""
        unsettled = [j for j, is_settled in enumerate(self._is_settled) if not is_settled]
        proposals = [
            min((self._grown(i, start) for start in unsettled), key=lambda run: run.cost)
            for i, is_settled in enumerate(self._gold_is_settled)
            if unsettled and not is_settled
        ]
        clusters: list[list[_Run]] = []
        for run in sorted(proposals, key=lambda run: run.pieces.start):
            if clusters and any(_overlap(run, member) for member in clusters[-1]):
                clusters[-1].append(run)
            else:
                clusters.append([run])
        fused = {run.pieces.start: run.pieces for runs in clusters for run in _best_path(runs)}
        candidates, start = [], 0
        while start < len(self._pieces):
            candidates.append(fused.get(start, range(start, start + 1)))
            start = candidates[-1].stop
        return candidates

    def _grown(self, i: int, start: int) -> _Run:
        """Add the following pieces to this one, while they bring it nearer to the gold."""
        gold, text = self._gold[i], self._pieces[start]
        cost, end = float(self._shares[i, start]), start + 1
        while end < len(self._pieces) and not self._is_settled[end]:
            last, following = self._pieces[end - 1], self._pieces[end]
            if max(len(last), len(following)) > len(gold):
                break
            longer = f"{text} {following}"
            longer_cost = Levenshtein.distance(gold, longer) / max(len(gold), len(longer))
            if (
                longer_cost > cost
                or not self._lies_in(following, gold, _PART_OF_A_RUN)
                or not self._lies_in(last, gold, _PART_OF_A_RUN, True)
            ):
                break
            text, cost, end = longer, longer_cost, end + 1
            if len(text) > len(gold):
                break
        return _Run(range(start, end), cost)


def _overlap(a: _Run, b: _Run) -> bool:
    return a.pieces.start < b.pieces.stop and b.pieces.start < a.pieces.stop


def _best_path(cluster: Sequence[_Run]) -> list[_Run]:
    """Of runs that compete for pieces, return some that share none, with the least mean cost."""
    paths: list[list[_Run]] = []
    for run in cluster:
        is_taken = False
        for path in paths:
            same = next((n for n, other in enumerate(path) if other.pieces == run.pieces), None)
            if same is not None:
                path[same] = min(path[same], run, key=lambda one: one.cost)
            elif any(_overlap(run, other) for other in path):
                continue
            else:
                path.append(run)
            is_taken = True
        if not is_taken:
            paths.append([run])
    return min(paths, key=lambda path: sum(run.cost for run in path) / len(path))
