"""TEDS against the apted library, and runaway answers: python tests/perf/documents.py"""

import json
import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from apted import APTED, Config
from rapidfuzz.distance import Levenshtein

from pytest_ocrbench import score
from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import Prediction, Sample

CASES = Path(__file__).parents[1] / "conformance" / "omnidocbench-page.jsonl"
RULES = [
    {"id": "cell", "type": "table", "cell": "x", "top_heading": "y", "left_heading": "x"},
    {"id": "math", "type": "math", "math": "x^2+1"},
    {"id": "order", "type": "order", "before": "the grey heron", "after": "a pond", "max_diffs": 2},
]


def html(rows):
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    return f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>"


RUNAWAYS = {
    "100,000 cells in HTML": lambda: html([["x"] * 10] * 10_000),
    "100,000 cells never closed": lambda: "<table>" + "<tr><td>x<td>x" * 50_000 + "</table>",
    "100,000 cells in pipes": lambda: "".join(f"|{n}|x|x|x|x|\n" for n in range(20_000)),
    "100,000 cells in one row": lambda: "|a|b|\n|-|-|\n" + "|x" * 100_000 + "|\n",
    "a formula 10,000 deep": lambda: "$$" + r"\frac{1}{" * 10_000 + "x" + "}" * 10_000 + "$$",
}


def tables(rng, cells):
    """Return a gold of ten columns, and an answer with two rows lost and a tenth misread."""
    gold = [[str(rng.randrange(100_000)) for _ in range(10)] for _ in range(cells // 10)]
    answer = [[cell[1:] + "7" if rng.random() < 0.1 else cell for cell in row] for row in gold]
    del answer[5:7], answer[9][3]
    return gold, answer


class Costs(Config):
    """For trees of [label, text, children], with the same quick edit distance as ours."""

    def __init__(self, with_text):
        self.with_text = with_text

    def rename(self, a, b):
        if a[0] != b[0]:
            return 1
        return Levenshtein.normalized_distance(a[1], b[1]) if self.with_text else 0

    def children(self, node):
        return node[2]


def by_apted(*sides):
    size = max(len(rows) + sum(map(len, rows)) for rows in sides)
    trees = [
        ["table", "", [["tr", "", [["td", cell, []] for cell in row]] for row in rows]]
        for rows in sides
    ]
    return [1 - APTED(*trees, Costs(text)).compute_edit_distance() / size for text in (True, False)]


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def ours(gold, answer):
    """This includes parsing the HTML, which apted is spared."""
    return list(score("teds", html(answer), html(gold)).values())


def speedup(rng):
    gold, answer = tables(rng, 500)
    (values, seconds), (theirs, slow) = timed(ours, gold, answer), timed(by_apted, gold, answer)
    assert all(abs(a - b) < 1e-9 for a, b in zip(values, theirs, strict=True))
    print(f"500 cells: {seconds:.3f} s, apted {slow:.1f} s, {slow / seconds:.0f} times as fast")
    return slow / seconds


def runaway(protocol, name):
    """Score in a process of its own, so that the peak of memory is this answer's."""
    page = json.loads(CASES.read_text("utf-8").splitlines()[0])["gold"]
    golds = {
        "markdown-page": html(tables(random.Random(0), 500)[0]) + "\n\n$$x^2+1$$",
        "omnidocbench-page": page,
        "olmocr-page": {"tests": RULES},
    }
    sample = Sample("page", None, golds[protocol], protocol=protocol)
    Scoring().score(sample, Prediction("|a|b|\n|-|-|\n|c|d|\n\n$$x+2$$"))  # For the imports.
    (result, _), seconds = timed(Scoring().score, sample, Prediction(RUNAWAYS[name]()))
    assert result.prediction.error is None
    metric, value = next(iter(result.scores.items()))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{protocol}, {name}: {metric} {value:.3f}, {seconds:.1f} s, {megabytes:.0f} MB"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for protocol in ("markdown-page", "omnidocbench-page", "olmocr-page"):
            for name in RUNAWAYS:
                print(pool.submit(runaway, protocol, name).result())
    rng = random.Random(0)
    ours(*tables(rng, 200))  # For the imports.
    least = min(speedup(rng) for _ in range(3))
    print(f"2,000 cells: {timed(ours, *tables(rng, 2000))[1]:.2f} s")
    sys.exit(least < 50)
