"""Reads the rows of JSON Lines, JSON, CSV and label lists, however they were saved."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets.formats import read_start
from pytest_ocrbench.datasets.source import IMAGE_SUFFIXES, is_image
from pytest_ocrbench.errors import InputError, UnclearError
from pytest_ocrbench.files import MEGABYTE, codec, parse_json, read_text

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
CSV_SUFFIXES = (".csv", ".tsv")
MAX_ROW = 32 * MEGABYTE
SWAPPED = "the columns of images and texts seem to be swapped"

IsHeader = Callable[[Collection[str]], bool]
Row = tuple[str, dict[str, Any]]
"""Its place, such as "line 3", and its values by `column_name`."""

_TITLE_ROWS = 20
_SEPARATORS = ",;\t|"
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_IMAGE_FIRST = re.compile(rf' *"?([^\t]{{1,1000}}?(?:{_SUFFIX}))"?(?: *([{_SEPARATORS}])| )', re.I)
_IMAGE_LAST = re.compile(rf'([{_SEPARATORS}]) *+"?([^{_SEPARATORS}]+(?:{_SUFFIX}))"?$', re.I)
_EASYOCR = ["filename", "words"]
"""Its trainer takes all that follows the first comma for the text."""


@lru_cache(maxsize=1024)
def column_name(typed: str) -> str:
    return "_".join(typed.replace("\ufeff", "").casefold().split())


def read_rows(
    path: Path, is_header: IsHeader, encoding: str = "", quoting: bool | None = None
) -> Iterator[Row]:
    """`is_header` tells the header of a CSV file from any title above it."""
    start = read_start(path, encoding).lstrip()
    if _is_delimited(path, start):
        yield from _Delimited(path, list(_lines(path, encoding)), is_header).rows(quoting)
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
    top = start.splitlines()[:_TITLE_ROWS]
    if _is_delimited(path, start):
        table = _Delimited(path, top, is_header)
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
        _refuse_repeated(map(column_name, value), f"{path}, {place}")
    return place, row


def _refuse_repeated(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f'{place}: {count} columns are called "{name}". Rename all but one.')


def image_cell(line: str) -> tuple[str, str] | None:
    """Return the image that a row starts or ends with, and the separator beside it."""
    if (first := _IMAGE_FIRST.match(line)) and (first[2] or " " not in first[1]):
        return first[1], first[2] or " "
    last = _IMAGE_LAST.search(line.rstrip(_SEPARATORS + " \r\n")[-1000:])
    return (last[2], last[1]) if last else None


def find_header(lines: Iterable[str], is_header: IsHeader) -> tuple[int, str, list[str]]:
    """Return its line, from 1, its separator and its names. No line below it is read.

    Failing that, return those of the first row with several cells, for the caller's message.
    """
    first_line = first_row = None
    for number, line in enumerate(lines, 1):
        readings = {separator: _names(line, separator) for separator in _SEPARATORS}
        for separator, names in sorted(readings.items(), key=lambda pair: -len(pair[1])):
            first_line = first_line or (number, separator, names)
            if any(names[1:]):
                if is_header(names):
                    return number, separator, names
                first_row = first_row or (number, separator, names)
    return first_row or first_line or (0, ",", [])


def _names(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True))
    return [column_name(cell) for cell in cells]


class _Delimited:
    """CSV, TSV or a list. Without a header, rows that name an image are an image and a text.

    A program that writes CSV puts quotes around a cell that needs them. Many scripts just join a
    path, a separator and a text. Where a file could be from either, and that matters, it is
    refused.
    """

    def __init__(self, path: Path, lines: Sequence[str], is_header: IsHeader) -> None:
        self._path, self._lines = path, lines
        top = lines[:_TITLE_ROWS]
        images = {n: cell[1] for n, line in enumerate(top) if (cell := image_cell(line))}
        others = ("" if n in images else line for n, line in enumerate(top))
        self._start, self._separator, self.names = find_header(others, is_header)
        self._has_header = True
        if images and not is_header(self.names):
            first, separator = min(images.items())
            # With spaces, a title can't be told from a row whose path has a typo.
            titles = [] if separator == " " else top[:first]
            if not any(any(_names(title, separator)[1:]) for title in titles):
                self._has_header = False
                self._start, self._separator, self.names = len(titles), separator, ["image", "text"]
        self._width = len(self.names)
        while self.names and not self.names[-1]:  # A spreadsheet pads the header like the rows.
            self.names.pop()

    def rows(self, quoting: bool | None = None) -> Iterator[tuple[str, dict[str, str]]]:
        """`quoting` is the user's word on whether the file follows the rules of CSV."""
        _refuse_repeated(filter(None, self.names), f"{self._path}, line {self._start}")
        for number, line in enumerate(self._lines[: self._start], 1):
            cells = _filled(_names(line, self._separator))
            if (len(cells) > 1 or number == self._start) and any(map(is_image, cells)):
                raise InputError(
                    f"{self._path}, line {number}: this row names an image, but has no header "
                    "above it. Start the file with the names of its columns, such as image,text."
                )
        body = self._lines[self._start :]
        if self._separator == "," and not self._has_header and all(map(_is_icdar_word, body)):
            body = [line.replace('\\"', '""') for line in body]
        records = list(self._records(body, self._has_quoting(body) if quoting is None else quoting))
        all_overflow = all(self._overflows(cells) for _, cells in records)
        for number, cells in records:
            if not (self._has_header or is_image(cells[0].strip())):
                is_swapped = any(map(is_image, _filled(cells)))
                raise InputError(
                    f"{self._path}, line {number}: expected an image's path and its text, but "
                    f"{SWAPPED if is_swapped else f'the row starts with {cells[0][:60]!r}'}. "
                    "Mend it, or name the columns in a header."
                )
            if self._overflows(cells):
                cells = self._fitted(number, cells, all_overflow, quoting)
            yield f"line {number}", dict(zip(self.names, cells, strict=False))

    def _records(self, body: Sequence[str], quoting: bool) -> Iterator[tuple[int, list[str]]]:
        """Give each row's line and cells, without empty rows and repeats of the header."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
        reader = csv.reader(
            body,
            delimiter=self._separator,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        number = self._start + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) and not self._repeats_the_header(cells):
                    yield number, cells
                number = self._start + reader.line_num + 1
        except csv.Error as error:
            raise UnclearError(
                f"{self._path}, line {number}: the quotes don't match ({error}). Put double "
                "quotes around a whole cell, and double those inside it.",
                "quoting=off if they are text",
            ) from None

    def _repeats_the_header(self, cells: list[str]) -> bool:
        pairs = zip(cells, self.names, strict=False)
        starts_alike = all(len(cell) < 100 and column_name(cell) == name for cell, name in pairs)
        return starts_alike and len(cells) > 1 and not _filled(cells[len(self.names) :])

    def _overflows(self, cells: list[str]) -> bool:
        is_past_the_padding = len(cells) > self._width and self._separator not in "\t "
        return is_past_the_padding or any(map(str.strip, cells[len(self.names) :]))

    def _fitted(
        self, number: int, cells: list[str], all_overflow: bool, quoting: bool | None
    ) -> list[str]:
        """Read a row with too many cells. If all rows have, a column may lack its name."""
        separator, is_padded = self._separator, not _filled(cells[len(self.names) :])
        if is_padded and quoting:
            return cells
        image, _, rest = self._lines[number - 1].rstrip("\r\n").partition(separator)
        was_quoted = _filled([image, *rest.split(separator)]) != _filled(cells)
        # Only after an image's path is it plain where the text starts.
        if self._width == 2 and separator != "\t" and is_image(image.strip()) and not was_quoted:
            is_prose = rest[0] != " " and not re.search(rf"\{separator}(?! )", rest)
            is_typed = separator == " " or quoting is False or self.names == _EASYOCR
            if is_prose or is_typed or not all_overflow:
                return [image, rest.lstrip(" ")]
            if quoting is None:
                raise self._unclear(number, f"{separator!r} may end the text or be part of it")
        if all_overflow and is_padded:
            return cells
        raise InputError(
            f"{self._path}, line {number}: the row has more cells than its {len(self.names)} "
            f"columns. Put double quotes around a text that holds {separator!r}, or name every "
            "column in a header."
        )

    def _has_quoting(self, body: Sequence[str]) -> bool:
        """Tell whether the quotes around cells are the table's, and not the text's.

        In CSV they are, unless no program would have written the file. In TSV and lists they
        aren't, unless only a program would have. What is left over is refused.
        """
        separator, mark = self._separator, re.escape(self._separator)
        is_a_list = self._path.suffix.lower() == ".txt" or self.names == _EASYOCR
        is_csv = separator not in "\t " and not is_a_list
        text = "\n".join(line.rstrip("\r\n") for line in body)
        cell = re.compile(rf'(?:^|(?<={mark})) *+"((?:[^"]|"")*+)" *+(?={mark}|$)', re.MULTILINE)
        if '"' not in text or not (quoted := cell.findall(text)):
            return is_csv
        # No name of a column or an image has quotes of its own.
        if (self._has_header and '"' in self._lines[self._start - 1]) or any(map(is_image, quoted)):
            return True

        bare = cell.sub("\0", text)
        rows = [row.split(separator) for row in bare.split("\n") if row.strip()]
        has_bare_separators = self._width == 2 and any(map(self._overflows, rows))
        inner = [line.split(separator) for one in quoted if "\n" in one for line in one.split("\n")]
        joins_rows = any(len(cells) > 1 and any(map(is_image, _filled(cells))) for cells in inner)
        if is_csv:
            if not joins_rows and not (has_bare_separators and len(set(map(len, rows))) > 1):
                return True
        elif separator == " " or joins_rows:
            return False
        elif inner:
            return True
        else:
            are_needed = all({separator, ",", '"'} & set(one) for one in quoted)
            are_on_all = separator != "\t" and len(quoted) >= len(rows)
            if '"' in bare or has_bare_separators or not (are_needed or are_on_all):
                return False
            if any('"' in one or "\t" in one for one in quoted):
                return True
            if separator == "\t" and "," in bare:  # Excel quotes every text with a comma.
                return False
            if separator != "\t" and self.names != _EASYOCR:
                return True
        number = self._start + 1 + bare.count("\n", 0, bare.index("\0"))
        raise self._unclear(number, "the double quotes may wrap the text or be part of it")

    def _unclear(self, number: int, doubt: str) -> UnclearError:
        return UnclearError(
            f"{self._path}, line {number}: {doubt}, in {self._lines[number - 1].strip()[:80]!r}. "
            "Save the table as JSON Lines, or as CSV with every cell in quotes.",
            "quoting=on if it is CSV, or quoting=off if quotes and commas are text",
        )


def _is_icdar_word(line: str) -> bool:
    """Its lists of words have rows such as: word_1.png, "6\\" nails"."""
    return not line.strip() or (', "' in line and line.rstrip().endswith('"'))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
