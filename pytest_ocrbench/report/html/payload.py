"""The samples, packed so that the file stays small and opens at once.

Only the list's rows are parsed on opening. Texts lie in compressed chunks and images in inert
elements, and the page unpacks one when a sample needs it. The worst samples get the room first.
"""

from __future__ import annotations

import base64
import io
import json
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from PIL.Image import Image, Resampling

from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.images import load_image, pages_in
from pytest_ocrbench.images.sources import relocated
from pytest_ocrbench.paths import Places
from pytest_ocrbench.records import ImageRef, Sample, Size
from pytest_ocrbench.report.plain import printable

BUDGET = 46_000_000
"""Bytes for rows, texts and images, which leaves room under 50 MB for the rest of the page."""
_FOR_ROWS = 0.2
_KEPT_FOR_IMAGES = 0.3
_CHUNK = 40

MOST_PICTURES = 300
_MOST_PAGES = 30
"""Of one document."""
# Longest side and JPEG quality. At the last, a page of small print can only just be read.
# WebP would be no more legible in as many bytes, and takes five times as long.
_GRADES = ((2000, 70), (1400, 45), (1000, 30), (1000, 10))
_FAITHFUL = 2000, 95
"""Tried first for a degraded copy, since the usual quality would smooth its noise away."""
_BEST_RATE = 10  # pixels a byte, which even a sparse page hardly beats
_BATCH = 12


class Listed(NamedTuple):
    benchmark: str
    sample: Sample
    row: dict[str, Any]
    detail: Callable[[], dict[str, Any]]


class Picture(NamedTuple):
    jpeg: str
    """In base64."""
    size: Size
    """Before it was made smaller."""
    reduced: bool
    """It shows less than the model saw."""


class Payload(NamedTuple):
    index_json: Mapping[str, Any]
    """The rows, and all else that the page parses on opening."""
    chunks: Sequence[str]
    pictures: Sequence[str]
    left_out: Sequence[str]
    unreadable: int
    """Images, of those that were to be embedded."""


def pack(
    samples: Sequence[Listed],
    index: Mapping[str, Any],
    folder: str,
    data: Mapping[str, Path],
    more_for_texts: int = 0,
) -> Payload:
    """`samples` come in the order in which they get room, and `folder` is their run's.

    `data` says where images have moved to: by benchmark, and under "" for any.
    """
    places, spent = Places(folder), 0
    listed = []
    for one in samples:
        slices = [printable("=".join(part)) for part in one.sample.parts if part]
        one.row.update(
            benchmark=printable(one.benchmark), id=printable(one.sample.id), slices=slices
        )
        if (spent := spent + len(json.dumps(one.row))) > BUDGET * _FOR_ROWS:
            break
        listed.append(one)

    chunks, level = [], 3
    room = BUDGET * (1 - _KEPT_FOR_IMAGES) + more_for_texts
    for start in range(0, len(listed), _CHUNK):
        chunk = _compressed(listed[start : start + _CHUNK], places, level)
        if spent + len(chunk) > room:
            break
        spent += len(chunk)
        chunks.append(chunk)
        # The higher level saves an eighth in three times as long, so it is for when room is short.
        level = 6 if spent + len(chunk) * (len(listed) - start) / _CHUNK > room else 3
    detailed = listed[: len(chunks) * _CHUNK]

    images, pages = _images(listed, data)
    embedded = _embed(images, max(BUDGET - spent, int(BUDGET * _KEPT_FOR_IMAGES)))
    pictures = {ref: one for ref, one in embedded.items() if isinstance(one, Picture)}
    numbers = {ref: number for number, ref in enumerate(pictures)}
    lacking = unreadable = 0
    for one in listed:
        ref, *later = pages.get(one.sample.image, [one.sample.image])
        if ref in pictures:
            shown = takewhile(pictures.__contains__, [ref, *later])
            first, *rest = ([numbers[p], *pictures[p].size, pictures[p].reduced] for p in shown)
            one.row["picture"] = first
            one.row.update({"pages": 1 + len(later), "later": rest} if later else {})
        elif ref in embedded:
            one.row["unreadable"] = places.in_text(str(embedded[ref]))
            unreadable += 1
        elif ref:
            lacking += 1

    counts = {
        "are not listed, to keep the file small": len(samples) - len(listed),
        "have scores but no texts here, to keep the file small": len(listed) - len(detailed),
        "have no image here: only the worst samples' images are embedded": lacking,
        "have no image here: it could not be read": unreadable,
    }
    return Payload(
        {"rows": [one.row for one in listed], "chunkSize": _CHUNK, **index},
        chunks,
        [picture.jpeg for picture in pictures.values()],
        [f"{n:,} of {len(samples):,} samples {what}." for what, n in counts.items() if n],
        len(embedded) - len(pictures),
    )


