"""A benchmark's figures, as tables of plain text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pytest_ocrbench.records import EPSILON, USABLE
from pytest_ocrbench.report.figures import Figure, Figures

_MOST_ROWS = 40
_SHORT_ROWS = 5
_SHORT_SLICES = 3

Table = list[list[str]]
"""The first row is the header."""


def shortened(table: Table) -> Table:
    head, *rows = table
    if (rest := len(rows) - _MOST_ROWS) <= 0:
        return table
    return [head, *rows[:_MOST_ROWS], [f"{rest:,} more", *[""] * (len(head) - 1)]]


def all_tables(figures: Figures) -> list[Table]:
    slices = defaultdict(list)
    for figure in figures.by_slice():
        slices[(figure.part or ())[:1], figure.metric.name].append(figure)
    tables = (
        [row[2:] for row in _table(figures.overall())],
        *map(shortened, map(_table, slices.values())),
    )
    return _filled([*tables, _table(figures.losses(), "against the originals")])


def short_tables(figures: Figures, failed: Sequence[Figure]) -> list[Table]:
    """The headline, the figures whose gates did not pass, and the worst slices and fields."""
    benchmark, losses = figures.benchmark, figures.losses()
    metrics = [benchmark.headline]
    if benchmark.unlabelled or any(one.gate.metric in benchmark.parity for one in figures.gates):
        metrics += [m for m in benchmark.metrics if m.kind == "parity" or m.name == USABLE]
    first = [*filter(None, map(figures.of, metrics)), *(one for one in failed if one not in losses)]
    slices = (one for one in figures.by_slice() if one.part not in benchmark.copies)
    leading = (one for one in slices if one.metric == figures.leading(one.part).metric)
    rows = _distinct([*first, *_worst(leading), *_worst(map(figures.of, benchmark.fields))])
    return _filled(
        [
            _table(
                [f for f in rows if not f.metric.path][: _SHORT_ROWS + 2 * benchmark.unlabelled]
            ),
            _table([f for f in rows if f.metric.path][:_SHORT_ROWS]),
            _table(losses, "against the originals"),
        ]
    )


def _worst(figures: Iterable[Figure | None]) -> list[Figure]:
    worse = (one for one in figures if one and one.worse > EPSILON)
    return _distinct(sorted(worse, key=lambda one: -one.worse))[:_SHORT_SLICES]


def _distinct(figures: Iterable[Figure]) -> list[Figure]:
    """Two slices may well have the same samples, and then one is enough."""
    firsts: dict[tuple[object, ...], Figure] = {}
    for one in figures:
        firsts.setdefault((one.metric.name, one.count, one.value, one.old, one.outcome), one)
    return list(firsts.values())


def _table(figures: Sequence[Figure], title: str = "") -> Table:
    is_compared = any(one.old is not None for one in figures)
    table = [
        [title, "samples", "value", "change [95% interval]" if is_compared else "95% interval", ""]
    ]
    for one in figures:
        where, value = " ".join(one.part or ["all"]), f"{one.metric.name} {one.course()}"
        table.append([where, f"{one.count:,}", value, one.spread, one.judgement])
    return table


def _filled(tables: list[Table]) -> list[Table]:
    """Drop the tables without rows, and the columns without values."""
    found = []
    for table in (one for one in tables if len(one) > 1):
        columns = [column for column in zip(*table, strict=True) if any(column[1:])]
        found.append([list(row) for row in zip(*columns, strict=True)])
    return found
