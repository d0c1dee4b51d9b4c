"""Simulated releases, judged by the real regression gates and the real ranking."""

from collections import Counter
from dataclasses import replace

import numpy as np
from runs import lineup_of, result, run_of
from scipy import stats

from pytest_ocrbench.gates.binding import bind
from pytest_ocrbench.gates.judge import Judge
from pytest_ocrbench.gates.plan import plan_gates
from pytest_ocrbench.gates.thresholds import Thresholds
from pytest_ocrbench.records import Metric
from pytest_ocrbench.stats.figures import Figures
from pytest_ocrbench.stats.ranking import standings

NOISE = 0.02
METRIC = Metric("similarity", True, across="cluster")
NOISES = {
    "normal": lambda rng, n: rng.normal(0, NOISE, n),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n) * NOISE / 3**0.5,
    "uneven": lambda rng, n: rng.normal(0, NOISE, n) * np.geomspace(0.4, 2.5, n),
    "1 page in 20 collapses": lambda rng, n: rng.normal(0, NOISE, n) + 0.5 * (rng.random(n) < 0.05),
    "1 page in 200 is empty": lambda rng, n: rng.normal(0, NOISE, n) + (rng.random(n) < 0.005),
}


def simulate(runs, slices, noise="normal", drop=None, tolerance=0.0, pages=30):
    """Return the share of runs with each verdict, and of those that a paired t-test would fail.

    `drop` is in standard errors of the first slice's change, beyond the tolerance. With one, only
    that slice's gate is judged.
    """
    rng, count = np.random.default_rng(2026), slices * pages
    shift = np.zeros(count)
    if drop is not None:
        shift[:pages] = tolerance + drop * NOISE * (2 / pages) ** 0.5

    def results(cers):
        return [result(f"{n:05}", cer, cluster=f"{n // pages:02}") for n, cer in enumerate(cers)]

    benchmark = run_of(results(shift), [METRIC]).benchmarks["pages"]
    by = ["cluster"] if slices > 1 else []
    text = f"[pages.regression]\nsimilarity = {{ tolerance = {tolerance}, by = {by} }}"
    gates = plan_gates(benchmark, bind(Thresholds(text=text), "m", benchmark), True).gates
    t = stats.t.isf(0.025 / gates[0].family, pages - 1)
    if drop is not None:
        gates = [gates[slices > 1]]
    found = Counter()
    for _ in range(runs):
        difficulty = rng.uniform(0.1, 0.35, count)
        cers = [np.minimum(difficulty + s + NOISES[noise](rng, count), 1) for s in (0, shift)]
        old, new = {one.sample.id: one for one in results(cers[0])}, results(cers[1])
        paired = replace(benchmark, results=new, baseline=old)
        judge = Judge(paired, Figures([METRIC], new, old), ())
        outcomes = {j.outcome for j in map(judge.judge, gates) if not j.within_noise}
        failed, undecided = "failed" in outcomes, "inconclusive" in outcomes
        found["fail" if failed else "incomplete" if undecided else "pass"] += 1

        changes = (cers[1] - cers[0]).reshape(slices, pages)[: None if drop is None else 1]
        bar = np.maximum(t * stats.sem(changes, axis=1), tolerance)
        found["t-test"] += bool((changes.mean(axis=1) > bar).any())
    return {key: found[key] / runs for key in ("fail", "incomplete", "pass", "t-test")}


def simulate_rankings(rankings, checkpoints=5, noise="normal", pages=30, drop=0.0):
    """Return the share of rankings with more than one rank.

    The last checkpoint is worse by `drop` standard errors of a paired difference.
    """
    rng, split = np.random.default_rng(2026), 0
    shifts = [0.0] * (checkpoints - 1) + [drop * NOISE * (2 / pages) ** 0.5]
    for _ in range(rankings):
        difficulty, lengths = rng.uniform(0.1, 0.35, pages), rng.integers(200, 3000, pages)
        cers = [np.minimum(difficulty + s + NOISES[noise](rng, pages), 1) for s in shifts]
        split += standings(lineup_of(cers, lengths))[-1].rank > 1
    return split / rankings
