"""Pages that lost most of their score between two runs, and pages that won it back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pytest_ocrbench.records import Metric, Result
from pytest_ocrbench.stats.aggregate import terms_of

COLLAPSED = "collapsed"
"""Stands for the metric in the gate that counts them."""
COLLAPSE_FLAGS = ("empty", "refusal", "loop")
MARGIN = 0.05
"""How far a single page's score may move before that means something."""
COLLAPSED_LOSS = 0.7
"""A refusal, or the text of another page, loses more than this."""
_LEAST_FALL = 0.1


def loss_of(metric: Metric, score: float) -> float:
    """Turn a score into its distance from a perfect one, or back. An empty answer loses 1."""
    return 1 - score if metric.higher_is_better else score


def short_of_empty(loss: float, allowed: float) -> float:
    """Cut what a limit allows to half of the way from this loss to an empty answer's."""
    return min(allowed, (loss + 1) / 2) if loss < 1 else allowed


def leading_metric(metrics: Sequence[Metric], result: Result) -> Metric | None:
    """Return the first metric, or term of a composite, that this sample has a score for."""
    for metric in metrics:
        for term in terms_of(metric):
            has_it = result.scores.get(term.score) is not None and term.covers(result.sample.slices)
            if has_it and term.kind == "score":
                return term
    return None


def is_collapsed(metrics: Sequence[Metric], result: Result) -> bool:
    """Tell this of one answer, where there is no earlier one to hold it against."""
    if any(flag in COLLAPSE_FLAGS for flag in result.flags):
        return True
    metric = leading_metric(metrics, result)
    return metric is not None and loss_of(metric, result.scores[metric.score] or 0) > COLLAPSED_LOSS


def lost_half(metrics: Sequence[Metric], before: Result, after: Result) -> bool:
    """Tell whether a sample lost at least half of what it had right.

    This goes by the score and not by the flags, so that garbage counts like a blank answer, and no
    worse answer counts for less.
    """
    metric = leading_metric(metrics, before)
    if metric is None:
        return False
    old, new = before.scores[metric.score], after.scores.get(metric.score)
    if old is None or new is None:
        return False
    had, has = (max(0.0, 1 - loss_of(metric, score)) for score in (old, new))
    return had - has >= max(had / 2, _LEAST_FALL)


def collapses(
    metrics: Sequence[Metric], results: Iterable[Result], baseline: Mapping[str, Result]
) -> tuple[list[str], list[str]]:
    """Return the pages that newly collapsed and those that recovered."""
    balance: Counter[str] = Counter()
    for new in results:
        if old := baseline.get(new.sample.id):
            page = new.sample.page or new.sample.id
            balance[page] += lost_half(metrics, old, new) - lost_half(metrics, new, old)
    pages = sorted(balance)
    return [p for p in pages if balance[p] > 0], [p for p in pages if balance[p] < 0]
