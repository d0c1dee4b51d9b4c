"""GutenOCR's grounded tasks, on its own data or on any that has boxes.

Makes samples of GutenOCR's own predictions files, which hold their questions and their gold.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.benchmarks.base import BenchmarkData, BenchmarkDefinition, Official, Setup
from pytest_ocrbench.benchmarks.grounded import pages as tabme
from pytest_ocrbench.benchmarks.grounded import tasks
from pytest_ocrbench.benchmarks.grounded.official_csv import Row, prediction_files, read_predictions
from pytest_ocrbench.benchmarks.grounded.pages import fit_boxes, read_pages
from pytest_ocrbench.benchmarks.grounded.tasks import METRICS, OPTIONS, grounded_benchmark
from pytest_ocrbench.datasets import hub, own
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import Page, Prediction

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


def load(setup: Setup) -> BenchmarkData:
    return grounded_benchmark(_read(setup), setup)


def read_official(path: Path, setup: Setup) -> Official | None:
    if files := prediction_files(path):
        return read_files(files, _read(setup) if setup.data else None, setup)
    return None


def _read(setup: Setup) -> Dataset:
    options = setup.options
    source = hub.open_source(setup.data, tabme.REPO, options, setup.progress)
    if tabme.is_tabme(table := ParquetSet(source)):
        _refuse_unused(setup, "TABMEpp", "split")
        return tabme.read_tabme(table, options)
    if source.remote:
        raise InputError(
            f"{source}: this is not in TABMEpp's layout (Parquet with doc_id, pg_id, ocr and img). "
            "Download it, and name it with --ocr-data=grounded=PATH."
        )
    if dataset := read_pages(source):
        _refuse_unused(setup, "GutenOCR's pages")
    else:
        # Where `tasks` is set, ground truth with boxes is preferred to plain text.
        with_boxes = replace(options, values={"tasks": "composite", **options.values})
        dataset = fit_boxes(own.read_own(setup.data, with_boxes, setup.formats, setup.progress))
    if "pages" not in options:
        return dataset
    pages = dataset.pages[: options.integer("pages", 0)]
    return replace(dataset, pages=pages, settings={**dataset.settings, "pages": str(len(pages))})


def _refuse_unused(setup: Setup, kind: str, *used: str) -> None:
    for key in own.OPTIONS:
        if key in setup.options and key not in (*used, *hub.OPTIONS):
            raise setup.options.refuse(key, f"this has no meaning for {kind}. Drop the option.")


BENCHMARK = BenchmarkDefinition(
    "GutenOCR's protocol: reading, detection, search and localized reading (default data: TABMEpp)",
    load,
    METRICS,
    {
        **OPTIONS,
        "pages": f"use only the first N pages (default: all here, {tabme.HUB_PAGES} from the hub)",
        **own.OPTIONS,
    },
    read_official,
)
