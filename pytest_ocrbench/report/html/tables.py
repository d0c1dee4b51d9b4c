"""A sample's tables for the page: plain texts of parsed cells, with those that differ marked."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from pytest_ocrbench.scoring.tables.differences import Place, TablePair
from pytest_ocrbench.scoring.tables.grid import Table

_MOST_TABLES = 20
_MOST_CELLS = 2500
_LONGEST_CELL = 1000


def tables_json(pairs: Sequence[TablePair]) -> list[dict[str, Any]]:
    """Those that differ come first, in case there are too many."""
    numbered = sorted(enumerate(pairs, 1), key=lambda one: one[1].is_same)
    return [
        {
            "number": pair.gold and number,
            "same": pair.is_same,
            "gold": pair.gold and _side(pair.gold, pair.comparison.right_in_gold),
            "answer": pair.answer and _side(pair.answer, pair.comparison.right_in_answer),
        }
        for number, pair in numbered[:_MOST_TABLES]
        if pair.gold or pair.answer
    ]


def _side(table: Table, right: Collection[Place]) -> dict[str, Any]:
    """A cell is its text, its rowspan, its colspan, and 1 if it differs."""
    rows, room = [], _MOST_CELLS
    for row in table.rows:
        if room <= 0:
            break
        rows.append(
            [
                [c.text[:_LONGEST_CELL], c.rowspan, c.colspan, int((c.row, c.column) not in right)]
                for c in row[:room]
            ]
        )
        room -= len(row) + 1
    return {"rows": rows, "more": len(table.rows) - len(rows)}
