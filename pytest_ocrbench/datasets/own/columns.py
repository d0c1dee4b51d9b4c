"""Which columns of a manifest hold the image and the ground truth, and when that is unclear."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import mean

from rapidfuzz.fuzz import ratio

from pytest_ocrbench.datasets.columns import Layout
from pytest_ocrbench.datasets.own import cells, chats
from pytest_ocrbench.datasets.own.inventory import is_unlabelled
from pytest_ocrbench.datasets.tables import Row
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.options import Options

_GOLD = {"groundtruth", "gt", "gold", "truth"}
_TEXT = {*_GOLD, "text", "transcription", "transcript"}
_VAGUE = {"label", "labels", "reference", "words"}
"""These may just as well hold a class, a shelf mark or a count."""
_TRUTH_WORDS = {*_TEXT, "ground", "correct", "corrected", "correction", "expected", "solution"}
_ANSWER_WORDS = {"text", "pred", "predicted", "prediction", "ocr", "model", "output", "response"}

LAYOUT = Layout(
    benchmark="",
    names={"id": ("id",), "image": ("image",), "text": ("text",)},
    guesses={
        "image": ("image", "filename", "imagepath", "imagefile", "filepath", "file", "path", "img"),
        "text": (*_TEXT, *_VAGUE),
    },
)


def lists_pages(names: Collection[str], options: Options) -> bool:
    has_text = "lines" in names or LAYOUT.candidates("text", names, options)
    is_whole = has_text or is_unlabelled(options)
    return bool(chats.gold_key(names) or (is_whole and LAYOUT.candidates("image", names, options)))


def is_chat(names: Collection[str], options: Options) -> bool:
    """A table with columns of images and texts is read by those, whatever else it has."""
    is_a_table = _clear_text(names, options) and LAYOUT.candidates("image", names, options)
    return bool(chats.gold_key(names)) and not is_a_table


def text_column(names: Collection[str], options: Options, place: str) -> str:
    """Take a chat's answer, else a clear name, else the column "lines", else a vague name."""
    if "text_column" in options:
        return LAYOUT.find("text", names, options, place)
    if is_chat(names, options):
        return chats.gold_key(names)
    if is_unlabelled(options):
        return next(iter(LAYOUT.candidates("text", names, options)), "text")
    lines = "lines" if "lines" in names else ""
    return _clear_text(names, options) or lines or LAYOUT.find("text", names, options, place)


def _clear_text(names: Collection[str], options: Options) -> str:
    found = LAYOUT.candidates("text", names, options)
    return next((name for name in found if name not in _VAGUE or "text_column" in options), "")


def refuse_rivals(chosen: str, rows: Sequence[Row], used: Collection[str], place: str) -> None:
    """Refuse a second column that could be the ground truth, unless it says the same."""
    pairs = defaultdict(list)
    for _, row in rows:
        gold = cells.words(row.get(chosen))
        for name, cell in row.items():
            if name in used or not cell or cell is True:
                continue
            if isinstance(cell, str) or _joined(name) in _TEXT | _VAGUE:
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
    """The names decide where they say which is the truth. Otherwise the content does."""
    words = set(re.split("[_-]", name))
    if words <= _TRUTH_WORDS:
        return True
    if words <= _ANSWER_WORDS or (_joined(chosen) in _GOLD and words.isdisjoint(_TRUTH_WORDS)):
        return False
    resembles = mean(ratio(ours[:1000], theirs[:1000]) for ours, theirs in pairs[:1000]) > 60
    values = {theirs for _, theirs in pairs}
    are_codes = _joined(chosen) in _TEXT and not any(" " in value for value in values)
    are_classes = len(values) <= len(set(pairs)) / 1.5
    return resembles or (name in _VAGUE and not are_codes and not are_classes)


def _joined(name: str) -> str:
    return name.replace("_", "").replace("-", "")
