"""A cached answer is reused only for the model that gave it."""

import os
import shutil
import threading
from functools import cache, partial, update_wrapper

import pytest
from chat_standin import Standin, completion
from fakes import BAD, GOLD, TYPO
from support import ROOT

from pytest_ocrbench import evaluate

REVISION = "--ocr-model-option=revision=v1"


def answered(done):
    return done.samples("pages")["s00"]["prediction"], done.run["usage"]["cache_hits"]


def test_an_edit_of_the_function_or_its_helper_is_another_model(bench, site, pytester):
    main = "def read(image, prompt):\n    from lib import words\n    return words.TEXT{}"
    pytester.makepyfile(own=main.format(""), **{"lib/words": "TEXT = 'one'"})
    run = partial(bench, "--ocr-model=python:own:read", site.pages(1).DATA, REVISION)
    assert answered(run()) == ("one", 0)
    pytester.makepyfile(unrelated="x = 1")
    assert answered(run()) == ("one", 1)
    pytester.makepyfile(own=main.format(" * 2"))
    assert answered(run()) == ("oneone", 0)
    pytester.makepyfile(**{"lib/words": "TEXT = 'three'"})
    assert answered(run()) == ("threethree", 0)


@pytest.mark.parametrize(
    ("source", "helper"),
    [
        ("from pkg import *\nT = h.T", "pkg/h"),
        ("import importlib\nT = importlib.import_module('pkg.' + 'h').T", "pkg/h"),
        ("import sys\nsys.path.insert(0, 'vendor')\nfrom tqdm import T", "vendor/tqdm"),
    ],
)
def test_so_is_an_edit_that_no_import_shows(bench, site, pytester, source, helper):
    own = f"{source}\nread = lambda image, prompt: T"
    pytester.makepyfile(own=own, **{"pkg/__init__": "__all__ = ['h']", helper: "T = 'one'"})
    run = partial(bench, "--ocr-model=python:own:read", site.pages(1).DATA, REVISION)
    assert [answered(run()), answered(run())] == [("one", 0), ("one", 1)]
    pytester.makepyfile(**{helper: "T = 'three'"})
    assert answered(run()) == ("three", 0)


def test_so_is_another_value_of_a_variable_that_it_reads(bench, site, pytester, monkeypatch):
    pytester.makepyfile(own="import os\nread = lambda image, prompt: os.environ['OCR_URL']")
    run = partial(bench, "--ocr-model=python:own:read", site.pages(1).DATA, REVISION)
    for value, hits in (("one", 0), ("one", 1), ("two", 0)):
        monkeypatch.setenv("OCR_URL", value)
        assert answered(run()) == live(lambda image, prompt: os.getenv("OCR_URL")) == (value, hits)


def test_an_edit_while_the_run_starts_spoils_no_later_run(bench, site, pytester):
    pytester.makepyfile(own=(good := "read = lambda image, prompt: 'good'"))
    edit = "open('own.py', 'w').write('read = lambda image, prompt: str()')"
    conftest = pytester.makeconftest(f"def pytest_collection_finish():\n    {edit}")
    run = partial(bench, "--ocr-model=python:own:read", site.pages(1).DATA, REVISION)
    assert answered(run()) == ("", 0)
    conftest.unlink()
    pytester.makepyfile(own=good)
    assert answered(run()) == ("good", 0)


def test_another_endpoint_is_another_model(bench, site):
    good, broken = Standin(completion(GOLD)), Standin(completion(BAD))
    run = partial(bench, "--ocr-model=openai:m", site.pages(1).DATA, REVISION)
    found = [answered(run(f"--ocr-endpoint={one.url}")) for one in (good, broken, good)]
    part = run(f"--ocr-endpoint={broken.url}/")
    good.stop(), broken.stop()
    assert [*found, answered(part)] == [(GOLD, 0), (BAD, 0), (GOLD, 1), (BAD, 1)]


def closure(text):
    return lambda image, prompt: text


def boxed(text):
    box = {"texts": [text]}
    return lambda image, prompt: box["texts"][0]


def wrapped(text):
    inner = cache(lambda: text)
    return lambda image, prompt: inner()


class Reader:
    def __init__(self, text):
        self._text = text

    @property
    def text(self):
        return self._text

    def predict(self, requests):
        return [self.text for _ in requests]

    def read(self, image, prompt):
        return self.text


class Forgetful(Reader):
    def __getstate__(self):
        return {}


MAKERS = [
    Forgetful,
    lambda text: update_wrapper(partial(Reader.read, Reader(text)), Reader.read),
    *(closure, boxed, wrapped, Reader),
    lambda text: Reader(text).read,
    lambda text: lambda image, prompt, text=text: text,
    lambda text: partial(Reader.read, Reader(text)),
]


def live(model):
    run = evaluate(model, "pages.jsonl", model_options={"revision": "1"})
    return run.rows()[0]["answer"], run._run.usage["cache_hits"]


@pytest.mark.parametrize("make", MAKERS)
def test_live_models_of_one_source_keep_their_own_answers(site, make):
    site.pages(1)
    assert [live(make(text)) for text in (GOLD, BAD, GOLD)] == [(GOLD, 0), (BAD, 0), (GOLD, 1)]


def test_a_live_model_whose_state_cannot_be_seen_is_not_cached(site):
    site.pages(1)
    model = Reader(GOLD)
    model.engine = threading.Lock()
    assert [live(model), live(model)] == [(GOLD, 0)] * 2
    assert "not cached" in str(evaluate(model, "pages.jsonl", model_options={"revision": "1"}))


def test_an_earlier_releases_answers_go_to_the_first_model_that_asks(bench, site):
    shutil.copytree(ROOT / "tests/stored/format-1-9145b42/cache", site.path / ".ocrbench")
    site.pages(8, s01=BAD, s02=TYPO)
    words = site.MODEL, site.DATA, REVISION, "--ocr-model-option=prompt=Read."
    first = bench(*words, "--ocr-sample=s00")
    assert (answered(first), "an earlier release" in first.output) == ((GOLD, 1), True)
    source = (site.path / "model.py").read_text()
    (site.path / "model.py").write_text(source + "\nread = lambda image, prompt: ''")
    assert {one["prediction"] for one in bench(*words).samples("pages").values()} == {""}
    (site.path / "model.py").write_text(source)
    assert bench(*words).run["usage"]["loads"] == 0
