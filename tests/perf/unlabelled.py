"""Time and peak memory of a week without ground truth: python tests/perf/unlabelled.py [PAGES]

Pages have 2,000 characters and an image each, and every second one is in Arabic letters. The two
runs differ in 0.4% of the characters. Both had a baseline, so each run file has two answers a page.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from harness import pytest_cost, python_cost
from PIL import Image

ALPHABETS = "abcdefghijklmnopqrstuvwxyz", "ابتثجحخدذرزسشصضطظعغفقكلمنه"
COMMAND = "import sys; from pytest_ocrbench.cli import main; sys.exit(main())"
MODEL = """
import json

class Model:
    batch_size = 64

    def __init__(self, answers):
        self.texts = {row["id"]: row["prediction"] for row in map(json.loads, open(answers))}

    def predict(self, requests):
        return [self.texts[one.image.getchannel(0).tobytes().decode().strip()] for one in requests]
"""


def make_pages(folder, count):
    rng = random.Random(0)
    (folder / "model.py").write_text(MODEL)
    words = [
        ["".join(rng.choices(abc, k=rng.randint(2, 9))) for _ in range(5000)] for abc in ALPHABETS
    ]
    with (folder / "old.jsonl").open("w") as old, (folder / "new.jsonl").open("w") as new:
        for number in range(count):
            name = f"s{number % 20}/p{number:06}"
            image = folder / "prod" / f"{name}.png"
            image.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("L", (8, 8), name.encode().ljust(64)).save(image)
            text = " ".join(rng.choices(words[number % 2], k=400))[:2000]
            for answers in (old, new):
                answer = list(text)
                for place in rng.sample(range(len(text)), 4):
                    answer[place] = rng.choice(ALPHABETS[number % 2])
                print(json.dumps({"id": name, "prediction": "".join(answer)}), file=answers)


def week(folder):
    def pytest(answers, *more, expected=0):
        model = "--ocr-model=python:model:Model", f"--ocr-model-option=answers={answers}"
        words = *model, "--ocr-data=prod", "--ocr-option=truth=none"
        return pytest_cost(folder, *words, *more, expected=expected)

    def ocrbench(*words, expected=0):
        return python_cost(folder, "-c", COMMAND, *words, expected=expected)

    runs = "baseline.json", "new.json"
    yield "first run, accepted", pytest("old.jsonl", "--ocr-accept")
    yield "second run", pytest("old.jsonl", expected=1)
    yield "accept", ocrbench("accept")
    yield "next run", pytest("new.jsonl", "--ocr-json=new.json", expected=1)
    yield "report", ocrbench("report", "new.json", "-o", "report.html")
    yield "review", ocrbench("review", *runs, "--questions=asked.jsonl", "--no-crops")
    rows = map(json.loads, (folder / "asked.jsonl").read_text().splitlines())
    judged = (json.dumps({"question": row["question"], "choice": "a"}) for row in rows)
    (folder / "judged.jsonl").write_text("\n".join(judged))
    yield "compare", ocrbench("compare", *runs, "--judgements=judged.jsonl", "--tolerance=0.01")
    yield "pick", ocrbench("pick", *runs, "-o", "todo")
    yield "next run, with a report", pytest("new.jsonl", "--ocr-report=report.html", expected=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_pages(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50_000)
        for step, (seconds, memory) in week(Path(scratch)):
            print(f"{step}: {seconds:.0f} s, {memory:.0f} MB", flush=True)
