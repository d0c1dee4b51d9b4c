"""The slices that a manifest's columns and the images' folders give."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from pytest_ocrbench.datasets.delimited import column_name
from pytest_ocrbench.datasets.own.names import FOLDER
from pytest_ocrbench.datasets.own.reading import Reading
from pytest_ocrbench.options import Options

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
