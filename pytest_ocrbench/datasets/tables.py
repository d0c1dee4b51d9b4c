"""Reads the rows of JSON Lines, JSON and CSV files, however they were saved."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets import delimited
from pytest_ocrbench.datasets.delimited import MAX_ROW, IsHeader, Table, column_name
from pytest_ocrbench.datasets.formats import read_start
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, codec, parse_json, read_text

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
CSV_SUFFIXES = (".csv", ".tsv")

Row = tuple[str, dict[str, Any]]
"""Its place, such as "line 3", and its values by `column_name`."""


def read_rows(
    path: Path, is_header: IsHeader, encoding: str = "", quoting: bool | None = None
) -> Iterator[Row]:
    """`is_header` tells the header of a CSV file from any title above it."""
    start = read_start(path, encoding).lstrip()
    if _is_delimited(path, start):
        yield from Table(path, list(_lines(path, encoding)), is_header).rows(quoting)
    elif start.startswith("["):
        for number, value in enumerate(parse_json(read_text(path, encoding=encoding), path), 1):
            yield _record(value, path, f"record {number}")
    else:
        for number, line in enumerate(map(str.strip, _lines(path, encoding)), 1):
            if line == "{":
                raise InputError(
                    f"{path}, line {number}: a record runs over several lines. "
                    "Put one on each line, or all in one JSON array."
                )
            if line:
                yield _record(parse_json(line, f"{path}, line {number}"), path, f"line {number}")


def first_row(path: Path, is_header: IsHeader, encoding: str = "") -> dict[str, Any]:
    """Return the first row, or at least its names, of a file that may hold anything."""
    start = read_start(path, encoding).lstrip()
    top = start.splitlines()[: delimited.TITLE_ROWS]
    if _is_delimited(path, start):
        table = Table(path, top, is_header)
        names, rows = table.names, table.rows(quoting=False)
    else:
        names, rows = [], read_rows(path, is_header, encoding)
    with suppress(InputError):
        return dict.fromkeys(names) | next(rows, ("", {}))[1]
    # A damaged manifest, or one object over several lines, still shows its keys.
    keys = re.findall(r'"([^"\\]{1,200})"\s*:', "".join(top))
    return dict.fromkeys(names or map(column_name, keys))


def _is_delimited(path: Path, start: str) -> bool:
    is_a_list = path.suffix.lower() == ".txt" and not start.startswith(("{", "[{"))
    return is_a_list or path.suffix.lower() in CSV_SUFFIXES


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with (
            path.open("rb") as stream,
            io.TextIOWrapper(stream, codec(stream.peek(4)[:4], encoding), newline="") as text,
        ):
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW), ""), 1):
                if len(line) == MAX_ROW:
                    raise InputError(
                        f"{path}, line {number}: the line is over the limit of "
                        f"{MAX_ROW // MEGABYTE} MB. Put one record on each line."
                    )
                yield line.lstrip("\ufeff")  # Files that were joined with cat have several.
    except (OSError, UnicodeError):
        read_text(path, encoding=encoding)  # Raises, and names the line and the cause.
        raise InputError(f"{path}: reading it failed part of the way. Try again.") from None


def _record(value: object, path: Path, place: str) -> Row:
    if not isinstance(value, dict):
        raise InputError(f'{path}, {place}: expected a JSON object, as in {{"name": "value"}}.')
    row = {column_name(key): item for key, item in value.items()}
    if len(row) < len(value):
        delimited.refuse_repeated(map(column_name, value), f"{path}, {place}")
    return place, row
