"""Simulated weekly releases, judged by the real verdict, and simulated rankings."""

from dataclasses import dataclass, replace

import numpy as np
from runs import accepted, judged, run_of, table_of

from pytest_ocrbench.ranking.ranks import standings
from pytest_ocrbench.records import Prediction, Result, Sample
from pytest_ocrbench.scoring.text import Text

NOISE = 0.02
NOISES = {
    "normal": lambda rng, n: rng.normal(0, NOISE, n),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n) * NOISE / 3**0.5,
    "uneven": lambda rng, n: rng.normal(0, NOISE, n) * np.geomspace(0.4, 2.5, n),
    "1 page in 20 collapses": lambda rng, n: rng.normal(0, NOISE, n) + 0.5 * (rng.random(n) < 0.05),
    "1 page in 200 is empty": lambda rng, n: rng.normal(0, NOISE, n) + (rng.random(n) < 0.005),
}


@dataclass
class Pages:
    """Pages of unequal length and difficulty. Each run draws its own errors on them."""

    lengths: np.ndarray
    rates: np.ndarray
    folders: np.ndarray
    rng: np.random.Generator
    looping: float = 0.0
    """The chance that a page loops in any one run."""
    noise: float = 0.15

    @classmethod
    def make(cls, count, folders, seed, median=0.03, **more):
        rng = np.random.default_rng([count, folders, seed])
        rates = np.minimum(median * rng.lognormal(0, 0.8, count), 0.5)
        return cls(rng.integers(400, 1400, count), rates, np.arange(count) % folders, rng, **more)

    def run(self, times=1.0):
        count, rng = len(self.rates), self.rng
        rates = np.minimum(self.rates * times * rng.lognormal(0, self.noise, count), 1)
        edits = np.where(rng.random(count) < self.looping, 5000, rng.binomial(self.lengths, rates))
        found = rng.binomial(3, (1 - rates) ** 5) * (edits < 5000)
        results = [
            Result(
                Sample(f"f{folder}/{n:05}", None, "gold", {"folder": f"f{folder}"}),
                Prediction("answer"),
                {"cer": wrong / length, "numbers": numbers / 3},
                {"cer": (wrong, length), "numbers": (numbers, 3)},
                flags=["loop"] * (wrong == 5000),
            )
            for n, (folder, wrong, length, numbers) in enumerate(
                np.stack([self.folders, edits, self.lengths, found], axis=1).tolist()
            )
        ]
        run = run_of(results)
        metrics = [metric for metric in Text.METRICS if metric.name in results[0].scores]
        return replace(run, benchmarks={"pages": replace(run.benchmarks["pages"], metrics=metrics)})


def weeks(pages, count, times=lambda week: 1.0):
    """Yield each week's verdict. Each run that does not fail is accepted."""
    baseline = pages.run()
    text = accepted(baseline)
    for week in range(1, count + 1):
        run = judged(pages.run(times(week)), text, baseline)
        if run.verdict != "fail":
            baseline, text = run, accepted(run, text)
        yield run.verdict


def loss_when_stopped(pages):
    """Let the first folder lose 4% a week, and return by how much it had risen when stopped."""
    verdicts = weeks(pages, 40, lambda week: np.where(pages.folders == 0, 1.04**week, 1))
    return 1.04 ** next((n for n, verdict in enumerate(verdicts, 1) if verdict != "pass"), 41) - 1


def simulate_rankings(rankings, checkpoints=5, noise="normal", pages=30, drop=0.0):
    """Return the share of rankings with more than one rank.

    The last checkpoint is worse by `drop` standard errors of a paired difference.
    """
    rng, split = np.random.default_rng(2026), 0
    shifts = [0.0] * (checkpoints - 1) + [drop * NOISE * (2 / pages) ** 0.5]
    for _ in range(rankings):
        difficulty, lengths = rng.uniform(0.1, 0.35, pages), rng.integers(200, 3000, pages)
        cers = [np.minimum(difficulty + s + NOISES[noise](rng, pages), 1) for s in shifts]
        split += standings(table_of(cers, lengths))[-1].rank > 1
    return split / rankings
