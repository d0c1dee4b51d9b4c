"""Brings the boxes of the ground truth into the pixels of the image that the model sees."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.images import image_orientation, image_size
from pytest_ocrbench.records import Box, Page, Size, Span

_SAME_SHAPE = 0.02


def fit_boxes(dataset: Dataset) -> Dataset:
    """Reads the header of each image whose ground truth states a size of its own."""
    if dataset.fetch:
        dataset.fetch(page.image for page in dataset.pages if page.size)
    unfit: list[str] = []
    pages = [_fit(page, page.size, unfit) if page.size else page for page in dataset.pages]
    cause = "Boxes not used, the ground truth states another shape than the image has on"
    notes = [f"{cause} {counted(len(unfit), 'page')}: {listed(unfit, 3)}."] if unfit else []
    return replace(dataset, pages=pages, notes=[*dataset.notes, *notes])


def _fit(page: Page, stated: Size, unfit: list[str]) -> Page:
    try:
        size = image_size(page.image)
        turn = 1 if _alike(stated, size) else image_orientation(page.image)
    except InputError:  # Each of its samples will show this error.
        return page
    if size == stated:
        return page
    # Some tools ignore EXIF, and draw their boxes on the image as it is stored.
    upright = stated[::-1] if turn >= 5 else stated
    if not _alike(upright, size):
        unfit.append(page.id)
        return replace(page, lines=(), paragraphs=(), latex=(), size=size)

    def move(spans: Sequence[Span]) -> Sequence[Span]:
        return [Span(span.text, _move(span.box, upright, size, turn)) for span in spans]

    return replace(
        page,
        lines=move(page.lines),
        paragraphs=move(page.paragraphs),
        latex=move(page.latex),
        size=size,
    )


def _alike(a: Size, b: Size) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=_SAME_SHAPE)


def _move(box: Box, frame: Size, size: Size, turn: int) -> Box:
    """`frame` is upright already. `turn` is an EXIF orientation: 1, or 5 to 8."""
    x1, y1, x2, y2 = (box[1], box[0], box[3], box[2]) if turn >= 5 else box
    if turn in (6, 7):
        x1, x2 = frame[0] - x2, frame[0] - x1
    if turn in (7, 8):
        y1, y2 = frame[1] - y2, frame[1] - y1
    x, y = size[0] / frame[0], size[1] / frame[1]
    return round(x1 * x, 1), round(y1 * y, 1), round(x2 * x, 1), round(y2 * y, 1)
