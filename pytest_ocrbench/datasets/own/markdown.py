"""Markdown files, which may be ground truth, a folder's notes or an engine's output."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from pytest_ocrbench.datasets.base import Format
from pytest_ocrbench.datasets.formats import stem_of, text
from pytest_ocrbench.datasets.own.names import is_image
from pytest_ocrbench.datasets.own.pairing import Images

MARKDOWN = "markdown"
FORMAT = Format([".gt.md", ".md", ".markdown", ".mmd"], text.read)


def is_markdown(name: str) -> bool:
    return stem_of(name, FORMAT) is not None


def with_images(names: Sequence[str]) -> list[str]:
    """Return the Markdown files that have an image's name."""
    images = Images(list(filter(is_image, names)))
    return [
        file
        for file in filter(is_markdown, names)
        if images.find(posixpath.dirname(file), stem_of(posixpath.basename(file), FORMAT), None)
    ]
