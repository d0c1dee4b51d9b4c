"""Brings an answer's boxes onto the image, matches them, and tells why they don't fit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Box, Size, Span
from pytest_ocrbench.scoring.base import Boxes
from pytest_ocrbench.scoring.box_answers import Parsed, read_boxes, read_records
from pytest_ocrbench.scoring.layout import as_spans, reading_order
from pytest_ocrbench.scoring.pairing import match_boxes

_Extent = tuple[float, float]

_GRID = (1000, 1000)
_PATCH = 28
_MOST_BOXES = 2000
# A scale that is fitted to the boxes, or is close to 1, can place one or two by chance.
_EVIDENCE = 3


@dataclass(frozen=True)
class Located(Boxes):
    parsed: Parsed
    size: Size | None
    blank: bool

    @property
    def valid(self) -> bool:
        return bool(self.answer) or self.parsed.empty_list

    def rates(self) -> dict[str, float | None]:
        matched, found, wanted = len(self.pairs), len(self.answer), len(self.gold)
        if not self.valid:
            return {"precision": 0.0, "recall": 0.0, "f1": 0.0}
        return {
            "precision": matched / found if found else float(not wanted),
            "recall": matched / wanted if wanted else 1.0,
            "f1": 2 * matched / (found + wanted) if found + wanted else 1.0,
        }

    def diagnosis(self) -> tuple[list[str], str]:
        """Return the flags and the hint."""
        parsed = self.parsed
        unusable = not (parsed.spans or parsed.empty_list or self.blank)
        flags = ["invalid_json"] if parsed.broken or unusable else []
        if parsed.too_broken:
            return flags, "The answer holds too much broken JSON to mend, so it scores as invalid."
        if unusable:
            return flags, "No box could be read from the answer. Check the prompt's format."
        gold, answer = [span.box for span in self.gold], [span.box for span in parsed.spans]
        if self.size and (hint := _scale_hint(gold, answer, self.size, len(self.pairs))):
            return [*flags, "box_scale"], hint
        given = len(answer) + parsed.skipped
        if dropped := given - len(self.answer):
            hint = f"{dropped:,} of the answer's {given:,} boxes were dropped before scoring."
            return [*flags, "dropped_boxes"], hint
        return flags, ""


class Locator:
    """`frame` is the extent of the model's coordinates over an image of `size`."""

    def __init__(self, size: Sequence[int] | None, frame: Sequence[int] | None) -> None:
        self._size, self._frame = _extent("size", size), _extent("frame", frame)

    def boxes(self, prediction: str, gold: Iterable[Sequence[float]]) -> Located:
        parsed = read_boxes(prediction)
        whole = (
            Span("", (int(x1), int(y1), int(x2), int(y2)))
            for x1, y1, x2, y2 in (span.box for span in self._in_pixels(parsed.spans))
        )
        wanted = as_spans({"text": "", "bbox": box} for box in gold)
        return self._match(wanted, whole, parsed, prediction)

    def records(self, prediction: str, gold: Iterable[Any]) -> Located:
        parsed = read_records(prediction)
        return self._match(as_spans(gold), self._in_pixels(parsed.spans), parsed, prediction)

    def _in_pixels(self, spans: Sequence[Span]) -> Sequence[Span]:
        if not (self._size and self._frame) or self._frame == self._size:
            return spans
        (width, height), (right, foot) = self._size, self._frame
        return [
            Span(
                text,
                (x1 * width / right, y1 * height / foot, x2 * width / right, y2 * height / foot),
            )
            for text, (x1, y1, x2, y2) in ((span.text, span.box) for span in spans)
        ]

    def _match(
        self, gold: Iterable[Span], answer: Iterable[Span], parsed: Parsed, prediction: str
    ) -> Located:
        wanted, found = (reading_order(clip(side, self._size)) for side in (gold, answer))
        pairs = match_boxes([span.box for span in wanted], [span.box for span in found])
        return Located(wanted, found, pairs, parsed, self._size, blank=not prediction.strip())


def _extent(name: str, given: Sequence[int] | None) -> Size | None:
    match given:
        case None:
            return None
        case [int() | float() as x, int() | float() as y] if 0 < x < math.inf and 0 < y < math.inf:
            return x, y
    raise InputError(f"{name}={given!r}: expected a width and a height above 0, as in (612, 792).")


def clip(spans: Iterable[Span], size: Size | None) -> list[Span]:
    """Clamp to the image, and drop what has no area left. Reversed boxes have none."""
    width, height = size or (math.inf, math.inf)
    kept = []
    for span in spans:
        x1, y1, x2, y2 = span.box
        box = (max(x1, 0), max(y1, 0), min(x2, width), min(y2, height))
        if box[0] < box[2] and box[1] < box[3]:
            kept.append(span if box == span.box else Span(span.text, box))
    return kept


def _scale_hint(gold: Sequence[Box], answer: Sequence[Box], size: Size, matched: int) -> str:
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
