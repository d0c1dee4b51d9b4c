"""Pages that are unreadable, and pages that broke or were mended between two runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pytest_ocrbench.records import Metric, Result
from pytest_ocrbench.stats.aggregate import loss_of, terms_of
from pytest_ocrbench.stats.capped import slip, usual_cap

COLLAPSED = "collapsed"
"""Stands for the metric in the gate that counts such pages."""
COLLAPSE_FLAGS = frozenset(("empty", "refusal", "loop"))
MOSTLY = 0.75
_LEAST_RISE = 0.1


def leading_metric(metrics: Sequence[Metric], result: Result) -> Metric | None:
    """Return the first metric, or term of a composite, that this sample has a score for."""
    for metric in metrics:
        for term in terms_of(metric):
            has_it = result.scores.get(term.score) is not None and term.covers(result.sample.slices)
            if has_it and term.kind == "score":
                return term
    return None


def _error(metric: Metric, result: Result) -> float:
    """A flagged answer is all wrong, though a score may charge nothing for a loop."""
    score = result.scores.get(metric.score)
    if score is None or COLLAPSE_FLAGS.intersection(result.flags):
        return 1.0
    return min(loss_of(metric, score), 1.0)


def is_collapsed(metrics: Sequence[Metric], result: Result) -> bool:
    metric = leading_metric(metrics, result)
    return metric is not None and _error(metric, result) >= MOSTLY


def collapsed_pages(metrics: Sequence[Metric], results: Iterable[Result]) -> int:
    return len({r.sample.page_id for r in results if is_collapsed(metrics, r)})


@dataclass(frozen=True)
class Breakage:
    metrics: Sequence[Metric]
    caps: Mapping[str, float]
    """By score. A smaller rise is not hidden from the other gates."""

    @classmethod
    def of(cls, metrics: Sequence[Metric], baseline: Mapping[str, Result]) -> Breakage:
        errors: dict[str, list[float]] = {}
        slips: dict[str, list[float]] = {}
        for result in baseline.values():
            if not result.sample.original and (metric := leading_metric(metrics, result)):
                errors.setdefault(metric.score, []).append(_error(metric, result))
                slips.setdefault(metric.score, []).append(slip(metric, result))
        return cls(metrics, {score: usual_cap(errors[score], slips[score]) for score in errors})

    def broke(self, before: Result, after: Result) -> bool:
        """Tell whether an error doubled and rose by the cap, or took most of what was right."""
        if (metric := leading_metric(self.metrics, before)) is None:
            return False
        old, cap = _error(metric, before), self.caps.get(metric.score, 0)
        needed = min(max(cap, old), MOSTLY * (1 - old))
        return _error(metric, after) - old > max(needed, _LEAST_RISE)

    def pages(
        self, results: Iterable[Result], baseline: Mapping[str, Result]
    ) -> tuple[list[str], list[str]]:
        """Return the pages that broke, and those that were mended."""
        balance: Counter[str] = Counter()
        for new in results:
            if old := baseline.get(new.sample.id):
                page = new.sample.page_id
                balance[page] += self.broke(old, new) - self.broke(new, old)
        pages = sorted(balance)
        return [p for p in pages if balance[p] > 0], [p for p in pages if balance[p] < 0]
