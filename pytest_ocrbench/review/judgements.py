"""The questions file and the judgements file, and a run with what its judgements show."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets.tables import read_rows
from pytest_ocrbench.errors import InputError, listed, quoted
from pytest_ocrbench.files import encodable, replacing
from pytest_ocrbench.records import Run
from pytest_ocrbench.review.draw import Choice, Draw, Question, reviewed

_CHOICES = ("a", "b", "same", "neither")
_ID = re.compile(r"(\w+)-([1-9][0-9]{0,9})")

Judged = dict[Draw, dict[int, Choice]]
"""By draw, and by the question's number in it."""


def still_open(judged: Judged, count: int) -> list[Question]:
    """List those of each draw's first so many questions that have no judgement, in order."""
    questions = []
    for draw, choices in judged.items():
        numbers = (number for number in range(min(count, draw.places)) if number not in choices)
        questions += sorted(draw.questions(numbers), key=lambda question: question.number)
    return questions


def write_questions(questions: Sequence[Question], path: Path) -> None:
    with replacing(path) as stream:
        for question in questions:
            stream.write(encodable(json.dumps(question.row, ensure_ascii=False) + "\n").encode())


def with_judgements(run: Run, paths: Sequence[Path], tolerance: float) -> Run:
    """Only these count, and none that the run was judged by before."""
    judged = read_judgements(paths, list(map(Draw, reviewed(run)))) if paths else {}
    if paths and not any(judged.values()):
        raise InputError(f"{listed(map(str, paths))}: it has no judgement. Make some, and save.")
    reviews = {draw.benchmark.name: draw.review(some, tolerance) for draw, some in judged.items()}
    benchmarks = {
        name: replace(one, pairing=replace(one.pairing, review=reviews.get(name)))
        for name, one in run.benchmarks.items()
    }
    return replace(run, benchmarks=benchmarks)


def read_judgements(paths: Sequence[Path], of: Sequence[Draw]) -> Judged:
    """Files may repeat each other, as those of two rounds do. A row without a choice is open."""
    judged: Judged = {draw: {} for draw in of}
    named = {draw.name: draw for draw in of}
    places: dict[tuple[Draw, int], str] = {}
    for path in paths:
        for line, row in read_rows(path, lambda names: {"question", "choice"} <= {*names}):
            try:
                draw, number = _question(row, named)
                if (choice := _choice(row)) is None:
                    continue
                first = places.setdefault((draw, number), f"{path}, {line}")
                if judged[draw].setdefault(number, choice) != choice:
                    raise ValueError(f"{first} judges this question otherwise. Keep one.")
            except ValueError as error:
                raise InputError(f"{path}, {line}: {error}") from None
    return judged


def _question(row: Mapping[str, Any], named: Mapping[str, Draw]) -> tuple[Draw, int]:
    if not (isinstance(typed := row.get("question"), str) and "choice" in row):
        raise ValueError(
            'a judgement needs a "question" and a "choice", but the row has '
            f"{listed(name[:40] for name in row) or 'nothing'}. Give the file that the review "
            "page saved."
        )
    found = _ID.fullmatch(typed.strip().lower())
    if not (found and (draw := named.get(found[1])) and int(found[2]) <= draw.places):
        raise ValueError(
            f"the question {quoted(typed)} is of other runs, or of these in the other order. Give "
            "the OLD and NEW that `ocrbench review` got."
        )
    return draw, int(found[2]) - 1


def _choice(row: Mapping[str, Any]) -> Choice | None:
    if not (choice := str(row["choice"] if row["choice"] is not None else "").strip().lower()):
        return None
    if choice not in _CHOICES:
        raise ValueError(f"the choice is {quoted(choice)}. Give a, b, same or neither.")
    if choice != "neither":
        return Choice(choice)
    if not isinstance(text := row.get("text"), str):
        raise ValueError('with "neither", give what the page says as a "text" in quotes, or "".')
    return Choice(choice, text.strip())
