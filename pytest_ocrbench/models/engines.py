"""Classic OCR engines. They ignore the prompt, and answer each task from the boxes they find."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import shutil
import subprocess
import tempfile
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from rapidfuzz import fuzz

from pytest_ocrbench import extras
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import digest, read_bytes
from pytest_ocrbench.models.base import Backend, Identity, Model, Request, Spec
from pytest_ocrbench.models.geometry import convention, fit, size_bounds
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Box, Prediction, Span, Task
from pytest_ocrbench.scoring.layout import as_records, lay_out, reading_order
from pytest_ocrbench.scoring.normalize import collapse_whitespace
from pytest_ocrbench.scoring.unspaced import close_up, has_no_words

if TYPE_CHECKING:
    from PIL.Image import Image

_REMEMBERED = 64
_NEAR_MATCH = 70

# Tesseract's modes 0 and 2 analyse the layout and read nothing.
_MODES = ("1", *map(str, range(3, 14)))
# Tesseract ignores a file's resolution outside this range, and estimates its own.
_CREDIBLE_DPI = range(70, 2401)
_PAGE_SECONDS = 600
# Tesseract cuts these into words like any other script, and puts spaces between them.
# Only some of their models turn that off, and only as the first language.
_UNSPACED = re.compile(r"(?i)(script/)?(chi|jpn|han[st]|jap|tha|lao|khm|mya|bod|dzo|tib)")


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


class Engine(Backend, Model):
    """Reads a page once, however many questions are asked about it."""

    @classmethod
    def load(cls, spec: Spec) -> Model:
        return cls(spec)

    def __init__(self, spec: Spec, concurrency: int = 1) -> None:
        super().__init__(spec, concurrency=concurrency)
        self._bounds = size_bounds(spec.options)
        self._slot_for = lru_cache(_REMEMBERED)(lambda key: _Slot())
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
            slot = self._slot_for(key)
        with slot.lock:
            slot.reading = slot.reading or self.read(image)
            return slot.reading


def _check_coordinates(spec: Spec) -> None:
    """Refuse a convention under which the engine's boxes would be scaled wrongly."""
    if convention(spec.options) != "pixels":
        raise spec.options.refuse("coordinates", "this engine works in pixels. Drop the option.")


def _name(version: str, files: Iterable[Path]) -> str:
    return digest(version, [hashlib.sha256(read_bytes(file)).hexdigest() for file in files])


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


class Tesseract(Engine):
    """Run as one single-threaded process a core."""

    OPTIONS: ClassVar[Mapping[str, str]] = {
        "lang": "languages joined by +, such as ara+eng (default eng)",
        "psm": "page segmentation mode: 3 for pages (the default), 6 for blocks, 7 for lines",
    }
    TASKS = tuple(_ANSWERS)

    def __init__(self, spec: Spec) -> None:
        affinity = getattr(os, "sched_getaffinity", None)
        super().__init__(spec, len(affinity(0)) if affinity else os.cpu_count() or 1)
        self._settings = _settings(spec.options)

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        _check_coordinates(spec)
        settings = _settings(spec.options)
        if not shutil.which("tesseract"):
            raise InputError(
                "The program tesseract is not on the PATH. Install it: "
                "apt-get install tesseract-ocr (Debian, Ubuntu) or brew install tesseract (macOS)."
            )
        try:
            version = _run("--version").partition("\n")[0]
            heading, *installed = _run("--list-langs").splitlines()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"Tesseract can't be run ({error}). Reinstall it.") from None
        languages = settings["lang"].split("+")
        for language in languages:
            if language not in installed:
                package = language.lower().replace("_", "-").replace("/", "-")
                raise spec.options.refuse(
                    "lang",
                    f'Tesseract has no data for "{language}", only for '
                    f"{listed(installed, 20) or 'no language'}. If that is the right code, "
                    f"install it: apt-get install tesseract-ocr-{package}",
                )
        # Before version 5 the listing doesn't name its folder, so the weights are unknown.
        if not (folder := re.search(r'"(.*)"', heading)):
            return Identity(None, settings)
        files = (Path(folder[1], f"{language}.traineddata") for language in languages)
        return Identity(_name(version, files), settings)

    def read(self, image: Image) -> Reading:
        arguments = ["-l", self._settings["lang"], "--psm", self._settings["psm"]]
        if (dpi := round(float(image.info.get("dpi", (0, 0))[1]))) in _CREDIBLE_DPI:
            arguments += ["--dpi", str(dpi)]
        arguments += ["-c", "tessedit_create_txt=1", "-c", "tessedit_create_tsv=1"]
        if "spaces" in self._settings:
            arguments += ["-c", "preserve_interword_spaces=1"]
        with tempfile.TemporaryDirectory(prefix="ocrbench-tesseract-") as folder:
            page = Path(folder, "page.ppm")
            image.save(page)
            _run(str(page), str(page.with_suffix("")), *arguments)
            text, table = (page.with_suffix(s).read_text("utf-8") for s in (".txt", ".tsv"))
        return _reading(text.strip(), table)


