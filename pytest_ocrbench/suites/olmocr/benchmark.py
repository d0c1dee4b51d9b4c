"""olmOCR-Bench (Poznanski et al., arXiv 2502.18443): facts that a page's Markdown must keep."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.errors import listed, missing_extra
from pytest_ocrbench.records import ImageRef, Metric, Sample
from pytest_ocrbench.scoring.checks.scorer import CHECK_FLAGS, CHECKS
from pytest_ocrbench.stats.aggregate import COMMON_METRICS, SAMPLES, rate_of
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.official import Official
from pytest_ocrbench.suites.olmocr import data, formulas, katex
from pytest_ocrbench.suites.prompts import READ_MARKDOWN, choose_prompt

MAX_NEW_TOKENS = 8192
LONGEST_SIDE = 2048
_PROMPT = f"{READ_MARKDOWN} Leave out running headers, footers and page numbers."
_CATEGORIES = (
    *("arxiv_math", "headers_footers", "long_tiny_text", "multi_column", "old_scans"),
    *("old_scans_math", "table_tests", data.BASELINE),
)
_OTHER_METRICS = (CHECKS, SAMPLES, *COMMON_METRICS, *map(rate_of, CHECK_FLAGS))
_TAKEN = {"overall", "count", "collapsed", *(metric.name for metric in _OTHER_METRICS)}


def _metrics(categories: Iterable[str]) -> list[Metric]:
    rates = [Metric(name, True, "share of its tests that pass", pooled=True) for name in categories]
    overall = Metric("overall", True, "mean of the categories' pass rates", terms=rates)
    return [overall, replace(CHECKS, about="share of all the tests that pass"), *rates]


def load(setup: Setup) -> BenchmarkData:
    prompt, label = choose_prompt(setup.options, _PROMPT)
    source = hub.open_source(setup.data, data.REPO, setup.options, setup.progress, data.REVISION)
    layout = data.read_layout(source, _TAKEN)
    with_math = sorted(
        {
            category
            for tests in layout.pages.values()
            for category, rules in tests.items()
            if any(rule["type"] == "math" for rule in rules)
        }
    )
    engine, context, unscored = "none", {}, {}
    if with_math and katex.is_installed():
        formulas.check_engine()
        engine = f"KaTeX {katex.version()}"
    elif with_math:
        why = str(missing_extra("judging the math tests", "math"))
        context, unscored = {"without_math": with_math}, dict.fromkeys(["overall", *with_math], why)

    samples, pdfs = [], {}
    for (pdf, page), tests in layout.pages.items():
        name = data.page_id(pdf, page)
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
    if (count := len(set(pdfs.values()))) != data.PDFS:
        notes.append(
            "Not the whole of olmOCR-Bench, so not comparable with published figures: "
            f"{count:,} PDFs of {data.PDFS:,}."
        )
    if unscored:
        notes.append(f"The math tests of {listed(with_math)} are left out of checks.")
    settings = {**source.settings, "prompt": label, "math": engine}
    metrics = _metrics(layout.categories)
    return BenchmarkData(samples, metrics, settings, notes, fetch=fetch, unscored=unscored)


def read_official(path: Path, setup: Setup) -> Official | None:
    answers = data.read_outputs(path)
    return Official(answers) if answers else None


BENCHMARK = BenchmarkDefinition(
    "olmOCR-Bench: text, order, tables and math of PDF pages, as pass-or-fail tests",
    load,
    _metrics(_CATEGORIES),
    {"prompt_file": "a text file with the prompt", **hub.OPTIONS},
    read_official,
)
