"""A table as rows of cells, each with its place in the grid."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pytest_ocrbench.scoring.tables.teds import Node

MOST_COLUMNS = 1000
"""HTML's own limit for a colspan."""


class Cell(NamedTuple):
    text: str
    rowspan: int = 1
    """0 runs to the last row."""
    colspan: int = 1
    is_heading: bool = False
    row: int = 0
    column: int = 0


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[Cell]]

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row]

    @property
    def text(self) -> str:
        return "\n".join(" ".join(cell.text for cell in row if cell.text) for row in self.rows)

    @property
    def unrepeated_text(self) -> str:
        """Pipe syntax has no spans, so converters repeat a spanning cell. That is no loop."""
        rows = (groupby(cell.text for cell in row if cell.text) for row in self.rows)
        return "\n".join(" ".join(text for text, _ in row) for row in rows)

    @property
    def width(self) -> int:
        return max((cell.column + cell.colspan for cell in self.cells), default=0)

    def with_texts(self, change: Callable[[str], str]) -> Table:
        return Table([[c._replace(text=change(c.text)) for c in row] for row in self.rows])

    def tree(self) -> list[Node]:
        nodes = [Node(0, "table")]
        for row in self.rows:
            nodes.append(Node(1, "row"))
            nodes += (Node(2, (cell.rowspan, cell.colspan), cell.text) for cell in row)
        return nodes


def span_of(typed: object) -> int:
    """Read a rowspan or a colspan. One that is no number, or negative, is 1."""
    try:
        span = int(str(typed))
    except ValueError:
        return 1
    return span if span >= 0 else 1


def laid_out(rows: Sequence[Iterable[Cell]], width: int = 0) -> Table:
    """Put each cell in its row's next column that no cell covers from above.

    Rows are filled up to `width` with empty cells.
    """
    free_from = [0] * MOST_COLUMNS  # For each column, the first row that nothing above covers.
    placed_rows = []
    for number, row in enumerate(rows):
        placed, column, waiting = [], 0, iter(row)
        while True:
            while column < MOST_COLUMNS and free_from[column] > number:
                column += 1
            cell = next(waiting, None) or (Cell("") if column < width else None)
            if cell is None:
                break
            rowspan = min(cell.rowspan or len(rows), len(rows) - number)
            colspan = min(cell.colspan or 1, MOST_COLUMNS)
            placed.append(Cell(cell.text, rowspan, colspan, cell.is_heading, number, column))
            if rowspan > 1:
                covered = len(free_from[column : column + colspan])
                free_from[column : column + covered] = [number + rowspan] * covered
            column += colspan
        placed_rows.append(placed)
    return Table(placed_rows)


def as_drawn(rows: Sequence[Sequence[Cell]]) -> Table:
    """Lay a table out so that it has the same cells in whichever syntax it was written."""
    # A pipe table needs a header, so one without is written with an empty first row.
    if rows and not any(cell.text or cell.rowspan != 1 for cell in rows[0]):
        rows = rows[1:]
    table = laid_out(rows)
    cells = len(table.cells)
    is_mostly_holes = table.width * len(rows) > 10 * cells + 1000
    return table if is_mostly_holes else laid_out(rows, table.width)
