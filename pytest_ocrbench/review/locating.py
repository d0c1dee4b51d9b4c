"""Finds a place of an answer on its image, by what Tesseract or RapidOCR reads there."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from rapidfuzz.distance import Levenshtein
from rapidfuzz.fuzz import partial_ratio_alignment

from pytest_ocrbench.diagnosis.characters import letters, letters_by_script
from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.engines import Engine, Rapid, Reading, Tesseract
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Box, Span
from pytest_ocrbench.review.draw import Question

if TYPE_CHECKING:
    from PIL.Image import Image

_LANGUAGES = {
    **{"LATIN": "eng", "ARABIC": "ara", "CYRILLIC": "rus", "GREEK": "ell", "HEBREW": "heb"},
    **{"CJK": "chi_sim", "HANGUL": "kor", "THAI": "tha", "DEVANAGARI": "hin"},
}
"""Tesseract's for each script. Another language of that script is read well enough to be found."""
_OF_RAPIDOCR = ("LATIN", "CJK")
_AROUND = 40
"""So many characters before a place and from its start are looked for."""
_LEAST_LIKENESS = 60
_LEAST_LIKENESS_OF_A_VALUE = 80


class Spot(NamedTuple):
    words: Box
    line: Box


class Locator:
    def __init__(self) -> None:
        self._engines: dict[str, Engine | None] = {}
        self._lock = threading.Lock()

    def spots(self, image: Image, questions: Sequence[Question]) -> list[Spot | None]:
        """The questions are all about this image. A place that was not found gets None."""
        scripts = letters_by_script("".join(questions[0].texts))
        script = max(scripts, key=scripts.__getitem__, default="LATIN")
        with self._lock:
            if script not in self._engines:
                self._engines[script] = _engine_for(script)
        reading = Reading("", ())
        with suppress(Exception):  # The reader can still find it on the page.
            if engine := self._engines[script]:
                reading = engine.read(image)
        texts = [letters(part.text) for part in reading.words or reading.lines]
        return [_find(question, reading, texts) for question in questions]


def _engine_for(script: str) -> Engine | None:
    candidates: list[tuple[type[Engine], Spec]] = []
    if script in _LANGUAGES:
        candidates.append((Tesseract, Spec("tesseract", "", Options({"lang": _LANGUAGES[script]}))))
    if script in _OF_RAPIDOCR:
        candidates.append((Rapid, Spec("rapidocr")))
    for kind, spec in candidates:
        with suppress(OcrbenchError):
            kind.identify(spec, None)
            return kind(spec)
    return None


def _find(question: Question, reading: Reading, texts: Sequence[str]) -> Spot | None:
    """The `texts` are the letters of the reading's words, or else of its lines."""
    place, parts = question.place, reading.words or reading.lines
    starts, page = list(accumulate(map(len, texts), initial=0)), "".join(texts)
    least, found = _LEAST_LIKENESS_OF_A_VALUE if place.is_a_field else _LEAST_LIKENESS, None
    # The reader sees the place amid the words of a's answer, so those are tried first.
    for side, own in zip(question.sides, question.readings, strict=True):
        text, start = question.texts[side], place.starts[side]
        lead, rest = letters(text[max(start - _AROUND, 0) : start]), text[start : start + _AROUND]
        if place.is_a_field:  # A record's order is not the page's.
            lead, rest = "", own[:_AROUND]
        sought = lead + letters(rest)
        match = sought and partial_ratio_alignment(sought, page, score_cutoff=least)
        if match and page:
            there = page[match.dest_start : match.dest_end]
            ends = len(lead), len(lead) + max(len(letters(own[:_AROUND])) - 1, 0)
            found = [match.dest_start + _in(there, sought, at) for at in ends]
            break
    if found is None:
        return None
    first, last = (min(bisect_right(starts, at), len(parts)) - 1 for at in found)
    line = min(reading.lines, key=lambda one: _distance(parts[first].box, one.box))
    words = [one for one in parts[first : last + 1] if not _distance(one.box, line.box)]
    return Spot(_around(words or [line]), line.box)


def _in(there: str, sought: str, at: int) -> int:
    """Give the position in what was found that stands for one in what was sought."""
    for block in Levenshtein.opcodes(sought, there):
        if block.src_end > at:
            return min(block.dest_start + at - block.src_start, block.dest_end)
    return len(there) - 1


def _distance(word: Box, line: Box) -> float:
    """It is 0 for a word that lies within the line."""
    return max(line[0] - word[0], line[1] - word[1], word[2] - line[2], word[3] - line[3], 0)


def _around(spans: Sequence[Span]) -> Box:
    lefts, tops, rights, bottoms = zip(*(span.box for span in spans), strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)
