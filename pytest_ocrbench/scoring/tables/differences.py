"""Which rows, columns and cells of two tables differ, in words and as marks for the report."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from rapidfuzz.distance import Indel, LCSseq
from rapidfuzz.process import cdist

from pytest_ocrbench.errors import counted, listed, misread, quoted
from pytest_ocrbench.scoring.pairing import best_pairs
from pytest_ocrbench.scoring.tables.grid import Cell, Table

_MOST_LINES = 1000
_LINE_LENGTH = 400
_PULL_OF_PLACE = 0.02

Place = tuple[int, int]


@dataclass(frozen=True)
class TablePair:
    """A table of the gold and the answer's for it. One side is None for a lost or invented one."""

    gold: Table | None
    answer: Table | None

    @cached_property
    def is_same(self) -> bool:
        """Whether a cell is marked as a heading doesn't count."""
        return bool(self.gold and self.answer and self.gold.tree() == self.answer.tree())

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison(self.gold or Table(()), self.answer or Table(()))


class Comparison:
    """Pairs the rows and the columns by their text, and then compares the cells where they meet."""

    def __init__(self, gold: Table, answer: Table) -> None:
        self._gold, self._answer = gold, answer
        self._lines = {
            "row": _paired(_texts(gold, "row"), _texts(answer, "row")),
            "column": _paired(_texts(gold, "column"), _texts(answer, "column")),
        }
        self._moved = {kind: _moved(pairs) for kind, pairs in self._lines.items()}
        self._wrong: list[tuple[Cell, Cell | None]] = []
        self.right_in_gold: set[Place] = set()
        self.right_in_answer: set[Place] = set()
        rows, columns = self._lines.values()
        theirs = {(cell.row, cell.column): cell for cell in answer.cells}
        for cell in gold.cells:
            if cell.row not in rows or cell.column not in columns:
                continue
            place = rows[cell.row], columns[cell.column]
            other = theirs.get(place)
            if other is None or _content(other) != _content(cell):
                self._wrong.append((cell, other))
            elif cell.row not in self._moved["row"] and cell.column not in self._moved["column"]:
                self.right_in_gold.add((cell.row, cell.column))
                self.right_in_answer.add(place)

    def sentences(self) -> Iterator[str]:
        """Say what differs, whole rows and columns first. Places count from 1."""
        for kind, pairs in reversed(self._lines.items()):
            for line in sorted(self._moved[kind]):
                yield f"{_name(self._gold, kind, line)} became {kind} {pairs[line] + 1}"
            for table, known, what in (
                (self._gold, set(pairs), "missing"),
                (self._answer, set(pairs.values()), "added"),
            ):
                count = len(table.rows) if kind == "row" else table.width
                if odd := [line for line in range(count) if line not in known]:
                    names = listed((_name(table, kind, line) for line in odd[:3]), 3)
                    more = f" and {len(odd) - 3:,} more" if len(odd) > 3 else ""
                    yield f"{counted(len(odd), kind)} {what}: {names}{more}"
        for cell, other in self._wrong:
            heading = _name(self._gold, "column", cell.column, bare=cell.row == 0)
            yield f"row {cell.row + 1}, {heading}: {_change(cell, other)}"


def _content(cell: Cell) -> tuple[str, int, int]:
    return cell.text, cell.rowspan, cell.colspan


def _change(cell: Cell, other: Cell | None) -> str:
    if other is None:
        return f"{quoted(cell.text)} has no cell"
    if cell.text != other.text:
        return misread(cell.text, other.text)
    spans = (f"{one.rowspan} × {one.colspan}" for one in (cell, other))
    return f"{quoted(cell.text)} spans {' cells, but in the answer '.join(spans)}"


def _name(table: Table, kind: str, line: int, bare: bool = False) -> str:
    """Name a row by its first cell, and a column by its top one."""
    if kind == "row":
        first = next(iter(table.rows[line]), None)
    else:
        top = table.rows[0]
        first = top[bisect_right(top, line, key=lambda cell: cell.column) - 1] if top else None
    label = f" ({quoted(first.text)})" if first and first.text and not bare else ""
    return f"{kind} {line + 1}{label}"


def _texts(table: Table, kind: str) -> list[str]:
    count = len(table.rows) if kind == "row" else table.width
    lines: list[list[str]] = [[] for _ in range(min(count, _MOST_LINES))]
    for cell in table.cells:
        if (line := getattr(cell, kind)) < len(lines):
            lines[line].append(cell.text)
    # Sorted, so that rows pair whatever the order of the columns, and the other way round.
    return [" ".join(sorted(line))[:_LINE_LENGTH] for line in lines]


def _paired(gold: Sequence[str], answer: Sequence[str]) -> dict[int, int]:
    """Pair lines that are alike, and leave the others in their places where those are free."""
    if not (gold and answer):
        return {}
    alike = cdist(gold, answer, scorer=Indel.normalized_similarity, dtype=np.float64)
    apart = np.abs(np.subtract.outer(np.arange(len(gold)), np.arange(len(answer))))
    pairs = dict(best_pairs(alike**2 - _PULL_OF_PLACE * apart / (1 + apart), least=0.25))
    taken, place = set(pairs.values()), -1
    for line in range(len(gold)):
        place = pairs.get(line, place + 1)
        if line not in pairs and place < len(answer) and place not in taken:
            pairs[line] = place
            taken.add(place)
    return dict(sorted(pairs.items()))


def _moved(pairs: dict[int, int]) -> set[int]:
    """Return the fewest lines that explain the new order, and both of two that changed places."""
    lines, places = list(pairs), list(pairs.values())
    edits = LCSseq.editops(places, sorted(places))
    moved = {lines[edit.src_pos] for edit in edits if edit.tag == "delete"}
    return moved | {pairs[line] for line in moved if pairs.get(pairs[line]) == line}
