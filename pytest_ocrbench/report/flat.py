"""A run as flat dicts, for experiment trackers and data frames."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pytest_ocrbench.records import DEGRADATION, BenchmarkRun, Run
from pytest_ocrbench.report.losses import losses
from pytest_ocrbench.scoring.base import Scorer
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS

_COLUMNS = ("benchmark", "id", "outcome", "flags", "answer", "error")


def figures(run: Run) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, benchmark in run.benchmarks.items():
        groups = {name: benchmark.overall}
        for key, values in benchmark.slices.items():
            groups |= {f"{name}/{key}={value}": group for value, group in values.items()}
        for prefix, group in groups.items():
            found |= {f"{prefix}/{metric}": one.value for metric, one in group.figures.items()}
        for loss in losses(benchmark):
            found[f"{name}/{DEGRADATION}={loss.degradation.kind}/{PAIRED_LOSS.name}"] = loss.worse
    return found


def rows(run: Run, reserved: Collection[str] = ()) -> list[dict[str, Any]]:
    """A slice or score that is called like another column gets "slice_" or "score_" before it."""
    benchmarks, fixed = run.benchmarks.values(), {*_COLUMNS, *reserved}
    scores = {name for one in benchmarks for result in one.results for name in result.scores}
    return [row for one in benchmarks for row in _rows(one, fixed, fixed | scores)]


def exported(run: Run) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the rows with all that a reader without the run needs, and their columns in order."""
    pairs = [(r, b.baseline.get(r.sample.id)) for b in run.benchmarks.values() for r in b.results]
    earlier = {f"baseline_{name}": None for _, old in pairs if old for name in old.scores}
    found = rows(run, ["label", "gold", *earlier])
    for row, (result, old) in zip(found, pairs, strict=True):
        row |= {"label": run.model.called, "gold": _as_text(result.sample.gold)}
        row |= {f"baseline_{name}": value for name, value in old.scores.items()} if old else {}
    first, last = ["label", "benchmark", "id", "outcome", "flags"], ["error", "gold", "answer"]
    between = {column: None for row in found for column in row if column not in first + last}
    return found, [*first, *between, *last]


def _as_text(gold: Any) -> str | None:
    return None if gold is None else Scorer.draft(gold)


def _rows(benchmark: BenchmarkRun, fixed: set[str], taken: set[str]) -> list[dict[str, Any]]:
    return [
        {
            "benchmark": benchmark.name,
            "id": result.sample.id,
            **{f"slice_{k}" if k in taken else k: v for k, v in result.sample.slices.items()},
            **{f"score_{k}" if k in fixed else k: v for k, v in result.scores.items()},
            "outcome": result.outcome,
            "flags": ",".join(result.flags),
            "answer": result.prediction.text,
            "error": result.prediction.error,
        }
        for result in benchmark.results
    ]
