"""All the metrics of a benchmark: its own, the user's, the costs and the rates of its flags."""

from __future__ import annotations

from dataclasses import replace

from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import FLAGS, BenchmarkRun
from pytest_ocrbench.scoring.user_metrics import check_name
from pytest_ocrbench.stats.aggregate import COMMON_METRICS, rate_of


def with_all_metrics(benchmark: BenchmarkRun, scoring: Scoring, scorers: set[str]) -> BenchmarkRun:
    """`scorers` name those of the benchmark's samples."""
    flags = {
        flag: str(meaning)
        for name in sorted(scorers)
        for flag, meaning in scoring.scorers[name].FLAGS.items()
        if flag not in FLAGS
    }
    common = [*COMMON_METRICS, *map(rate_of, flags)]
    of_scorers = [metric for name in scorers for metric in scoring.scorers[name].METRICS]
    taken = [metric.name for metric in (*benchmark.metrics, *of_scorers, *common)]
    users = [function.declared(name) for name, function in scoring.functions.items()]
    for metric in users:
        check_name(metric.name, taken, f"In {benchmark.name}, your metric")
        taken.append(metric.name)
    settings = dict(benchmark.settings)
    if users:
        settings["metrics"] = ",".join(f"{metric.name}@{metric.code}" for metric in users)
    metrics = [*benchmark.metrics, *users, *common]
    return replace(benchmark, metrics=metrics, settings=settings, flags=flags)
