"""`evaluate` and `read_run`, beside pytest."""

import asyncio
import json
import random
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
from fakes import BAD, GOLD, TYPO, draw, untimed
from support import ROOT, example

from pytest_ocrbench import OcrbenchError, evaluate, metric, read_run

DATA = "pages.jsonl"
GATES = """
[pages.sample]
cer.max = 0.1
known_failures = ["s03"]
[pages.by.language."*"]
cer.max = 0.1
[pages.regression]
cer = { tolerance = 0.01, by = ["language"] }
"""


def read(image, prompt):
    answer = image.getchannel(0).tobytes().rstrip(b"\0").decode()
    if answer == "raise":
        raise RuntimeError("out of ink")
    return answer


@pytest.mark.parametrize(
    ("answers", "limit", "verdict"),
    [
        ({}, None, "pass"),
        ({"s01": TYPO}, None, "fail"),
        ({"s01": BAD, "s02": "raise", "s04": ""}, None, "fail"),
        ({}, 3, "incomplete"),
    ],
    ids=["the same", "a changed snapshot", "bad pages", "a subset"],
)
def test_it_gives_pytests_run(bench, site, pytester, answers, limit, verdict):
    site.pages(s03=BAD).thresholds(GATES)
    command = site.MODEL, site.DATA, "--ocr-name=weekly"
    bench(*command, site.REPLAY, "--snapshot-update", to="old.json")
    site.pages(s03=BAD, **answers)
    drawn = [f"--ocr-limit={limit}"] if limit else []
    theirs = bench(*command, "--ocr-baseline=old.json", *drawn).run
    assert theirs["verdict"] == verdict

    def comparable(run):
        for sample in run["benchmarks"]["pages"]["samples"]:
            sample["error"] = sample["error"] and sample["error"].partition(" (at ")[0]
        return untimed({key: run.get(key) for key in ("reasons", "notes", "gates", "benchmarks")})

    for model in (read, "python:model:read") if limit else (read,):
        run = evaluate(model, DATA, name="weekly", baseline="old.json", limit=limit)
        run.save("ours.json")
        assert (run.verdict, run.reasons) == (verdict, theirs.get("reasons", []))
        ours = json.loads((pytester.path / "ours.json").read_text())
        assert comparable(ours) == comparable(theirs)


def test_the_run_as_figures_rows_and_files(site, pytester):
    site.pages(2, s01=TYPO).edit("s00", flags="a slice")
    length = metric(higher_is_better=True)(lambda answer, sample: len(answer))
    run = evaluate(read, {"set": DATA}, metrics={"length": length}, label="step-4\x1b")
    figures = run.metrics()
    assert (figures["set/cer"], figures["set/language=German/cer"]) == (1 / 112, 1 / 56)
    assert {type(value) for value in figures.values()} == {float}
    expected = {"benchmark": "set", "id": "s00", "language": "Arabic", "slice_flags": "a slice"}
    expected |= {"cer": 0, "length": 56, "outcome": "passed", "flags": "", "answer": GOLD}
    assert run.rows()[0].items() >= expected.items()
    assert "model: step-4\\x1b\n" in str(run)
    assert "signature: " in run.summary(verbose=True)
    assert "signature: " not in run.summary()
    run.save("out/run.json")
    again = read_run(pytester.path / "out/run.json")
    assert (again.metrics(), again.rows(), again.label) == (figures, run.rows(), run.label)
    again.report("report.html")
    assert "step-4" in (pytester.path / "report.html").read_text()
    assert not (pytester.path / ".ocrbench").exists()


def test_a_format_1_run_opens():
    run = read_run(ROOT / "tests/stored/format-1/stored.json")
    assert (run.verdict, run.label, len(run.rows())) == ("pass", "v1", 4)
    assert run.metrics()["pages/cer"] == 13 / 224


def test_the_docs_example(pytester):
    draw(pytester.path / "scans/a.png", "")
    (pytester.path / "scans/a.txt").write_text("TOTAL 9.50")
    exec(example("read_run("), {"__name__": "script"})
    assert read_run("run.json").metrics()["scans/exact_match"] == 1


def test_twice_in_a_process_it_sees_new_data_and_leaves_nothing_behind(site, capfd):
    def others():
        return set(threading.enumerate()), {child.pid for child in psutil.Process().children()}

    before, cers = others(), []
    for answer in (GOLD, BAD):
        site.pages(1, s00=answer)
        for model in (read, "python:model:read", "replay:answers.jsonl"):
            cers.append(evaluate(model, DATA).metrics()["pages/cer"])
    assert cers == [0] * 3 + [12 / 56] * 3
    for thread in others()[0] - before[0]:
        thread.join(10)
    assert others()[0] <= before[0]
    assert others()[1] <= before[1]
    assert capfd.readouterr() == ("", "")


