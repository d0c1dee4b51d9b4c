"""Scores one answer and holds it to its limits and its snapshot, in whichever process tests it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from pytest_ocrbench.diagnosis.answers import explain_faults, flag_alone
from pytest_ocrbench.diagnosis.causes import is_refusal
from pytest_ocrbench.errors import explain
from pytest_ocrbench.evaluation.snapshots import Expectation
from pytest_ocrbench.files import digest
from pytest_ocrbench.gates.limits import SampleRules
from pytest_ocrbench.models.markup import converted_again
from pytest_ocrbench.records import FLAGS, NOTHING, USABLE, Gate, Metric, Prediction, Result, Sample
from pytest_ocrbench.scoring import BUILT_IN, Scorers, scorer_for, scorers
from pytest_ocrbench.scoring.base import Compared, as_declared
from pytest_ocrbench.scoring.user_metrics import UserMetric, as_score


@cache
def our_source() -> str:
    """Digest this package. Unlike its version, that also changes in an editable install."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(*(file.read_text("utf-8") for file in files))[:16]


def _first(details: Sequence[str], most: int = 20) -> tuple[str, ...]:
    rest = len(details) - most
    return (*details[:most], f"and {rest:,} more") if rest > 1 else tuple(details)


@dataclass(frozen=True)
class Scoring:
    scorers: Scorers = field(default_factory=scorers)
    functions: Mapping[str, UserMetric] = field(default_factory=dict)

    def score(self, sample: Sample, prediction: Prediction) -> tuple[Result, Compared]:
        """An answer that can't be scored is an error, with the scores of an empty one."""
        kind = self.scorers[sample.protocol]
        try:
            result, compared = self._by_the_scorer(sample, prediction)
        except Exception as error:
            why = prediction.error or f"the answer could not be scored: {explain(error)}"
            empty = replace(prediction, text="", repeats=(), error=why)
            try:
                result, compared = self._by_the_scorer(sample, empty)
            except Exception:
                nothing = {metric.score: None for metric in kind.METRICS}
                result, compared = Result(sample, empty, nothing), Compared(None, None)
        return self.with_user_scores(result), compared

    def with_user_scores(self, result: Result) -> Result:
        """A function that fails makes the sample an error. Its answer and other scores stay."""
        if not self.functions:
            return result
        scores, prediction = dict(result.scores), result.prediction
        for name, function in self.functions.items():
            try:
                scores[name] = as_score(function(prediction.text, result.sample))
            except (Exception, SystemExit) as error:
                scores[name] = None
                why = prediction.error or f'the metric "{name}" failed: {explain(error)}'
                prediction = replace(prediction, error=why)
        return replace(result, scores=scores, prediction=prediction)

    def _by_the_scorer(self, sample: Sample, prediction: Prediction) -> tuple[Result, Compared]:
        scorer = scorer_for(sample, prediction, self.scorers)
        compared = scorer.prepare(prediction.text, sample.gold)
        measured = scorer.measure(compared)
        if sample.protocol not in BUILT_IN:
            measured = as_declared(scorer, measured)
        if sample.checks:
            from pytest_ocrbench.scoring.checks.scorer import with_checks

            is_compared = compared.gold is not None or compared.leaves is not None
            has_text = is_compared or sample.is_unlabelled
            # Plain text has lost the tables and formulas of the model's markup.
            answer = (
                converted_again(prediction, "markdown") if sample.form == "text" else prediction
            )
            refuses = is_refusal("", answer.text)
            measured = with_checks(measured, sample.checks, answer.text, has_text, refuses)
        scores = {name: as_score(value) for name, value in measured.scores.items()}
        scores |= {"seconds": as_score(prediction.seconds), "tokens": as_score(prediction.tokens)}
        if sample.is_unlabelled:
            found = flag_alone(measured, prediction, is_a_record=sample.form == "json")
            scores = {USABLE: float(not found.causes), **scores}
        else:
            found = explain_faults(compared, measured, prediction, sample.gold)
        raised = set(found.flags)
        in_order = dict.fromkeys([*FLAGS, *scorer.FLAGS]) if raised else ()
        result = Result(
            sample=sample,
            prediction=prediction,
            scores=scores,
            counts=measured.counts or NOTHING,
            flags=tuple(flag for flag in in_order if flag in raised),
            causes=found.causes or NOTHING,
            confusions=found.confusions,
            hint=measured.hint,
            details=_first(measured.details),
            broken=measured.broken or NOTHING,
            compared=None if sample.protocol in BUILT_IN else (compared.gold, compared.answer),
            added=measured.added or NOTHING,
            wrong_fields=found.wrong_fields or NOTHING,
        )
        return result, compared


@dataclass(frozen=True)
class BenchmarkOutline:
    """All that a worker needs of a benchmark. It gets the samples one at a time."""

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
    fatal: bool
    """The model is gone, so the run should stop here."""
    passed_over: bool
    """The model is gone without answering it, and another sample has reported that."""


def examine(case: Case, rules: SampleRules, scoring: Scoring) -> tuple[Result, Compared]:
    result, compared = scoring.score(case.sample, case.prediction)
    is_answered = result.prediction.error is None
    if case.snapshot and is_answered and (miss := case.snapshot.miss(result.prediction)):
        result = replace(result, test="failed", failure=miss.message, snapshot=miss)
    return rules.judge(result, case.baseline), compared
