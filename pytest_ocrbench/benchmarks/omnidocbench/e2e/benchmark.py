"""OmniDocBench v1.5 end to end: a model writes each whole page as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from pytest_ocrbench.benchmarks.base import (
    READ_MARKDOWN,
    BenchmarkData,
    BenchmarkDefinition,
    Official,
    Setup,
    choose_prompt,
)
from pytest_ocrbench.benchmarks.omnidocbench import data
from pytest_ocrbench.benchmarks.omnidocbench.data import open_copy, wants_cdm
from pytest_ocrbench.benchmarks.omnidocbench.e2e.scorer import CDM, TEDS, TEXT_EDIT, WholePage
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.formats.text import read_verbatim
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import ImageRef, Metric, Prediction, Sample

MAX_NEW_TOKENS = 16384
OVERALL = Metric(
    "overall",
    True,
    "mean of 1 - text_edit, table_teds and formula_cdm",
    terms=(TEXT_EDIT, TEDS, CDM),
)
METRICS = (OVERALL, *WholePage.METRICS)


def load(setup: Setup) -> BenchmarkData:
    prompt, label = choose_prompt(setup.options, READ_MARKDOWN)
    languages = setup.options.choices("language", [*data.LANGUAGES, "all"], ["all"])
    with_cdm = wants_cdm(setup, (OVERALL.name, CDM.name))
    if with_cdm:
        from pytest_ocrbench.benchmarks.omnidocbench.cdm import check_tool_chain

        check_tool_chain()
    copy = open_copy(setup)
    samples = [
        Sample(
            id=page.id,
            image=ImageRef(copy.image(page)),
            gold=page.annotation,
            slices={**page.slices, **dict.fromkeys(page.issues, "yes")},
            protocol="omnidocbench-page",
            context={"cdm": with_cdm},
            prompt=prompt,
            max_new_tokens=MAX_NEW_TOKENS,
            form="markdown",
        )
        for page in copy.pages
        if "all" in languages or page.slices["language"] in languages
    ]
    if not samples:
        raise setup.options.refuse("language", "no page is in that language. Try all.")
    notes = copy.notes()
    if not with_cdm:
        notes.append("There is no overall without CDM, which needs TeX: --ocr-option=cdm=on.")
    libraries = [f"pylatexenc {version('pylatexenc')}", *["CDM"] * with_cdm]
    settings = {
        **copy.source.settings,
        "language": ",".join(languages),
        "prompt": label,
        "libraries": ", ".join(libraries),
    }
    return BenchmarkData(samples, METRICS, settings, notes, fetch=copy.fetch)


def read_official(path: Path, setup: Setup) -> Official | None:
    if not path.is_dir():
        return None
    answers = {}
    for page in open_copy(setup).pages:
        if file := _first_file(path, _names(page.image)):
            try:
                answers[page.id] = Prediction(read_verbatim(file))
            except InputError as error:
                answers[page.id] = Prediction(error=str(error))
    return Official(answers) if answers else None


def _names(image: str) -> Sequence[str]:
    """Return the names that the toolkit tries for an image's answer, and then the sample's id."""
    stem = image[:-4]
    without_pdf = stem.replace(".pdf", "")
    ours = image.rpartition(".")[0]
    return f"{stem}.md", f"{without_pdf}.mmd", f"{without_pdf}.md", f"{image}.md", f"{ours}.md"


def _first_file(folder: Path, names: Iterable[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


BENCHMARK = BenchmarkDefinition(
    "OmniDocBench v1.5 end to end: text, tables, formulas and reading order of whole pages",
    load,
    METRICS,
    {
        "language": f"pages to keep: any of {', '.join(data.LANGUAGES)}, or all (the default)",
        "cdm": "on: compute CDM and overall, which need TeX (default: when a limit names either)",
        "prompt_file": "a text file with the prompt",
        **hub.OPTIONS,
    },
    read_official,
)
