"""The text and formulas of both sides, normalised and ready to be matched."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from pytest_ocrbench.scoring.delimiters import delimited
from pytest_ocrbench.suites.omnidocbench.e2e.bugs import Bug, Bugs
from pytest_ocrbench.suites.omnidocbench.e2e.distances import MOST_PIECES
from pytest_ocrbench.suites.omnidocbench.e2e.gold import FORMULA, TABLE, Block
from pytest_ocrbench.suites.omnidocbench.e2e.pieces import Piece
from pytest_ocrbench.suites.omnidocbench.text import normalize_formula, normalize_text

_ONE_COLUMN = re.compile(r"\{[\s|]*[lcr][\s|]*\}")
_DELIMITERS_ONLY = re.compile(r"(?:[\s$]|\\[\[\]])*")
_text = lru_cache(maxsize=1024)(normalize_text)


class Item(NamedTuple):
    text: str
    """Normalised, and never empty."""
    raw: str
    kind: str
    """A block's category, or a piece's kind."""
    place: float | None
    """A block's order, or a piece's position."""


def gold_items(blocks: Sequence[Block], bugs: Bugs) -> list[Item]:
    items = []
    for category, content, order in blocks:
        if category == FORMULA and (rows := _rows(content, bugs)) is not None:
            for number, (row, _) in enumerate(rows, 1):
                place = round((order or 0) + number / 10, 1)
                items.append(Item(normalize_formula(row), row, category, place))
        elif category != TABLE:
            normalise = normalize_formula if category == FORMULA else _text
            items.append(Item(normalise(content), content, category, order))
    survivors = [item for item in items if item.text]
    if survivors == items[: len(survivors)] or not bugs.keeps(Bug.SHIFT):
        return survivors
    return [one._replace(place=other.place) for one, other in zip(survivors, items, strict=False)]


def answer_items(pieces: Sequence[Piece], cells: Sequence[Piece], bugs: Bugs) -> list[Item]:
    items = list(islice(_answer_items(_in_order(pieces, cells), bugs), MOST_PIECES))
    survivors = [item for item in items if item.text]
    if survivors == items[: len(survivors)] or not bugs.keeps(Bug.SHIFT):
        return survivors
    pairs = zip(survivors, items, strict=False)
    return [one._replace(kind=other.kind, place=other.place) for one, other in pairs]


def _in_order(pieces: Sequence[Piece], cells: Sequence[Piece]) -> list[Piece]:
    own = sorted((p for p in pieces if p.kind not in ("html", "latex")), key=lambda p: p.position)
    text_leads = bool(own) and own[0].kind == "text"
    own.sort(key=lambda piece: (piece.kind == "text") != text_leads)
    return sorted([*own, *cells], key=lambda piece: (piece.kind == "inline", piece.position))


def _answer_items(pieces: Sequence[Piece], bugs: Bugs) -> Iterator[Item]:
    for kind, content, position in pieces:
        if kind == "text":
            yield Item(_text(content), content, kind, position)
        elif (rows := _rows(content, bugs)) is None:
            yield Item(normalize_formula(content), content, kind, position)
        else:
            for row, offset in rows:
                yield Item(normalize_formula(row), row, kind, position + offset)


def _rows(formula: str, bugs: Bugs) -> list[tuple[str, int]] | None:
    """Return the rows of a one-column array as formulas, each with its offset."""
    array = next(delimited(formula, {"\\begin{array}": "\\end{array}"}), None)
    if array is None or (columns := _ONE_COLUMN.match(array.body)) is None:
        return None
    outside = formula[: array.start] + formula[array.end :]
    if not _DELIMITERS_ONLY.fullmatch(outside) and not bugs.keeps(Bug.OUTSIDE_ARRAY):
        return None
    rows, offset = [], array.start + len(array.opening) + columns.end()
    for row in array.body[columns.end() :].split("\\\\"):
        if row.strip():
            rows.append((f"\\[{row.strip()}\\]", offset + len(row) - len(row.lstrip())))
        offset += len(row) + 2
    return rows
