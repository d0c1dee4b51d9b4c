"""A CSV file with an image in base64 in each row, read whole or from any byte onwards."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import IO

from pytest_ocrbench.datasets.delimited import find_header
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE

MAX_ROW = 64 * MEGABYTE
_MAX_HEADER = 16_384
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32}")


@dataclass(frozen=True)
class Header:
    columns: list[str]
    separator: str
    end: int
    """The byte at which the rows begin."""


@dataclass(frozen=True)
class Record:
    start: int
    values: Mapping[str, str]
    """By part, the image among them."""
    span: tuple[int, int]
    """Where the image's base64 lies in the file."""


class _BadRow(Exception):
    """The message is the cause."""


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


class Reader:
    def __init__(self, stream: IO[bytes], header: Header, columns: Mapping[str, str]) -> None:
        """`columns` gives the column of each part, one of which is "image"."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
        self._stream, self._header = stream, header
        self._places = {part: header.columns.index(name) for part, name in columns.items()}

    def whole(self, place: str) -> Iterator[Record]:
        self._stream.seek(self._header.end)
        count = 0
        try:
            while record := self._next():
                count += 1
                yield record
        except _BadRow as error:
            raise InputError(
                f"{place}, row {count + 1} under the header: {error}. Mend it, or fetch the file "
                "again if it was cut short."
            ) from None

    def starting_in(self, start: int, end: int) -> Iterator[Record | int]:
        """Yield each row that starts in this range of bytes, wherever it ends.

        A line that begins no row, as after a line break in quotes, is given as its position.
        """
        if start <= self._header.end:
            self._stream.seek(self._header.end)
        else:
            self._stream.seek(start - 1)
            if not self._stream.readline(end - start).endswith(b"\n"):
                return
        while (at := self._stream.tell()) < end:
            try:
                if (record := self._next(in_step=False)) is None or record.start >= end:
                    return
            except _BadRow:
                yield at
                self._stream.seek(at)
                self._stream.readline(MAX_ROW)
            else:
                yield record

    def _next(self, in_step: bool = True) -> Record | None:
        """Read the next row with data. Unless `in_step`, the stream may be in the middle of one."""
        raw = bytearray()

        def lines() -> Iterator[str]:
            while line := self._stream.readline(MAX_ROW):
                raw.extend(line)
                if len(raw) >= MAX_ROW:
                    raise _BadRow(f"over the limit of {MAX_ROW // MEGABYTE} MB, or a quote is open")
                yield line.decode()

        rows = csv.reader(lines(), delimiter=self._header.separator, strict=True)
        try:
            for cells in rows:
                if any(map(str.strip, cells)) and cells != self._header.columns:
                    return self._record(cells, raw, in_step)
                raw.clear()
        except UnicodeDecodeError:
            raise _BadRow("the encoding is not UTF-8") from None
        except csv.Error as error:
            raise _BadRow(f"not valid CSV ({error})") from None
        return None

    def _record(self, cells: list[str], raw: bytearray, in_step: bool) -> Record:
        if len(cells) != len(self._header.columns):
            raise _BadRow(f"{len(cells)} cells under {len(self._header.columns)} columns")
        values = {part: cells[index] for part, index in self._places.items()}
        image = values["image"].strip()
        if image.startswith("data:"):
            image = image.partition(",")[2]
        if not _BASE64.match(image) or not image.isascii():
            raise _BadRow(f'the image is not base64: "{image[:40]}"')
        if not in_step and raw.count(b'"') % 2:
            raise _BadRow("the tail of a quoted cell")
        start = self._stream.tell() - len(raw)
        span = start + raw.find(image.encode()), len(image)
        return Record(start, values | {"image": image}, span)
