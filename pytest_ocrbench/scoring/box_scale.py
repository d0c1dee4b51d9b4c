"""Tells boxes in the wrong coordinate convention from boxes in the wrong place."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import median

from pytest_ocrbench.records import Box, Size
from pytest_ocrbench.scoring.boxes import match_boxes

_Extent = tuple[float, float]

_GRID = (1000, 1000)
_PATCH = 28
_MOST_BOXES = 2000
# A scale that is fitted to the boxes, or is close to 1, can place one or two by chance.
_EVIDENCE = 3


def scale_hint(gold: Sequence[Box], answer: Sequence[Box], size: Size, matched: int) -> str:
    """Say which rescaling would place most of the answer's boxes, if one would. No score uses it.

    `answer` is in the model's own coordinates, and `matched` is how many fit as declared.
    """
    boxes = list(dict.fromkeys(b for b in answer if b[0] < b[2] and b[1] < b[3]))[:_MOST_BOXES]
    possible = min(len(gold), len(boxes))
    if not possible or matched > 0.75 * possible:
        return ""
    best, hint = max(0.7 * possible, matched + 0.25 * possible), ""
    for frame, evidence, advice in _candidates(gold, boxes, size):
        x, y = size[0] / frame[0], size[1] / frame[1]
        count = len(match_boxes(gold, [(b[0] * x, b[1] * y, b[2] * x, b[3] * y) for b in boxes]))
        if count >= max(best, matched + evidence):
            best, hint = count + 1, f"The boxes would fit {advice}"
    return hint


def _candidates(
    gold: Sequence[Box], boxes: Sequence[Box], size: Size
) -> Iterator[tuple[_Extent, int, str]]:
    """Yield the extents that the model's coordinates might have, the likeliest first."""
    option = "with --ocr-model-option=coordinates="
    yield size, 1, f"{option}pixels"
    yield _GRID, 1, f"{option}0-1000"
    width, height = (max(1, round(side / _PATCH)) * _PATCH for side in size)
    yield (width, height), _EVIDENCE, f"{option}resized"
    yield (1, 1), 1, "as fractions of the page, which no value of coordinates= reads"
    for typical in (max, median):
        x, y = (typical([b[i] for b in boxes]) / typical([g[i] for g in gold]) for i in (2, 3))
        if min(x, y) < 1e-6:
            continue
        frame = size[0] * x, size[1] * y
        extent = f"{frame[0]:.0f} x {frame[1]:.0f}"
        if math.isclose(x, y, rel_tol=0.06):
            pixels = round(frame[0] * frame[1], -3)
            advice = f"{option}resized, if the model sees about {extent} (max_pixels={pixels:.0f})"
        else:
            advice = f"if they ran to about {extent}, which no value of coordinates= gives"
        yield frame, _EVIDENCE, advice
