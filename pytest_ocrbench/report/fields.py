"""What the views show of JSON records: the fields, worst first, and the leaves behind them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pytest_ocrbench.records import BenchmarkRun, Metric, Result
from pytest_ocrbench.scoring import scorer_for
from pytest_ocrbench.scoring.fields import RECORD

if TYPE_CHECKING:
    from pytest_ocrbench.scoring.fields.leaves import Leaf


class FieldRow(NamedTuple):
    path: str
    metric: Metric | None
    """None for a field that only the answers fill."""
    faults: Counter[str]
    samples: int
    """Those that have it wrong."""


def field_rows(benchmark: BenchmarkRun) -> list[FieldRow]:
    """The one that lost most comes first, or else the one with the lowest score."""
    faults: dict[str, Counter[str]] = defaultdict(Counter)
    samples: Counter[str] = Counter()
    for result in benchmark.originals.results:
        for path, some in result.wrong_fields.items():
            faults[path].update(some)
            samples[path] += 1

    def standing(metric: Metric) -> tuple[float, float]:
        change = benchmark.overall.changes.get(metric.name)
        return change.new - change.old if change else 0, estimates[metric.name].value

    estimates = benchmark.overall.estimates
    scored = sorted((one for one in benchmark.fields if one.name in estimates), key=standing)
    metrics: dict[str, Metric | None] = {str(metric.path): metric for metric in scored}
    metrics |= {path: None for path, _ in samples.most_common() if path not in metrics}
    return [FieldRow(path, metric, faults[path], samples[path]) for path, metric in metrics.items()]


def grown_faults(
    result: Result, before: Result | None, metric: Metric | None
) -> dict[str, Counter[str]]:
    """Give what the metric's paths have gained in faults. Being wrong in a new way is no gain."""
    grown = {}
    for path, faults in result.wrong_fields.items():
        new, old = Counter(faults), Counter(before.wrong_fields.get(path) if before else None)
        if new.total() > old.total() and (metric is None or metric.path in (None, path)):
            grown[path] = new - old
    return grown


def leaves_of(result: Result) -> Sequence[Leaf]:
    """A run keeps only their counts, so this compares the two records again."""
    sample, prediction = result.sample, result.prediction
    if sample.protocol != RECORD:
        return ()
    return scorer_for(sample, prediction).prepare(prediction.text, sample.gold).leaves or ()


def newly_wrong(
    result: Result, before: Result | None, path: str, faults: Collection[str]
) -> Leaf | None:
    had = {leaf.place for leaf in leaves_of(before) if leaf.fault} if before else set()
    wrong = (leaf for leaf in leaves_of(result) if leaf.fault in faults and leaf.path == path)
    return next((leaf for leaf in wrong if leaf.place not in had), None)
