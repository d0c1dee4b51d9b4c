"""What `accept` says of the limits that it wrote, and of what they can notice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.calibrate import MOST_SLICE_VALUES, visible_rise
from pytest_ocrbench.records import BenchmarkRun, Judgement, Part
from pytest_ocrbench.stats.figures import Figures
from pytest_ocrbench.stored.thresholds import Limit, Lines, table_name

_MOST_CHANGES = 12


def changed_limits(benchmark: str, old: Lines, new: Lines) -> list[str]:
    """Every limit that got weaker is named. Of the others, the first few are."""
    weaker, others = [], []
    for part in dict.fromkeys([*new, *old]):
        before, after = old.get(part, {}), new.get(part, {})
        for metric in dict.fromkeys([*after, *before]):
            was, now = before.get(metric), after.get(metric)
            place = table_name([benchmark, "accepted"]) + " " + " ".join([*(part or ()), metric])
            if was is None and now:
                others.append(f"new      {place}: {_bound(now)}")
            elif was and now is None:
                weaker.append(f"removed  {place}: {_bound(was)}")
            elif was and now and _bound(was) != _bound(now):
                change = f"{place}: {_bound(was)} to {_bound(now).partition(' ')[2]}"
                if _is_weaker(now, was):
                    weaker.append(f"looser   {change}")
                else:
                    others.append(f"tighter  {change}")
    if (rest := len(others) - _MOST_CHANGES) > 1:
        others[_MOST_CHANGES:] = [f"and {rest:,} more that are new or tighter"]
    return [*others, *weaker]


def _bound(limit: Limit) -> str:
    sides = {"min": limit.min, "max": limit.max}
    return ", ".join(f"{side} {bound:.12g}" for side, bound in sides.items() if bound is not None)


def _is_weaker(new: Limit, old: Limit) -> bool:
    return (new.max or 0) > (old.max or 0) or (new.min or 0) < (old.min or 0)


def sensitivity(benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> Iterator[str]:
    """Say what the headline's gates can see: overall, and in the slice value that sees least."""
    metric, figures = benchmark.headline, Figures(benchmark.metrics, benchmark.results, {})
    if (whole := figures.own_errors(metric, None)) is None:
        return
    rises: dict[Part, tuple[float, float, int]] = {}
    for gate in (one.gate for one in gates if one.gate.accepted and one.gate.metric == metric.name):
        if errors := figures.own_errors(metric, gate.slice):
            rise = visible_rise(gate, metric, errors, whole)
            rises[gate.slice] = rise, errors.total(gate.cap), errors.pages
    if None not in rises:
        return
    rise, error, pages = rises.pop(None)
    what = f"the error of {metric.name}" if metric.higher_is_better else metric.name
    these = f"These {pages:,} pages show" if pages > 1 else "This page shows"
    line = f"{benchmark.name}: {these} a rise of about {_about(rise, error)} in {what}"
    if part := max(rises, key=lambda one: _share(*rises[one][:2]), default=None):
        rise, error, pages = rises[part]
        line += f"; in {part[0]} {part[1]} ({counted(pages, 'page')}), about {_about(rise, error)}"
    yield f"{line}."
    if many := [name for name, some in benchmark.slices.items() if len(some) > MOST_SLICE_VALUES]:
        yield f"No line is by {listed(many)}: a slice gets lines up to {MOST_SLICE_VALUES} values."


def _share(rise: float, error: float) -> tuple[float, float]:
    return rise / error if error > 0 else math.inf, rise


def _about(rise: float, error: float) -> str:
    """A share says little of an error that is nearly 0."""
    if rise > 3 * error:
        return f"{float(f'{rise:.2g}'):g}"
    return f"{max(5 * round(20 * rise / error), 5) if error else 0}%"
