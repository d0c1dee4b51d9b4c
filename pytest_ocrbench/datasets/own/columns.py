"""Which columns of a manifest hold the image, the ground truth and the id."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import mean

from rapidfuzz.fuzz import ratio

from pytest_ocrbench.datasets import cells, chats
from pytest_ocrbench.datasets.columns import Layout
from pytest_ocrbench.datasets.tables import Row
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.options import Options

_SURE = {"groundtruth", "gt", "gold", "truth"}
_CLEAR = {*_SURE, "text", "transcription", "transcript"}
_VAGUE = {"label", "labels", "reference", "words"}
"""These may just as well hold a class, a shelf mark or a count."""
_TRUTH = {*_CLEAR, "ground", "correct", "corrected", "correction", "expected", "solution"}
_ANSWER = {"text", "pred", "predicted", "prediction", "ocr", "model", "output", "response"}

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
    clear = (name for name in LAYOUT.candidates("text", names, options) if _spelled(name) in _CLEAR)
    return next(clear, None) or LAYOUT.find("text", names, options, place)


def refuse_rivals(chosen: str, rows: Sequence[Row], used: Collection[str], place: str) -> None:
    """Refuse a second column that could be the ground truth, unless it says the same."""
    others = {name for _, row in rows for name in row}.difference(used)
    named = {name for name in others if name in _VAGUE or _spelled(name) in _CLEAR}
    pairs = defaultdict(list)
    for _, row in rows:
        gold = cells.words(row.get(chosen))
        for name, cell in row.items():
            could_be_text = isinstance(cell, str) or (name in named and cell is not True)
            if cell and name in others and could_be_text:
                pairs[name].append((gold, cells.words(cell)))
    is_empty = not any(row.get(chosen) for _, row in rows)
    for name, both in pairs.items():
        differs = any(ours != theirs for ours, theirs in both)
        if differs and (is_empty or _is_a_rival(name, chosen, both)):
            raise InputError(
                f'{place}: both "{chosen}" and "{name}" could be the ground truth, and they '
                "differ. Name the right one with --ocr-option=text_column=NAME."
            )


def _is_a_rival(name: str, chosen: str, pairs: Sequence[tuple[str, str]]) -> bool:
    words = set(re.split("[_-]", name))
    if words <= _TRUTH:
        return True
    if words <= _ANSWER or (_spelled(chosen) in _SURE and words.isdisjoint(_TRUTH)):
        return False
    resembles = mean(ratio(ours[:1000], theirs[:1000]) for ours, theirs in pairs[:1000]) > 60
    values = {theirs for _, theirs in pairs}
    is_one_word = _spelled(chosen) in _CLEAR and not any(" " in value for value in values)
    return resembles or (name in _VAGUE and not is_one_word and len(values) > len(set(pairs)) / 1.5)


def _spelled(name: str) -> str:
    return re.sub("[_-]", "", name)
