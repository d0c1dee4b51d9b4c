"""TEDS, the tree edit distance between two tables (Zhong et al., arXiv 1911.10683).

Inserting or deleting a node costs 1. Replacing one costs 1 if the labels differ, and otherwise the
share of the content that differs. The distance is exact. It is computed as a saving: to delete one
tree and insert the other costs a point a node, and each pair of matched nodes saves up to 2.

The dynamic programme is Zhang and Shasha's. A row of it is one NumPy array, which holds the
forests below all of the answer's inner nodes side by side.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from pytest_ocrbench.errors import InputError

Floats = NDArray[np.float64]

MOST_GOLD_CELLS = 10_000
GOLD_TOO_LARGE = (
    f"a table of the ground truth is over the limit of about {MOST_GOLD_CELLS:,} cells. "
    "Check that it is the table of one page"
)
_MOST_WEIGHT = 3 * MOST_GOLD_CELLS
_MOST_WORK = 40_000_000


class Node(NamedTuple):
    """A tree is a list of these in document order, from its root at depth 0."""

    depth: int
    label: Hashable
    content: str | tuple[str, ...] = ""


def distances(gold: Sequence[Node], answer: Sequence[Node]) -> tuple[float, float]:
    """Return the edit distance, and the same without the nodes' content.

    Of a runaway answer only the start is matched, and the rest counts as inserted.
    """
    weight = sum(node.depth for node in gold)
    if weight > _MOST_WEIGHT:
        raise InputError(GOLD_TOO_LARGE)
    allowed = max(2 * weight, _MOST_WORK // max(weight, 1))
    kept = answer[: bisect_right(list(accumulate(node.depth for node in answer)), allowed)]
    everything = len(gold) + len(answer)
    if gold == kept:
        return (everything - 2.0 * len(gold),) * 2
    programme = _Programme(gold, kept)
    return everything - programme.saving(True), everything - programme.saving(False)


def _ends(tree: Sequence[Node]) -> list[int]:
    """Return, for each node, the index after its last descendant."""
    ends = [len(tree)] * len(tree)
    unfinished: list[int] = []
    for index, node in enumerate(tree):
        while len(unfinished) > node.depth:
            ends[unfinished.pop()] = index
        unfinished.append(index)
    return ends


def _numbered(values: Sequence[Hashable]) -> tuple[list[Any], NDArray[np.intp]]:
    numbers: dict[Hashable, int] = {}
    codes = [numbers.setdefault(value, len(numbers)) for value in values]
    return list(numbers), np.array(codes, np.intp)


class _Programme:
    def __init__(self, gold: Sequence[Node], answer: Sequence[Node]) -> None:
        self._gold_ends = _ends(gold)
        _, labels = _numbered([node.label for node in (*gold, *answer)])
        self._gold_labels, self._answer_labels = labels[: len(gold)], labels[len(gold) :]
        gold_contents, self._gold_content = _numbered([node.content for node in gold])
        answer_contents, self._answer_content = _numbered([node.content for node in answer])
        self._differences = cdist(
            gold_contents, answer_contents, scorer=Levenshtein.normalized_distance, dtype=np.float64
        )
        self._lay_out(_ends(answer))

    def _lay_out(self, ends: Sequence[int]) -> None:
        """Give each inner node a stretch of columns: an empty one, then its descendants in reverse.

        In that order a node follows its own descendants, and a forest's start is again a forest.
        """
        nodes: list[int] = []
        before: list[int] = []
        starts: list[int] = []
        inner, last = [], []
        for parent, end in enumerate(ends):
            if end > parent + 1:
                start, below = len(nodes), range(end - 1, parent, -1)
                nodes += [len(ends), *below]
                before += [start, *(start + end - ends[node] for node in below)]
                starts += [start] * (len(below) + 1)
                inner.append(parent)
                last.append(len(nodes) - 1)
        self._nodes = np.array(nodes, np.intp)
        """The answer's node in each column. The empty ones have a node that saves nothing."""
        self._before = np.array(before, np.intp)
        """The column of the forest that is left without that node and its descendants."""
        self._floor = 2.0 * np.array(starts, float)
        """Each stretch lies above all that the last one can save, so one running maximum serves."""
        self._inner, self._last = np.array(inner, np.intp), np.array(last, np.intp)

    def saving(self, with_content: bool) -> float:
        """Return what the best mapping saves. Two roots are always matched."""
        return float(self._match(0, [], with_content)[0])

    def _match(self, node: int, rows: list[Floats], with_content: bool) -> Floats:
        """Return what matching this gold node, with its subtree, to each answer node saves.

        `rows` has the current row of each of its ancestors, and is brought up to date.
        """
        earlier = list(rows)
        savings = np.zeros(len(self._answer_labels) + 1)
        savings[:-1] = 2 - self._costs(node, with_content)
        if children := self._children(node):
            rows.append(self._floor)
            for child in reversed(children):
                self._match(child, rows, with_content)
            savings[self._inner] += (rows.pop() - self._floor)[self._last]
        by_column = savings[self._nodes]
        for level, row in enumerate(earlier):
            matched = row[self._before] + by_column
            rows[level] = np.maximum.accumulate(np.maximum(matched, rows[level], out=matched))
        return savings

    def _costs(self, node: int, with_content: bool) -> Floats:
        differences: Floats | float = 0.0
        if with_content:
            differences = self._differences[self._gold_content[node]][self._answer_content]
        return np.where(self._answer_labels == self._gold_labels[node], differences, 1.0)

    def _children(self, node: int) -> list[int]:
        children, child = [], node + 1
        while child < self._gold_ends[node]:
            children.append(child)
            child = self._gold_ends[child]
        return children
