"""GutenOCR's CSV files: its predictions, and the task names that they share with its prompts."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_ocrbench.datasets.tables import CSV_SUFFIXES, read_rows
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE
from pytest_ocrbench.scoring.layout import as_records, as_spans

_COLUMNS = (
    "filename",
    "task_type",
    "output_type",
    "question_idx",
    "question",
    "expected_answer",
    "predicted_answer",
)
_GOLD_LIMIT = 4 * MEGABYTE
_RECORDS = ("lines", "paragraphs", "latex")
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


@dataclass(frozen=True)
class Row:
    """A question with its gold and the model's answer."""

    place: str
    page: str
    task: str
    index: int
    question: str
    gold: Any
    answer: str


def csv_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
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


def task_of(family: str, output: str, about: str, place: str) -> str:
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


def prediction_files(path: Path) -> list[Path]:
    """Return `path`, or the files in it, if they are GutenOCR's predictions."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in CSV_SUFFIXES and _is_official(file)]


def read_predictions(path: Path) -> list[Row]:
    rows = []
    for place, cells in csv_rows(path, _COLUMNS):
        task = task_of(cells["task_type"], cells["output_type"], cells["question"], place)
        if not re.fullmatch(r"\s*\d{1,6}(\.0)?\s*", cells["question_idx"]):
            raise InputError(f"{place}: question_idx is not a whole number. Mend it there.")
        rows.append(
            Row(
                place=place,
                page=PurePosixPath(cells["filename"].strip()).name.removesuffix(".json"),
                task=task,
                index=int(float(cells["question_idx"])),
                question=cells["question"],
                gold=_gold(task, cells["expected_answer"], place),
                answer=cells["predicted_answer"],
            )
        )
    if not rows:
        raise InputError(f"{path}: there is no row under the header. Check that the file is whole.")
    return rows


def _is_official(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            # Without its zero bytes, UTF-16 shows the column name too.
            return b"predicted_answer" in stream.read(4096).replace(b"\0", b"").lower()
    except OSError:
        return False


def _gold(task: str, cell: str, place: str) -> Any:
    if task.startswith("region"):
        # The official code asks about a made-up box on a blank page, and expects "[]".
        return "" if cell == "[]" else cell
    if task in ("text", "text2d"):
        return cell
    if not cell and task in _RECORDS:  # The official code writes this for some blank pages.
        return []
    try:
        if len(cell) > _GOLD_LIMIT:
            raise ValueError(f"over {_GOLD_LIMIT // MEGABYTE} MB")
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(cell.strip())
        if not isinstance(items, list):
            raise ValueError("not a list")
        if task in _RECORDS:
            return as_records(as_spans(items))
        return [list(span.box) for span in as_spans({"text": "", "bbox": box} for box in items)]
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{place}: expected_answer is not a list of boxes or records ({error}). Mend it there."
        ) from None
