"""The samples, packed so that the file stays small and opens at once.

Only the list's rows are parsed on opening. Texts lie in compressed chunks and images in inert
elements, and the page unpacks one when a sample needs it. The worst samples get the room first.

Where a run's images are on this machine, and what the page calls them.

The images of the worst samples, as small as the file's budget asks.
"""

from __future__ import annotations

import base64
import io
import json
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.images import load_image
from pytest_ocrbench.images.sources import relocated
from pytest_ocrbench.paths import Places
from pytest_ocrbench.records import ImageRef, Sample, Size
from pytest_ocrbench.report.plain import printable


class Sources:
    def __init__(self, folder: str, data: Mapping[str, Path]) -> None:
        """`folder` is the run's. `data` has folders by benchmark, and under "" one for any."""
        self._places, self._data = Places(folder), data

    def here(self, images: Iterable[tuple[str, ImageRef]]) -> dict[ImageRef, ImageRef]:
        """Each image comes with its benchmark. The order is kept."""
        owners = {ref: benchmark for benchmark, ref in images}
        moved: dict[str, str] = {}
        for benchmark in set(owners.values()):
            if folder := self._data.get(benchmark, self._data.get("")):
                paths = sorted({ref.path for ref, owner in owners.items() if owner == benchmark})
                moved |= relocated(paths, folder)
        return {ref: replace(ref, path=moved.get(ref.path, ref.path)) for ref in owners}

    def name(self, image: ImageRef) -> str:
        return str(replace(image, path=self._places.short(image.path)))

    def shortened(self, message: str) -> str:
        return self._places.in_text(message)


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


BUDGET = 46_000_000
"""Bytes for rows, texts and images, which leaves room under 50 MB for the rest of the page."""
_FOR_ROWS = 0.2
_KEPT_FOR_IMAGES = 0.3
_CHUNK = 40


@dataclass(frozen=True)
class Payload:
    index: Mapping[str, Any]
    chunks: Sequence[str]
    pictures: Sequence[str]
    left_out: Sequence[str]
    unreadable: int
    """Images, of those that were to be embedded."""


@dataclass(frozen=True)
class Listed:
    benchmark: str
    sample: Sample
    row: dict[str, Any]
    detail: Callable[[], dict[str, Any]]


def row_of(benchmark: str, sample: Sample) -> dict[str, Any]:
    """Return what a row of any report's list has."""
    slices = [printable("=".join(part)) for part in sample.parts if part]
    return {"benchmark": printable(benchmark), "id": printable(sample.id), "slices": slices}


def pack(
    samples: Iterable[Listed],
    total: int,
    index: Mapping[str, Any],
    sources: Sources,
    more_for_texts: int = 0,
) -> Payload:
    """`samples` come in the order in which they get room."""
    spent = 0
    listed = []
    for sample in samples:
        spent += len(json.dumps(sample.row))
        if spent > BUDGET * _FOR_ROWS:
            break
        listed.append(sample)

    chunks = []
    for start in range(0, len(listed), _CHUNK):
        chunk = _compressed([_detail(one, sources) for one in listed[start : start + _CHUNK]])
        if spent + len(chunk) > BUDGET * (1 - _KEPT_FOR_IMAGES) + more_for_texts:
            break
        spent += len(chunk)
        chunks.append(chunk)
    detailed = listed[: len(chunks) * _CHUNK]

    here = sources.here((one.benchmark, one.sample.image) for one in listed if one.sample.image)
    refs = dict.fromkeys(here[one.sample.image] for one in detailed if one.sample.image)
    embedded = embed(list(refs), max(BUDGET - spent, int(BUDGET * _KEPT_FOR_IMAGES)))
    pictures = {ref: one for ref, one in embedded.items() if isinstance(one, Picture)}
    numbers = {ref: number for number, ref in enumerate(pictures)}
    for one in detailed:
        ref = one.sample.image and here[one.sample.image]
        if ref in pictures:
            one.row["picture"] = [numbers[ref], *pictures[ref].size, pictures[ref].reduced]
        elif ref in embedded:
            one.row["unreadable"] = sources.shortened(str(embedded[ref]))

    lacking = Counter(
        "unreadable" if "unreadable" in one.row else "no room"
        for one in listed
        if one.sample.image and "picture" not in one.row
    )
    return Payload(
        {"rows": [sample.row for sample in listed], "chunkSize": _CHUNK, **index},
        chunks,
        [picture.webp for picture in pictures.values()],
        _left_out(total, len(listed), len(detailed), lacking),
        len(embedded) - len(pictures),
    )


def _detail(one: Listed, sources: Sources) -> dict[str, Any]:
    return one.detail() | {"image": one.sample.image and sources.name(one.sample.image)}


def _compressed(details: list[dict[str, Any]]) -> str:
    text = json.dumps(details, ensure_ascii=False, separators=(",", ":"))
    # This turns a lone surrogate into \udXXX, which is also how JSON escapes it.
    return base64.b64encode(zlib.compress(text.encode("utf-8", "backslashreplace"))).decode()


def _left_out(total: int, listed: int, detailed: int, lacking: Counter[str]) -> list[str]:
    counts = {
        "are not listed, to keep the file small": total - listed,
        "have scores but no texts here, to keep the file small": listed - detailed,
        "have no image here: only the worst samples' images are embedded": lacking["no room"],
        "have no image here: it could not be read": lacking["unreadable"],
    }
    return [f"{count:,} of {total:,} samples {what}." for what, count in counts.items() if count]
