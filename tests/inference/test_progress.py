"""How far a run is said to be, and how long the rest should take. The clock is a fake one."""

import itertools
import os
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench import evaluate
from pytest_ocrbench.inference import progress
from pytest_ocrbench.inference.progress import Progress, duration
from pytest_ocrbench.plugin import progress_bar
from pytest_ocrbench.plugin.progress_bar import ProgressBar
from pytest_ocrbench.records import Prediction, Sample


def seconds_in(text):
    units = {"s": 1, "min": 60, "h": 3600}
    found = re.findall(r"([\d,]+) (s|min|h)\b", text)
    return sum(int(number.replace(",", "")) * units[unit] for number, unit in found)


class Simulation:
    def __init__(self, monkeypatch, lengths):
        self.now, self.said = 0.0, []
        monkeypatch.setattr(progress, "monotonic", lambda: self.now)
        self._progress = Progress(lambda line: self.said.append((self.now, line)))
        samples = [Sample(str(n), None, "x" * length) for n, length in enumerate(lengths)]
        self._progress.expect(samples)
        self._samples = iter(samples)

    def answer(self, count, after=0.0, **fields):
        self.now += after
        for sample in itertools.islice(self._samples, count):
            self._progress.count(sample, Prediction(**fields))
        self._progress.show_count()

    def ratios(self):
        """Give each estimate over the time that was really left, until the last minutes."""
        early = [(self.now - then, line) for then, line in self.said if self.now - then > 300]
        return [seconds_in(line) / left for left, line in early if "left" in line]


def test_neither_loading_nor_the_cache_counts_towards_the_pace(monkeypatch):
    run = Simulation(monkeypatch, [1000] * 5000)
    run.answer(2000, cached=True)
    run.now += 900
    for _ in range(3000):
        run.answer(1, after=3)
    assert run.said[2][1] == (
        "2,007 of 5,000 samples answered (2,000 from the cache); about 2 h 30 min left"
    )
    assert run.ratios() == pytest.approx([1] * len(run.ratios()), abs=0.1)
    assert 20 < len(run.said) < 40


def test_short_pages_that_come_first_in_batches_do_not_mislead(monkeypatch):
    lengths = sorted(random.Random(0).choices(range(20, 8000), k=1600))
    run = Simulation(monkeypatch, lengths)
    for start in range(0, len(lengths), 16):
        run.answer(16, after=sum(0.3 + length / 1000 for length in lengths[start : start + 16]))
    ratios = run.ratios()
    assert all(0.5 < ratio < 2 for ratio in ratios), ratios
    assert all(0.75 < ratio < 1.25 for ratio in ratios[3:]), ratios
    assert len(ratios) > 5


@pytest.mark.parametrize(("count", "fields"), [(9, {}), (1000, {"error": "the host died"})])
def test_a_short_run_or_one_of_errors_gets_no_estimate(monkeypatch, count, fields):
    run = Simulation(monkeypatch, [100] * count)
    for _ in range(count):
        run.answer(1, after=1, **fields)
    assert run.said
    assert not [line for _, line in run.said if "left" in line]


@given(st.floats(30, 1e7))
def test_a_duration_is_short_and_near_the_truth(seconds):
    text = duration(seconds)
    assert re.fullmatch(r"[1-5]0 s|[1-5]?\d min|[\d,]+ h( [1-5]0 min)?", text)
    assert 0.66 < seconds_in(text) / seconds < 1.34


@pytest.fixture
def fast_clock(monkeypatch):
    clock = itertools.count(0, 1000)
    for module in (progress, progress_bar):
        monkeypatch.setattr(module, "monotonic", clock.__next__)


@pytest.mark.usefixtures("fast_clock")
def test_a_quiet_log_has_the_size_and_then_plain_lines_of_status(bench, site, capfd):
    site.pages(3, s01="one", s02="two")
    bench(site.MODEL, site.DATA, "--ocr-benchmark=demo", "-qk", "pages or (clean and 01)")
    lines = [line for line in capfd.readouterr().out.splitlines() if line.startswith("ocrbench: ")]
    assert lines[0] == "ocrbench: 4 samples to run (demo 1, pages 3)"
    assert any("loading" in line for line in lines)
    assert "\x1b" not in "".join(lines)


@pytest.mark.usefixtures("fast_clock")
def test_evaluate_tells_of_the_time_left_and_of_cached_samples(site):
    def run(new):
        lines = []
        site.pages(12, **{f"s{n:02}": f"{'new' if n < new else 'page'} {n}" for n in range(12)})
        options = {"model_options": {"revision": "1"}, "progress": lines.append}
        evaluate(lambda image, prompt: "", "pages.jsonl", **options)
        return lines

    assert run(0)[0] == "12 samples to run (pages 12)"
    last = run(5)[-1]
    assert re.fullmatch(r"11 of 12 samples answered \(7 from the cache\); about .* left", last)


@pytest.mark.usefixtures("fast_clock")
def test_a_terminal_gets_a_bar_of_one_line_and_whole_notices(monkeypatch, capfd):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(os, "isatty", lambda descriptor: True)
    monkeypatch.setattr(os, "get_terminal_size", lambda descriptor: os.terminal_size((60, 20)))
    bar, hostile = ProgressBar(0), "[/bold] \x1b[2J\n" + "long " * 50
    bar.expect([sample := Sample("a", None, ""), sample])
    bar.count(sample, Prediction())
    bar.status(hostile)
    drawn = re.sub(r"\x1b(\[[\d;]*[mJ]|[DM78])|\r\n", "", capfd.readouterr().out)
    assert re.fullmatch(r"━+.*\[/bold\] \\x1b\[2J long.*…", drawn)
    assert len(drawn) < 60
    bar.notice(hostile)
    bar.close()
    written = capfd.readouterr().out
    assert written.startswith("\r\x1b[Jocrbench: ")
    assert (written.count("long"), written.count("\n"), "\x1b[2J" in written) == (50, 1, False)
