"""Makes samples of GutenOCR's own predictions files, which hold their questions and their gold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import Page, Prediction
from pytest_ocrbench.suites.base import BenchmarkData, Setup
from pytest_ocrbench.suites.grounded import tasks
from pytest_ocrbench.suites.grounded.official_csv import Row, read_predictions
from pytest_ocrbench.suites.official import Official

_UNCLIPPED = "Without --ocr-data, boxes are not clipped to the image."


def read_files(files: Sequence[Path], dataset: Dataset | None, setup: Setup) -> Official:
    """The data give each row its page's id, and the size to clip its boxes to."""
    options = setup.options
    rows = [row for file in files for row in read_predictions(file)]
    held = {row.task for row in rows}
    chosen = held.intersection(tasks.choose_tasks(options, held))
    if absent := tasks.named_tasks(options) - held:
        raise options.refuse("tasks", f"{setup.replay} has no row of {listed(sorted(absent))}.")
    rows = [row for row in rows if row.task in chosen]
    unfilled = [row.place for row in rows if "{text}" in row.question]
    asked = [row for row in rows if "{text}" not in row.question]
    if not asked:
        raise InputError(f"{setup.replay}: no row of the chosen tasks can be scored.")

    pages: dict[str, list[Page]] = {}
    for page in dataset.pages if dataset else ():
        pages.setdefault(page.id.rpartition("/")[2], []).append(page)
    samples = []
    answers: dict[str, Prediction] = {}
    places: dict[str, str] = {}
    for row in asked:
        found = _page_of(row, pages, setup) if dataset else None
        name = found.id if found else row.page
        sample = tasks.task_sample(row.task, name, row.index, row.gold, row.question, found)
        if sample.id in places:
            raise InputError(
                f"{row.place}: a second answer to {sample.id}, after {places[sample.id]}. "
                "Replay one model's files at a time."
            )
        samples.append(sample)
        answers[sample.id], places[sample.id] = Prediction(row.answer), row.place

    notes = list(dataset.notes) if dataset else [_UNCLIPPED]
    if unfilled:
        notes.append(
            f"Rows whose question still holds {{text}} are not scored: {listed(unfilled)}."
        )
    own = BenchmarkData(
        samples=samples,
        metrics=tasks.METRICS,
        settings=tasks.scorer_settings(),
        notes=notes,
        left_out=tasks.left_out(chosen),
        gaps=dataset.gaps if dataset else (),
    )
    expected = tasks.ask_pages(dataset.pages, chosen, setup)[0] if dataset else []
    return Official(answers, own, gold="file", expected=expected)


def _page_of(row: Row, pages: Mapping[str, Sequence[Page]], setup: Setup) -> Page:
    match pages.get(row.page, ()):
        case [page]:
            return page
        case []:
            why = "is not in"
        case _:
            why = "is more than once in"
    raise InputError(
        f"{row.place}: the page {row.page} {why} {setup.data}. Give the shard that the CSV was "
        "made from, or leave out --ocr-data."
    )
