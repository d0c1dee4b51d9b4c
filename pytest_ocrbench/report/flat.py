"""A run as flat dicts, for experiment trackers and data frames."""

from __future__ import annotations

from typing import Any

from pytest_ocrbench.records import BenchmarkRun, Run

_COLUMNS = ("benchmark", "id", "outcome", "flags", "answer", "error")


def figures(run: Run) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, benchmark in run.benchmarks.items():
        groups = {name: benchmark.overall}
        for key, values in benchmark.slices.items():
            groups |= {f"{name}/{key}={value}": group for value, group in values.items()}
        for prefix, group in groups.items():
            found |= {f"{prefix}/{metric}": one.value for metric, one in group.figures.items()}
    return found


def rows(run: Run) -> list[dict[str, Any]]:
    """A slice or score that is called like another column gets "slice_" or "score_" before it."""
    benchmarks = run.benchmarks.values()
    scores = {name for one in benchmarks for result in one.results for name in result.scores}
    return [row for one in benchmarks for row in _rows(one, {*_COLUMNS, *scores})]


def _rows(benchmark: BenchmarkRun, taken: set[str]) -> list[dict[str, Any]]:
    return [
        {
            "benchmark": benchmark.name,
            "id": result.sample.id,
            **{f"slice_{k}" if k in taken else k: v for k, v in result.sample.slices.items()},
            **{f"score_{k}" if k in _COLUMNS else k: v for k, v in result.scores.items()},
            "outcome": result.outcome,
            "flags": ",".join(result.flags),
            "answer": result.prediction.text,
            "error": result.prediction.error,
        }
        for result in benchmark.results
    ]
