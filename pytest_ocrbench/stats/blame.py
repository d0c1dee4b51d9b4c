"""Each sample's share of a benchmark's error, or of its regression, by the headline metric.

Degraded copies are no part of the headline, so they have none.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pytest_ocrbench.records import BenchmarkRun, Metric, Result
from pytest_ocrbench.stats.aggregate import Floats, Table


def error_shares(benchmark: BenchmarkRun) -> dict[str, float]:
    """Shares that sum to 1, by id. Samples without error are left out."""
    results = benchmark.originals.results
    return _shares(results, _losses(benchmark.headline, results))


def regression_shares(benchmark: BenchmarkRun) -> dict[str, float]:
    """Shares that sum to 1 among the samples that got worse, by id."""
    originals = benchmark.originals
    new = [result for result in originals.results if result.sample.id in originals.baseline]
    old = [benchmark.baseline[result.sample.id] for result in new]
    return _shares(new, _losses(benchmark.headline, new) - _losses(benchmark.headline, old))


def _losses(metric: Metric, results: Sequence[Result]) -> Floats:
    table = Table(results)
    sums = table.sums(metric, table.originals)
    return np.zeros(len(results)) if sums is None else sums.losses


def _shares(results: Sequence[Result], losses: Floats) -> dict[str, float]:
    guilty = np.flatnonzero(losses > 1e-15)
    total = losses[guilty].sum()
    return {results[row].sample.id: float(losses[row] / total) for row in guilty.tolist()}
