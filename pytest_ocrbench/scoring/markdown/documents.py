"""Reads the Markdown of a whole document page by page, and joins tables that run over a break."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from pytest_ocrbench.scoring.markdown.parser import Document, Piece, parse, unwrapped
from pytest_ocrbench.scoring.page_breaks import PAGE_BREAK, pages_of
from pytest_ocrbench.scoring.tables.grid import Cell, Table, as_drawn

_ROWS_ALONE = re.compile(
    r"<t[rdh][\s>]|\|[^\n]*+(?!\n[ \t|:]*+-[-|: \t]*+(?:\n|\Z))", re.IGNORECASE
)
"""The start of a page that goes on with a table's rows, without opening a table."""


def parse_pages(answer: str, gold: Document, most: int, joins: Sequence[str]) -> Document:
    """As `parse`, but a fence or table that one page leaves open doesn't swallow the next."""
    if len(sources := pages_of(answer)) == 1:
        return parse(answer, most, joins)
    pieces: list[Piece] = []
    pages, wanted = [], _GoldTables(list(gold.tables.values()))
    last: int | None = None
    """The place of the table with which the previous page ended."""
    for source in _with_their_rows(sources):
        pages.append(page := parse(source, most, joins))
        most = max(most - len(source), 0)
        places, start = list(page.tables), len(pieces)
        pieces += *page.pieces, PAGE_BREAK
        if places and last is not None:
            first = start + places[0]
            if whole := wanted.joined(pieces[last], pieces[first]):
                pieces[last], pieces[first] = whole, ""
                places[0] = last - start
        last = start + places[-1] if places else None
    return Document(
        pieces=pieces[:-1],
        headings=[heading for page in pages for heading in page.headings],
        blocks=sum(page.blocks for page in pages),
        latex=[formula for page in pages for formula in page.latex],
    )


def _with_their_rows(sources: Sequence[str]) -> Iterator[str]:
    lines: list[str] = []
    for source in filter(None, map(unwrapped, sources)):
        if lines and not (_ROWS_ALONE.match(source) and lines[-1].endswith(("|", ">"))):
            yield "\n".join(lines)
            lines = []
        lines.append(source)
    yield "\n".join(lines)


class _GoldTables:
    """No page shows whether a table goes on, or another like it begins. The gold tells."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._contents = [_contents(table.rows) for table in tables]

    def joined(self, first: Piece, second: Piece) -> Table | None:
        """Return the two as one, if most of the second belongs to the first one's gold table."""
        if not (self._contents and isinstance(first, Table) and isinstance(second, Table)):
            return None
        had, both = _contents(first.rows), _contents([*first.rows, *second.rows])
        home = max(self._contents, key=lambda one: ((one & had).total(), (one & both).total()))
        lacking = home - had
        repeated = 0  # A page may repeat the header, which the gold then has once or again.
        for above, row in zip(first.rows, second.rows[:-1], strict=False):
            if _texts(above) != _texts(row) or _texts(row) in lacking:
                break
            repeated += 1
        rows = second.rows[repeated:]
        more = _contents(rows)
        best = max((table & more).total() for table in self._contents)
        return as_drawn([*first.rows, *rows]) if 2 * (lacking & more).total() >= best else None


def _texts(row: Sequence[Cell]) -> tuple[str, ...]:
    return tuple(cell.text for cell in row)


def _contents(rows: Sequence[Sequence[Cell]]) -> Counter[Hashable]:
    cells = ((cell.column, cell.text) for row in rows for cell in row if cell.text)
    return Counter([*map(_texts, rows), *cells])
