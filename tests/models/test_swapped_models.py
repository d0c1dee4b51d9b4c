"""Whole runs against a server that answers with another model than the one asked for."""

import pytest
from chat_standin import Standin, completion
from fakes import GOLD

from pytest_ocrbench.stored.cache import Cache


@pytest.fixture
def server():
    standin = Standin(completion(GOLD))
    yield standin
    standin.stop()


@pytest.fixture
def run(bench, site, server):
    site.pages(3, s01="b", s02="c").thresholds("[pages.aggregate]\ncer = { max = 0.1 }")
    model = "--ocr-model=openai:ckpt-400", f"--ocr-endpoint={server.url}"
    options = "--ocr-model-option=revision=1", "--ocr-model-option=concurrency=1"
    return lambda *more: bench(*model, *options, site.DATA, *more)


def cached(site):
    cache = Cache(site.path / ".ocrbench")
    return {path: cache.read(path) for path in cache.folder.glob("predictions/*/*/*.json")}


def test_one_reply_of_another_model_fails_the_run_and_is_not_cached(run, site, server, workers):
    server.replies = [completion(GOLD), completion(GOLD, model="ckpt-4000"), completion(GOLD)]
    swapped = run(workers)
    assert (swapped.ret, swapped.run["verdict"]) == (1, "fail")
    assert '"ckpt-4000" answered in place of "ckpt-400"' in swapped.output
    assert {entry["served"] for entry in cached(site).values()} <= {"ckpt-400"}
    assert run().run["verdict"] == "pass"


def test_cached_answers_of_another_model_are_asked_for_again(run, site, server):
    run()
    path, entry = cached(site).popitem()
    del entry["prompt_tokens"]
    Cache(site.path / ".ocrbench").write(path, entry | {"served": "ckpt-4000"})
    again = run()
    assert (again.run["usage"]["cache_hits"], len(server.bodies)) == (2, 4)
    assert {sample["served"] for sample in again.samples("pages").values()} == {"ckpt-400"}


def test_what_an_alias_let_in_goes_with_the_alias(run, server):
    alias = "--ocr-model-option=served_as=base"
    server.replies = [completion(GOLD, model="base")]
    assert run(alias).run["verdict"] == "pass"
    assert run(alias).run["usage"]["cache_hits"] == 3
    assert run(alias, "-kgate").ret == 0
    assert run("-kgate").ret == 1
    assert run().ret == 1


def test_snapshots_of_two_dates_are_two_models(run, server, workers):
    server.replies = [completion(GOLD, model=f"ckpt-400-{day}") for day in (20261222, 20261229)]
    for mixed in (run(workers), run()):
        assert (mixed.ret, mixed.run["verdict"]) == (1, "fail")
        assert "several models answered: ckpt-400-20261222" in mixed.output
    assert run("--ocr-no-cache").run["verdict"] == "pass"
