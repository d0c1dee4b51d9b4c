"""How often a review errs, and what it costs: python tests/perf/review.py [invented|real]...

A program that knows the gold is the judge. It looks after each round of 50 places, up to 400, and
stops at a verdict. An interval counts as covering only if it did so in every round.

invented  300 pages of random words
real      Tesseract's settings on the pages in OCRBENCH_TEST_DATA, and DP-Bench's converters
"""

import sys
from itertools import combinations
from pathlib import Path
from tempfile import gettempdir

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from hidden_gold import Pair, converters, dropped, invented, repeated, swapped, trial
from support import DATA

from pytest_ocrbench import evaluate

ROUNDS, TOLERANCE = range(50, 401, 50), 0.001
INVENTED = {
    "better": {"new": 0.002},
    "equal": {},
    "just past the tolerance": {"new": 0.0053},
    "twice the errors of its own": {"new": 0.008},
    "better, but drops paragraphs": {"new": 0.002, "fault": dropped, "on": 0.02},
    "better, but repeats lines": {"new": 0.002, "fault": repeated, "on": 0.03},
    "better, but swaps lines": {"new": 0.002, "fault": swapped, "on": 0.03},
}
SETTINGS = {
    "muqtabas-arabic-pages": ({"lang": "ara"}, [{"psm": 6}, {"longest_edge": 1500}]),
    "ocrd-page-prints": ({"lang": "frk"}, [{"lang": "frk+eng"}, {"longest_edge": 1500}]),
    "sroie-receipts": ({"psm": 4}, [{"psm": 6}, {"longest_edge": 900}]),
    "ajax-hocr-pages": ({"psm": 3}, [{"longest_edge": 1800}]),
}
LARGE = 50
"""For the cost, each real page is there so many times. Of ten pages, one would transcribe all."""


def rates(name, pairs, draws, types=True, times=1):
    trials = [
        (pair.rise, *trial(pair, pair.draw(seed, times), ROUNDS, types))
        for pair in pairs
        for seed in range(draws)
    ]
    rises, verdicts, held, reviews = zip(*trials, strict=True)
    worse = [verdict == "pass" for rise, verdict, *_ in trials if rise > TOLERANCE]
    print(
        f"{name}: {len(trials):,} trials, mean rise {np.mean(rises):+.4f}, estimated "
        f"{np.mean([one.rise.value for one in reviews]):+.4f}; covered {np.mean(held):.1%}; "
        f"{sum(worse)} of {len(worse):,} worse ones pass; pass {verdicts.count('pass')}, fail "
        f"{verdicts.count('fail')}; median judgements {np.median([r.asked for r in reviews]):.0f}",
        flush=True,
    )


def cost(pair, seed, times):
    """Return the characters read for a verdict, and those of pages for an interval as narrow."""
    verdict, _, review = trial(pair, pair.draw(seed, times), range(25, 401, 25))
    spread = (pair.moves - pair.rise * pair.lengths).std() / pair.lengths.mean()
    pages = (1.96 * spread / ((review.rise.high - review.rise.low) / 2)) ** 2
    pages = max(1 / (1 / pages + 1 / (times * len(pair.golds))), 2)
    return verdict != "incomplete", pair.read, pair.read + pair.context, pages * pair.lengths.mean()


def costs(name, pairs, times):
    medians = [np.median([cost(pair, seed, times) for seed in range(5)], axis=0) for pair in pairs]
    bare, read, typed = np.array([row[1:] for row in medians if row[0]]).T
    low, middle, high = np.quantile(read / typed, [0, 0.5, 1])
    print(
        f"{name}: {len(read)} of {len(pairs)} pairs get a verdict, for {np.median(read):,.0f} "
        f"characters against {np.median(typed):,.0f}. Ratio {middle:.2f} "
        f"({low:.3f} to {high:.2f}), or {np.median(bare / typed):.2f} without the context",
        flush=True,
    )


def of_tesseract():
    for name, (usual, others) in SETTINGS.items():
        options = [usual | other for other in ({}, *others)]
        cache = Path(gettempdir(), "ocrbench-review-cache")
        runs = [evaluate("tesseract", DATA / name, model_options=o, cache=cache) for o in options]
        results = [run._run.benchmarks[name].results for run in runs]
        golds = [result.sample.gold for result in results[0]]
        for old, new in combinations(results, 2):
            yield Pair(golds, *([one.prediction.text for one in some] for some in (old, new)))


def of_converters():
    folder = DATA / "dp-bench-markdown"
    for old, new in combinations(sorted(path.name for path in (folder / "answers").iterdir()), 2):
        yield converters(folder, old, new)


def on_invented():
    for name, settings in INVENTED.items():
        pairs = [invented(seed, pages=300, **settings) for seed in range(10)]
        rates(name, pairs, draws=40)
        if name != "just past the tolerance":
            costs(name, pairs[:3], LARGE // 5)


def on_real():
    for name, made in (("Tesseract", of_tesseract), ("converters", of_converters)):
        pairs = list(made())
        both_ways = [*pairs, *(Pair(one.golds, one.news, one.olds, one.form) for one in pairs)]
        rates(name, both_ways, draws=20)
        rates(f"{name}, each page ten times", both_ways, draws=5, times=10)
        rates(f"{name}, by a judge who never types", both_ways, draws=20, types=False)
        costs(name, pairs, LARGE)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["invented", "real"]:
        {"invented": on_invented, "real": on_real}[part]()
