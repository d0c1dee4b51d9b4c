"""Holds a third party's scorer to what it declares, so that a slip in it can't pass for a score."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.records import FLAGS, Metric
from pytest_ocrbench.scoring.base import Measured, Scorer
from pytest_ocrbench.scoring.user_metrics import as_score, check_name


def check_scorer(name: str, kind: Any, taken: Collection[str]) -> None:
    """`taken` are the names of the metrics that every benchmark has."""
    what = f'The scorer "{name}"'
    if not (isinstance(kind, type) and issubclass(kind, Scorer)):
        raise InputError(f"{what} must be a subclass of pytest_ocrbench.Scorer, not {kind!r:.80}.")
    metrics = kind.METRICS if isinstance(kind.METRICS, list | tuple) else ()
    if not metrics or not all(isinstance(metric, Metric) for metric in metrics):
        raise InputError(f'{what} needs a list such as METRICS = [Metric("fields", True)].')
    if not isinstance(kind.FLAGS, dict):
        raise InputError(f'{what} needs its FLAGS as a dict, such as {{"no_total": "Why."}}.')
    names = list(taken)
    for flag in kind.FLAGS.keys() - FLAGS:
        check_name(flag, ["pass"], f"{what}: a flag")
        names.append(f"{flag}_rate")
    for metric in metrics:
        check_name(metric.name, names, f"{what}: a metric")
        names.append(metric.name)
        if not (isinstance(metric.higher_is_better, bool) and isinstance(metric.about, str)):
            raise InputError(
                f"{what}: write Metric(name: str, higher_is_better: bool, about: str)."
            )
        if metric.maximum != 1 and (metric.higher_is_better or metric.maximum is not None):
            raise InputError(
                f"{what}: {metric.name} must be a fraction, from 0 to 1. An error rate that can "
                "pass 1 has maximum=None. For another scale, write a @metric."
            )


def as_declared(scorer: Scorer, measured: Measured) -> Measured:
    """Return the measures as plain floats, one for each metric. Raises ValueError."""
    metrics = {metric.score: metric for metric in scorer.METRICS}
    if strange := sorted(measured.scores.keys() - metrics.keys()):
        raise ValueError(f"METRICS has no such score: {unknown('metric', strange[0], metrics)}")
    if strange := sorted(set(measured.flags) - {*scorer.FLAGS, *FLAGS}):
        raise ValueError(f"FLAGS has no such flag: {unknown('flag', strange[0], scorer.FLAGS)}")
    if absent := [name for name in metrics if name not in measured.scores]:
        raise ValueError(f"it gave no {absent[0]}. Give a bad answer a bad score")
    scores = {name: as_score(measured.scores[name]) for name in metrics}
    if scores[headline := scorer.METRICS[0].score] is None:
        raise ValueError(f"{headline} is the headline, so it can't be None")
    counts = {}
    for metric in scorer.METRICS:
        if (score := scores[metric.score]) is None:
            continue
        if not 0 <= score <= (metric.maximum or score):
            raise ValueError(f"{metric.score} is {score:g}, but must be a fraction, from 0 to 1")
        if metric.pooled:
            if metric.score not in measured.counts:
                raise ValueError(f"{metric.name} is pooled, so it needs counts: (part, whole)")
            part, whole = (as_score(count) or 0.0 for count in measured.counts[metric.score])
            counts[metric.score] = part, whole
    return Measured(scores, counts, measured.flags, str(measured.hint))
