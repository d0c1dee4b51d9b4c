"""What the names of files tell: which are images, and the ids and folders of their samples."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from pytest_ocrbench.datasets.tables import CSV_SUFFIXES, JSON_SUFFIXES

PAGED_SUFFIXES = (".pdf", ".tif", ".tiff")
IMAGE_SUFFIXES = (
    *PAGED_SUFFIXES,
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".webp", ".avif"),
    *(".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"),
    # These can't be decoded. Known as images, they get an error instead of being passed over.
    *(".heic", ".heif", ".jxl", ".djvu"),
)
_PAPERWORK = {"readme", "license", "licence", "copying", "notice", "changelog", "requirements"}
_PAPERWORK_IN_MARKDOWN = re.compile(
    r"((read_?me|licen[cs]e)([._ -].*)?|contributing|code_of_conduct|security|sources?|citation"
    r"|authors|credits|data_?sheet|data_?set_?card|notes|todo|history|changes)\.(md|markdown)"
)


def is_paperwork(name: str) -> bool:
    """Tell a file that is about the data set, and so is no page's even if it has no image."""
    base = posixpath.basename(name).lower()
    return base.partition(".")[0] in _PAPERWORK or bool(_PAPERWORK_IN_MARKDOWN.fullmatch(base))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_paged(name: str) -> bool:
    return name.lower().endswith(PAGED_SUFFIXES)


def is_table(name: str) -> bool:
    return name.lower().endswith((*JSON_SUFFIXES, *CSV_SUFFIXES, ".parquet"))


def loose_tables(names: Sequence[str]) -> list[str]:
    """Return the tables, without those that belong to one image."""
    stems = {posixpath.basename(without_suffix(name)) for name in names if is_image(name)}
    return [
        name
        for name in filter(is_table, names)
        if posixpath.basename(name).rpartition(".")[0] not in stems
    ]


def is_image_folder_table(name: str) -> bool:
    """Tell the table of a Hugging Face image folder."""
    return f"/{name.lower()}".endswith(("/metadata.jsonl", "/metadata.csv", "/metadata.parquet"))


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image(name) else name


def sample_id(image: str, number: int | None = None) -> str:
    """Make the id of an image from its relative path, and its page's number if it has several."""
    name = without_suffix(image)
    while name.startswith("../"):
        name = name[3:]
    # A name in a foreign encoding has bytes that are no characters.
    name = name.encode(errors="backslashreplace").decode()
    return name if number is None else f"{name}/{number}"


def folder_of(image: str) -> str:
    return posixpath.dirname(sample_id(image)) or "."