def _compressed(samples: Sequence[Listed], places: Places, level: int) -> str:
    details = []
    for one in samples:
        ref = one.sample.image
        name = ref and str(replace(ref, path=places.short(ref.path)))
        details.append(one.detail() | {"image": name})
    try:
        encoded = msgspec.json.encode(details)
    except (UnicodeError, TypeError):  # It is far quicker, but refuses lone surrogates and NumPy.
        encoded = json.dumps(details).encode()
    return base64.b64encode(zlib.compress(encoded, level)).decode()


def _images(
    samples: Sequence[Listed], data: Mapping[str, Path]
) -> tuple[list[ImageRef], dict[ImageRef | None, list[Any]]]:
    """List the images to embed, and the pages of each of the first samples' on this machine."""
    owners = {one.sample.image: one.benchmark for one in samples if one.sample.image}
    moved = moved_images(owners, data)
    first = list(owners)[:MOST_PICTURES]
    pages: dict[ImageRef | None, list[Any]] = {
        ref: pages_in(replace(ref, path=moved.get(ref.path, ref.path))) for ref in first
    }
    wanted = (page for some in pages.values() for page in some[:_MOST_PAGES])
    return list(wanted)[:MOST_PICTURES], pages


def moved_images(owners: Mapping[ImageRef, str], data: Mapping[str, Path]) -> dict[str, str]:
    """Give the images, each with its benchmark's name, their paths in that one's folder."""
    moved: dict[str, str] = {}
    for benchmark in set(owners.values()):
        if folder := data.get(benchmark, data.get("")):
            paths = sorted({ref.path for ref, owner in owners.items() if owner == benchmark})
            moved |= relocated(paths, folder)
    return moved


def _embed(refs: Sequence[ImageRef], budget: int) -> dict[ImageRef, Picture | str]:
    """Return a picture, or why it can't be read, for the first images until the budget is spent."""
    found: dict[ImageRef, Picture | str] = {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        for start in range(0, len(refs), _BATCH):
            batch = refs[start : start + _BATCH]
            # The first are those that get zoomed into, so they may take more than their share.
            allowance = budget // (len(refs) - start) * (1 if start else 6)
            pictures = pool.map(_picture, batch, repeat(allowance))
            for ref, picture in zip(batch, pictures, strict=True):
                budget -= len(picture.jpeg) if isinstance(picture, Picture) else 0
                if budget < 0:
                    return found
                found[ref] = picture
    return found


def _picture(ref: ImageRef, allowance: int) -> Picture | str:
    try:
        return picture_of(load_image(ref), allowance, is_degraded=bool(ref.degradation))
    except OcrbenchError as error:
        return str(error)


def picture_of(original: Image, allowance: int, is_degraded: bool = False) -> Picture:
    """Take the best grade that fits into so many bytes, or else the last."""
    pixels, longest = original.width * original.height, max(original.size)
    grades = (_FAITHFUL, *_GRADES) if is_degraded else _GRADES
    hopeful = [g for g in grades if pixels * min(g[0] / longest, 1) ** 2 < _BEST_RATE * allowance]
    for side, quality in hopeful or _GRADES[-1:]:
        # A whole factor is far quicker than any other, so a little more than the side will do.
        image = original.reduce(max(longest // side, 1))
        if max(image.size) > 1.2 * side:
            image.thumbnail((side, side), Resampling.HAMMING)
        stream = io.BytesIO()
        image.save(stream, "JPEG", quality=quality, optimize=True)
        if len(encoded := base64.b64encode(stream.getvalue())) <= allowance:
            break
    is_coarse = quality < (_FAITHFUL[1] if is_degraded else 45)
    return Picture(encoded.decode(), original.size, image.size != original.size or is_coarse)
