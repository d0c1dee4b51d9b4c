"""GutenOCR's grounded tasks, on its own data or on any that has boxes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.datasets import hub, own
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.grounded import tabme
from pytest_ocrbench.suites.grounded.frames import fit_boxes
from pytest_ocrbench.suites.grounded.official_csv import prediction_files
from pytest_ocrbench.suites.grounded.pages import read_pages
from pytest_ocrbench.suites.grounded.replay import read_files
from pytest_ocrbench.suites.grounded.tasks import METRICS, OPTIONS, grounded_benchmark
from pytest_ocrbench.suites.official import Official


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
