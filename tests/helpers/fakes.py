"""Small data sets and models for driving the plugin. A page's answer is stored in its image."""

import json
import time
from xml.etree import ElementTree

from PIL import Image

GOLD = "the quick brown fox jumps over the lazy dog by the river"
TYPO = GOLD.replace("quick", "quack")
BAD = "tha quack brawn fax jamps avar tha lazy dag by tha ravar"

MODEL = """
import os, time
from pathlib import Path

def log(line):
    with open("calls.log", "a") as stream:
        stream.write(line + "\\n")

def text(image):
    return image.getchannel(0).tobytes().rstrip(b"\\0").decode("utf-8", "surrogatepass")

log(f"load {os.getpid()}")

def read(image, prompt):
    answer = text(image)
    log("read " + ascii(answer))
    if answer == "raise":
        raise RuntimeError("out of ink")
    if answer == "die" and not Path("mended").exists():
        print("about to die")
        os._exit(7)
    while answer == "hang" and not Path("mended").exists():
        time.sleep(0.05)
    return None if answer == "none" else answer

class Batched:
    batch_size = 4

    def __init__(self, suffix=""):
        self.suffix = suffix

    def predict(self, requests):
        assert all(request.draft is None for request in requests)
        log(f"batch {len(requests)}")
        return [read(request.image, request.prompt) + self.suffix for request in requests]
"""


def distinct(count):
    """Give each page an answer, and so an image, of its own."""
    return {f"s{number:02}": f"{GOLD} {number:02}" for number in range(count)}


def draw(path, answer):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("L", (64, 4), answer.encode("utf-8", "surrogatepass").ljust(256, b"\0")).save(
        path
    )


class Site:
    """A user's folder: a set called `pages` with the slice `language`, a model, and thresholds."""

    MODEL = "--ocr-model=python:model:read"
    REPLAY = "--ocr-model=replay:answers.jsonl"
    DATA = "--ocr-data=pages.jsonl"

    def __init__(self, path):
        self.path = path
        (path / "model.py").write_text(MODEL)

    def pages(self, count=6, **answers):
        """Make s00, s01, ...: the even ones Arabic, the odd ones German."""
        rows, replayed = [], []
        for number in range(count):
            name = f"s{number:02}"
            answer = answers.get(name, GOLD)
            draw(self.path / "images" / f"{name}.png", answer or "")
            language = "German" if number % 2 else "Arabic"
            rows.append(
                {"id": name, "image": f"images/{name}.png", "text": GOLD, "language": language}
            )
            if answer is not None:
                replayed.append({"id": name, "prediction": answer})
        for file, lines in (("pages.jsonl", rows), ("answers.jsonl", replayed)):
            (self.path / file).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return self

    def edit(self, name, /, **columns):
        path = self.path / "pages.jsonl"
        rows = map(json.loads, path.read_text().splitlines())
        lines = [json.dumps(row | columns if row["id"] == name else row) for row in rows]
        path.write_text("\n".join(lines))
        return self

    def thresholds(self, text):
        (self.path / "thresholds.toml").write_text(text, encoding="utf-8")
        return self

    def calls(self, kind):
        log = self.path / "calls.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.partition(" ")[2] for line in lines if line.startswith(kind)]


def junit(path):
    """Return a JUnit file's totals, and its test cases by name."""
    suite = ElementTree.parse(path).getroot()[0]
    totals = {key: int(suite.get(key)) for key in ("tests", "failures", "errors", "skipped")}
    return totals, {case.get("name"): case for case in suite.iter("testcase")}


def untimed(stored):
    """Return a part of a run file without its seconds, which no two runs share."""
    if isinstance(stored, dict):
        return {key: untimed(value) for key, value in stored.items() if key != "seconds"}
    return list(map(untimed, stored)) if isinstance(stored, list) else stored


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
