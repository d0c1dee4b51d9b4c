"""Judged runs made from given answers, and a browser to open their reports in."""

from contextlib import contextmanager
from dataclasses import replace

from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.gates.verdict import rejudge
from pytest_ocrbench.records import BenchmarkRun, ModelInfo, Prediction, Run
from pytest_ocrbench.scoring.text import Text
from pytest_ocrbench.stats.aggregate import RATES
from pytest_ocrbench.stored.thresholds import Thresholds

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def scored(sample, answer):
    prediction = Prediction(answer) if isinstance(answer, str) else answer
    return Scoring().score(sample, prediction)[0]


def benchmark_of(name, rows, metrics=Text.METRICS):
    """A row is a sample, its answer and perhaps the baseline's answer."""
    return BenchmarkRun(
        name,
        {"scorer": rows[0][0].protocol},
        [*metrics, *RATES],
        {row[0].id: row[0].slices for row in rows},
        len(rows),
        [scored(*row[:2]) for row in rows],
        baseline={row[0].id: scored(row[0], row[2]) for row in rows if row[2:]},
    )


def run_of(*benchmarks, thresholds="", model="new"):
    compared = any(benchmark.baseline for benchmark in benchmarks)
    run = Run(
        ModelInfo(model, "f1"),
        {benchmark.name: replace(benchmark, compared=compared) for benchmark in benchmarks},
        baseline=ModelInfo("old", "f0") if compared else None,
        command="pytest --ocr-model=replay:answers",
    )
    return rejudge(run, Thresholds(text=thresholds), ())


@contextmanager
def chromium(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


def listed(page, count):
    page.wait_for_selector(f"#count:text-matches('^{count} of')")
    return page.locator("#list tbody th").all_inner_texts()


def opened(page, name):
    page.wait_for_selector(f"dialog[open] #sample-id:text-is('{name}')")
