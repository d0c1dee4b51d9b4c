"""The order in which samples are put to a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from pytest_ocrbench.records import ImageRef, Sample


def page_by_page(samples: Iterable[Sample]) -> list[Sample]:
    """Bring a page's samples up to its first, so that it is decoded and read once for them all."""
    pages: dict[ImageRef | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        pages[sample.image and replace(sample.image, crop=None)].append(sample)
    return [sample for page in pages.values() for sample in page]
