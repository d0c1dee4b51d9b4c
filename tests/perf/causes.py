"""How the time for a page's causes and failure text grows from 100,000 characters to 1,000,000.

python tests/perf/causes.py [CASE ...]

A ratio of 10 is linear. The exact distance, which any scorer pays, is quadratic and takes longest.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from triage_texts import ARABIC, CHINESE, PROSE, book, misread

from pytest_ocrbench.diagnosis.causes import diagnose
from pytest_ocrbench.report.failure import compact_diff
from pytest_ocrbench.scoring.edits import char_edits


def looping(gold):
    return misread(gold[: len(gold) // 2], 0.02) + " and so on" * (len(gold) // 10)


CASES = {
    "2%": (PROSE, lambda gold: misread(gold, 0.02)),
    "15%": (PROSE, lambda gold: misread(gold, 0.15)),
    "arabic": (ARABIC, lambda gold: misread(gold, 0.05)),
    "chinese": (CHINESE, lambda gold: misread(gold, 0.05)),
    "loop": (PROSE, looping),
    "unrelated": (PROSE, lambda gold: book(len(gold), seed=1)),
}


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def measure(name, length):
    """Return the CPU seconds of the distance, the causes and the failure text, and the flags."""
    script, spoil = CASES[name]
    gold = book(length, script)
    answer = spoil(gold)
    distance, _ = timed(char_edits, gold, answer)
    causes, found = timed(diagnose, gold, answer, False)
    text, _ = timed(compact_diff, gold, answer)
    return distance, causes, text, found.flags


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        _, small_causes, small_text, _ = measure(name, 100_000)
        distance, causes, text, flags = measure(name, 1_000_000)
        print(
            f"{name}: distance {distance:.1f} s; "
            f"causes {causes:.1f} s, {causes / small_causes:.0f} times a tenth's, "
            f"{causes / distance:.2f} times the distance; "
            f"failure text {text:.1f} s, {text / small_text:.0f} times a tenth's; flags {flags}",
            flush=True,
        )
