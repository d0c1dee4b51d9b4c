"""Reads the rows of JSON Lines, JSON and CSV files, however they were saved."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets.delimited import (
    MAX_ROW,
    TITLE_ROWS,
    IsHeader,
    Table,
    column_name,
    refuse_repeated,
)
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
    with closing(read_lines(path, encoding)) as lines:
        first = next(filter(str.strip, lines), "").lstrip()
    if _is_delimited(path, first):
        return Table(path, list(read_lines(path, encoding)), is_header).rows(quoting)
    return _array_rows(path, encoding) if first.startswith("[") else _json_rows(path, encoding)


def read_columns(path: Path, is_header: IsHeader, encoding: str = "") -> Collection[str]:
    """Return the first row, or at least its names, of a file that may hold anything."""
    top = read_start(path, encoding).splitlines()[:TITLE_ROWS]
    first = next(filter(str.strip, top), "").strip()
    if _is_delimited(path, first):
        table = Table(path, top, is_header)
        with suppress(InputError):
            return dict.fromkeys(table.names) | next(table.rows(quoting=False), ("", {}))[1]
        return table.names
    with suppress(InputError):
        return next(read_rows(path, is_header, encoding), ("", {}))[1]
    # A damaged manifest, or one object over several lines, still shows its keys.
    return list(map(column_name, re.findall(r'"([^"\\]{1,200})"\s*:', "".join(top))))


def _is_delimited(path: Path, first_line: str) -> bool:
    is_a_list = path.suffix.lower() == ".txt" and not first_line.startswith(("{", "[{"))
    return is_a_list or path.suffix.lower() in CSV_SUFFIXES


def read_lines(path: Path, encoding: str = "") -> Generator[str, None, None]:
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


def _json_rows(path: Path, encoding: str) -> Iterator[Row]:
    name = str(path)
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line := line.strip():
            if line == "{":
                raise InputError(
                    f"{path}, line {number}: a record runs over several lines. "
                    "Put one on each line, or all in one JSON array."
                )
            yield _record(parse_json(line, f"{name}, line {number}"), path, f"line {number}")


def _array_rows(path: Path, encoding: str) -> Iterator[Row]:
    for number, value in enumerate(parse_json(read_text(path, encoding=encoding), path), 1):
        yield _record(value, path, f"record {number}")


def _record(value: object, path: Path, place: str) -> Row:
    if not isinstance(value, dict):
        raise InputError(f'{path}, {place}: expected a JSON object, as in {{"name": "value"}}.')
    row = {column_name(key): item for key, item in value.items()}
    if len(row) < len(value):
        refuse_repeated(list(map(column_name, value)), f"{path}, {place}")
    return place, row
