"""When a folder's Markdown files are ground truth, and not its notes or an engine's output."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Sequence

from pytest_ocrbench.datasets.base import Format
from pytest_ocrbench.datasets.formats import stem_of, text
from pytest_ocrbench.datasets.own.names import is_image
from pytest_ocrbench.datasets.own.pairing import Images

MARKDOWN = "markdown"
FORMAT = Format([".gt.md", ".md", ".markdown", ".mmd"], text.read)


def is_markdown(name: str) -> bool:
    return stem_of(name, FORMAT) is not None


def markdown_truth(names: Sequence[str], paired: Collection[str]) -> list[str]:
    """Return the Markdown files to read, given the images that have another kind of file.

    If any of those has a Markdown file too, all such files are taken for something else.
    """
    images = Images(list(filter(is_image, names)))
    files = list(filter(is_markdown, names))
    folders = set()
    for file in files:
        folder, base = posixpath.split(file)
        if match := images.find(folder, stem_of(base, FORMAT), None):
            if any(image in paired for image in match.images):
                return []
            folders.add(folder)
    if not paired:
        return files
    return [file for file in files if posixpath.dirname(file) in folders]
