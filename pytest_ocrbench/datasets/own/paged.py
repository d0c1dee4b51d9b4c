"""Counts the pages of a data set's PDF and TIFF files."""

from __future__ import annotations

from dataclasses import replace

from pytest_ocrbench.datasets.own.names import folder_of, is_paged, sample_id
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import ImageRef, Page


def bare_pages(source: DataFiles, image: str) -> list[Page]:
    """Return the pages of an image that has no ground truth."""
    indices = pages_of(source, image) if is_paged(image) else []
    ref, slices = ImageRef(str(source.path(image))), {"folder": folder_of(image)}
    if len(indices) < 2:
        return [Page(sample_id(image), ref, "", slices)]
    return [
        Page(sample_id(image, number), replace(ref, page=index), "", slices)
        for number, index in enumerate(indices, 1)
    ]


def pages_of(source: DataFiles, image: str) -> list[int]:
    """Return the index of each page, or none for a damaged file, whose samples will say so."""
    from pytest_ocrbench.images import page_indices

    path = source.download([image])[0]
    try:
        return page_indices(ImageRef(str(path)))
    except InputError:
        return []