def _settings(options: Options) -> dict[str, str]:
    languages = re.findall(r"[^\s+,]+", options.text("lang", "eng"))
    if not languages:
        raise options.refuse("lang", "name a language, such as eng.")
    settings = {"lang": "+".join(languages), "psm": options.choice("psm", _MODES, "3")}
    return settings | ({"spaces": "as printed"} if any(map(_UNSPACED.match, languages)) else {})


def _run(*arguments: str) -> str:
    done = subprocess.run(
        ["tesseract", *arguments],
        env={**os.environ, "OMP_THREAD_LIMIT": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_PAGE_SECONDS,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"tesseract exited with {done.returncode}: {done.stderr.strip()[-500:]}")
    return done.stdout


def _reading(text: str, table: str) -> Reading:
    """Read the TSV, whose rows are keyed by block, paragraph, line and word, with 0 for "all"."""
    boxes: dict[tuple[int, ...], Box] = {}
    words: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
    for row in filter(None, table.split("\n")[1:]):
        *numbers, _confidence, word = row.split("\t", 11)
        level, _page, *place, left, top, width, height = map(int, numbers)
        boxes[tuple(place[: level - 1])] = (left, top, left + width, top + height)
        if word.strip():
            for depth in (2, 3, 4):
                words[tuple(place[:depth])].append(word.strip())

    def joined(some: list[str]) -> str:
        """The table cuts Thai into letters, and only the text shows which of them touch."""
        rest = (
            b if has_no_words(a[-1] + b[0]) and a + b in text else f" {b}"
            for a, b in pairwise(some)
        )
        return close_up("".join([some[0], *rest]))

    def spans(depth: int) -> list[Span]:
        return [Span(joined(words[key]), boxes[key]) for key in words if len(key) == depth]

    return Reading(close_up(text), lines=spans(3), paragraphs=spans(2), words=spans(4))


class Rapid(Engine):
    """RapidOCR on ONNX Runtime, with the weights that its wheel holds."""

    TASKS = tuple(task for task in _ANSWERS if "paragraphs" not in task)

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        from rapidocr import RapidOCR

        self._ocr = RapidOCR(params={"Global.log_level": "critical"})
        # Its detector keeps per-image state, and ONNX Runtime uses every core anyway.
        self._busy = threading.Lock()

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        _check_coordinates(spec)
        extras.require("rapidocr", "the model rapidocr")
        folder = Path(str(metadata.distribution("rapidocr").locate_file("rapidocr")))
        weights = sorted(folder.glob("models/*.onnx"))
        if not weights:
            raise InputError(f"{folder}: RapidOCR's weights are missing. Reinstall rapidocr.")
        return Identity(_name(metadata.version("rapidocr"), [*weights, folder / "config.yaml"]))

    def read(self, image: Image) -> Reading:
        with self._busy:
            found = self._ocr(image)
        # With nothing to read, the result is of another class or holds None.
        if not getattr(found, "txts", None):
            return Reading("", ())
        lines = []
        for text, corners in zip(found.txts, found.boxes, strict=True):
            (x1, y1), (x2, y2) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
            lines.append(Span(text.strip(), (round(x1), round(y1), round(x2), round(y2))))
        return Reading("\n".join(line.text for line in lines), lines)
