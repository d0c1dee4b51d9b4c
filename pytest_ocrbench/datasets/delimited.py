"""CSV, TSV and label lists: where the header is, and whether quotes and commas are text.

A program that writes CSV puts quotes around a cell that needs them. Many scripts just join a
path, a separator and a text. Where a file could be from either, and that matters, it is refused.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from pytest_ocrbench.datasets.source import IMAGE_SUFFIXES, is_image
from pytest_ocrbench.errors import InputError, UnclearError
from pytest_ocrbench.files import MEGABYTE

MAX_ROW = 32 * MEGABYTE
TITLE_ROWS = 20

IsHeader = Callable[[Collection[str]], bool]

_SEPARATORS = ",;\t|"
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LABEL = re.compile(rf' *"?([^\t]{{1,1000}}?(?:{_SUFFIX}))"?(?: *([{_SEPARATORS}])| )', re.I)
_EASYOCR = ["filename", "words"]
"""Its trainer takes all that follows the first comma for the text."""
_CHOICE = "quoting=on if it is CSV, or quoting=off if quotes and commas are text"


@lru_cache(maxsize=1024)
def column_name(typed: str) -> str:
    return "_".join(typed.replace("\ufeff", "").casefold().split())


def refuse_repeated(names: list[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f'{place}: {count} columns are called "{name}". Rename all but one.')


def split_label(line: str) -> tuple[str, str] | None:
    """Return the image and the separator of a line that starts with them."""
    found = _LABEL.match(line)
    if found and (found[2] or " " not in found[1]):
        return found[1], found[2] or " "
    return None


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


class Table:
    """Without a header, a file whose rows start with an image has the columns image and text."""

    def __init__(self, path: Path, lines: Sequence[str], is_header: IsHeader) -> None:
        self._path, self._lines = path, lines
        above = ("" if split_label(line) else line for line in lines[:TITLE_ROWS])
        self._top, self._separator, self.names = find_header(above, is_header)
        self.has_header = is_header(self.names) or not self._start_without_a_header()
        self._width = len(self.names)
        while self.names and not self.names[-1]:  # A spreadsheet pads the header like the rows.
            self.names.pop()

    def _start_without_a_header(self) -> bool:
        for number, line in enumerate(self._lines[:TITLE_ROWS]):
            if label := split_label(line):
                above = (_names(title, label[1]) for title in self._lines[:number])
                if label[1] != " " and any(any(names[1:]) for names in above):
                    return False
                # With spaces, a title can't be told from a row whose path has a typo.
                self._top = number if label[1] != " " else 0
                self._separator, self.names = label[1], ["image", "text"]
                return True
        return False

    def rows(self, quoting: bool | None = None) -> Iterator[tuple[str, dict[str, str]]]:
        """`quoting` is the user's word on whether the file follows the rules of CSV."""
        self._check_the_top()
        body = self._lines[self._top :]
        if self._separator == "," and not self.has_header and all(map(_is_icdar_word, body)):
            body = [line.replace('\\"', '""') for line in body]
        records = list(self._records(body, self._has_quoting(body) if quoting is None else quoting))

        too_long = [cells for _, cells in records if self._overflows(cells)]
        is_regular = len(too_long) == len(records)
        for number, cells in records:
            if not (self.has_header or is_image(cells[0].strip())):
                raise InputError(
                    f"{self._path}, line {number}: expected an image's path and its text, but the "
                    f"row starts with {cells[0][:60]!r}. Mend it, or name the columns in a header."
                )
            if too_long and self._overflows(cells):
                cells = self._fitted(number, cells, is_regular, quoting)
            yield f"line {number}", dict(zip(self.names, cells, strict=False))

    def _fitted(
        self, number: int, cells: list[str], is_regular: bool, quoting: bool | None
    ) -> list[str]:
        """Read a row with too many cells. If all rows have, a column may lack its name."""
        separator, is_padded = self._separator, not _filled(cells[len(self.names) :])
        if is_padded and quoting:
            return cells
        image, _, rest = self._lines[number - 1].rstrip("\r\n").partition(separator)
        was_quoted = _filled([image, *rest.split(separator)]) != _filled(cells)
        # Only after an image's path is it plain where the text starts.
        if self._width == 2 and separator != "\t" and is_image(image.strip()) and not was_quoted:
            is_prose = separator == " " or (
                rest[0] != " " and not re.search(rf"\{separator}(?! )", rest)
            )
            if is_prose or not is_regular or quoting is False or self.names == _EASYOCR:
                return [image, rest.lstrip(" ")]
            if quoting is None:
                raise self._unclear(number, f"{separator!r} may end the text or be part of it")
        if is_regular and is_padded:
            return cells
        raise InputError(
            f"{self._path}, line {number}: the row has more cells than its {len(self.names)} "
            f"columns. Put double quotes around a text that holds {separator!r}, or name every "
            "column in a header."
        )

    def _check_the_top(self) -> None:
        refuse_repeated([name for name in self.names if name], f"{self._path}, line {self._top}")
        for number, line in enumerate(self._lines[: self._top], 1):
            cells = list(filter(None, _names(line, self._separator)))
            if (len(cells) > 1 or number == self._top) and any(map(is_image, cells)):
                raise InputError(
                    f"{self._path}, line {number}: this row names an image, but has no header "
                    "above it. Start the file with the names of its columns, such as image,text."
                )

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
        number = self._top + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) and not self._repeats_the_header(cells):
                    yield number, cells
                number = self._top + reader.line_num + 1
        except csv.Error as error:
            raise UnclearError(
                f"{self._path}, line {number}: the quotes don't match ({error}). Put double "
                "quotes around a whole cell, and double those inside it.",
                "quoting=off if they are text",
            ) from None

    def _repeats_the_header(self, cells: list[str]) -> bool:
        pairs = zip(cells, self.names, strict=False)
        return len(cells) > 1 and all(len(c) < 100 and column_name(c) == n for c, n in pairs)

    def _overflows(self, cells: list[str]) -> bool:
        if len(cells) <= len(self.names):
            return False
        is_past_the_padding = len(cells) > self._width and self._separator not in "\t "
        return is_past_the_padding or any(map(str.strip, cells[len(self.names) :]))

    def _has_quoting(self, body: Sequence[str]) -> bool:
        """Tell whether the quotes around cells are the table's, and not the text's."""
        text = "\n".join(line.rstrip("\r\n") for line in body)
        mark = re.escape(self._separator)
        cell = re.compile(rf'(?:^|(?<={mark})) *+"((?:[^"]|"")*+)" *+(?={mark}|$)', re.MULTILINE)
        wrapped = cell.findall(text) if '"' in text else []
        is_a_list = self._path.suffix.lower() == ".txt" or self.names == _EASYOCR
        is_csv = self._separator != "\t" and not is_a_list
        if not wrapped:
            return is_csv
        # No name of a column or an image has quotes of its own.
        if (self.has_header and '"' in self._lines[self._top - 1]) or any(map(is_image, wrapped)):
            return True
        if self._separator == " ":
            return False

        rest = cell.sub("\0", text)
        rows = [row.split(self._separator) for row in rest.split("\n") if row.strip()]
        has_bare_separators = self._width == 2 and any(map(self._overflows, rows))
        has_bare_separators &= not is_csv or len(set(map(len, rows))) > 1
        long_cells = [one for one in wrapped if "\n" in one]
        joins_rows = any(self._is_a_row(line) for one in long_cells for line in one.split("\n"))
        if is_csv:
            found = None if joins_rows or has_bare_separators else True
        elif long_cells:
            found = not joins_rows
        elif '"' in rest or has_bare_separators:
            found = False
        else:
            found = self._were_added(wrapped, len(rows), "," in rest)
        if found is None:
            number = self._top + 1 + rest.count("\n", 0, rest.index("\0"))
            raise self._unclear(number, "the double quotes may wrap the text or be part of it")
        return found

    def _were_added(self, wrapped: list[str], rows: int, has_commas: bool) -> bool | None:
        """In TSV and lists, quotes are text unless a program would have written just these."""
        is_tsv = self._separator == "\t"
        are_needed = all({self._separator, ",", '"'} & set(one) for one in wrapped)
        if not are_needed and (is_tsv or len(wrapped) < rows):
            return False
        if any('"' in one or "\t" in one for one in wrapped):
            return True
        if is_tsv:  # Excel quotes every text with a comma, and so does a novel's dialogue.
            return False if has_commas else None
        return None if self.names == _EASYOCR else True

    def _is_a_row(self, line: str) -> bool:
        cells = line.split(self._separator)
        return len(cells) > 1 and any(is_image(cell.strip()) for cell in cells)

    def _unclear(self, number: int, doubt: str) -> UnclearError:
        line = self._lines[number - 1].strip()
        return UnclearError(
            f"{self._path}, line {number}: {doubt}, in {line[:80]!r}. "
            "Save the table as JSON Lines, or as CSV with every cell in quotes.",
            _CHOICE,
        )


def _is_icdar_word(line: str) -> bool:
    """Its lists of words have rows such as: word_1.png, "6\\" nails"."""
    return not line.strip() or (', "' in line and line.rstrip().endswith('"'))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
