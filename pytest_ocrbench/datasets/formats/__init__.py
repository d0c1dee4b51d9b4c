"""Formats that keep the ground truth of each image in a file of its own, found by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_ocrbench.datasets.base import Format, Transcript
from pytest_ocrbench.datasets.formats import hocr, icdar, page, text
from pytest_ocrbench.errors import InputError, OcrbenchError
from pytest_ocrbench.files import codec
from pytest_ocrbench.registry import Registry

BUILT_IN = ("text", "page", "alto", "hocr", "icdar")
_START = 8192


def all_formats(
    added: Mapping[str, Format] | None = None, encoding: str = "", text_level: str = ""
) -> dict[str, Format]:
    """Return the formats in order of preference, which puts those of third parties first."""
    ours = {name: f"{__name__}.{name}:FORMAT" for name in BUILT_IN}
    known = Registry("format", ours | {"markdown": f"{__name__}.text:MARKDOWN"}, added)
    formats = {name: known[name] for name in sorted(known, key=_preference)}
    for name, found in formats.items():
        if not isinstance(found, Format) or isinstance(found.suffixes, str):
            raise InputError(
                f'The format "{name}" must be a pytest_ocrbench.Format with a list of suffixes.'
            )
        if found is page.FORMAT:
            formats[name] = page.at_level(text_level)
        elif found.read in (text.read, icdar.read, hocr.read):  # XML names its own encoding.
            formats[name] = replace(found, read=partial(found.read, encoding=encoding))
    return formats


def _preference(name: str) -> int:
    return 2 if name == "markdown" else int(name in BUILT_IN)


def stem_of(name: str, kind: Format) -> str | None:
    """Return a file's name without the format's longest suffix, or None if it has none of them."""
    lengths = [len(suffix) for suffix in kind.suffixes if name.lower().endswith(suffix.lower())]
    return name[: -max(lengths)] if lengths else None


def identify(path: Path, formats: Mapping[str, Format]) -> str | None:
    """Name the format of a file, by its suffix and its start."""
    names = [name for name, kind in formats.items() if stem_of(path.name, kind)]
    if not names:
        return None
    start = read_start(path)
    # Plain text accepts anything, so it is asked last.
    names.sort(key=lambda name: name == "text")
    return next((name for name in names if formats[name].recognize(start)), None)


def read_start(path: Path, encoding: str = "") -> str:
    try:
        with path.open("rb") as stream:
            start = stream.read(_START)
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}). Check the path.") from None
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
