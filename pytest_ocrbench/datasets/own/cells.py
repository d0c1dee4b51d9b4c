"""What a manifest's cell says: a text, a list of texts, a record, or boxes with their texts.

The caller adds the file and the row to an error.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, Literal

from pytest_ocrbench.datasets.formats import layout
from pytest_ocrbench.datasets.formats.record import as_text
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import parse_json
from pytest_ocrbench.records import Span
from pytest_ocrbench.scoring.normalize import collapse_whitespace

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_STRINGS = re.compile(rf"\s*\[(?:\s*+(?:{_STRING}),?)++\s*\]\s*")
"""A list as JSON, pandas or NumPy writes it."""
_WRAPPER = re.compile(
    r"""\s*(\{.*?["']gt_parses?["']|\[\s*\{.*?["']transcription["'])\s*:""", re.DOTALL
)
_UNTYPED = ("TEMPORARY", "待识别")
"""What PPOCRLabel puts in a new box."""


def words(cell: object) -> str:
    """Spell a cell so that two which say the same are equal."""
    parts = cell if isinstance(cell, list) else [cell or ""]
    return collapse_whitespace(" ".join(map(str, parts)))


def kind_of(column: Iterable[object]) -> Literal["boxes", "lists", "texts"]:
    """Where some cells hold boxes, all must. Where some hold lists, [] is one too."""
    typed = [cell for cell in column if isinstance(cell, str) and cell.lstrip().startswith("[")]
    if any(map(_WRAPPER.match, typed)):
        return "boxes"
    return "lists" if any(map(_STRINGS.fullmatch, typed)) else "texts"


def gold(cell: Any, column: str, kind: str) -> tuple[str | None, Sequence[Span]]:
    """Return the text, which is None where nobody has transcribed it, and any lines."""
    if isinstance(cell, str) and (kind == "boxes" or _WRAPPER.match(cell)):
        cell = parse_json(cell, f'"{column}"')
    elif kind == "lists" and isinstance(cell, str) and (cell == "[]" or _STRINGS.fullmatch(cell)):
        with suppress(ValueError, SyntaxError):
            cell = [_string(one) for one in re.findall(_STRING, cell)]
    match cell:
        case {"gt_parses": _}:
            raise InputError(f'"{column}" has several answers in "gt_parses". Give one record.')
        case [*texts] if all(isinstance(text, str) for text in texts):
            return "\n".join(texts) if texts else None, ()
        case [dict(first), *_] if first.keys().isdisjoint(("transcription", "points")):
            return as_text(cell), ()
        case [*boxes]:
            lines = list(map(_paddle_line, boxes))
            legible = [line for line in lines if line.text.strip() not in ("", layout.ILLEGIBLE)]
            return joined([] if any(line.text in _UNTYPED for line in lines) else legible)
    return plain(cell, column), ()


def joined(spans: Sequence[Span]) -> tuple[str | None, Sequence[Span]]:
    lines = layout.in_reading_order([layout.Line(span.text, span.box) for span in spans])
    spans = [Span(text, box) for text, box in lines if box]
    return "\n".join(span.text for span in spans) or None, spans


def plain(value: object, column: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return as_text(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if value != value:  # pandas writes NaN for an empty cell.
        return None
    raise InputError(f'"{column}" holds a {type(value).__name__}, not text. Store it as a string.')


def unpacked(cell: object, place: str) -> Any:
    """A CSV file holds a list as JSON."""
    is_json = isinstance(cell, str) and cell.lstrip().startswith("[")
    return parse_json(str(cell), place) if is_json else cell


def spans(cell: object, column: str) -> Sequence[Span]:
    value = unpacked(cell, f'"{column}"')
    if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
        # The datasets library stores a list of records as a record of lists.
        value = [dict(zip(value, each, strict=True)) for each in zip_longest(*value.values())]
    if not isinstance(value, list) or all(isinstance(each, str) for each in value):
        return ()  # A count of lines, say.
    return [_span(each, column) for each in value]


def _string(literal: str) -> Any:
    with suppress(ValueError):
        return json.loads(literal)
    return ast.literal_eval(literal)


def _span(record: object, column: str) -> Span:
    match record:
        case {"text": str(text), "bbox": [_, _, _, _] as sides}:
            corners = layout.numbers(map(str, sides))
            if (box := layout.enclose(corners)) and list(box) == corners:
                return Span(text, box)
    raise InputError(
        f'each of "{column}" must be {{"text": "...", "bbox": [x1, y1, x2, y2]}}, with x1 <= x2 '
        f"and y1 <= y2, but one is {str(record)[:80]}."
    )


def _paddle_line(record: object) -> Span:
    match record:
        case {"transcription": str(text), "points": [*points]}:
            sides = (side for point in points if isinstance(point, list) for side in point)
            if box := layout.enclose(layout.numbers(map(str, sides))):
                return Span(text, box)
    raise InputError(
        f'each box must have a "transcription" and "points", but one is {str(record)[:80]}.'
    )
