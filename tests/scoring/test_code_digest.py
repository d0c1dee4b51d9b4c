import subprocess
import sys

import pytest

SOURCE = """
import functools, re
import helpers

PATTERN = re.compile("a+")
WORDS = {"one", "two", "three", "four"}
UNUSED = 1

KEYS = 7

class Weights:
    KEYS = KEYS

    def __init__(self, size):
        self.size = size

    def apply(self):
        return self.size * self.factor() + self.KEYS

    @staticmethod
    def factor():
        return FACTOR

FACTOR = 2
weights = Weights(3)

@functools.cache
def cached(text):
    return len(text) + 4

def make(limit):
    def function(answer, sample, margin=5):
        found = [PATTERN.match(word) for word in WORDS]
        return found, cached(answer), helpers.clean(answer), weights.apply(), limit, function
    return function

function = make(6)
"""
CHANGES = [
    ('"a+"', '"b+"'),
    ('"four"', '"five"'),
    ("FACTOR = 2", "FACTOR = 22"),
    ("Weights(3)", "Weights(33)"),
    ("KEYS = 7", "KEYS = 77"),
    ("+ 4", "+ 44"),
    ("margin=5", "margin=55"),
    ("make(6)", "make(66)"),
    ("strip", "lower"),
]


def digest_of(folder, old="", new="", hash_seed="0"):
    folder.mkdir()
    (folder / "mine.py").write_text(SOURCE.replace(old, new))
    (folder / "helpers.py").write_text("from deeper import clean")
    (folder / "deeper.py").write_text("def clean(text): return text.strip()".replace(old, new))
    script = "import mine, pytest_ocrbench.scoring.user_metrics as c;"
    script += "print(c.code_digest(mine.function))"
    command, environment = [sys.executable, "-c", script], {"PYTHONHASHSEED": hash_seed}
    return subprocess.check_output(command, cwd=folder, env=environment)


@pytest.mark.parametrize("change", CHANGES, ids=[old for old, _ in CHANGES])
def test_whatever_the_function_names_counts(tmp_path, change):
    assert digest_of(tmp_path / "a") != digest_of(tmp_path / "b", *change)


def test_the_folder_the_process_and_unrelated_lines_do_not(tmp_path):
    moved = digest_of(tmp_path / "b", "UNUSED = 1", "\n\nUNUSED = 2", hash_seed="1")
    assert digest_of(tmp_path / "a") == moved


def test_a_function_without_a_file_counts_by_its_code():
    from pytest_ocrbench.scoring.user_metrics import code_digest

    one, same, other = (code_digest(eval(f"lambda a, s: a == {n}")) for n in (1, 1, 2))
    assert one == same != other
