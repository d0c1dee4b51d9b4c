"""olmOCR-Bench (Poznanski et al., arXiv 2502.18443): facts that a page's Markdown must keep.

olmOCR-Bench's folder of test files and PDFs, and its folders of predictions.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_ocrbench import extras
from pytest_ocrbench.benchmarks.base import (
    READ_MARKDOWN,
    BenchmarkData,
    BenchmarkDefinition,
    Official,
    Setup,
    choose_prompt,
)
from pytest_ocrbench.benchmarks.check_files import read_checks
from pytest_ocrbench.benchmarks.olmocr import katex
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.formats.text import read_verbatim
from pytest_ocrbench.datasets.source import DataFiles, LocalCopy
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import ImageRef, Metric, Prediction, Sample
from pytest_ocrbench.scoring.checks.scorer import CHECK_FLAGS, CHECKS
from pytest_ocrbench.stats.aggregate import COMMON_METRICS, SAMPLES, rate_of

REPO = "allenai/olmOCR-bench"
REVISION = "54a96a6fb6a2bd3b297e59869491db4d3625b711"
PDFS = 1403
BASELINE = "baseline"
"""The category of the tests that are generated, for each PDF without a baseline test."""

_OUTPUT = re.compile(r"(?P<pdf>.+)_pg(?P<page>\d{1,6})_repeat(?P<repeat>\d{1,6})\.md")

Tests = dict[str, list[Mapping[str, Any]]]
"""A page's tests, by category."""


@dataclass(frozen=True)
class Layout:
    pdf_folder: str
    pages: Mapping[tuple[str, int], Tests]
    """By the PDF's path below `pdf_folder`, and the page's number."""
    categories: Mapping[str, str]
    """The file of each category, by the name of its metric."""


def page_id(pdf: str, page: int) -> str:
    stem = pdf[:-4] if pdf.lower().endswith(".pdf") else pdf
    return stem if page == 1 else f"{stem}/{page}"


def read_layout(source: DataFiles, taken: Collection[str]) -> Layout:
    """`taken` are the names that a category's metric can't have."""
    top = _top(source)
    folder = f"{top}pdfs/"
    below = (name.removeprefix(folder) for name in source.files() if name.startswith(folder))
    pdfs = dict.fromkeys(name for name in below if name.lower().endswith(".pdf"))
    files = [
        name for name in source.files() if re.fullmatch(rf"{re.escape(top)}[^/]+\.jsonl", name)
    ]
    if not files:
        raise InputError(f"{source}: there is no .jsonl file of tests beside {folder}. Add them.")

    pages: dict[tuple[str, int], Tests] = {}
    categories: dict[str, str] = {}
    has_baseline, ids = set(), Counter[str]()
    for file, path in zip(files, source.download(files), strict=True):
        category = _metric_name(posixpath.basename(file), {*taken, *categories, BASELINE})
        categories[category] = posixpath.basename(file)
        for check in read_checks(path):
            if check.file not in pdfs:
                raise InputError(f"{check.place}: {folder} has no {check.file}. Restore that file.")
            rule = dict(check.rule)
            ids[rule["id"]] += 1
            if ids[rule["id"]] > 1:  # Another file has it too.
                rule["id"] = f"{category}/{rule['id']}"
            tests = pages.setdefault((check.file, check.page or 1), {})
            tests.setdefault(category, []).append(rule)
            if rule["type"] == "baseline":
                has_baseline.add(check.file)
    for pdf in pdfs:
        if pdf not in has_baseline:
            categories[BASELINE] = "the generated baseline tests"
            generated = {"id": f"{pdf}_baseline", "type": "baseline"}
            pages.setdefault((pdf, 1), {})[BASELINE] = [generated]
    return Layout(folder, dict(sorted(pages.items())), categories)


def _top(source: DataFiles) -> str:
    """Return the folder that holds pdfs/, such as "bench_data/"."""
    found = (re.match(r"((?:[^/]+/)*?)pdfs/.*\.pdf$", name, re.I) for name in source.files())
    tops = sorted({one[1] for one in found if one})
    if len(tops) == 1 or "" in tops:
        return tops[0]
    what = f"it has several: {listed(tops)}" if tops else "it has none"
    raise InputError(
        f"{source}: olmOCR-Bench is a folder with .jsonl files and pdfs/ in it, but {what}. "
        "Name that folder, or give your own pages another name: --ocr-data=NAME=PATH."
    )


