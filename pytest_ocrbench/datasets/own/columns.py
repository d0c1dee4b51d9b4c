"""The slices that a manifest's columns and the images' folders give.

Which columns of a manifest hold the image, the ground truth and the id.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import mean
from typing import Any

from rapidfuzz.fuzz import ratio

from pytest_ocrbench.datasets.columns import Layout
from pytest_ocrbench.datasets.delimited import column_name
from pytest_ocrbench.datasets.own import cells
from pytest_ocrbench.datasets.own import cells as chats
from pytest_ocrbench.datasets.own.inventory import FOLDER
from pytest_ocrbench.datasets.own.reading import Reading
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


_MAX_VALUES, _FEW_VALUES, _MAX_LENGTH = 100, 12, 80
_TOO_VARIED = "No slices (--ocr-option=slice_columns=A,B chooses), too long or varied values in"


def named_slices(options: Options) -> list[str]:
    return list(map(column_name, options.names("slice_columns")))


def labels(row: Mapping[str, Any], used: Collection[str], named: list[str]) -> dict[str, Any]:
    """Spell a row's cells as slices' values: "" if empty, None if unfit to be one."""
    names = [name for name in row if (name in named if named else name not in used)]
    found = {name: _label(row[name]) for name in names}
    return {n: None if not named and len(v or "") > _MAX_LENGTH else v for n, v in found.items()}


def choose_slices(reading: Reading, options: Options, is_a_manifest: bool) -> None:
    """Of the pages' labels and folders, keep those that are fit to be slices."""
    all_slices: list[Any] = [page.slices for page in (*reading.pages, *reading.untranscribed)]
    values: dict[str, Counter[Any]] = defaultdict(Counter)
    for slices in all_slices:
        for name, value in slices.items():
            values[name][value] += 1
    folders, named = values.pop(FOLDER, Counter()), named_slices(options)
    for name in named if is_a_manifest else ():
        if name not in (*values, "folder", "top_folder") or None in values.get(name, ()):
            raise options.refuse("slice_columns", f'there is no column "{name}" of plain values.')

    chosen = set(named)
    for name, counts in values.items():
        del counts[""]
        most = min(_MAX_VALUES, max(_FEW_VALUES, counts.total() // 2))
        if named or (None not in counts and len(counts) <= most):
            chosen.add(name)
            _note_lookalikes(name, counts, reading)
        else:
            reading.note(_TOO_VARIED, "column", name)
    by_folder = set(named) if "slice_columns" in options else set()
    if "slice_columns" not in options and (len(folders) > 1 or not is_a_manifest):
        by_folder = _folder_slices(folders, reading)
    for slices in all_slices:
        folder = slices.pop(FOLDER)
        for name in [name for name, value in slices.items() if not value or name not in chosen]:
            del slices[name]
        if "folder" not in values or "folder" not in chosen:
            both = {"folder": folder, "top_folder": folder.partition("/")[0]}
            slices |= {n: v for n, v in both.items() if n in by_folder and n not in values}


def _folder_slices(folders: Collection[str], reading: Reading) -> set[str]:
    names = {"folder"} if len(folders) <= _MAX_VALUES and set(folders) != {"."} else set()
    if len(folders) > _MAX_VALUES:
        reading.note(_TOO_VARIED, "column", "folder")
    tops = {folder.partition("/")[0] for folder in folders}
    is_nested = any("/" in folder for folder in folders)
    return names | {"top_folder"} if is_nested and 1 < len(tops) <= _MAX_VALUES else names


def _note_lookalikes(name: str, values: Collection[str], reading: Reading) -> None:
    """A gate on the slice "de" doesn't cover the rows that have "DE"."""
    first: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().removesuffix(".0").rstrip(".")
        if first.setdefault(key, value) != value:
            cause = f'Kept apart in the slice "{name}", though spelled nearly alike:'
            reading.note(cause, "pair", f'"{first[key]}" and "{value}"')


def _label(value: object) -> str | None:
    if value is None or value != value:  # pandas writes NaN for an empty cell.
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict | bytes):
        return None
    label = " ".join(str(value).split()).encode(errors="replace").decode()
    return unicodedata.normalize("NFC", label)