def test_it_runs_inside_an_event_loop_and_off_the_main_thread(site):
    async def cell():
        return evaluate("python:model:read", DATA).verdict

    site.pages(2).thresholds("[pages.sample]\ncer.max = 0")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(asyncio.run, cell()).result() == "pass"


def test_a_live_model_is_cached_only_under_a_revision(site):
    site.pages(1)
    weights = [GOLD]

    def model(image, prompt):
        assert threading.current_thread() is caller
        return weights[0]

    def answer(**more):
        return evaluate(model, DATA, **more).rows()[0]["answer"]

    caller, first = threading.current_thread(), {"model_options": {"revision": "step-1"}}
    assert [answer(), answer(**first)] == [GOLD, GOLD]
    weights[0] = BAD
    assert [answer(), answer(**first), answer(**first, cache=False)] == [BAD] * 3
    assert answer(model_options={"revision": "step-2"}) == BAD


def test_other_functions_do_not_share_the_answers_of_one_revision(site):
    def say(text, image, prompt):
        return text

    def answer(model, **more):
        return evaluate(model, DATA, model_options={"revision": "1"}, **more).rows()[0]["answer"]

    def saying(text):
        return lambda image, prompt: text

    site.pages(1)
    assert answer(lambda image, prompt: "a") == "a"
    assert answer(lambda image, prompt: "b") == "b"
    assert [answer(partial(say, text)) for text in "cd"] == ["c", "d"]
    assert [answer(saying(text), name=text) for text in "ef"] == ["e", "f"]


def test_a_spec_of_an_imported_module_scores_the_weights_that_it_has_now(site, monkeypatch):
    site.pages(1)
    trained = types.SimpleNamespace(read=lambda image, prompt: "trained")
    monkeypatch.setitem(sys.modules, "model", trained)
    assert evaluate("python:model:read", DATA).rows()[0]["answer"] == "trained"


def test_batches_are_full_and_one_bad_page_spoils_none(site):
    distinct = {f"s0{number}": GOLD + " " * number for number in range(7)}
    site.pages(7, **distinct | {"s02": "raise"})
    (site.path / "images/s05.png").write_bytes(b"broken")
    sizes = []

    class Batched:
        batch_size = 4

        def predict(self, requests):
            sizes.append(len(requests))
            return [read(request.image, request.prompt) for request in requests]

    run = evaluate(Batched(), DATA)
    assert [row["id"] for row in run.rows() if row["error"]] == ["s02", "s05"]
    assert (run.verdict, sizes) == ("fail", [4, 1, 1, 1, 1, 2])


def test_ctrl_c_stops_it_and_the_random_state_is_put_back(site):
    def model(image, prompt):
        random.random()
        raise KeyboardInterrupt

    site.pages(2)
    state = random.getstate()
    with pytest.raises(KeyboardInterrupt):
        evaluate(model, DATA)
    assert random.getstate() == state


def test_a_model_that_cannot_load_is_a_failed_run(site):
    site.pages(3)
    run = evaluate("python:absent:read", DATA)
    assert (run.verdict, "No module named 'absent'" in run.reasons[0]) == ("fail", True)

    class Broken:
        def __init__(self):
            raise RuntimeError("no weights")

    run = evaluate(Broken, DATA)
    assert (run.verdict, "no weights" in run.reasons[0]) == ("fail", True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"model": 7}, "can't run a int"),
        ({"model": (1, 2)}, "can't run a tuple"),
        ({"model": "tesserakt"}, 'Did you mean "tesseract"'),
        ({"data": None}, "nothing to run"),
        ({"data": "absent/"}, "absent"),
        ({"data": 7}, "expected a name or path"),
        ({"benchmarks": "dmeo"}, 'Did you mean "demo"'),
        ({"benchmarks": {"mine": len}}, "Give what text_benchmark"),
        ({"thresholds": "absent.toml"}, "absent.toml: can't be read"),
        ({"thresholds": ""}, "thresholds=''"),
        ({"baseline": ""}, "baseline=''"),
        ({"baseline": DATA}, "not valid JSON"),
        ({"limit": 0}, "at least 1"),
        ({"options": {"normalise": "case"}}, 'Did you mean "normalize"'),
        ({"options": "normalize=case"}, "expected a dict"),
        ({"model_options": {"revison": "1"}}, "revison"),
        ({"metrics": {"mine": len}}, "which way is better"),
        ({"endpoints": "http://127.0.0.1:1/v1"}, "not with a model object"),
    ],
)
def test_bad_input_raises_our_error(site, arguments, words):
    site.pages(2)
    with pytest.raises(OcrbenchError, match=words):
        evaluate(**{"model": read, "data": DATA} | arguments)
