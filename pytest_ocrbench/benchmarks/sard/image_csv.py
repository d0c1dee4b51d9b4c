"""A CSV file with an image in base64 in each row, read whole or from any byte onwards."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import IO, NamedTuple

import msgspec

from pytest_ocrbench.datasets.tables import find_header
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE

MAX_ROW = 64 * MEGABYTE
_MAX_HEADER = 16_384
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32}")


class Header(NamedTuple):
    columns: list[str]
    separator: str
    end: int
    """The byte at which the rows begin."""


class Row(msgspec.Struct):
    """One without values is a line that begins no row, as after a line break in quotes."""

    start: int
    values: dict[str, str] = {}
    """By part, such as "text" and "image"."""
    span: tuple[int, int] = (0, 0)
    """Where the image's base64 lies in the file."""
    fault: str = ""


def read_header(
    stream: IO[bytes], place: str, is_header: Callable[[Collection[str]], bool]
) -> Header:
    read: list[tuple[str, int]] = []

    def lines() -> Iterator[str]:
        while len(read) < 10 and len(line := stream.readline(_MAX_HEADER)) < _MAX_HEADER:
            if b"\0" in line:
                raise InputError(f"{place}: not a text file in UTF-8. Save it as UTF-8 CSV.")
            text = line.decode("utf-8-sig", errors="replace").strip("\r\n")
            if text.startswith("version https://git-lfs"):
                raise InputError(f"{place}: only a pointer to the data. Run `git lfs pull`.")
            if "\r" in text:
                raise InputError(f"{place}: lines end in a bare CR. Save it with LF or CRLF.")
            read.append((text, stream.tell()))
            yield text

    number, separator, _ = find_header(lines(), is_header)
    if not any(text for text, _ in read):
        raise InputError(f"{place}: no header of columns at its top. Check that it is a CSV file.")
    text, end = read[number - 1]
    return Header(next(csv.reader([text], delimiter=separator)), separator, end)


def read_rows(
    stream: IO[bytes], header: Header, columns: Mapping[str, str], block: range | None = None
) -> Iterator[Row]:
    """Yield all rows, or those that start in a block of bytes. `columns` names each part's."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    if block and block.start > header.end:
        stream.seek(block.start - 1)
        if not stream.readline(len(block)).endswith(b"\n"):
            return
    else:
        stream.seek(header.end)
    while (start := stream.tell()) < (block.stop if block else math.inf):
        try:
            cells, raw = _next_row(stream, header.separator)
            if not raw:
                return
            if block and raw.count(b'"') % 2:
                raise ValueError("the tail of a quoted cell")
            if any(map(str.strip, cells)) and cells != header.columns:
                values = _values(cells, header, columns)
                image = values["image"].encode()
                yield Row(start, values, (start + raw.find(image), len(image)))
        except ValueError as error:
            yield Row(start, fault=str(error))
            stream.seek(start)
            stream.readline(MAX_ROW)


def _next_row(stream: IO[bytes], separator: str) -> tuple[list[str], bytearray]:
    """Return the row's cells and its bytes."""
    raw = bytearray()

    def lines() -> Iterator[str]:
        while line := stream.readline(MAX_ROW):
            raw.extend(line)
            if len(raw) >= MAX_ROW:
                raise ValueError(f"over the limit of {MAX_ROW // MEGABYTE} MB, or a quote is open")
            yield line.decode()

    try:
        return next(csv.reader(lines(), delimiter=separator, strict=True), []), raw
    except UnicodeDecodeError:
        raise ValueError("the encoding is not UTF-8") from None
    except csv.Error as error:
        raise ValueError(f"not valid CSV ({error})") from None


def _values(cells: list[str], header: Header, columns: Mapping[str, str]) -> dict[str, str]:
    if len(cells) != len(header.columns):
        raise ValueError(f"{len(cells)} cells under {len(header.columns)} columns")
    values = {part: cells[header.columns.index(name)] for part, name in columns.items()}
    image = values["image"].strip()
    if image.startswith("data:"):
        image = image.partition(",")[2]
    if not _BASE64.match(image) or not image.isascii():
        raise ValueError(f'the image is not base64: "{image[:40]}"')
    return values | {"image": image}
