"""What the names of files tell: which are tables or paperwork, and the ids of an image's pages."""

from __future__ import annotations

import posixpath
import re

from pytest_ocrbench.datasets.source import DataFiles, is_image, is_paged
from pytest_ocrbench.datasets.tables import CSV_SUFFIXES, JSON_SUFFIXES
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import encodable
from pytest_ocrbench.records import ImageRef, Page

TRUTH_MARK = re.compile(r"^gt[_-]|[._-]gt$", re.IGNORECASE)
FOLDER = " folder"
"""The key of a page's folder until its slices are chosen. No column's name has a space."""

_PAPERWORK = re.compile(
    r"((?i:read_?me([._ -].*)?|licen[cs]e|requirements|classes|dict|filestate)"
    r"|COPYING|NOTICE|CHANGELOG|SOURCE|CITATION|CONTRIBUTING|AUTHORS)\.(?i:md|txt)"
    r"|(?i:.+\.(pred|(png|jpe?g|tiff?)\.(?!gt\.)[a-z]+)\.txt)"
)


def is_paperwork(name: str) -> bool:
    """Tell the fixed names of files about a data set, and of answers: a.pred.txt, a.png.rec.txt."""
    return _PAPERWORK.fullmatch(posixpath.basename(name)) is not None


def is_table(name: str) -> bool:
    return name.lower().endswith((*JSON_SUFFIXES, *CSV_SUFFIXES, ".parquet"))


def is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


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
    name = encodable(name)
    return name if number is None else f"{name}/{number}"


def folder_of(image: str) -> str:
    return posixpath.dirname(sample_id(image)) or "."


def bare_pages(source: DataFiles, image: str, indices: list[int]) -> list[Page]:
    """Return an image's pages without their text. `indices` are from `pages_of`."""
    path, folder = str(source.path(image)), folder_of(image)
    if len(indices) < 2:
        return [Page(sample_id(image), ImageRef(path), "", {FOLDER: folder})]
    return [
        Page(sample_id(image, number), ImageRef(path, page=index), "", {FOLDER: folder})
        for number, index in enumerate(indices, 1)
    ]


def pages_of(source: DataFiles, image: str) -> list[int]:
    """Return the index of each page, or none for a damaged file, whose samples will say so."""
    from pytest_ocrbench.images import page_indices

    paths = source.download([image] if is_paged(image) else [])
    try:
        return page_indices(ImageRef(str(paths[0]))) if paths else []
    except InputError:
        return []
