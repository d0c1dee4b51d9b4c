"""What tests need from outside the repository, each skipping with its reason where absent."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("OCRBENCH_TEST_DATA", ROOT.parent / "shared" / "data"))


def absent(reason):
    """Skip, except in CI, which installs everything and has the real data."""
    if os.environ.get("OCRBENCH_TEST_EVERYTHING"):
        pytest.fail(reason)
    pytest.skip(reason)


def real_data(name):
    if not (DATA / name).is_dir():
        absent(f"the real data set {name} is not in OCRBENCH_TEST_DATA")
    return DATA / name


def need_program(name):
    return shutil.which(name) or absent(f"{name} is not installed")


def need_module(name, extra):
    if importlib.util.find_spec(name) is None:
        absent(f'the "{extra}" extra is not installed')


def need_tesseract(*languages):
    listing = subprocess.run(
        [need_program("tesseract"), "--list-langs"], capture_output=True, text=True, check=True
    )
    for language in languages:
        if language not in listing.stdout.split():
            absent(f"Tesseract's {language} data is not installed")


def conformance(name):
    text = (ROOT / "tests" / "conformance" / name).read_text(encoding="utf-8")
    if name.endswith(".json"):
        return json.loads(text)
    return [json.loads(line) for line in text.split("\n") if line]


def example(words):
    """Return the one example in the manual that has these words."""
    pages = (page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    blocks = re.findall(r"^```\w*\n(.*?)^```", "".join(pages), re.DOTALL | re.MULTILINE)
    (found,) = (block for block in blocks if words in block)
    return found
