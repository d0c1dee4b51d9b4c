"""Pairs the symbols of two drawings, and keeps the pairs whose layout agrees."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pytest_ocrbench.suites.omnidocbench.cdm.drawing import Drawing

_Points = NDArray[np.float64]

_ALIKE = {
    r"\cdot": ".",
    r"\mid": "|",
    r"\to": r"\rightarrow",
    r"\top": "T",
    r"\prime": "'",
    r"\ast": "*",
    r"\left<": r"\langle",
    r"\right>": r"\rangle",
}
_SHORTER = {
    r"\leq": r"\le",
    r"\geq": r"\ge",
    **dict.fromkeys((r"\lVert", r"\rVert", r"\Vert"), r"\|"),
    **dict.fromkeys((r"\lvert", r"\rvert", r"\vert"), "|"),
}
_ROUNDS = 3
_TRIALS = 50
_DRAW = 3
_PIXELS = 25
_TINY = 2.0**-52


def matched_symbols(gold: Drawing, answer: Drawing) -> int:
    equal, alike = (
        np.array([*map(name, gold.tokens)])[:, None] == np.array([*map(name, answer.tokens)])
        for name in (str, _fold)
    )
    cost = np.where(equal, 0, np.where(alike, 0.05, 1.0))
    places = [side.boxes / (side.size * 2) for side in (gold, answer)]
    cost += 0.05 * cdist(places[0], places[1], "cityblock") / 4
    ranks = [np.arange(len(side.tokens)) / len(side.tokens) for side in (gold, answer)]
    cost += 0.15 * abs(ranks[0][:, None] - ranks[1])
    rows, columns = linear_sum_assignment(cost)
    passed = _in_place(_centres(gold.boxes[rows]), _centres(answer.boxes[columns]))
    return int((passed & alike[rows, columns]).sum())


def _fold(token: str) -> str:
    """Give symbols that look alike one name."""
    token = re.sub(r"^\\(left|right)", "", _ALIKE.get(token, token))
    if token.startswith((r"\big", r"\Big")):
        token = token[token.rindex("\\") :] if token.count("\\") > 1 else token[-1]
    token = re.sub(r".*((?:left|right)arrow)$", r"\\\1", _SHORTER.get(token, token))
    return token.replace(r"\wide", "\\").removeprefix(r"\var")


def _centres(boxes: _Points) -> _Points:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _in_place(gold: _Points, answer: _Points) -> NDArray[np.bool_]:
    """Each round accepts the pairs that share one shift and scale: in effect, one line."""
    passed = np.full(len(gold), len(gold) <= _DRAW)
    for _ in range(_ROUNDS):
        rest = np.flatnonzero(~passed)
        if len(rest) <= _DRAW or not (inliers := _ransac(gold[rest], answer[rest])).any():
            break
        passed[rest[inliers]] = True
    return passed


def _ransac(gold: _Points, answer: _Points) -> NDArray[np.bool_]:
    random = np.random.default_rng(42)
    centre = gold.mean(axis=0)
    best, best_rank = np.zeros(len(gold), bool), (0, -math.inf)
    trial, limit = 0, _TRIALS
    while trial < limit:
        trial += 1
        drawn = random.choice(len(gold), _DRAW, replace=False)
        shift = answer[drawn].mean(axis=0) - gold[drawn].mean(axis=0)
        scale = _spread(answer[drawn]) / (_spread(gold[drawn]) + 1e-10)
        misses = np.linalg.norm(scale * (gold - centre) + centre + shift - answer, axis=1)
        inliers = misses < _PIXELS
        rank = (int(inliers.sum()), -float(misses @ misses))
        if rank > best_rank:
            best, best_rank = inliers, rank
            if share := inliers.mean():
                enough = math.log(_TINY) / math.log(max(_TINY, 1 - share**_DRAW))
                limit = min(limit, math.ceil(enough))
    return best


def _spread(points: _Points) -> float:
    return float(np.linalg.norm(points - points.mean(axis=0), axis=1).mean())
