"""Box files of the ICDAR Robust Reading challenges: a row of corners and a text for each box."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats import layout
from pytest_ocrbench.datasets.formats.layout import Block, Line
from pytest_ocrbench.datasets.formats.text import read_plain, unix_lines
from pytest_ocrbench.errors import InputError

_DIGITS = r"-?\d{1,6}(?:\.\d{1,20})?(?:[eE][+-]?\d\d?)?"
_NUMBER = rf'(?:{_DIGITS}|"{_DIGITS}")'
# 2015 and later: four corners, and then the text, whose own commas are not quoted.
_QUADRILATERAL = re.compile(
    rf" *+({_NUMBER} *+([,;\t|])(?: *+{_NUMBER} *+\2){{6}} *+{_NUMBER}) *+(?:\2(.*)|$)"
)
# 2013: two corners, and the text in quotes.
_RECTANGLE = re.compile(rf' *+({_NUMBER}([, ])(?: ?{_NUMBER}\2){{3}}) ?"(.*)" *+$')
# Where commas are not the separator, they are the decimal mark and points may group thousands.
_GROUPED = re.compile(r"\.\d{3}\b")
# The multilingual sets put the script before the text.
_SCRIPT = re.compile("(?:Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols),")


def recognize(start: str) -> bool:
    rows = [row for row in unix_lines(start).split("\n") if not _is_empty(row)]
    boxes = [row for row in rows if _match(row)]
    return bool(boxes) and (boxes[0] == rows[0] or 2 * len(boxes) >= len(rows))


def read(path: Path, encoding: str = "") -> list[Transcript]:
    rows: list[re.Match[str]] = []
    for number, row in enumerate(read_plain(path, encoding).split("\n"), 1):
        found = _match(row)
        if found and not (found[2] == ";" and _GROUPED.search(found[1])):
            rows.append(found)
        elif not _is_empty(row) and (rows or not _is_title(row)):
            raise InputError(
                f"{path}, line {number}: expected x1,y1,x2,y2,x3,y3,x4,y4,text with plain numbers "
                f"but found {row[:60]!r}. Mend the row, or if this is plain text, pass "
                "--ocr-option=truth=text."
            )
    texts = _texts(rows) if rows else []
    if layout.are_classes(texts):
        return [Transcript(None)]
    lines = [
        Line(text, layout.enclose(layout.numbers(re.findall(_DIGITS, row[1]))))
        for row, text in zip(rows, texts, strict=True)
        if text.strip() != layout.ILLEGIBLE
    ]
    has_more = len(texts) > 1 and all(re.match(r" *\d+, *\d+,", text) for text in texts)
    doubt = "every box's text starts with numbers" if has_more else ""
    return [layout.transcript([Block(layout.in_reading_order(lines))], warning=doubt)]


def _match(row: str) -> re.Match[str] | None:
    return _QUADRILATERAL.match(row) or _RECTANGLE.match(row)


def _is_empty(row: str) -> bool:
    return not row.strip(' ,;\t|"')


def _is_title(row: str) -> bool:
    """Tell a title or a header from a damaged box, which still has most of its numbers."""
    return sum(cell.strip(' "')[:1].isdigit() for cell in re.split(r"[,;\t|]", row[:999])) < 3


def _texts(rows: list[re.Match[str]]) -> list[str]:
    """Take off what the whole file shows to be wrapping, and not part of the text."""
    texts = [row[3] or "" for row in rows]
    if rows[0].re is _RECTANGLE:
        return [text.replace('\\"', '"') for text in texts]
    texts = _undo_spreadsheet(texts, rows[0][2], all_quoted='"' in rows[0][1])
    if all(_SCRIPT.match(text) for text in texts):
        return [text.partition(",")[2] for text in texts]
    return texts


def _undo_spreadsheet(texts: list[str], separator: str, all_quoted: bool) -> list[str]:
    """A spreadsheet splits the texts at their commas, pads the rows and quotes some cells."""
    mark = re.escape(separator)
    pattern = re.compile(rf'{mark}(?: *+"((?:[^"]|"")*+)" *+(?={mark}|$)|[^{mark}]*)')
    rows = [list(pattern.finditer(separator + text)) for text in texts]
    all_quoted |= len(rows) > 1 and all(row[0][1] is not None for row in rows)

    def unquote(cell: re.Match[str]) -> str:
        """Quotes that no spreadsheet needed to add are on the page."""
        inner = cell[1]
        if inner is not None and (all_quoted or separator in inner or '"' in inner):
            return inner.replace('""', '"')
        return cell[0][1:]

    table = [list(map(unquote, row)) for row in rows]
    open_ended = sum(len(row) > 1 and not row[-1] for row in table)
    if 2 * open_ended > len(table) > 2 and len(set(map(len, table))) == 1:
        return [",".join(row).rstrip(",") for row in table]
    if open_ended == len(table) > 2:
        table = [row[:-1] for row in table]
    was_split = not any("," in cell for row in table for cell in row)
    return [("," if was_split else separator).join(row) for row in table]
