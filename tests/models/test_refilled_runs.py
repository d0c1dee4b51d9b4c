"""Whole runs on a model that refills its batch, in a host and in the caller's process."""

import itertools
import json
import re
import runpy

import pytest
from backend_support import noise
from decoding_support import generate
from support import need_module

from pytest_ocrbench import evaluate
from pytest_ocrbench.inference import progress
from pytest_ocrbench.models.base import Request

COUNT_PROMPTS = """
from pytest_ocrbench.models.hf.decoder import Loop

def read_prompt(self, row, real=Loop._read_prompt):
    before = self._reading
    real(self, row)
    with open("prompts.log", "a") as log:
        log.write("shared\\n" if self._reading is before else "read\\n")

Loop._read_prompt = read_prompt
"""
FORGET_THE_OFFSET = """
from pytest_ocrbench.models.hf.decoder import Passes

def prefill(self, inputs, real=Passes.prefill):
    keys, _, logits = real(self, inputs)
    return keys, 0, logits

Passes.prefill = prefill
"""
BENCHMARK = """
import json
from pathlib import Path
from pytest_ocrbench import ImageRef, Sample, scored_benchmark

def samples(_):
    for row in json.loads(Path("questions.json").read_text()):
        yield Sample(row["id"], ImageRef(row["image"]), "x", prompt=row.get("prompt", ""))

def pytest_ocrbench_benchmarks():
    return {"pages": scored_benchmark(samples, "text")}
"""
PROMPTS = ("Read the title.", "Read the total.", "Read the date.")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_module("transformers", "transformers")
    from tiny_models import save_tiny

    return save_tiny(tmp_path_factory.mktemp("checkpoint"), seed=3)


@pytest.fixture
def questions(pytester, folder):
    """Write three questions about each of 8 pages, question by question. Give their answers."""
    rows, requests = [], []
    for number, prompt in enumerate(PROMPTS):
        for page in range(8):
            image = noise(120, 90, page)
            image.save(pytester.path / f"{page}.png")
            rows.append({"id": f"q{number}p{page}", "image": f"{page}.png", "prompt": prompt})
            requests.append(Request(image, prompt, max_new_tokens=40))
    (pytester.path / "broken.png").write_bytes(b"not an image")
    noise(900, 2).save(pytester.path / "thin.png")
    faulty = [{"id": f"q1{name}", "image": f"{name}.png"} for name in ("broken", "thin")]
    (pytester.path / "questions.json").write_text(json.dumps([*rows[:9], *faulty, *rows[9:]]))
    pytester.makeconftest(BENCHMARK)
    return {row["id"]: got[0] for row, got in zip(rows, generate(folder, requests), strict=True)}


def in_the_host(pytester, monkeypatch, code):
    site = pytester.mkdir("site")
    guarded = f"import sys\nif 'inference.host' in ' '.join(sys.orig_argv):\n    exec({code!r})"
    (site / "sitecustomize.py").write_text(guarded)
    monkeypatch.setenv("PYTHONPATH", str(site))


def run(bench, folder, *more):
    options = [f"--ocr-model-option={o}" for o in ("max_new_tokens=40", "device=cpu")]
    return bench(f"--ocr-model=hf:{folder}", "--ocr-benchmark=pages", *options, *more)


def test_a_host_reads_each_page_once_and_keeps_its_rows_full(
    bench, pytester, monkeypatch, folder, questions, workers
):
    in_the_host(pytester, monkeypatch, COUNT_PROMPTS)
    done = run(bench, folder, "--ocr-model-option=draft=off", workers)
    samples = done.samples("pages")
    assert "damaged" in samples.pop("q1broken")["error"]
    assert "aspect ratio" in samples.pop("q1thin")["error"]
    assert {name: sample["prediction"] for name, sample in samples.items()} == questions
    assert (pytester.path / "prompts.log").read_text().split() == ["read", "shared", "shared"] * 8
    assert done.run["usage"]["sent"] == sum(one["tokens"] for one in samples.values()) - 8
    assert re.search(r"batches \d+% full", done.output)


def test_a_mismatch_at_load_is_said_and_generate_answers(
    bench, pytester, monkeypatch, folder, questions, workers
):
    in_the_host(pytester, monkeypatch, FORGET_THE_OFFSET)
    done = run(bench, folder, workers)
    assert {name: done.samples("pages")[name]["prediction"] for name in questions} == questions
    [note] = [note for note in done.run["notes"] if "own forward pass" in note]
    assert note[:60] in done.output


@pytest.fixture
def pair(folder):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    return AutoModelForImageTextToText.from_pretrained(folder), AutoProcessor.from_pretrained(
        folder
    )


def live_rows(pair, **more):
    benchmarks = runpy.run_path("conftest.py")["pytest_ocrbench_benchmarks"]()
    options = {"max_new_tokens": 40, "batch_size": 3}
    return evaluate(pair, benchmarks=benchmarks, model_options=options, **more).rows()


def test_a_live_pair_refills_too(pair, questions):
    images = []
    pair[0].base_model.visual.register_forward_hook(lambda *_: images.append(1))
    assert {row["id"]: row["answer"] for row in live_rows(pair) if not row["error"]} == questions
    assert len(images) == 2 + 8  # Twice for the check at load.


def test_a_live_pair_tells_the_time_left_while_it_works(pair, questions, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", itertools.count(0, 60).__next__)
    images, read_by_then = [], []
    pair[0].base_model.visual.register_forward_hook(lambda *_: images.append(1))
    live_rows(pair, progress=lambda line: "left" in line and read_by_then.append(len(images)))
    assert read_by_then[0] < len(images)


def test_a_page_that_breaks_the_model_is_the_only_error(pair, questions):
    model, processor = pair
    fatal = processor.image_processor(noise(120, 90, 5), return_tensors="pt")["pixel_values"]

    def fail(_, arguments):
        if arguments[0].equal(fatal):
            raise ValueError("out of ink")

    model.base_model.visual.register_forward_pre_hook(fail)
    rows = live_rows(pair)
    spared = {name: text for name, text in questions.items() if not name.endswith("p5")}
    assert {row["id"]: row["answer"] for row in rows if not row["error"]} == spared
    assert sum("out of ink" in (row["error"] or "") for row in rows) == 3
