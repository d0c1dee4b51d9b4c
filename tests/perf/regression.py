"""How the verdict does over the weeks, and what it costs: python tests/perf/regression.py"""

import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from harness import make_pages
from runs import accepted, judged, run_of
from simulation import Pages, loss_when_stopped, weeks

from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import Prediction, Sample

SETS = 40


def equal():
    """An equal model for 20 weeks."""
    for count, folders, more in [
        (50, 5, {}),
        (200, 5, {}),
        (400, 20, {}),
        (200, 5, {"median": 0.003}),
        (200, 5, {"noise": 0.25}),
        (200, 5, {"looping": 0.01}),
    ]:
        sets = (Pages.make(count, folders, seed, **more) for seed in range(SETS))
        passed = np.array([list(weeks(pages, 20)).count("pass") for pages in sets])
        print(
            f"{count} pages in {folders} slices {more}: {passed.mean():.1f} weeks pass, "
            f"at least 17 in {np.mean(passed >= 17):.0%} of the sets",
            flush=True,
        )


def drift():
    """One slice of five loses 4% a week."""
    for size, median, harder in [
        (40, 0.03, 1),
        (40, 0.03, 10),
        (20, 0.03, 1),
        (20, 0.03, 10),
        (10, 0.03, 1),
        (40, 0.003, 1),
    ]:
        losses = []
        for seed in range(SETS):
            pages = Pages.make(5 * size, 5, seed, median)
            pages.rates = np.minimum(pages.rates * np.where(pages.folders == 0, harder, 1), 0.5)
            losses.append(loss_when_stopped(pages))
        print(
            f"{size} pages, error {median * harder:.1%}: stopped at {np.median(losses):.0%}, "
            f"before 50% in {np.mean(np.array(losses) < 0.5):.0%} of the sets",
            flush=True,
        )


def cost():
    with tempfile.TemporaryDirectory() as scratch:
        make_pages(Path(scratch), 10_000)
        pages, answers = (
            [json.loads(line) for line in Path(scratch, name).read_text().splitlines()]
            for name in ("pages.jsonl", "answers.jsonl")
        )
    samples = [Sample(row["id"], None, row["text"], {"source": row["source"]}) for row in pages]

    score = Scoring().score

    def scored(cut):
        texts = (Prediction(row["prediction"][cut:]) for row in answers)
        return run_of([score(*pair)[0] for pair in zip(samples, texts, strict=True)])

    old = scored(1)
    limits = accepted(old)
    started = time.process_time()
    new = scored(0)
    scoring = time.process_time() - started
    judged(new, limits, old)
    comparing = time.process_time() - started - scoring
    tracemalloc.start()
    judged(new, limits, old)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    print(f"scoring {scoring:.1f} s, comparing {comparing:.1f} s and {peak:.0f} MB: ", end="")
    print(f"{comparing / scoring:.2f}x")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["cost", "equal", "drift"]:
        {"cost": cost, "equal": equal, "drift": drift}[part]()
