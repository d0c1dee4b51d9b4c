"""What classic OCR engines share: they ignore the prompt and answer from the boxes they find."""

from __future__ import annotations

import hashlib
import json
import math
import threading
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rapidfuzz import fuzz

from pytest_ocrbench.models.base import Model, Request, Spec
from pytest_ocrbench.models.coordinates import convention
from pytest_ocrbench.models.sizing import fit, size_bounds
from pytest_ocrbench.records import Box, Prediction, Span, Task
from pytest_ocrbench.scoring.layout import as_records, lay_out, reading_order
from pytest_ocrbench.scoring.normalize import collapse_whitespace
from pytest_ocrbench.scoring.unspaced import close_up

if TYPE_CHECKING:
    from PIL.Image import Image

LINE_TASKS: tuple[Task, ...] = (
    "text",
    "text2d",
    "lines",
    "detect_lines",
    "find",
    "region",
    "point",
)
PARAGRAPH_TASKS: tuple[Task, ...] = ("paragraphs", "detect_paragraphs")

_REMEMBERED = 64
_NEAR_MATCH = 70


@dataclass(frozen=True)
class Reading:
    """All that an engine found on one image."""

    text: str
    lines: Sequence[Span]
    paragraphs: Sequence[Span] = ()
    words: Sequence[Span] = ()


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    reading: Reading | None = None


class Engine(Model):
    """Reads a page once, however many questions are asked about it."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._bounds = size_bounds(spec.options)
        self._slots: OrderedDict[object, _Slot] = OrderedDict()
        self._lock = threading.Lock()

    @abstractmethod
    def read(self, image: Image) -> Reading: ...

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        for index, request in enumerate(requests):
            text = _ANSWERS[request.task](self._recall(fit(request.image, self._bounds)), request)
            yield index, Prediction(text, finish_reason="stop")

    def _recall(self, image: Image) -> Reading:
        key = (image.size, str(image.info.get("dpi")), hashlib.sha256(image.tobytes()).digest())
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            if len(self._slots) > _REMEMBERED:
                self._slots.popitem(last=False)
        with slot.lock:
            slot.reading = slot.reading or self.read(image)
            return slot.reading


def check_spec(spec: Spec) -> None:
    """Refuse a convention under which the engine's boxes would be scaled wrongly."""
    if convention(spec.options) != "pixels":
        raise spec.options.refuse("coordinates", "this engine works in pixels. Drop the option.")


def _records(spans: Iterable[Span]) -> str:
    return json.dumps(as_records(reading_order(spans)), ensure_ascii=False)


def _boxes(spans: Iterable[Span]) -> str:
    return json.dumps([span.box for span in reading_order(spans)])


def _find(reading: Reading, request: Request) -> str:
    """Give the lines most like the query, since the engine may have misread them a little."""
    query = collapse_whitespace(request.query or "").casefold()
    texts = [collapse_whitespace(line.text).casefold() for line in reading.lines]
    likeness = [fuzz.ratio(query, text) for text in texts]
    best = max(likeness, default=0)
    hits = [x == best for x in likeness] if best >= _NEAR_MATCH else [query in t for t in texts]
    return _boxes(line for line, hit in zip(reading.lines, hits, strict=True) if hit)


def _point_at(reading: Reading, request: Request) -> str:
    match request.pointer:
        case (x1, y1, x2, y2):
            parts = reading.words or reading.lines
            text = " ".join(part.text for part in parts if _centred_in(part.box, (x1, y1, x2, y2)))
            # A space in a whole line is one that the engine read.
            return close_up(text) if reading.words else text
        case (x, y):
            nearest = min(reading.lines, key=lambda line: _distance(line.box, x, y), default=None)
            return nearest.text if nearest else ""
    raise ValueError("the prompt holds no [x, y] or [x1, y1, x2, y2] to read at")


def _centred_in(part: Box, region: Box) -> bool:
    x, y = (part[0] + part[2]) / 2, (part[1] + part[3]) / 2
    return region[0] <= x <= region[2] and region[1] <= y <= region[3]


def _distance(box: Box, x: float, y: float) -> tuple[float, float]:
    """From the box, and then from its middle line, since the boxes of close lines overlap."""
    outside = math.hypot(max(box[0] - x, 0, x - box[2]), max(box[1] - y, 0, y - box[3]))
    return outside, abs((box[1] + box[3]) / 2 - y)


_ANSWERS: dict[Task, Callable[[Reading, Request], str]] = {
    "text": lambda reading, _: reading.text,
    "text2d": lambda reading, _: lay_out(reading.lines),
    "lines": lambda reading, _: _records(reading.lines),
    "paragraphs": lambda reading, _: _records(reading.paragraphs),
    "detect_lines": lambda reading, _: _boxes(reading.lines),
    "detect_paragraphs": lambda reading, _: _boxes(reading.paragraphs),
    "find": _find,
    "region": _point_at,
    "point": _point_at,
}
