"""The review page: one offline file, which has the images that it asks about and no others.

Nothing in it tells which run a reading is from.
"""

from __future__ import annotations

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import regex
from PIL.Image import Image

from pytest_ocrbench.diagnosis.alignment import differences
from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.errors import OcrbenchError, counted
from pytest_ocrbench.images import load_image, pages_in, pixels
from pytest_ocrbench.records import Box, ImageRef
from pytest_ocrbench.report.html.payload import BUDGET, picture_of
from pytest_ocrbench.report.html.rendering import render
from pytest_ocrbench.review.draw import Question
from pytest_ocrbench.review.judgements import Judged
from pytest_ocrbench.review.locating import Locator, Spot
from pytest_ocrbench.scoring.page_breaks import pages_of

_LEAST_BYTES, _BYTES_OF_A_CROP = 120_000, 60_000
"""Of a page, however many there are: it has to be read where a place was not found."""
_STRIP = 4
"""An image so many times as wide as high is a line, and its own crop."""
_LINES_AROUND, _LINES_ACROSS = 1.5, 18
"""How far a crop reaches above and below its line, and its least width, in heights of that."""
_MOST_NAMED = 2
_JOINS = regex.compile(r"[\p{bc=R}\p{bc=AL}]")
_WORDS = regex.compile(r"(\S+)")

Json = dict[str, Any]
Located = tuple[Question, float]
"""With how far into its page's text the place lies, from 0 to 1."""


def write_review(
    questions: Sequence[Question],
    earlier: Judged,
    path: Path,
    moved: Mapping[str, str],
    with_crops: bool,
    progress: Callable[[str], None],
) -> list[str]:
    """Return lines that tell of it. `moved` has the images that lie elsewhere, by their paths."""
    by_image: dict[ImageRef | None, list[Located]] = defaultdict(list)
    for question in questions:
        image, at = _page_of(question, moved)
        by_image[image].append((question, at))
    locator = Locator() if with_crops else None
    allowance = max(BUDGET // 2 // len(by_image), _LEAST_BYTES)
    pages: list[Json] = []
    views: dict[str, Json] = {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        show = partial(_shown, locator=locator, allowance=allowance)
        for page, its in pool.map(show, by_image, by_image.values()):
            views |= {name: view | {"page": len(pages)} for name, view in its.items()}
            pages.append(page)
            progress(f"{len(pages):,} of {counted(len(by_image), 'image')} prepared")

    rows = [one.row | _texts(one, "crop" in views[one.id]) | views[one.id] for one in questions]
    judged = {draw.id_of(n): one.keys for draw, some in earlier.items() for n, one in some.items()}
    index = {"rows": rows, "earlier": judged, "draws": [draw.name for draw in earlier]}
    render("review", path, ("data", "marks", "review"), index=index, pages=pages)
    lines = []
    if lost := sum("picture" not in page for page in pages):
        lines.append(
            f"{counted(lost, 'image')} could not be read. --data PATH says where they are."
        )
    if lacking := sum(view.get("whole", False) for view in views.values()) * with_crops:
        lines.append(
            f"{counted(lacking, 'place')} could not be found on the image, so the whole page is "
            "shown. Finding needs Tesseract with the page's script, or the extra rapidocr."
        )
    return lines


def _page_of(question: Question, moved: Mapping[str, str]) -> tuple[ImageRef | None, float]:
    """Of a whole document, the lengths of its pages' answers tell which has the place."""
    at = sum(question.place.starts) / max(sum(map(len, question.texts)), 1)
    if (image := question.result.sample.image) is None:
        return None, at
    images = pages_in(replace(image, path=moved.get(image.path, image.path)))
    answers = pages_of(question.result.prediction.text)
    sizes = [len(one) + 1 for one in answers] if len(answers) == len(images) else [1] * len(images)
    starts = list(accumulate(sizes, initial=0))
    page = min(bisect_right(starts, at * starts[-1]), len(images)) - 1
    return images[page], (at * starts[-1] - starts[page]) / sizes[page]


def _shown(
    ref: ImageRef | None, asked: Sequence[Located], locator: Locator | None, allowance: int
) -> tuple[Json, dict[str, Json]]:
    """Return an image's pictures, and by question where to look on it."""
    views: dict[str, Json] = {question.id: {"at": round(at, 3)} for question, at in asked}
    try:
        if ref is None:
            return {}, views
        image = load_image(ref)
    except OcrbenchError:
        return {}, views
    page: Json = {"picture": picture_of(image, allowance).jpeg, "size": image.size, "crops": {}}
    if image.width >= _STRIP * image.height or pixels.is_blank(image):
        return page, views
    questions = [question for question, _ in asked]
    spots = locator.spots(image, questions) if locator else [None] * len(questions)
    for question, spot in zip(questions, spots, strict=True):
        if spot is None:
            views[question.id]["whole"] = True
        else:
            crop = _crop(spot, image)
            views[question.id] |= {"box": spot.words, "crop": crop}
            page["crops"][question.id] = picture_of(image.crop(crop), _BYTES_OF_A_CROP).jpeg
    return page, views


def _crop(spot: Spot, image: Image) -> Box:
    (left, _, right, _), (_, top, _, bottom) = spot
    height = max(bottom - top, image.height / 100)
    across, around = _LINES_ACROSS * height, _LINES_AROUND * height
    start = max(min((left + right - across) / 2, image.width - across), 0)
    left, right = (
        max(min(left - height, start), 0),
        min(max(right + height, start + across), image.width),
    )
    top, bottom = max(top - around, 0), min(bottom + around, image.height)
    return round(left), round(top), round(right), round(bottom)


def _texts(question: Question, is_located: bool) -> Json:
    """Cut both readings into pieces, of which every second one differs."""
    (a, b), (before, after) = question.readings, question.context(is_located)
    places = differences(a, b)
    pieces = _pieces(a, [one[:2] for one in places]), _pieces(b, [one[2:] for one in places])
    # The eye can't tell a Cyrillic а from a Latin one.
    swaps = [
        (a[i:i_end], b[j:j_end]) for i, i_end, j, j_end in places if max(i_end - i, j_end - j) <= 2
    ]
    unclear = [swap for swap in swaps if not "".join(swap).isascii()][:_MOST_NAMED]
    names = [f"a has {describe_text(one)}, b has {describe_text(other)}" for one, other in unclear]
    return {"before": before, "after": after, "pieces": pieces, "names": names}


def _pieces(text: str, spans: Sequence[tuple[int, int]]) -> list[str]:
    """A right-to-left word is never cut, since its letters would lose their joins."""
    differs = bytearray(len(text))
    for start, end in spans:
        differs[start:end] = b"\1" * (end - start)
    for word in _WORDS.finditer(text):
        if _JOINS.search(word[0]) and any(differs[word.start() : word.end()]):
            differs[word.start() : word.end()] = b"\1" * len(word[0])
    cuts = [at for run in regex.finditer(b"\1+", bytes(differs)) for at in run.span()]
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
