"""Whole pytest runs on the transformers and server back ends."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
from backend_support import spec
from chat_standin import Standin, completion, fault, sent_image
from PIL import Image, ImageDraw, ImageFont
from support import absent, need_module

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models.hf import Transformers
from pytest_ocrbench.models.presets import PRESETS

LINES = ["The ferry leaves at noon", "Tickets are sold on board", "Dogs travel free of charge"]
SHORT_PROMPT = "--ocr-model-option=prompt=What does the text say? Copy it exactly."
SMOLVLM = PRESETS["smolvlm-256m"].repo
# A tiny model would answer everything before the second replica has loaded.
WAIT_FOR_BOTH_REPLICAS = """
import glob, os, time
from pytest_ocrbench.models.hf import Transformers

def answer_queue(self, take, real=Transformers.answer_queue):
    open(f"replica-{os.getpid()}", "w").close()
    while len(glob.glob("replica-*")) < 2:
        time.sleep(0.1)
    return real(self, take)

Transformers.answer_queue = answer_queue
"""


def option(**values):
    return [f"--ocr-model-option={key}={value}" for key, value in values.items()]


def write_lines(folder, lines):
    """Each image is a patch wider than the last, so that a stand-in can tell which it got."""
    folder.mkdir()
    for number, line in enumerate(lines):
        image = Image.new("RGB", (28 * (17 + number), 112), "white")
        ImageDraw.Draw(image).text((20, 40), line, "black", ImageFont.load_default(32))
        image.save(folder / f"{number}.png")
        (folder / f"{number}.gt.txt").write_text(line)
    return f"--ocr-data={folder}"


def predictions(finished):
    return [sample["prediction"] for sample in finished.samples("lines").values()]


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, what
        time.sleep(0.1)


@pytest.fixture
def data(pytester):
    pytester.makefile(".toml", thresholds="[lines.aggregate]\ncer = { max = 0.1 }")
    return write_lines(pytester.path / "lines", LINES)


@pytest.fixture
def standin():
    server = Standin(lambda body: completion(LINES[sent_image(body).width // 28 - 17]))
    yield server
    server.stop()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_module("transformers", "transformers")
    from tiny_models import save_tiny

    return save_tiny(tmp_path_factory.mktemp("checkpoint"), seed=1)


def test_a_checkpoint_runs_on_two_replicas_then_from_the_cache_then_from_drafts(
    bench, pytester, monkeypatch, folder
):
    data = write_lines(pytester.path / "lines", [f"Line {number}" for number in range(12)])
    run = ["--ocr-model=qwen2.5-vl-7b", data, *option(weights=folder, max_new_tokens=40)]
    with monkeypatch.context() as patch:
        (pytester.mkdir("site") / "sitecustomize.py").write_text(WAIT_FOR_BOTH_REPLICAS)
        patch.setenv("PYTHONPATH", str(pytester.path / "site"), prepend=os.pathsep)
        first = bench(*run, "-n2", *option(device="cpu,cpu", batch_size=1, timeout=300))
    assert first.run["benchmarks"]["lines"]["scored"] == 12, first.output
    assert first.run["usage"]["loads"] == len(list(pytester.path.glob("replica-*"))) == 2
    assert any("truncated" in sample["flags"] for sample in first.samples("lines").values())

    with monkeypatch.context() as patch:
        without = pytester.mkdir("without")
        for library in ("torch", "transformers"):
            (without / f"{library}.py").write_text("raise SystemExit('imported')")
        patch.setenv("PYTHONPATH", str(without), prepend=os.pathsep)
        cached = bench(*run, apart=True)
    assert predictions(cached) == predictions(first)
    assert cached.run["usage"]["cache_hits"] == 12

    # The same weights under a new name: each answer is asked for again, with the old as its draft.
    (folder / "config.json").write_text((folder / "config.json").read_text() + "\n")
    again = bench(*run, *option(device="cpu"))
    assert predictions(again) == predictions(first)
    assert again.run["usage"]["cache_hits"] == 0
    assert again.run["usage"]["accepted"] > 0.7 * again.run["usage"]["tokens"]


def test_a_preset_keeps_its_prompts_on_a_server(bench, data, standin, workers):
    finished = bench("--ocr-model=churro-3b", f"--ocr-endpoint={standin.url}", data, workers)
    assert (finished.ret, finished.run["verdict"]) == (0, "pass"), finished.output
    assert len(standin.bodies) == len(LINES)
    system, user = standin.bodies[0]["messages"]
    assert standin.bodies[0]["model"] == "stanford-oval/churro-3B"
    assert system["content"] == PRESETS["churro-3b"].options["system"]
    assert len(user["content"]) == 1


def test_a_wrong_key_stops_the_run_and_reaches_no_file(bench, data, standin, pytester, monkeypatch):
    key = "sk-made-up-for-this-test"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    standin.replies = [fault(401, f"Incorrect API key provided: {key}")]
    run = ["--ocr-model=openai:reader", f"--ocr-endpoint={standin.url}", data]
    finished = bench(*run, *option(concurrency=1), "--ocr-report=r.html", "--junitxml=r.xml")
    assert finished.ret != 0
    assert "Check the key in OPENAI_API_KEY" in finished.output
    assert len(standin.bodies) == 1
    for file in filter(os.path.isfile, pytester.path.rglob("*")):
        assert key.encode() not in file.read_bytes(), file


def test_a_run_killed_halfway_loses_no_finished_answer(bench, data, standin, pytester):
    [reply], released = standin.replies, threading.Event()
    standin.replies = [reply, reply, lambda body: released.wait() and reply(body), reply]
    run = ["--ocr-model=openai:reader", f"--ocr-endpoint={standin.url}", data]
    run += option(revision="week-1", concurrency=1)
    process = subprocess.Popen([sys.executable, "-m", "pytest", *run], stdout=subprocess.DEVNULL)
    try:
        wait_for(lambda: len(standin.bodies) == 3, "the third page was never asked for")
        time.sleep(1)  # for the second answer to travel from the host to the cache
    finally:
        process.kill()
        process.wait()
        released.set()
    resumed = bench(*run)
    assert predictions(resumed) == LINES
    assert len(standin.bodies) == 4


@pytest.fixture(scope="module")
def smolvlm():
    need_module("transformers", "transformers")
    try:
        Transformers.identify(spec("hf", SMOLVLM), None)
    except InputError as error:
        absent(str(error))


@pytest.mark.usefixtures("smolvlm")
def test_smolvlm_reads_clean_lines(bench, data):
    finished = bench("--ocr-model=smolvlm-256m", data, SHORT_PROMPT, "-n2")
    assert (finished.ret, finished.run["verdict"]) == (0, "pass"), finished.output
    assert finished.run["usage"]["loads"] == 1
    assert finished.run["usage"]["accepted"] > 0


@pytest.fixture(scope="module")
def transformers_serve(smolvlm, tmp_path_factory):
    """Serve SmolVLM, set to cut an image into no tiles, each of which takes seconds on a CPU."""
    for module in ("fastapi", "uvicorn"):
        need_module(module, "test")
    from transformers import AutoModelForImageTextToText, AutoProcessor

    folder = tmp_path_factory.mktemp("served")
    AutoModelForImageTextToText.from_pretrained(SMOLVLM).save_pretrained(folder)
    AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False).save_pretrained(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder]
    process = subprocess.Popen([*command, "--host=127.0.0.1", f"--port={port}", "--dtype=float32"])

    def listening():
        assert process.poll() is None, "transformers serve ended"
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_for(listening, "transformers serve did not start")
        yield folder, f"--ocr-endpoint=http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def test_transformers_serve_passes_a_gate(bench, data, transformers_serve):
    name, endpoint = transformers_serve
    finished = bench(f"--ocr-model=openai:{name}", endpoint, data, SHORT_PROMPT)
    assert (finished.ret, finished.run["verdict"]) == (0, "pass"), finished.output
    assert set(finished.gates.values()) == {"passed"}
    assert finished.run["usage"]["tokens"] > len(LINES)


def test_transformers_serve_refuses_another_name(bench, data, transformers_serve):
    finished = bench("--ocr-model=openai:./other", transformers_serve[1], data)
    assert finished.ret == 1
    assert 'Check that the server knows the model as "./other"' in finished.output
