"""What the plugin itself costs: python tests/perf/harness.py [overhead|scale|batching]...

overhead  10,000 replayed pages, beside a bare parametrized pytest file that computes their CER,
          and through evaluate()
scale     10,000 and 100,000 pages, a tenth of them failing
batching  a fake model that takes 0.5 s for a batch of up to 64, without -n and with -n 8
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

BARE = """
import json, pytest
from rapidfuzz.distance import Levenshtein

GOLD = {row["id"]: row["text"] for row in map(json.loads, open("pages.jsonl"))}
ANSWERS = {row["id"]: row["prediction"] for row in map(json.loads, open("answers.jsonl"))}

@pytest.mark.parametrize("name", list(GOLD))
def test_page(name):
    assert Levenshtein.distance(GOLD[name], ANSWERS[name]) / len(GOLD[name]) <= 0.1
"""
THRESHOLDS = """
[pages.sample]
cer = { max = 0.1 }
[pages.aggregate]
cer = { max = 0.1 }
[pages.by.source."*"]
cer = { max = 0.1 }
"""
SLOW_MODEL = """
import time

class Model:
    batch_size = 64

    def predict(self, requests):
        with open("batches.log", "a") as log:
            print(time.time(), file=log)
        time.sleep(0.5)
        return ["a"] * len(requests)
"""
LAST_REPORT = """
import time

def pytest_runtest_logfinish():
    global last
    last = time.time()

def pytest_terminal_summary():
    open("last.log", "w").write(str(last))
"""
EVALUATE = """
from pytest_ocrbench import evaluate

run = evaluate("replay:answers.jsonl", "pages.jsonl")
run.save("run.json")  # as pytest keeps its last run
assert run.verdict == "pass"
"""
REPLAY = ["--ocr-model=replay:answers.jsonl", "--ocr-data=pages.jsonl"]


def make_pages(folder, count, length=2000, failing=0.0, own_images=False):
    """Write pages of words and prices. 2% of an answer's characters are wrong, or 15% to fail."""
    rng = random.Random(0)
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(5000)]
    words += [f"{rng.uniform(0, 100):.2f}" for _ in range(250)]
    Image.new("L", (8, 8)).save(folder / "page.png")
    with (folder / "pages.jsonl").open("w") as pages, (folder / "answers.jsonl").open("w") as out:
        for number in range(count):
            gold = " ".join(rng.choices(words, k=length // 5))[:length]
            answer = list(gold)
            wrong = 0.15 if number % 100 < failing * 100 else 0.02
            for place in rng.sample(range(len(gold)), int(wrong * len(gold))):
                answer[place] = rng.choice(letters)
            name, source = f"p{number:06}", f"s{number % 40}"
            row = {"id": name, "image": "page.png", "text": gold, "source": source}
            if own_images:  # A model is asked about equal images only once.
                row["image"] = f"{name}.png"
                Image.frombytes("L", (8, 8), name.encode().ljust(64)).save(folder / row["image"])
            print(json.dumps(row), file=pages)
            print(json.dumps({"id": name, "prediction": "".join(answer)}), file=out)


def pytest_cost(folder, *arguments, expected=0):
    """Return the CPU seconds and the peak memory, in MB, of a pytest run."""
    unused = ["-pno:hypothesispytest", "-pno:anyio", "-pno:huggingface_hub"]
    return python_cost(folder, "-m", "pytest", *unused, *arguments, expected=expected)


def python_cost(folder, *arguments, expected=0):
    with (folder / "output.txt").open("w") as output:
        command = [sys.executable, *arguments]
        run = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(run.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    assert code == expected, (folder / "output.txt").read_text()[-3000:]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def overhead(folder):
    make_pages(folder, 10_000)
    (folder / "test_bare.py").write_text(BARE)
    (folder / "thresholds.toml").write_text(THRESHOLDS)
    for _ in range(3):
        bare, _ = pytest_cost(folder, "test_bare.py")
        ours, memory = pytest_cost(folder, *REPLAY)
        print(f"bare {bare:.1f} s, ocrbench {ours:.1f} s and {memory:.0f} MB: {ours / bare:.2f}x")
        direct, _ = python_cost(folder, "-c", EVALUATE)
        print(f"evaluate {direct:.1f} s: {direct / ours:.2f}x the plugin")


def scale(folder):
    (folder / "thresholds.toml").write_text(THRESHOLDS)
    for count in (10_000, 100_000):
        make_pages(folder, count, failing=0.1)
        seconds, memory = pytest_cost(folder, *REPLAY, expected=1)
        print(f"{count:,} pages: {seconds / count * 1000:.2f} ms a page, {memory:.0f} MB")


def batching(folder):
    count = 64 * 40
    make_pages(folder, count, length=200, own_images=True)
    (folder / "slow.py").write_text(SLOW_MODEL)
    (folder / "conftest.py").write_text(LAST_REPORT)
    for workers in ("-n0", "-n8"):
        (folder / "batches.log").unlink(missing_ok=True)
        model = "--ocr-model=python:slow:Model"
        pytest_cost(folder, model, "--ocr-data=pages.jsonl", "--ocr-score-only", workers)
        starts = (folder / "batches.log").read_text().split()
        assert len(starts) >= count / 64
        rate = count / (float((folder / "last.log").read_text()) - float(starts[0]))
        print(f"{workers}: {rate:.0f} pages/s from first batch to last report, {rate / 128:.0%}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["overhead", "scale", "batching"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"overhead": overhead, "scale": scale, "batching": batching}[part](Path(scratch))
