"""Runs made straight from scores, for testing the gates without a model."""

from dataclasses import replace

from pytest_ocrbench.evaluation.scoring import our_source
from pytest_ocrbench.gates.baseline import with_baseline
from pytest_ocrbench.gates.calibrate import calibrate
from pytest_ocrbench.gates.planning import accepted_lines
from pytest_ocrbench.gates.verdict import rejudge
from pytest_ocrbench.ranking.score_table import Column, Packed, RankedRun, ScoreTable
from pytest_ocrbench.records import (
    BenchmarkRun,
    Estimate,
    Group,
    ModelInfo,
    Prediction,
    Result,
    Run,
    Sample,
)
from pytest_ocrbench.scoring.text import Text
from pytest_ocrbench.stats.aggregate import RATES, Table
from pytest_ocrbench.stored.thresholds import Thresholds, with_accepted


def result(name, cer, length=100, page=None, **slices):
    return Result(
        Sample(name, None, "gold", slices, page=page),
        Prediction("answer"),
        {"cer": float(cer), "wer": float(cer), "similarity": 1 - min(float(cer), 1)},
        {"cer": (float(cer) * length, length), "wer": (float(cer) * length, length)},
    )


def languages(**cers):
    return [
        result(f"{language}/{number}", cer, language=language)
        for language, some in cers.items()
        for number, cer in enumerate(some)
    ]


def run_of(results, metrics=Text.METRICS, model="m", rates=RATES, **fields):
    planned = {one.sample.id: one.sample.slices for one in results}
    benchmark = BenchmarkRun(
        "pages", {"data": "d"}, [*metrics, *rates], planned, len(planned), results
    )
    return Run(
        ModelInfo(model, "f"), {"pages": replace(benchmark, **{"scored_by": our_source()} | fields)}
    )


def judged(run, thresholds="", baseline=None):
    if baseline is not None:
        paired = with_baseline(run.benchmarks["pages"], baseline, "old.json")
        run = replace(run, benchmarks={"pages": paired}, baseline=baseline.model)
    return rejudge(run, Thresholds(text=thresholds), ["churro", "qwen2.5-vl-3b"])


def accepted(run, text="", loosen=False):
    """Return the thresholds with the run's `accepted` table. Pass a judged run to pair it."""
    thresholds, benchmark = Thresholds(text=text), run.benchmarks["pages"]
    if not benchmark.overall.estimates:
        benchmark = judged(run).benchmarks["pages"]
    old = {} if loosen else accepted_lines(thresholds, benchmark)
    return with_accepted(thresholds, {"pages": calibrate(benchmark, old)})


def aggregate_of(metric, results):
    table = Table(results)
    sums = table.sums(metric, table.originals)
    return None if sums is None else sums.value


def outcomes(run):
    return {judgement.gate.id: judgement.outcome for judgement in run.gates}


def table_of(cers, lengths=None, tolerance=None, slices=None):
    """`cers` has the pages' scores for each run. `slices` gives a page's by its number."""
    columns = []
    for week, some in enumerate(cers):
        results = [
            result(
                f"{n:05}",
                cer,
                100 if lengths is None else lengths[n],
                **slices(n) if slices else {},
            )
            for n, cer in enumerate(some)
        ]
        overall = Group(len(results), {"cer": Estimate(0)})
        benchmark = run_of(results, overall=overall).benchmarks["pages"]
        ranked = RankedRun(f"w{week}", f"{week}.json", Run(ModelInfo("m", str(week)), {}))
        packed = {one.sample.id: Packed(one, b"") for one in results}
        columns.append(Column(ranked, benchmark, packed))
    tolerances = {} if tolerance is None else {"cer": tolerance}
    return ScoreTable(benchmark, Text.METRICS[0], columns, tolerances=tolerances)
