"""Writes rows as CSV that a spreadsheet opens as they are, or as Parquet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import encodable, replacing

Rows = Sequence[Mapping[str, Any]]

LONGEST_CELL = 32_767
"""In UTF-16 units. Excel spills the rest of a longer cell into the next row."""
_CUT = "… [cut]"
_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff\u200b]*[-=+@－＝＋＠]")


def write_rows(rows: Rows, columns: Sequence[str], path: Path) -> int:
    """Choose the format by the file's ending. Return how many cells had to be cut."""
    if path.suffix.lower() == ".parquet":
        _write_parquet(rows, columns, path)
        return 0
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: unknown kind of file. End its name with .csv or .parquet.")
    return write_csv(rows, columns, path)


def write_csv(rows: Rows, columns: Sequence[str], path: Path) -> int:
    cut = 0
    with replacing(path) as stream:
        # Without the byte order mark, Excel reads UTF-8 as the system's code page.
        text = io.TextIOWrapper(stream, "utf-8-sig", newline="", write_through=True)
        writer = csv.writer(text)
        writer.writerow(map(_cell, columns))
        for row in rows:
            cells = [_cell(row.get(column)) for column in columns]
            cut += sum(isinstance(cell, str) and cell.endswith(_CUT) for cell in cells)
            writer.writerow(cells)
        text.detach()
    return cut


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = encodable(value).replace("\0", "\\x00")
    if _FORMULA.match(text):
        text = f"'{text}"
    if 2 * len(text) > LONGEST_CELL and len(units := text.encode("utf-16-le")) > 2 * LONGEST_CELL:
        text = units[: 2 * (LONGEST_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
    return text


def _write_parquet(rows: Rows, columns: Sequence[str], path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    arrays = {}
    for column in columns:
        values = [row.get(column) for row in rows]
        texts = [encodable(value) if isinstance(value, str) else value for value in values]
        arrays[encodable(column)] = pyarrow.array(texts)
    with replacing(path) as stream:
        pyarrow.parquet.write_table(pyarrow.table(arrays), stream)
