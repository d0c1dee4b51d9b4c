"""Pairs the parts of two pages one to one: texts by their likeness, and boxes by their overlap."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from pytest_ocrbench.records import Box

_PULL_OF_PLACE = 1e-6
_MIN_IOU = 0.5
_INELIGIBLE = 1e6
_CELLS = 1 << 20

_Indices = NDArray[np.intp]
_Floats = NDArray[np.float64]


def best_pairs(merits: _Floats, least: float) -> list[tuple[int, int]]:
    """Return the pairs of row and column with the greatest sum, of those that have `least`."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(np.where(merits >= least, merits, 0), maximize=True)
    return [(int(i), int(j)) for i, j in zip(rows, columns, strict=True) if merits[i, j] >= least]


def pair_alike(
    gold: Sequence[Sequence[Hashable]], answer: Sequence[Sequence[Hashable]], least: float
) -> list[tuple[int, int, float]]:
    """Return indices into both, and 1 - edits over the longer length, which is `least` or more."""
    if not (gold and answer):
        return []
    alike = cdist(gold, answer, scorer=Levenshtein.normalized_similarity, dtype=np.float64)
    apart = np.abs(np.subtract.outer(np.arange(len(gold)), np.arange(len(answer))))
    merits = alike + _PULL_OF_PLACE / (1 + apart)  # Between equals, the order decides.
    return [(i, j, float(alike[i, j])) for i, j in best_pairs(merits, least)]


def match_boxes(gold: Sequence[Box], answer: Sequence[Box]) -> list[tuple[int, int]]:
    """Return the most pairs with IoU >= 0.5, and among such matchings the largest total IoU.

    The pairs are indices, sorted by gold. Gold boxes must have an area.
    """
    if not gold or not answer:
        return []
    rows, columns, ious = _eligible(np.array(gold, float), np.array(answer, float))
    # On a real page nearly every box has one candidate, which leaves nothing to assign.
    alone = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    pairs = list(zip(rows[alone].tolist(), columns[alone].tolist(), strict=True))
    if not alone.all():
        pairs += _assign(rows[~alone], columns[~alone], ious[~alone])
    return sorted(pairs)


def _eligible(gold: _Floats, answer: _Floats) -> tuple[_Indices, _Indices, _Floats]:
    """List the pairs that may match, without ever holding the whole matrix."""
    step = max(1, _CELLS // len(answer))
    tops, bottoms = answer[:, 1].copy(), answer[:, 3].copy()
    found = []
    for start in range(0, len(gold), step):
        part = gold[start : start + step]
        rows, columns = np.nonzero((part[:, 1, None] < bottoms) & (tops < part[:, 3, None]))
        a, b = part[rows], answer[columns]
        sides = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0)
        shared = sides[:, 0] * sides[:, 1]
        ious = shared / (_area(a) + _area(b) - shared)
        keep = ious >= _MIN_IOU
        found.append((rows[keep] + start, columns[keep], ious[keep]))
    all_rows, all_columns, all_ious = map(np.concatenate, zip(*found, strict=True))
    return all_rows, all_columns, all_ious


def _area(boxes: _Floats) -> _Floats:
    sides = (boxes[:, 2:] - boxes[:, :2]).clip(0)
    areas: _Floats = sides[:, 0] * sides[:, 1]
    return areas


def _assign(rows: _Indices, columns: _Indices, ious: _Floats) -> list[tuple[int, int]]:
    """Solve each group of boxes that compete for partners on its own."""
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = rows.max() + 1
    nodes = offset + columns.max() + 1
    graph = coo_array((ious, (rows, columns + offset)), shape=(nodes, nodes))
    groups = connected_components(graph, directed=False)[1][rows]
    order = np.argsort(groups, kind="stable")
    pairs = []
    for edges in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        golds, i = np.unique(rows[edges], return_inverse=True)
        answers, j = np.unique(columns[edges], return_inverse=True)
        cost = np.full((len(golds), len(answers)), _INELIGIBLE)
        cost[i, j] = 1 - ious[edges]
        for row, column in zip(*linear_sum_assignment(cost), strict=True):
            if cost[row, column] < _INELIGIBLE:
                pairs.append((int(golds[row]), int(answers[column])))
    return pairs
