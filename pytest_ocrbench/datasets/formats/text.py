"""Plain text, as tesstrain, kraken and Calamari keep it."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, read_text

MAX_TEXT_BYTES = 64 * MEGABYTE

_NUMBER = r"-?\d{1,5}(?:\.\d+)?"
_COORDINATES = re.compile(rf"(?:{_NUMBER}(?:[, \t] ?|$)){{4}}")
_LONE_BOX = re.compile(rf"(?!\d{{1,3}}(?:,\d{{3}})+$){_NUMBER}(?:,{_NUMBER}){{3,4}}")
_FRACTION = r"(?:\d(?:\.\d+)?e-\d+|0(?:\.\d+)?|1(?:\.0\d*)?|\.\d+)"
_YOLO = re.compile(rf"(?=.*\.)\d{{1,4}}(?:\.0)?(?:[ \t,]+{_FRACTION}){{4,}}+")


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_plain(path: Path, encoding: str = "") -> str:
    """Read a text file, without the line ends that editors put after the last line."""
    return read_verbatim(path, encoding).rstrip("\n")


def read_verbatim(path: Path, encoding: str = "") -> str:
    text = read_text(path, MAX_TEXT_BYTES, encoding)
    if "\0" in text:
        raise InputError(f"{path}: the file holds NUL bytes, so it is not text. Save it as UTF-8.")
    return unix_lines(text)


def read(path: Path, encoding: str = "") -> list[Transcript]:
    """A form feed ends a page, as in the output of pdftotext and Tesseract."""
    pages = read_plain(path, encoding).split("\f")
    is_unpaged = len(pages) == 1
    if not is_unpaged and not pages[-1].strip():
        pages.pop()
    doubt = "lines start with what may be coordinates, which were taken for text"
    return [
        Transcript(page.strip("\n"), warning=doubt * _looks_like_boxes(page), is_unpaged=is_unpaged)
        for page in pages
    ]


def is_yolo(text: str) -> bool:
    rows = _first_rows(text)
    return bool(rows) and all(map(_YOLO.fullmatch, rows))


def _looks_like_boxes(text: str) -> bool:
    """Tell the labels of a set for detection, which could also be a table of numbers."""
    rows = _first_rows(text)
    # One row of whole numbers with spaces is a card's number.
    is_box = _COORDINATES.match if len(rows) > 1 else _LONE_BOX.fullmatch
    return bool(rows) and (all(map(is_box, rows)) or is_yolo(text))


def _first_rows(text: str) -> list[str]:
    return [row.strip() for row in text.split("\n", 10)[:10] if row.strip()]
