"""Names the images that a folder of ground truth would have, to score stored answers without."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from pytest_ocrbench.datasets.base import Format
from pytest_ocrbench.datasets.formats import identify, read_as, stem_of
from pytest_ocrbench.datasets.own.names import is_image, is_paperwork
from pytest_ocrbench.datasets.own.pairing import TRUTH_MARK
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError


def stand_in_images(
    source: DataFiles, names: Sequence[str], kinds: Mapping[str, Format]
) -> list[str]:
    files = [
        n for n in names if not _is_about_the_set(n) and any(stem_of(n, k) for k in kinds.values())
    ]
    source.download(files)
    return sorted({image for file in files for image in _images_of(source, file, kinds)})


def _is_about_the_set(name: str) -> bool:
    """HISTORY.md is, but history.md may be a page."""
    stem = posixpath.basename(name).partition(".")[0]
    return is_paperwork(name) and (stem.isupper() or stem.lower().startswith(("read", "licen")))


def _images_of(source: DataFiles, file: str, kinds: Mapping[str, Format]) -> Iterator[str]:
    folder, base = posixpath.split(file)
    if (kind := identify(source.path(file), kinds)) is None:
        return
    named: set[str] = set()
    with suppress(InputError):  # Reading the folder raises it again.
        pages = read_as(source.path(file), kind, kinds)
        named = {posixpath.basename(page.image.replace("\\", "/")) for page in pages if page.image}
    if len(named) > 1 and all(map(is_image, named)):  # A book in one file.
        yield from (posixpath.join(folder, name) for name in named)
    else:  # A TIFF, since the file may have several pages.
        stem = stem_of(base, kinds[kind]) or ""
        yield posixpath.join(folder, f"{TRUTH_MARK.sub('', stem) or stem}.tif")
