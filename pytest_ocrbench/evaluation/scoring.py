"""Scores one answer. This is the only place that computes a sample's scores."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from pytest_ocrbench.diagnosis.causes import diagnose
from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.records import FLAGS, Prediction, Result, Sample
from pytest_ocrbench.scoring import Scorers, scorer_for
from pytest_ocrbench.scoring.base import Compared, Scorer


@dataclass(frozen=True)
class Scoring:
    scorers: Scorers | None = None
    """None for the built-in and installed ones alone."""

    def score(self, sample: Sample, prediction: Prediction) -> tuple[Result, Compared]:
        """An answer that can't be scored is an error, with the scores of an empty one."""
        try:
            return _score(scorer_for(sample, prediction, self.scorers), sample, prediction)
        except OcrbenchError as error:
            empty = replace(prediction, text="", error=f"the answer could not be scored: {error}")
            return _score(scorer_for(sample, empty, self.scorers), sample, empty)


def _score(scorer: Scorer, sample: Sample, prediction: Prediction) -> tuple[Result, Compared]:
    compared = scorer.prepare(prediction.text, sample.gold)
    measured = scorer.measure(compared)
    scores = {name: None if v is None else float(v) for name, v in measured.scores.items()}
    if not all(value is None or math.isfinite(value) for value in scores.values()):
        raise OcrbenchError(f"its scores are not all numbers: {scores}")
    truncated = prediction.finish_reason == "length"
    found = diagnose(compared.gold or "", compared.answer or "", truncated)
    flags = {*found.flags, *measured.flags}
    result = Result(
        sample,
        prediction,
        scores,
        measured.counts,
        tuple(flag for flag in FLAGS if flag in flags),
        found.causes,
        found.confusions,
        measured.hint,
    )
    return result, compared
