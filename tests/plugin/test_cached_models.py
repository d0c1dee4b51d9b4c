"""A cached answer is reused only for the model that gave it."""

import shutil
import threading
from functools import cache, partial

import pytest
from chat_standin import Standin, completion
from fakes import BAD, GOLD, TYPO
from support import ROOT

from pytest_ocrbench import evaluate
from pytest_ocrbench.models.provenance import source_digest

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
    ("source", "is_known"),
    [
        ("try:\n    import absent\nexcept ImportError:\n    pass", True),
        ("import os.path, numpy\nfrom PIL import Image\nfrom pkg import a", True),
        ("import importlib\nimportlib.import_module('pkg.' + 'a')", False),
        ("import sys\nsys.path.insert(0, 'src')\nimport hidden", False),
        ("def broken(:", False),
    ],
)
def test_code_that_cannot_be_followed_is_unknown(pytester, source, is_known):
    pytester.makepyfile(own=source, **{"pkg/__init__": "", "pkg/a": "from . import b", "pkg/b": ""})
    first = source_digest("own", [str(pytester.path)])
    assert (first is not None) == is_known
    pytester.makepyfile(**{"pkg/b": "x = 1"})
    assert (source_digest("own", [str(pytester.path)]) != first) == ("from pkg" in source)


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


MAKERS = [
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
    assert answered(bench(*words, "--ocr-sample=s00")) == (GOLD, 1)
    source = (site.path / "model.py").read_text()
    (site.path / "model.py").write_text(source + "\nread = lambda image, prompt: ''")
    assert {one["prediction"] for one in bench(*words).samples("pages").values()} == {""}
    (site.path / "model.py").write_text(source)
    assert bench(*words).run["usage"]["loads"] == 0
