"""The wordings of the grounded tasks: ours, or those of a file in GutenOCR's tasks.csv layout.

GutenOCR's CSV files: its predictions, and the task names that they share with its prompts.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_ocrbench.datasets.tables import CSV_SUFFIXES, read_rows
from pytest_ocrbench.errors import InputError, blaming_the_option
from pytest_ocrbench.files import MEGABYTE, digest, typed_path
from pytest_ocrbench.options import Options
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


# No wording names a unit: the model answers in its own coordinates, which are then converted.
_RECORDS_PROMPT = (
    'Answer with a JSON array of {"text": ..., "bbox": [x1, y1, x2, y2]} objects only.'
)
_BOXES = "Answer with a JSON array of [x1, y1, x2, y2] boxes only."
_PLAIN = "Answer with the text only."
DETECT_LINES = f"Detect every line of text in this image. {_BOXES}"
_BUILT_IN = {
    "text": f"Transcribe this image as plain TEXT, in reading order. {_PLAIN}",
    "text2d": (
        "Transcribe this image as TEXT2D: use spaces and newlines so that each piece of text "
        f"stands where it does on the page. {_PLAIN}"
    ),
    "lines": f"Transcribe and locate every line of text in this image. {_RECORDS_PROMPT}",
    "paragraphs": f"Transcribe and locate every paragraph in this image. {_RECORDS_PROMPT}",
    "latex": f"Locate every formula in this image and transcribe it as LaTeX. {_RECORDS_PROMPT}",
    "detect_lines": DETECT_LINES,
    "detect_paragraphs": f"Detect every paragraph in this image. {_BOXES}",
    "detect_math": f"Detect every math formula in this image. {_BOXES}",
    "find": f'Locate each line of this image that reads "{{text}}". {_BOXES}',
    "region": f"Transcribe the line in the box {{box}} of this image. {_PLAIN}",
    "region_paragraphs": f"Transcribe the paragraph in the box {{box}} of this image. {_PLAIN}",
}
_SLOTS = {"find": "{text}", "region": "{box}", "region_paragraphs": "{box}"}
_SLOT = re.compile(r"\{(image|text|box)\}")


@blaming_the_option()
def choose_wordings(
    options: Options, tasks: Iterable[str]
) -> tuple[Mapping[str, Sequence[str]], str]:
    """Return the wordings of each task, and their label for the signature."""
    if "prompt_file" not in options:
        return {task: [_BUILT_IN[task]] for task in tasks}, f"built-in@{digest(_BUILT_IN)[:8]}"
    path = typed_path(options.text("prompt_file"))
    wordings = defaultdict(list)
    columns = ("task", "input_type", "output_type", "question")
    for place, row in csv_rows(path, columns):
        task = task_of(row["task"], row["output_type"], row["input_type"], place)
        slots = {slot[0] for slot in _SLOT.finditer(row["question"])} - {"{image}"}
        if not row["question"].strip() or slots != {_SLOTS.get(task)} - {None}:
            wanted = f"the slot {_SLOTS[task]}" if task in _SLOTS else "no {text} or {box} slot"
            raise InputError(f'{place}: the task "{task}" needs a question with {wanted}. Mend it.')
        wordings[task].append(row["question"])
    if lacking := [task for task in tasks if task not in wordings]:
        raise options.refuse(
            "prompt_file",
            f"it has no question for {', '.join(lacking)}. Add one, or choose other tasks.",
        )
    return wordings, f"{path.name}@{digest(wordings)[:8]}"


def fill(wording: str, text: str = "", box: Sequence[int] = ()) -> str:
    """Fill the slots in one pass, so that a query which looks like a slot stays as it is."""
    values = {"image": "this image", "text": text, "box": str(list(box))}
    return _SLOT.sub(lambda slot: values[slot[1]], wording)
