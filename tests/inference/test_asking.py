"""The metrics seconds and tokens."""

import shutil
import time

import pytest
from fakes import GOLD, distinct
from support import ROOT

from pytest_ocrbench import evaluate
from pytest_ocrbench.datasets.answers import read_answers

COUNTING = f"""
from pytest_ocrbench import Prediction

def read(image, prompt, tokens):
    return Prediction({GOLD!r}, tokens=int(tokens), seconds=int(tokens) / 10)
"""


def test_costs_are_gated_and_a_cached_or_replayed_answer_keeps_them(bench, site, pytester):
    pytester.makepyfile(own=COUNTING)
    site.pages(8).thresholds(
        "[pages.aggregate]\ncer.max = 0\nseconds.max = 2\n[pages.regression]\ntokens.tolerance = 3"
    )

    def run(tokens, *more, to="run.json"):
        options = f"--ocr-model-option=tokens={tokens}", "--ocr-model-option=revision=v1"
        return bench("--ocr-model=python:own:read", site.DATA, *options, *more, to=to)

    def costs(done):
        return [done.run["benchmarks"]["pages"]["aggregate"][key] for key in ("tokens", "seconds")]

    assert costs(run(20, to="old.json")) == [20, 2]
    cached = run(20, "--ocr-baseline=old.json")
    assert (cached.run["usage"]["cache_hits"], cached.run["verdict"]) == (8, "pass")
    assert costs(cached) == costs(bench("--ocr-model=replay:old.json", site.DATA)) == [20, 2]
    dearer = run(30, "--ocr-baseline=old.json")
    failed = [gate for gate, outcome in dearer.gates.items() if outcome == "failed"]
    assert failed == ["pages.aggregate.seconds", "pages.regression.tokens"]


@pytest.mark.parametrize(
    ("second", "verdict"), [("0,5", "pass"), ("2.5", "fail"), ("", "incomplete")]
)
def test_a_table_of_answers_may_have_costs(bench, site, pytester, second, verdict):
    site.pages(2).thresholds("[pages.sample]\ncer.max = 0\nseconds.max = 2")
    table = f"id;prediction;Seconds\ns00;{GOLD};1\ns01;{GOLD};{second}\n"
    (pytester.path / "answers.csv").write_text(table)
    assert bench("--ocr-model=replay:answers.csv", site.DATA).run["verdict"] == verdict


@pytest.mark.parametrize("cell", ["1200", "1200.0", '"1,200"', "1.200", "1 200", "1.2E+03"])
def test_tokens_as_spreadsheets_write_them(tmp_path, cell):
    (tmp_path / "answers.csv").write_text(f"id,prediction,tokens\na,text,{cell}\n")
    assert read_answers(tmp_path / "answers.csv", ["a"])["a"].tokens == 1200


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1\u202f234,50", "1'234.5", "１２３４．５"])
def test_seconds_as_spreadsheets_write_them(tmp_path, cell):
    table = f"id;prediction;seconds\nslow;text;{cell}\nquick;text;1,250\n"
    (tmp_path / "answers.csv").write_text(table)
    answers = read_answers(tmp_path / "answers.csv", ["slow", "quick"])
    assert (answers["slow"].seconds, answers["quick"].seconds) == (1234.5, 1.25)


def test_stored_times_of_whole_batches_are_not_compared_with_a_pages_share(bench, site):
    shutil.copy(ROOT / "tests/stored/format-1/stored.json", site.path)
    site.pages(4).thresholds(
        "[pages.aggregate]\ncer.max = 0\n[pages.regression]\nseconds.tolerance = 9"
    )
    done = bench(site.MODEL, site.DATA, "--ocr-baseline=stored.json")
    assert done.gates["pages.regression.seconds"] == "inconclusive"
    assert done.run["verdict"] == "incomplete"


def test_the_pages_of_a_batch_share_its_time(site, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    class Batched:
        batch_size = 4

        def predict(self, requests):
            clock[0] += 8
            return ["text"] * len(requests)

    site.pages(4, **distinct(4))
    assert [row["seconds"] for row in evaluate(Batched(), "pages.jsonl").rows()] == [2, 2, 2, 2]
