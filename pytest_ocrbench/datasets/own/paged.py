"""Counts the pages of a data set's PDF and TIFF files."""

from __future__ import annotations

from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import ImageRef


def pages_of(source: DataFiles, image: str) -> list[int]:
    """Return the index of each page, or none for a damaged file, whose samples will say so."""
    from pytest_ocrbench.images import page_indices

    path = source.download([image])[0]
    try:
        return page_indices(ImageRef(str(path)))
    except InputError:
        return []