def _metric_name(file: str, taken: Collection[str]) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", file.removesuffix(".jsonl").lower()).strip("_") or "tests"
    while name in taken:
        name += "_tests"
    return name


def read_outputs(folder: Path) -> dict[str, Prediction]:
    """Return the answers in an official folder of predictions, by sample id."""
    repeats: dict[str, list[tuple[int, str]]] = {}
    for name in LocalCopy(folder).files() if folder.is_dir() else ():
        if found := _OUTPUT.fullmatch(name):
            sample = page_id(f"{found['pdf']}.pdf", int(found["page"]))
            repeats.setdefault(sample, []).append((int(found["repeat"]), name))
    answers = {}
    for sample, files in repeats.items():
        try:
            first, *others = (read_verbatim(folder / name) for _, name in sorted(files))
            answers[sample] = Prediction(first, repeats=tuple(others))
        except InputError as error:
            answers[sample] = Prediction(error=str(error))
    return answers


MAX_NEW_TOKENS = 8192
LONGEST_SIDE = 2048
_PROMPT = f"{READ_MARKDOWN} Leave out running headers, footers and page numbers."
_CATEGORIES = (
    *("arxiv_math", "headers_footers", "long_tiny_text", "multi_column", "old_scans"),
    *("old_scans_math", "table_tests", BASELINE),
)
_OTHER_METRICS = (CHECKS, SAMPLES, *COMMON_METRICS, *map(rate_of, CHECK_FLAGS))
_TAKEN = {"overall", "count", "collapsed", *(metric.name for metric in _OTHER_METRICS)}


def _metrics(categories: Iterable[str]) -> list[Metric]:
    rates = [Metric(name, True, "share of its tests that pass", pooled=True) for name in categories]
    overall = Metric("overall", True, "mean of the categories' pass rates", terms=rates)
    return [overall, replace(CHECKS, about="share of all the tests that pass"), *rates]


def load(setup: Setup) -> BenchmarkData:
    prompt, label = choose_prompt(setup.options, _PROMPT)
    source = hub.open_source(setup.data, REPO, setup.options, setup.progress, REVISION)
    layout = read_layout(source, _TAKEN)
    with_math = sorted(
        {
            category
            for tests in layout.pages.values()
            for category, rules in tests.items()
            if any(rule["type"] == "math" for rule in rules)
        }
    )
    engine, context, unscored = "none", {}, {}
    if with_math and extras.is_installed("math"):
        katex.check_engine()
        engine = f"KaTeX {katex.version()}"
    elif with_math:
        why = str(extras.MissingExtraError({katex.NEEDS_MATH: "math"}))
        context, unscored = {"without_math": with_math}, dict.fromkeys(["overall", *with_math], why)

    samples, pdfs = [], {}
    for (pdf, page), tests in layout.pages.items():
        name = page_id(pdf, page)
        pdfs[name] = layout.pdf_folder + pdf
        image = ImageRef(str(source.path(pdfs[name])), page=page - 1, max_side=LONGEST_SIDE)
        sample = Sample(
            id=name,
            image=image,
            gold=tests,
            slices={"category": next(iter(tests))},
            protocol="olmocr-page",
            context=context,
            prompt=prompt,
            max_new_tokens=MAX_NEW_TOKENS,
            form="markdown-body",
        )
        samples.append(sample)

    def fetch(needed: Sequence[Sample]) -> None:
        source.download(sorted({pdfs[sample.id] for sample in needed}))

    notes = []
    if (count := len(set(pdfs.values()))) != PDFS:
        notes.append(
            "Not the whole of olmOCR-Bench, so not comparable with published figures: "
            f"{count:,} PDFs of {PDFS:,}."
        )
    if unscored:
        notes.append(f"The math tests of {listed(with_math)} are left out of checks.")
    settings = {**source.settings, "prompt": label, "math": engine}
    metrics = _metrics(layout.categories)
    return BenchmarkData(samples, metrics, settings, notes, fetch=fetch, unscored=unscored)


def read_official(path: Path, setup: Setup) -> Official | None:
    answers = read_outputs(path)
    return Official(answers) if answers else None


BENCHMARK = BenchmarkDefinition(
    "olmOCR-Bench: text, order, tables and math of PDF pages, as pass-or-fail tests",
    load,
    _metrics(_CATEGORIES),
    {"prompt_file": "a text file with the prompt", **hub.OPTIONS},
    read_official,
)
