"""Small synthetic benchmarks that need no download."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pytest_ocrbench import datasets
from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.benchmarks.own import page_benchmark
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.own import read_own
from pytest_ocrbench.errors import OptionError
from pytest_ocrbench.options import Options
from pytest_ocrbench.scoring.markdown import MARKDOWN_METRICS

# Stored run files hold the images' paths, so the pages must stay in this folder.
MANIFEST = Path(datasets.__file__).parent / "demo_pages" / "pages.jsonl"
DOCUMENTS = Path(__file__).parent / "documents"

# The pages are easy: RapidOCR and Tesseract stay well within these.
_LIMITS = """
[demo.sample]
cer = { max = 0.20 }

[demo.aggregate]
cer = { max = 0.03 }
loop_rate = { max = 0 }

[demo.by.condition."*"]
cer = { max = 0.05 }
"""
_COMPOSITE_LIMITS = """
[demo.aggregate]
composite = { min = 0.95 }
loop_rate = { max = 0 }
"""
# Tesseract and RapidOCR write no Markdown, so they get about 0.5 and miss these.
_MARKDOWN_LIMITS = """
[demo-markdown.sample]
document = { min = 0.70 }

[demo-markdown.aggregate]
document = { min = 0.85 }
teds = { min = 0.90 }
formulas = { min = 0.70 }
loop_rate = { max = 0 }
"""


def demo_dataset() -> Dataset:
    return Dataset(read_own(MANIFEST, Options({"slice_columns": "condition"})).pages)


def _built_in(read: Callable[[], Dataset], setup: Setup) -> Dataset:
    if setup.data is not None:
        raise OptionError(
            f'"{setup.name}" is the built-in benchmark, which has its own pages. '
            f"Give yours another name: --ocr-data=NAME={setup.data}"
        )
    return read()


BENCHMARK = page_benchmark(
    partial(_built_in, demo_dataset),
    "13 synthetic English pages: clean, blurred, skewed and two-column",
    limits=lambda options: _COMPOSITE_LIMITS if "tasks" in options else _LIMITS,
)
IN_MARKDOWN = page_benchmark(
    partial(_built_in, lambda: read_own(DOCUMENTS, Options())),
    "4 synthetic pages with headings, tables and formulas",
    metrics=MARKDOWN_METRICS,
    limits=lambda options: _MARKDOWN_LIMITS,
)
