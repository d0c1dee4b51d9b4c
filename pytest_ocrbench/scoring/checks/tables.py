"""The tables in which a check looks for a cell, and what stands around each cell."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from pytest_ocrbench.scoring.tables.grid import MOST_COLUMNS, Cell, Table, laid_out, span_of
from pytest_ocrbench.scoring.tables.readers import first_tags, soup_of

MOST_CELLS = 10_000
"""Of all the tables of one syntax on a page. Later ones are not looked at."""
_MOST_TABLES = 200
_MOST_IN_A_CELL = 300


def html_tables(answer: str) -> Iterator[Table]:
    """Read the tables in HTML alone, as olmOCR-Bench does."""
    if "<table" not in answer.lower():
        return
    room = MOST_CELLS
    for table in soup_of(first_tags(answer, 3 * MOST_CELLS)).find_all("table", limit=_MOST_TABLES):
        if room <= 0:
            return
        heads = {id(row) for head in table.find_all("thead", limit=9) for row in head("tr")}
        rows = [
            [_cell(one, id(row) in heads) for one in row.find_all(["th", "td"], recursive=False)]
            for row in table.find_all("tr", limit=room)
        ]
        room -= len(rows) + sum(map(len, rows))
        yield laid_out(rows)


def _cell(element: Any, in_head: bool) -> Cell:
    from bs4.element import CData, NavigableString

    # Cells that are never closed hold all that follows them.
    inside = islice(_descendants(element), _MOST_IN_A_CELL)
    texts = (
        "\n" if one.name == "br" else one if type(one) in (NavigableString, CData) else ""
        for one in inside
    )
    spans = (span_of(element.get(name, 1)) for name in ("rowspan", "colspan"))
    return Cell("".join(texts).strip(), next(spans), next(spans), in_head or element.name == "th")


def _descendants(element: Any) -> Iterator[Any]:
    """Beautiful Soup's own first looks for the last one, which is slow where cells nest."""
    levels = [iter(element.contents)]
    while levels:
        if (one := next(levels[-1], None)) is None:
            levels.pop()
        else:
            yield one
            levels.append(iter(one.contents if one.name else ()))


class Grid:
    """A table whose cells, by their number, know their neighbours."""

    def __init__(self, table: Table, spelled: Callable[[str], str]) -> None:
        table = table.with_texts(cache(spelled))
        self.cells = [cell for cell in table.cells if cell.column < MOST_COLUMNS]
        self._owners = np.full((len(table.rows), min(table.width, MOST_COLUMNS)), -1, np.int32)
        for number, cell in enumerate(self.cells):
            rows, columns = _covered(cell)
            self._owners[rows, columns] = number

    def neighbours(self, number: int, way: str) -> list[int]:
        """Return the nearest cell that way, along each row or column that this one covers."""
        rows, columns = _covered(self.cells[number])
        lines = {
            "up": self._owners[: rows.start, columns][::-1].T,
            "down": self._owners[rows.stop :, columns].T,
            "left": self._owners[rows, : columns.start][:, ::-1],
            "right": self._owners[rows, columns.stop :],
        }[way]
        nearest = (next((int(one) for one in line if one >= 0), None) for line in lines)
        return [one for one in dict.fromkeys(nearest) if one is not None]

    def related(self, number: int, relation: str) -> list[int]:
        if not relation.endswith("_heading"):
            return self.neighbours(number, relation)
        way = _way(relation)
        reached, ends = list(self.neighbours(number, way)), []
        seen = set(reached)
        for one in reached:
            further = self.neighbours(one, way)
            ends += [] if further else [one]
            reached += [other for other in further if other not in seen]
            seen.update(further)
        return [one for one in reached if self.cells[one].is_heading] or ends

    def having(self, numbers: list[int], relation: str, fits: Callable[[str], bool]) -> list[int]:
        """Return those of these cells that have a related one that fits."""
        if len(numbers) > 1 and relation.endswith("_heading"):
            headed = self._headed(_way(relation), fits)
            return [number for number in numbers if headed[number]]
        return [
            number
            for number in numbers
            if any(fits(self.cells[other].text) for other in self.related(number, relation))
        ]

    def _headed(self, way: str, fits: Callable[[str], bool]) -> dict[int, bool]:
        """Do the walks of `related` for all cells at once, since in a loop every cell matches."""
        has_heading, heading_fits, end_fits, is_end = set(), set(), set(), set()
        place = "row" if way == "up" else "column"
        for number in sorted(range(len(self.cells)), key=lambda n: getattr(self.cells[n], place)):
            if not (further := self.neighbours(number, way)):
                is_end.add(number)
            for other in further:
                cell = self.cells[other]
                if cell.is_heading or other in has_heading:
                    has_heading.add(number)
                if (cell.is_heading and fits(cell.text)) or other in heading_fits:
                    heading_fits.add(number)
                if (other in is_end and fits(cell.text)) or other in end_fits:
                    end_fits.add(number)
        return {
            number: number in (heading_fits if number in has_heading else end_fits)
            for number in range(len(self.cells))
        }


def _way(relation: str) -> str:
    return "up" if relation == "top_heading" else "left"


def _covered(cell: Cell) -> tuple[slice, slice]:
    return slice(cell.row, cell.row + cell.rowspan), slice(cell.column, cell.column + cell.colspan)
