"""What the views show of JSON records: the fields, worst first, and the leaves behind them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pytest_ocrbench.diagnosis.regression import as_compared
from pytest_ocrbench.records import Result
from pytest_ocrbench.report.figures import Figure, Figures
from pytest_ocrbench.scoring.fields import RECORD

if TYPE_CHECKING:
    from pytest_ocrbench.scoring.fields.leaves import Leaf


class FieldRow(NamedTuple):
    path: str
    figure: Figure | None
    """None for a field that only the answers fill."""
    faults: Counter[str]
    samples: int
    """Those that have it wrong."""


def field_rows(figures: Figures) -> list[FieldRow]:
    """The one that lost most comes first, or else the one with the lowest score."""
    faults: dict[str, Counter[str]] = defaultdict(Counter)
    samples: Counter[str] = Counter()
    for result in figures.benchmark.originals.results:
        for path, some in result.wrong_fields.items():
            faults[path].update(some)
            samples[path] += 1
    scored = filter(None, map(figures.of, figures.benchmark.fields))
    by_path = {str(f.metric.path): f for f in sorted(scored, key=lambda f: (-f.worse, f.value))}
    paths = dict.fromkeys([*by_path, *dict(samples.most_common())])
    return [FieldRow(path, by_path.get(path), faults[path], samples[path]) for path in paths]


def leaves_of(result: Result) -> Sequence[Leaf]:
    """A run keeps only their counts, so this compares the two records again."""
    return as_compared(result).leaves or () if result.sample.protocol == RECORD else ()


def newly_wrong(
    result: Result, before: Result | None, path: str, faults: Collection[str]
) -> Leaf | None:
    had = {leaf.place for leaf in leaves_of(before) if leaf.fault} if before else set()
    wrong = (leaf for leaf in leaves_of(result) if leaf.fault in faults and leaf.path == path)
    return next((leaf for leaf in wrong if leaf.place not in had), None)
