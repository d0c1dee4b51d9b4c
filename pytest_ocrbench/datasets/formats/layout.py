"""What the formats with boxes share: blocks of lines, and the transcript that they add up to."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.records import Box, Size, Span

ILLEGIBLE = "###"
_CLASSES = ("0", "1", "text", "word", "line", "textline")


class Line(NamedTuple):
    text: str
    box: Box | None


class Block(NamedTuple):
    lines: Sequence[Line]
    box: Box | None = None
    text: str = ""
    """Overrides the text of the lines."""


def are_classes(labels: Iterable[str]) -> bool:
    """Tell a set for detection alone, which gives every box one label such as "text"."""
    written = [label.strip().lower() for label in labels if label.strip() != ILLEGIBLE]
    return len(written) > 1 and len(set(written)) == 1 and written[0] in _CLASSES


def numbers(values: Iterable[str | None]) -> list[float]:
    """Return the values as numbers, or none of them if one is missing or no number."""
    try:
        found = [float(value or "") for value in values]
    except ValueError:
        return []
    return found if all(map(math.isfinite, found)) else []


def enclose(points: Sequence[float]) -> Box | None:
    """Return the box around x, y, x, y, ..."""
    if len(points) < 4 or len(points) % 2:
        return None
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def union(boxes: Iterable[Box | None]) -> Box | None:
    return enclose([side for box in boxes if box for side in box])


def extent(width: str | None, height: str | None) -> Size | None:
    sides = [round(side) for side in numbers([width, height])]
    return (sides[0], sides[1]) if sides and min(sides) > 0 else None


def top_down(lines: Sequence[Line]) -> list[Line] | None:
    """Sort the lines by height, unless some stand abreast."""
    boxed = sorted(((box[1] + box[3]) / 2, i, box) for i, (_, box) in enumerate(lines) if box)
    for (_, _, upper), (_, _, lower) in pairwise(boxed):
        shared = min(upper[3], lower[3]) - max(upper[1], lower[1])
        apart = upper[2] < lower[0] or lower[2] < upper[0]
        if shared > (0 if apart else min(upper[3] - upper[1], lower[3] - lower[1]) / 2):
            return None
    return [lines[i] for _, i, _ in boxed] if len(boxed) == len(lines) else None


def in_reading_order(lines: Sequence[Line]) -> Sequence[Line]:
    """One column is read from the top. Where the order is unclear, the list decides."""
    column = top_down(lines) or ()
    boxes = [box for _, box in column if box]
    is_one_column = all(a[0] < b[2] and b[0] < a[2] for a, b in pairwise(boxes))
    return column if column and is_one_column else lines


def transcript(
    blocks: Iterable[Block], size: Size | None = None, image: str | None = None, warning: str = ""
) -> Transcript:
    """Join blocks that are in reading order. Boxes are kept only if all the text has them."""
    lines: list[Line] = []
    paragraphs: list[Line] = []
    has_lines = False
    for block in blocks:
        has_lines |= bool(block.lines)
        written = [Line(line.text.strip(), line.box) for line in block.lines if line.text.strip()]
        if text := block.text.strip() or "\n".join(line.text for line in written):
            lines += written or [Line(text, None if "\n" in text else block.box)]
            paragraphs.append(Line(text, block.box))
    return Transcript(
        text="\n".join(paragraph.text for paragraph in paragraphs) or None,
        lines=_spans(lines),
        paragraphs=_spans(paragraphs) if _spans(lines) or not _placeholders(lines) else (),
        size=size,
        image=(image or "").strip() or None,
        warning=warning,
        is_layout_only=not (has_lines or paragraphs),
    )


def _placeholders(lines: Sequence[Line]) -> bool:
    """Tell whether every line was given the same box, as when a text is imported without layout."""
    return len(lines) > 1 and lines[0].box is not None and len({box for _, box in lines}) == 1


def _spans(lines: Sequence[Line]) -> Sequence[Span]:
    spans = [Span(text, box) for text, box in lines if box]
    return spans if len(spans) == len(lines) and not _placeholders(lines) else ()
