"""Users' own ground truth, and the benchmarks that third parties declare, scored as text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.datasets import own
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.own.checks import check_pages
from pytest_ocrbench.datasets.own.notes import Notes
from pytest_ocrbench.errors import InputError, OcrbenchError, explain
from pytest_ocrbench.records import ImageRef, Page, Sample
from pytest_ocrbench.scoring.normalize import STEPS
from pytest_ocrbench.scoring.text import Text
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.prompts import READ_ALL, choose_prompt

_OPTIONS = {
    "normalize": f"more steps before scoring: {', '.join(STEPS)}; none drops the default ones",
    "prompt_file": "a file with the prompt; with tasks, wordings in GutenOCR's tasks.csv layout",
    "tasks": "run these grounded tasks on the ground truth's boxes, such as composite or lines",
}


def text_suite(
    read: Callable[[Setup], Dataset],
    about: str,
    options: Mapping[str, str] | None = None,
    prompt: str = READ_ALL,
) -> BenchmarkDefinition:
    """Declare a benchmark that reads whole pages, or with `tasks` runs the grounded tasks."""

    def load(setup: Setup) -> BenchmarkData:
        dataset = read(setup)
        if "tasks" in setup.options:
            benchmark = _grounded(dataset, setup)
        else:
            benchmark = _text(dataset, setup, prompt)
        if (fetch := dataset.fetch) is None:
            return benchmark
        return replace(benchmark, fetch=lambda samples: fetch(s.image for s in samples))

    return BenchmarkDefinition(about, load, Text.METRICS, {**_OPTIONS, **(options or {})})


def text_benchmark(
    load_pages: Callable[[Path | None], Iterable[Page]], about: str = "", prompt: str = READ_ALL
) -> BenchmarkDefinition:
    """Declare a benchmark from a function that gives its pages.

    The function is passed the PATH of `--ocr-data=NAME=PATH`, or None. The benchmark has the
    metrics of the `text` scorer, and the options normalize, prompt_file and tasks.
    """

    def read(setup: Setup) -> Dataset:
        pages = [_usable(page, setup.name) for page in call_loader(load_pages, setup)]
        notes = Notes()
        if not pages:
            raise InputError(f"{setup.name}: its function gave no page. Check its data.")
        check_pages(pages, setup.name, notes)
        return Dataset(pages, notes=notes.lines())

    return text_suite(read, about, prompt=prompt)


def call_loader(load: Callable[[Path | None], Iterable[object]], setup: Setup) -> list[object]:
    try:
        return list(load(setup.data))
    except OcrbenchError:
        raise
    except Exception as error:
        step = f" It was given no path: add --ocr-data={setup.name}=PATH." if not setup.data else ""
        raise InputError(f"{setup.name}: its function failed: {explain(error)}.{step}") from error


def _usable(page: object, benchmark: str) -> Page:
    if not (
        isinstance(page, Page)
        and isinstance(page.image, ImageRef)
        and isinstance(page.id, str)
        and isinstance(page.text, str)
    ):
        raise InputError(
            f"{benchmark}: its function must give Page(id: str, image: ImageRef, text: str), "
            f"but gave {repr(page)[:200]}."
        )
    slices = {name: str(value) for name, value in page.slices.items()}
    return replace(page, image=page.image.absolute(), slices=slices)


def _text(dataset: Dataset, setup: Setup, default_prompt: str) -> BenchmarkData:
    steps = Text(setup.options.text("normalize")).steps
    prompt, label = choose_prompt(setup.options, default_prompt)
    context = {"normalize": ",".join(["none", *steps])} if steps != Text().steps else {}
    samples = [
        Sample(page.id, page.image, page.text, page.slices, context=context, prompt=prompt)
        for page in dataset.pages
    ]
    settings = {"scorer": "text", "normalize": ",".join(steps) or "none", "prompt": label}
    return BenchmarkData(
        samples, Text.METRICS, {**dataset.settings, **settings}, dataset.notes, gaps=dataset.gaps
    )


def _grounded(dataset: Dataset, setup: Setup) -> BenchmarkData:
    from pytest_ocrbench.datasets.own.frames import fit_boxes
    from pytest_ocrbench.suites.grounded.tasks import grounded_benchmark

    if "normalize" in setup.options:
        raise setup.options.refuse("normalize", "the grounded tasks have their own. Drop one.")
    return grounded_benchmark(fit_boxes(dataset), setup)


OWN = text_suite(
    lambda setup: own.read_own(
        setup.data, setup.options, setup.formats, setup.progress, setup.replay
    ),
    "your own images and ground truth",
    own.OPTIONS,
)
