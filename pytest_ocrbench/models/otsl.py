"""OTSL, the table markup of Docling's models and of PaddleOCR-VL, as HTML."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass

CELL = re.compile(r"<([felux]cel|ched|rhed|srow)>")


@dataclass
class _Cell:
    tag: str
    text: str
    row: int
    column: int
    rowspan: int = 1
    colspan: int = 1

    def __str__(self) -> str:
        spans = {"rowspan": self.rowspan, "colspan": self.colspan}
        attributes = "".join(f' {name}="{span}"' for name, span in spans.items() if span > 1)
        return f"<{self.tag}{attributes}>{html.escape(self.text, quote=False)}</{self.tag}>"


def as_html(otsl: str) -> str:
    """OTSL has a tag for each place of the grid. Some extend the cell to the left or above."""
    rows: list[list[_Cell]] = []
    above: list[_Cell] = []
    stray: list[str] = []
    for line in otsl.split("<nl>"):
        before, *rest = CELL.split(line.replace("\n", " "))
        stray += before.split()
        row: list[_Cell] = []
        owners: list[_Cell] = []
        for column, (kind, text) in enumerate(zip(rest[::2], rest[1::2], strict=True)):
            if kind in ("lcel", "xcel") and owners:
                cell = owners[-1]
            elif kind in ("ucel", "xcel") and column < len(above):
                cell = above[column]
            else:
                row.append(cell := _Cell("th" if "hed" in kind else "td", "", len(rows), column))
            if text.strip():
                cell.text = f"{cell.text} {text.strip()}".lstrip()
            cell.rowspan = len(rows) - cell.row + 1
            cell.colspan = max(cell.colspan, column - cell.column + 1)
            owners.append(cell)
        if owners:
            rows.append(row)
            above = owners
    written = "".join(f"<tr>{''.join(map(str, row))}</tr>" for row in rows)
    return "\n\n".join(filter(None, [" ".join(stray), written and f"<table>{written}</table>"]))
