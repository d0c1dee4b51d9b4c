"""Scores one answer and holds it to its limits and its snapshot, in whichever process tests it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.evaluation.snapshots import Expectation
from pytest_ocrbench.gates.rules import SampleRules
from pytest_ocrbench.records import Gate, Metric, Prediction, Result, Sample
from pytest_ocrbench.scoring.base import Compared


@dataclass(frozen=True)
class BenchmarkOutline:
    """All that collecting a benchmark takes."""

    name: str
    samples: Mapping[str, Mapping[str, str]]
    """Slices by id."""
    gates: Sequence[Gate]
    rules: SampleRules
    metrics: Sequence[Metric]
    flags: Mapping[str, str]


@dataclass(frozen=True)
class Case:
    """All that examining one sample takes."""

    sample: Sample
    prediction: Prediction
    snapshot: Expectation | None
    baseline: Result | None
    """The baseline's scores, flags and checks for the sample."""
    rerun: str
    """The command that runs this sample alone."""
    fatal: bool
    """The model is gone, so the run should stop here."""


def examine(case: Case, rules: SampleRules, scoring: Scoring) -> tuple[Result, Compared]:
    result, compared = scoring.score(case.sample, case.prediction)
    is_answered = result.prediction.error is None
    if case.snapshot and is_answered and (miss := case.snapshot.miss(result.prediction)):
        result = replace(result, test="failed", failure=miss.message, snapshot=miss)
    return rules.judge(result, case.baseline), compared
