"""Cuts an HTML table into its cells, and leaves what is in them as it was written.

An HTML parser would swallow "<name>" or "a <b" in a cell, which a page may well have.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from pytest_ocrbench.scoring.tables.grid import Cell, span_of

_TAG = re.compile(
    r"<(/?)(table|thead|tbody|tfoot|tr|td|th|caption|colgroup|col)(\s[^<>]*|/)?>", re.IGNORECASE
)
_SPAN = re.compile(r"""\b(rowspan|colspan)\s*=\s*\\?["']?\s*(\d{1,9})""", re.IGNORECASE)
_NEXT_PARAGRAPH = re.compile(r"\n[ \t]*\n(?=\s*[^\s<])")


@dataclass
class Written:
    """A table as its source has it."""

    rows: list[list[Cell]] = field(default_factory=list)
    around: list[str] = field(default_factory=list)
    """Its caption, and any other text that is in no cell."""
    end: int = 0
    """Where the page goes on."""


def read_html(source: str, start: int = 0) -> Written:
    """Read the table that opens at `start`. Tables inside its cells become their text."""
    table = Written(end=len(source))
    depth, at, in_row, in_head = 0, start, False, False
    cell: Cell | None = None
    for tag in _TAG.finditer(source, start):
        is_end, name, between = bool(tag[1]), tag[2].lower(), source[at : tag.start()]
        at = tag.end()
        if name == "table" and not is_end and depth == 1 and cell is None:
            table.end = tag.start() - len(between)  # The first one was never closed.
            return table
        if cell is None:
            table.around.append(between)
        else:
            cell = cell._replace(text=f"{cell.text} {between}")
        if name == "table":
            depth += -1 if is_end else 1
        if depth > 1 or (name == "table" and depth == 1):
            continue
        if cell is not None:
            table.rows[-1].append(cell)
            cell = None
        if depth == 0:
            table.end = at
            return table
        if name in ("td", "th") and not is_end:
            spans = {key.lower(): span_of(value) for key, value in _SPAN.findall(tag[3] or "")}
            is_heading = in_head or name == "th"
            cell = Cell("", spans.get("rowspan", 1), spans.get("colspan", 1), is_heading)
            table.rows += [] if in_row else [[]]
            in_row = True
        elif name not in ("td", "th"):
            in_row = name == "tr" and not is_end
            in_head = in_head if name == "tr" else name == "thead" and not is_end
            table.rows += [[]] if in_row else []

    # The answer was cut off, or forgot the end tag.
    table.end = at
    if cell is not None:
        following = _NEXT_PARAGRAPH.search(source, at)
        table.end = following.start() if following else len(source)
        table.rows[-1].append(cell._replace(text=f"{cell.text} {source[at : table.end]}"))
    return table
