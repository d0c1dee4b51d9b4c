"""How large a run is said to be, and how long. The clock is a fake one."""

import itertools
import os
import random
import re
from concurrent.futures import Future

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench import evaluate
from pytest_ocrbench.inference import forecast
from pytest_ocrbench.inference.forecast import Forecast, Notice, duration
from pytest_ocrbench.plugin.terminal import Progress
from pytest_ocrbench.records import Prediction, Sample


def seconds_in(text):
    units = {"s": 1, "min": 60, "h": 3600}
    found = re.findall(r"([\d,]+) (s|min|h)\b", text)
    return sum(int(number.replace(",", "")) * units[unit] for number, unit in found)


class Simulation:
    def __init__(self, monkeypatch, **lengths):
        self.now, self.said = 0.0, []
        monkeypatch.setattr(forecast, "monotonic", lambda: self.now)
        self.forecast = Forecast(lambda line: self.said.append((self.now, line)))
        self.forecast.expect(
            {
                name: [Sample(str(n), None, "x" * length) for n, length in enumerate(some)]
                for name, some in lengths.items()
            }
        )

    def answer(self, name, number, after=0.0, **fields):
        self.now += after
        future = Future()
        future.set_result(Prediction(**fields))
        self.forecast.heard(name, str(number), future)

    def ratios(self):
        """Give each estimate over the time that was really left, until the last minutes."""
        early = [(self.now - then, line) for then, line in self.said if self.now - then > 300]
        return {line: seconds_in(line) / left for left, line in early}


def test_neither_loading_nor_the_cache_counts_towards_the_pace(monkeypatch):
    run = Simulation(monkeypatch, pages=[1000] * 5000)
    for number in range(2000):
        run.answer("pages", number, cached=True)
    run.now += 900
    for number in range(2000, 5000):
        run.answer("pages", number, after=3)
    assert [line for _, line in run.said[:2]] == [
        "2,009 of 5,000 samples answered (2,000 from the cache); very roughly 2 h 30 min left",
        "2,029 of 5,000 samples answered (2,000 from the cache); about 2 h 30 min left",
    ]
    assert len(run.said) < 20


@pytest.mark.parametrize("seed", range(5))
def test_short_pages_that_come_first_in_batches_do_not_mislead(monkeypatch, seed):
    lengths = sorted(random.Random(seed).choices(range(20, 8000), k=1600))
    run = Simulation(monkeypatch, pages=lengths)
    for start in range(0, len(lengths), 16):
        run.now += sum(0.3 + length / 1000 for length in lengths[start : start + 16])
        for number in range(start, start + 16):
            run.answer("pages", number)
    ratios = run.ratios()
    assert all(0.5 < ratio < 2 for ratio in ratios.values()), ratios
    assert all(0.75 < ratio < 1.25 for line, ratio in list(ratios.items())[3:]), ratios
    assert len(ratios) > 5


def test_a_benchmark_gets_its_own_pace_and_is_a_rough_guess_until_then(monkeypatch):
    run = Simulation(monkeypatch, quick=[100] * 1000, slow=[100] * 1000)
    for name, seconds in (("quick", 0.5), ("slow", 10)):
        for number in range(1000):
            run.answer(name, number, after=seconds)
    assert all("very roughly" in line for then, line in run.said if then <= 500)
    sure = [ratio for line, ratio in run.ratios().items() if "about" in line]
    assert sure == pytest.approx([1] * len(sure), abs=0.15)
    assert sure


@pytest.mark.parametrize(("count", "fields"), [(30, {}), (1000, {"error": "the host died"})])
def test_a_short_run_or_one_of_errors_gets_no_estimate(monkeypatch, count, fields):
    run = Simulation(monkeypatch, pages=[100] * count)
    for number in range(count):
        run.answer("pages", number, after=1, **fields)
    assert run.said == []


@given(st.floats(30, 1e7))
def test_a_duration_is_short_and_near_the_truth(seconds):
    text = duration(seconds)
    assert re.fullmatch(r"[1-5]0 s|[1-5]?\d min|[\d,]+ h|\d h [1-5]0 min", text)
    assert 0.66 < seconds_in(text) / seconds < 1.34


@pytest.fixture
def a_minute_an_answer(monkeypatch):
    monkeypatch.setattr(forecast, "monotonic", itertools.count(0, 60).__next__)


@pytest.mark.usefixtures("a_minute_an_answer")
def test_a_log_has_the_size_before_the_tests_and_then_the_time(bench, site, workers, monkeypatch):
    lines = []
    monkeypatch.setattr(Progress, "_write", lambda self, text: lines.append(text.lstrip("\n")))
    site.pages(12, **{f"s{number:02}": f"page {number}" for number in range(12)})
    bench(site.MODEL, site.DATA, "--ocr-benchmark=demo", "-k", "pages or (clean and 01)", workers)
    assert "ocrbench: 13 samples to run (demo 1, pages 12)\n" in lines
    assert any(
        re.fullmatch(r"ocrbench: \d of 13 samples answered; .* min left\n", x) for x in lines
    )


def test_the_size_reaches_a_quiet_log(bench, site):
    site.pages(3)
    done = bench(site.REPLAY, site.DATA, "-q", apart=True)
    assert "ocrbench: 3 samples to run (pages 3)" in done.result.outlines


@pytest.mark.usefixtures("a_minute_an_answer")
def test_evaluate_tells_its_progress_function_of_a_live_model(site):
    lines = []
    site.pages(12, **{f"s{number:02}": f"page {number}" for number in range(12)})
    evaluate(lambda image, prompt: "", "pages.jsonl", progress=lines.append)
    assert lines[:2] == [
        "12 samples to run (pages 12)",
        "3 of 12 samples answered; about 9 min left",
    ]


@pytest.mark.usefixtures("a_minute_an_answer")
def test_a_live_models_cached_samples_are_not_work_to_come(site):
    def run(**more):
        arguments = {"model_options": {"revision": "1"}, "cache": "kept", **more}
        evaluate(lambda image, prompt: "", "pages.jsonl", **arguments)

    lines = []
    site.pages(12, **{f"s{number:02}": f"page {number}" for number in range(12)})
    run()
    site.pages(12, **{f"s{n:02}": f"{'new' if n < 5 else 'page'} {n}" for n in range(12)})
    run(progress=lines.append)
    assert lines[1] == "10 of 12 samples answered (7 from the cache); about 2 min left"


def test_a_notice_stays_whole_in_a_terminal(monkeypatch, capfd):
    monkeypatch.setattr(os, "isatty", lambda descriptor: True)
    progress = Progress(0)
    progress.show(Notice("long " * 50 + "\x1b[31m"))
    progress.close()
    written = capfd.readouterr().out
    assert written.endswith("\n")
    assert (written.count("long"), "\x1b[31m" in written) == (50, False)
