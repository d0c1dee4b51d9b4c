"""Reading order, and text laid out as on the page (GutenOCR's text2d)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Span

_MAX_COLUMNS = 100_000
_FAR = 10**12


def reading_order(spans: Iterable[Span]) -> list[Span]:
    """Sort by top edge, then left edge, so that columns interleave."""
    return sorted(spans, key=lambda span: (span.box[1], span.box[0]))


def as_records(spans: Iterable[Span]) -> list[dict[str, Any]]:
    return [{"text": span.text, "bbox": list(span.box)} for span in spans]


def as_spans(records: Iterable[Mapping[str, Any]]) -> list[Span]:
    """Read a caller's `{"text", "bbox"}` records."""
    spans = []
    for number, record in enumerate(records, 1):
        try:
            x1, y1, x2, y2 = record["bbox"]
            sound = isinstance(record["text"], str) and all(abs(v) < _FAR for v in (x1, y1, x2, y2))
        except (LookupError, TypeError, ValueError):
            sound = False
        if not sound:
            raise InputError(
                f'item {number}: expected {{"text": "...", "bbox": [x1, y1, x2, y2]}}, '
                f"found {record!r:.120}"
            )
        spans.append(Span(record["text"], (x1, y1, x2, y2)))
    return spans


def text2d(lines: Iterable[Mapping[str, Any]]) -> str:
    """Lay out `{"text", "bbox"}` lines with spaces and newlines. Their order can matter."""
    return lay_out(as_spans(lines))


def lay_out(spans: Iterable[Span]) -> str:
    lines = [line for line in map(_tidy, spans) if line.text and _width(line) and _height(line)]
    if not lines:
        return ""
    height = min(map(_height, lines))
    margin = min(line.box[0] for line in lines)
    density = _percentile(sorted(len(line.text) / _width(line) for line in lines), 0.8)
    if (max(line.box[0] for line in lines) - margin) * density > _MAX_COLUMNS:
        raise InputError(
            f"text2d: the layout would be over {_MAX_COLUMNS:,} characters wide. "
            "Check that all boxes are [x1, y1, x2, y2] in the same unit."
        )

    written = []
    foot = math.inf
    for row in _rows(lines, height):
        if min(line.box[1] for line in row) - foot > 1.5 * height:
            written.append("")
        foot = max(line.box[3] for line in row)
        text = ""
        for line in sorted(row, key=lambda line: line.box[0]):
            text = text.ljust(round((line.box[0] - margin) * density)) + line.text
        written.append(text)
    return "\n".join(written)


@dataclass
class _Row:
    lines: list[Span] = field(default_factory=list)
    centres: float = 0.0
    level: float = 0.0


def _rows(lines: Sequence[Span], reach: float) -> list[list[Span]]:
    rows: list[_Row] = []
    for line in lines:
        centre = (line.box[1] + line.box[3]) / 2
        near = next((i for i, row in enumerate(rows) if abs(row.level - centre) <= reach), None)
        # A row that takes a line moves to the end, which decides where later lines go.
        row = _Row() if near is None else rows.pop(near)
        row.lines.append(line)
        row.centres += centre
        row.level = row.centres / len(row.lines)
        rows.append(row)
    return [row.lines for row in sorted(rows, key=lambda row: row.level)]


def _percentile(ascending: Sequence[float], share: float) -> float:
    # Not numpy's, which rounds differently in the last bit and can so move a column.
    place = share * (len(ascending) - 1)
    below = math.floor(place)
    weight = place - below
    return ascending[below] * (1 - weight) + ascending[min(below + 1, len(ascending) - 1)] * weight


def _tidy(span: Span) -> Span:
    x1, y1, x2, y2 = span.box
    return Span(span.text.strip(), (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)))


def _width(span: Span) -> float:
    return span.box[2] - span.box[0]


def _height(span: Span) -> float:
    return span.box[3] - span.box[1]
