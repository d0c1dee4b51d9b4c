"""How well the regression gates judge, and what they cost: python tests/perf/regression.py"""

import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from harness import make_pages
from runs import judged, run_of
from simulation import NOISES, simulate

from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import Prediction, Sample

RULE = '[pages.regression]\ncer = { tolerance = 0.01, by = ["source"] }'


def _show(title, shares):
    print(
        f"{title}: {', '.join(f'{key} {share:.1%}' for key, share in shares.items())}", flush=True
    )


def errors():
    cases = [(noise, 30) for noise in NOISES] + [("normal", 5), ("uneven", 5)]
    for noise, pages in cases:
        for tolerance in (0, 0.01, 0.02) if "collapses" in noise else (0, 0.01):
            shares = simulate(1000, 39, noise, tolerance=tolerance, pages=pages)
            _show(f"no change, 39 slices of {pages}, {noise}, tolerance {tolerance}", shares)


def power():
    for slices, pages, drop, tolerance in [
        (1, 30, 3, 0),
        (1, 30, 3, 0.01),
        (39, 30, 3, 0),
        (39, 30, 3, 0.01),
        (39, 30, 5, 0),
        (39, 10, 3, 0),
        (39, 10, 5, 0),
        (39, 5, 8, 0),
        (3, 5, 4, 0),
        (1, 5, 3, 0),
        (1, 3, 4, 0),
    ]:
        runs = 1000 if slices > 3 else 4000
        shares = simulate(runs, slices, drop=drop, tolerance=tolerance, pages=pages)
        _show(f"{slices} slices of {pages}, {drop} standard errors past {tolerance}", shares)


def cost():
    with tempfile.TemporaryDirectory() as scratch:
        make_pages(Path(scratch), 10_000)
        pages, answers = (
            [json.loads(line) for line in Path(scratch, name).read_text().splitlines()]
            for name in ("pages.jsonl", "answers.jsonl")
        )
    samples = [Sample(row["id"], None, row["text"], {"source": row["source"]}) for row in pages]

    def scored(cut):
        texts = (Prediction(row["prediction"][cut:]) for row in answers)
        return run_of([Scoring().score(*pair)[0] for pair in zip(samples, texts, strict=True)])

    old = scored(1)
    started = time.process_time()
    new = scored(0)
    scoring = time.process_time() - started
    judged(new, RULE, old)
    comparing = time.process_time() - started - scoring
    tracemalloc.start()
    judged(new, RULE, old)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    print(f"scoring {scoring:.1f} s, comparing {comparing:.1f} s and {peak:.0f} MB: ", end="")
    print(f"{comparing / scoring:.2f}x")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["cost", "errors", "power"]:
        {"cost": cost, "errors": errors, "power": power}[part]()
