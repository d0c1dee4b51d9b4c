"""The toolkit's `quick_match`: which pieces of an answer stand for which blocks of the gold.

The toolkit gives up after 30 seconds and pairs them one to one. There is no clock here.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.suites.omnidocbench.e2e.distances import assign, edit_shares, lies_in
from pytest_ocrbench.suites.omnidocbench.e2e.gold import FURNITURE
from pytest_ocrbench.suites.omnidocbench.e2e.items import Item

_SETTLED = 0.25
_PART_OF_A_RUN = 0.6
_WORST_PAIR = 0.7
_INSIDE_A_PIECE = 0.4


class Group(NamedTuple):
    gold: Sequence[Item]
    answer: Sequence[Item]


class _Run(NamedTuple):
    pieces: range
    cost: float


def match(gold: Sequence[Item], answer: Sequence[Item]) -> tuple[list[Group], list[Item]]:
    """Return the groups, and the pieces that are in none and are no furniture."""
    furniture = [item.text for item in gold if item.kind in FURNITURE]
    if len(gold) == len(answer) == 1:
        return [] if furniture else [Group(gold, answer)], []
    is_close = edit_shares(furniture, [item.text for item in answer]) < _SETTLED
    answer = [item for j, item in enumerate(answer) if not is_close[:, j].any()]
    gold = [item for item in gold if item.kind not in FURNITURE]

    groups = _Matcher([item.text for item in gold], [item.text for item in answer]).groups()
    used = {piece for _, pieces in groups for piece in pieces}
    return (
        [
            Group([gold[i] for i in sorted(some)], [answer[j] for j in pieces])
            for some, pieces in groups
        ],
        [item for j, item in enumerate(answer) if j not in used],
    )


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
            twin = next((n for n, other in enumerate(path) if other.pieces == run.pieces), None)
            if twin is not None:
                path[twin] = min(path[twin], run, key=lambda one: one.cost)
            elif any(_overlap(run, other) for other in path):
                continue
            else:
                path.append(run)
            is_taken = True
        if not is_taken:
            paths.append([run])
    return min(paths, key=lambda path: sum(run.cost for run in path) / len(path))
