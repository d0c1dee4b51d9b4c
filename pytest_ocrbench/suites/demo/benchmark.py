"""Small synthetic benchmarks that need no download."""

from __future__ import annotations

from pathlib import Path

from pytest_ocrbench import datasets
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.own import read_own
from pytest_ocrbench.errors import OptionError
from pytest_ocrbench.options import Options
from pytest_ocrbench.scoring.markdown.metrics import MARKDOWN_METRICS
from pytest_ocrbench.suites.base import Setup
from pytest_ocrbench.suites.own.benchmark import text_suite

# Stored run files hold the images' paths, so the pages must stay in this folder.
MANIFEST = Path(datasets.__file__).parent / "demo_pages" / "pages.jsonl"
DOCUMENTS = Path(__file__).parent / "documents"


def demo_dataset() -> Dataset:
    return Dataset(read_own(MANIFEST, Options({"slice_columns": "condition"})).pages)


def _refuse_data(setup: Setup) -> None:
    if setup.data is not None:
        raise OptionError(
            f'"{setup.name}" is the built-in benchmark, which has its own pages. '
            f"Give yours another name: --ocr-data=NAME={setup.data}"
        )


def _read(setup: Setup) -> Dataset:
    _refuse_data(setup)
    return demo_dataset()


def _read_documents(setup: Setup) -> Dataset:
    _refuse_data(setup)
    return read_own(DOCUMENTS, Options())


BENCHMARK = text_suite(_read, "13 synthetic English pages: clean, blurred, skewed and two-column")
IN_MARKDOWN = text_suite(
    _read_documents,
    "4 synthetic pages with headings, tables and formulas",
    metrics=MARKDOWN_METRICS,
)
