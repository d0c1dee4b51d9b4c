"""The wordings of the grounded tasks: ours, or those of a file in GutenOCR's tasks.csv layout."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pytest_ocrbench.errors import InputError, blaming_the_option
from pytest_ocrbench.files import digest, typed_path
from pytest_ocrbench.options import Options
from pytest_ocrbench.suites.grounded.official_csv import csv_rows, task_of

# No wording names a unit: the model answers in its own coordinates, which are then converted.
_RECORDS = 'Answer with a JSON array of {"text": ..., "bbox": [x1, y1, x2, y2]} objects only.'
_BOXES = "Answer with a JSON array of [x1, y1, x2, y2] boxes only."
_PLAIN = "Answer with the text only."
DETECT_LINES = f"Detect every line of text in this image. {_BOXES}"
_BUILT_IN = {
    "text": f"Transcribe this image as plain TEXT, in reading order. {_PLAIN}",
    "text2d": (
        "Transcribe this image as TEXT2D: use spaces and newlines so that each piece of text "
        f"stands where it does on the page. {_PLAIN}"
    ),
    "lines": f"Transcribe and locate every line of text in this image. {_RECORDS}",
    "paragraphs": f"Transcribe and locate every paragraph in this image. {_RECORDS}",
    "latex": f"Locate every formula in this image and transcribe it as LaTeX. {_RECORDS}",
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
