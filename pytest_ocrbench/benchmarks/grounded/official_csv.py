"""GutenOCR's CSV files: the wordings of its tasks.csv, and its predictions."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pytest_ocrbench.benchmarks.grounded.scorer import RECORDS, TEXTS
from pytest_ocrbench.datasets.formats import read_start
from pytest_ocrbench.datasets.tables import CSV_SUFFIXES, read_rows
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE
from pytest_ocrbench.scoring.layout import as_records, as_spans

SLOT = re.compile(r"\{(image|text|box)\}")

_SLOTS = {"find": "{text}", "region": "{box}", "region_paragraphs": "{box}"}
_QUESTION = ("filename", "task_type", "output_type", "question_idx", "question")
_COLUMNS = (*_QUESTION, "expected_answer", "predicted_answer")
_GOLD_LIMIT = 4 * MEGABYTE
_TASKS = {
    ("reading", "text"): "text",
    ("reading", "text2d"): "text2d",
    ("reading", "lines box"): "lines",
    ("reading", "paragraphs box"): "paragraphs",
    ("reading", "latex box"): "latex",
    ("detection", "box"): "detect_lines",
    ("conditional_detection", "box"): "find",
    ("localized_reading", "lines"): "region",
    ("localized_reading", "paragraphs"): "region_paragraphs",
}


class Row(NamedTuple):
    """A question with its gold and the model's answer."""

    place: str
    page: str
    task: str
    number: int
    question: str
    gold: Any
    answer: str


def read_wordings(path: Path) -> dict[str, list[str]]:
    wordings: dict[str, list[str]] = {}
    for place, row in _rows(path, ("task", "input_type", "output_type", "question")):
        task = _task_of(row["task"], row["output_type"], row["input_type"], place)
        slots = {slot[0] for slot in SLOT.finditer(row["question"])} - {"{image}"}
        if not row["question"].strip() or slots != {_SLOTS.get(task)} - {None}:
            wanted = f"the slot {_SLOTS[task]}" if task in _SLOTS else "no {text} or {box} slot"
            raise InputError(f'{place}: the task "{task}" needs a question with {wanted}. Mend it.')
        wordings.setdefault(task, []).append(row["question"])
    return wordings


def read_predictions(path: Path) -> list[Row]:
    """Return no row for any other kind of file."""
    is_csv = path.suffix.lower() in CSV_SUFFIXES and path.is_file()
    if not (is_csv and "predicted_answer" in read_start(path).lower()):
        return []
    rows = []
    for place, cells in _rows(path, _COLUMNS):
        task = _task_of(cells["task_type"], cells["output_type"], cells["question"], place)
        if not (index := re.fullmatch(r"\s*(\d{1,6})(\.0)?\s*", cells["question_idx"])):
            raise InputError(f"{place}: question_idx is not a whole number. Mend it there.")
        page = PurePosixPath(cells["filename"].strip()).name.removesuffix(".json")
        gold, answer = _gold(task, cells["expected_answer"], place), cells["predicted_answer"]
        rows.append(Row(place, page, task, int(index[1]), cells["question"], gold, answer))
    if not rows:
        raise InputError(f"{path}: there is no row under the header. Check that the file is whole.")
    return rows


def _rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the place and the cells of each row, which must have all of `columns`."""
    expected = f"a CSV file with GutenOCR's columns: {', '.join(columns)}"
    if path.suffix.lower() not in CSV_SUFFIXES:
        raise InputError(f"{path}: expected {expected}.")
    for line, cells in read_rows(path, lambda names: columns[0] in names):
        if missing := [column for column in columns if column not in cells]:
            raise InputError(
                f"{path}, {line}: no cell for {', '.join(missing)}. Check that the file is whole, "
                f"and {expected}."
            )
        yield f"{path}, {line}", cells


def _task_of(family: str, output: str, about: str, place: str) -> str:
    """Name one of our tasks. `about`, an input type or a question, says what to detect."""
    task = _TASKS.get((family.strip().lower(), " ".join(re.findall(r"\w+", output.lower()))))
    if task is None:
        known = "; ".join(f"{family} with {output}" for family, output in _TASKS)
        raise InputError(f'{place}: no task is "{family}" with "{output}". Expected: {known}.')
    if task == "detect_lines" and "paragraph" in about.lower():
        return "detect_paragraphs"
    if task == "detect_lines" and re.search("math|latex", about.lower()):
        return "detect_math"
    return task


def _gold(task: str, cell: str, place: str) -> Any:
    if task.startswith("region"):
        # The official code asks about a made-up box on a blank page, and expects "[]".
        return "" if cell == "[]" else cell
    if task in TEXTS:
        return cell
    if not cell and task in RECORDS:  # The official code writes this for some blank pages.
        return []
    try:
        if len(cell) > _GOLD_LIMIT:
            raise ValueError(f"over {_GOLD_LIMIT // MEGABYTE} MB")
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(cell.strip())
        if not isinstance(items, list):
            raise ValueError("not a list")
        if task in RECORDS:
            return as_records(as_spans(items))
        return [list(span.box) for span in as_spans({"text": "", "bbox": box} for box in items)]
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{place}: expected_answer is not a list of boxes or records ({error}). Mend it there."
        ) from None
