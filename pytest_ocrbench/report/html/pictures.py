"""The images of the worst samples, as small as the file's budget asks."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat

from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.images import load_image
from pytest_ocrbench.records import ImageRef, Size

MOST_PICTURES = 300
# Longest side and WebP quality. At the last, a page of small print can only just be read.
_GRADES = ((2000, 70), (1400, 45), (1000, 30), (1000, 1))
_FAITHFUL = 2000, 95
"""Tried first for a degraded copy, since the usual quality would smooth its noise away."""
_BEST_RATE = 20  # pixels a byte, which even a sparse page hardly beats
_BATCH = 12


@dataclass(frozen=True)
class Picture:
    webp: str
    """In base64."""
    size: Size
    """Before it was made smaller."""
    reduced: bool
    """It shows less than the model saw."""


def embed(refs: Sequence[ImageRef], budget: int) -> dict[ImageRef, Picture | str]:
    """Return a picture, or why it can't be read, for the first images until the budget is spent."""
    wanted = refs[:MOST_PICTURES]
    found: dict[ImageRef, Picture | str] = {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        for start in range(0, len(wanted), _BATCH):
            batch = wanted[start : start + _BATCH]
            # The first are those that get zoomed into, so they may take more than their share.
            allowance = budget // (len(wanted) - start) * (1 if start else 6)
            pictures = pool.map(_picture, batch, repeat(allowance))
            for ref, picture in zip(batch, pictures, strict=True):
                budget -= len(picture.webp) if isinstance(picture, Picture) else 0
                if budget < 0:
                    return found
                found[ref] = picture
    return found


def _picture(ref: ImageRef, allowance: int) -> Picture | str:
    try:
        original = load_image(ref)
    except OcrbenchError as error:
        return str(error)
    image = original.copy()
    pixels, longest = original.width * original.height, max(original.size)
    grades = (_FAITHFUL, *_GRADES) if ref.degradation else _GRADES
    hopeful = [g for g in grades if pixels * min(g[0] / longest, 1) ** 2 < _BEST_RATE * allowance]
    for side, quality in hopeful or _GRADES[-1:]:
        image.thumbnail((side, side), reducing_gap=1.5)
        stream = io.BytesIO()
        image.save(stream, "WEBP", quality=quality, method=2)
        encoded = base64.b64encode(stream.getvalue())
        if len(encoded) <= allowance:
            break
    is_coarse = quality < (_FAITHFUL[1] if ref.degradation else 45)
    return Picture(encoded.decode(), original.size, image.size != original.size or is_coarse)
