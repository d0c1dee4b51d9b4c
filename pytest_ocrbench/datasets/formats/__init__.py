"""Formats that keep the ground truth of each image in a file of its own, found by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pytest_ocrbench.datasets.base import Format, Transcript
from pytest_ocrbench.datasets.formats import alto, hocr, icdar, page, record, text
from pytest_ocrbench.datasets.formats.layout import has_tag
from pytest_ocrbench.datasets.source import unreadable
from pytest_ocrbench.errors import InputError, OcrbenchError
from pytest_ocrbench.files import codec
from pytest_ocrbench.registry import Registry

_START = 8192


def built_in(encoding: str = "", text_level: str = "") -> dict[str, Format]:
    """Return our formats in order of preference. XML names its own encoding."""
    read_text = partial(text.read, encoding=encoding)
    read_page = partial(page.read, level=text_level)
    return {
        "text": Format([".gt.txt", ".txt"], read_text),
        "page": Format([".page.xml", ".xml"], read_page, partial(has_tag, "PcGts")),
        "alto": Format([".alto.xml", ".xml", ".alto"], alto.read, partial(has_tag, "alto")),
        "hocr": Format(hocr.SUFFIXES, partial(hocr.read, encoding=encoding), hocr.recognize),
        "icdar": Format([".txt", ".csv"], partial(icdar.read, encoding=encoding), icdar.recognize),
        "markdown": Format([".gt.md", ".md", ".markdown", ".mmd"], read_text),
        "json": Format(
            [".gt.json", ".json"], partial(record.read, encoding=encoding), record.recognize
        ),
    }


def all_formats(
    added: Mapping[str, Format] | None = None, encoding: str = "", text_level: str = ""
) -> dict[str, Format]:
    """Put the formats of third parties before ours."""
    formats = dict(Registry("format", {}, added))
    for name, found in formats.items():
        if not isinstance(found, Format) or isinstance(found.suffixes, str):
            raise InputError(
                f'The format "{name}" must be a pytest_ocrbench.Format with a list of suffixes.'
            )
    for name, ours in built_in(encoding, text_level).items():
        formats.setdefault(name, ours)
    return formats


def stem_of(name: str, kind: Format) -> str | None:
    """Return a file's name without the format's longest suffix, or None if it has none of them."""
    lengths = [len(suffix) for suffix in kind.suffixes if name.lower().endswith(suffix.lower())]
    return name[: -max(lengths)] if lengths else None


def identify(path: Path, formats: Mapping[str, Format]) -> str | None:
    """Name the format of a file, by its suffix and its start."""
    names = [name for name, kind in formats.items() if stem_of(path.name, kind)]
    names.sort(key=lambda name: name == "text")  # Plain text accepts anything, so it is asked last.
    start = read_start(path) if names else ""
    return next((name for name in names if formats[name].recognize(start)), None)


def read_start(path: Path, encoding: str = "") -> str:
    """Read enough of any file to tell its kind."""
    try:
        with path.open("rb") as stream:
            start = stream.read(_START)
    except OSError as error:
        raise unreadable(path, error) from None
    return start.decode(codec(start, encoding), errors="replace")


def read_as(path: Path, name: str, formats: Mapping[str, Format]) -> Sequence[Transcript]:
    try:
        pages = list(formats[name].read(path))
        if not all(isinstance(page, Transcript) for page in pages):
            raise TypeError("read() must return a list of Transcript")
    except OcrbenchError:
        raise
    except Exception as error:
        raise InputError(
            f'{path}: the format "{name}" failed on it ({type(error).__name__}: {error}). '
            "Mend the file or the format."
        ) from None
    return pages
