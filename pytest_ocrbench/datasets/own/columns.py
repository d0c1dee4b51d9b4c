"""Which columns of a manifest hold the image, the ground truth and the id."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from statistics import mean

from rapidfuzz.fuzz import ratio

from pytest_ocrbench.datasets import chats
from pytest_ocrbench.datasets.columns import Layout
from pytest_ocrbench.datasets.tables import Row
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.options import Options

_CLEAR = ("text", "groundtruth", "gt", "gold", "truth", "transcription", "transcript")
_VAGUE = ("label", "labels", "reference", "words")
"""These may just as well hold a class, a shelf mark or a count."""
_SAYS_TRUTH = re.compile(r"(^|[_-])(gt|gold|(ground)?truth|correct(ed|ion))([_-]|$)")
_SAYS_ANSWER = re.compile(r"(^|[_-])(pred[a-z]*|ocr|hyp[a-z]*|output|response|model)([_-]|$)")

LAYOUT = Layout(
    benchmark="",
    names={"id": ("id",), "image": ("image",), "text": ("text",)},
    guesses={
        "image": ("image", "filename", "imagepath", "imagefile", "filepath", "file", "path", "img"),
        "text": (*_CLEAR, *_VAGUE),
    },
)


def is_header(names: Collection[str], options: Options) -> bool:
    has_text = "lines" in names or LAYOUT.candidates("text", names, options)
    return bool(has_text and LAYOUT.candidates("image", names, options))


def _has_texts(names: Collection[str], options: Options) -> bool:
    return "text_column" in options or any(_spelled(name) in _CLEAR for name in names)


def is_chat(names: Collection[str], options: Options) -> bool:
    """A table with a column of texts is read by that, whatever else it has."""
    is_a_table = is_header(names, options) and _has_texts(names, options)
    return chats.gold_key(names) is not None and not is_a_table


def text_column(names: Collection[str], options: Options, place: str) -> str:
    """The column "lines" counts for want of a clear name. Rivals are judged by their content."""
    if is_chat(names, options) and "text_column" not in options:
        return chats.gold_key(names) or ""
    if "lines" in names and not _has_texts(names, options):
        return "lines"
    found = LAYOUT.candidates("text", names, options)
    clear = [name for name in found if _spelled(name) in _CLEAR]
    return next(iter(clear or found), None) or LAYOUT.find("text", names, options, place)


def refuse_rivals(chosen: str, rows: Sequence[Row], used: Collection[str], place: str) -> None:
    """Refuse a second column that could be the ground truth, unless it says the same."""
    for name in dict.fromkeys(name for _, row in rows for name in row if name not in used):
        pairs = [
            (" ".join(str(row.get(chosen) or "").split()), " ".join(str(cell).split()))
            for _, row in rows
            if (cell := row.get(name)) and (isinstance(cell, str) or _spelled(name) in _CLEAR)
        ]
        if any(ours != theirs for ours, theirs in pairs) and _is_a_rival(name, chosen, pairs):
            raise InputError(
                f'{place}: both "{chosen}" and "{name}" could be the ground truth, and they '
                "differ. Name the right one with --ocr-option=text_column=NAME."
            )


def _is_a_rival(name: str, chosen: str, pairs: Sequence[tuple[str, str]]) -> bool:
    if _spelled(name) in _CLEAR:
        return True
    says_truth = _SAYS_TRUTH.search(name) is not None
    if not says_truth and (_SAYS_TRUTH.search(chosen) or _SAYS_ANSWER.search(name)):
        return False
    resembles = mean(ratio(ours[:1000], theirs[:1000]) for ours, theirs in pairs[:1000]) > 60
    values = {theirs for _, theirs in pairs}
    is_one_word = _spelled(chosen) in _CLEAR and not any(" " in value for value in values)
    may_be_classes = is_one_word or len(values) < len(set(pairs)) / 1.5
    return resembles or ((says_truth or name in _VAGUE) and not may_be_classes)


def _spelled(name: str) -> str:
    return re.sub("[_-]", "", name)
