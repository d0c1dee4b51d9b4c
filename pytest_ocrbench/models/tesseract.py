"""Tesseract, run as one single-threaded process a core."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import digest, read_bytes
from pytest_ocrbench.models.base import Identity, Spec
from pytest_ocrbench.models.engine import LINE_TASKS, PARAGRAPH_TASKS, Engine, Reading, check_spec
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Box, Span, Task
from pytest_ocrbench.scoring.unspaced import close_up, has_no_words

if TYPE_CHECKING:
    from PIL.Image import Image

# Modes 0 and 2 analyse the layout and read nothing.
_MODES = ("1", *map(str, range(3, 14)))
# Tesseract ignores a file's resolution outside this range, and estimates its own.
_CREDIBLE_DPI = range(70, 2401)
_PAGE_SECONDS = 600
# Tesseract cuts these into words like any other script, and puts spaces between them.
# Only some of their models turn that off, and only as the first language.
_UNSPACED = re.compile(r"(?i)(script/)?(chi|jpn|han[st]|jap|tha|lao|khm|mya|bod|dzo|tib)")


class Tesseract(Engine):
    OPTIONS: ClassVar[Mapping[str, str]] = {
        "lang": "languages joined by +, such as ara+eng (default eng)",
        "psm": "page segmentation mode: 3 for pages (the default), 6 for blocks, 7 for lines",
    }
    TASKS: ClassVar[Collection[Task] | None] = (*LINE_TASKS, *PARAGRAPH_TASKS)

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._settings = _settings(spec.options)
        affinity = getattr(os, "sched_getaffinity", None)
        self.concurrency = len(affinity(0)) if affinity else os.cpu_count() or 1

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        check_spec(spec)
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
        hashes = [hashlib.sha256(read_bytes(file)).hexdigest() for file in files]
        return Identity(digest(version, hashes), settings)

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
