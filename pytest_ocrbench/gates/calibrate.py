"""Works out a benchmark's `accepted` table from a run: its lines, and what they can notice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.collapse import COLLAPSED, collapsed_pages, leading_metric
from pytest_ocrbench.records import (
    DEGRADATION,
    UNDEGRADED,
    BenchmarkRun,
    Gate,
    Judgement,
    Metric,
    Part,
)
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.stats.aggregate import SAMPLES, loss_of
from pytest_ocrbench.stats.capped import ROOM, Errors
from pytest_ocrbench.stats.estimates import Aggregates
from pytest_ocrbench.stats.paired import LEVEL
from pytest_ocrbench.stored.thresholds import Limit, Lines, table_name

_MOST_VALUES = 100
"""A slice with more values names samples rather than groups, and gets no lines."""
_MOST_CHANGES = 12
_CLEAR_GAIN = 2
"""A limit follows an aggregate that has improved by so many standard deviations."""


def calibrate(benchmark: BenchmarkRun, old: Lines, is_the_baseline: bool = True) -> Lines:
    """No line is weaker than in `old`. `benchmark` is whole, and paired with the old baseline."""
    aggregates = Aggregates(benchmark.metrics, benchmark.results, benchmark.baseline)
    lines = {part: dict(table) for part, table in old.items()}
    whole = lines.setdefault(None, {})
    samples = benchmark.sizes[None]
    whole[SAMPLES.name] = Limit(min=max(samples, whole.get(SAMPLES.name, Limit()).min or 0))
    corrected = set(benchmark.pairing.corrected)
    for part, metric, errors in _gated(benchmark, aggregates):
        everyone = aggregates.whole(metric) or errors
        kept, pair = old.get(part, {}).get(metric.name), aggregates.errors(metric, part)
        line = _line(metric, errors, everyone)
        if kept is not None and (allowed := _allowed(metric, kept)) is not None:
            ids = aggregates.ids(part)
            if pair is None or (len(pair[1].sums.rows) == len(ids) and corrected.isdisjoint(ids)):
                line = _tightened(kept, line, metric, errors, everyone)
            elif is_the_baseline:
                # These are other pages. Their line gets the share of its room that is still unused.
                unused = allowed - pair[1].total_since(pair[0], kept.cap)
                room = pair[1].room(kept.cap, everyone)
                line = _line(metric, errors, everyone, unused / room if unused < room > 0 else 1)
            else:
                line = kept
        lines.setdefault(part, {})[metric.name] = line
    added = set(benchmark.pairing.added if is_the_baseline else ())
    for part in (None, *benchmark.copies):
        table = lines.setdefault(part, {})
        table[COLLAPSED] = _collapses(benchmark, part, table.get(COLLAPSED), added)
    return lines


def _gated(
    benchmark: BenchmarkRun, aggregates: Aggregates
) -> Iterator[tuple[Part, Metric, Errors]]:
    """Leave out a slice value that has all of a metric's samples, and would only repeat it."""
    parts: list[Part] = [None]
    for name, values in benchmark.slices.items():
        parts += [(name, value) for value in values if len(values) <= _MOST_VALUES]
    seen = set()
    metrics = _gated_metrics(benchmark)
    for part in parts:
        for metric in metrics if part != (DEGRADATION, UNDEGRADED) else ():
            errors = aggregates.own_errors(metric, part)
            # In a slice where only answers fill a field, a better model would lack it.
            if errors and (metric.path is None or part is None or errors.sums.above.any()):
                samples = metric.name, errors.sums.rows[errors.sums.present.any(axis=1)].tobytes()
                if samples not in seen:
                    seen.add(samples)
                    yield part, metric, errors


def _gated_metrics(benchmark: BenchmarkRun) -> list[Metric]:
    """The headline, the first of each task, those of a part of the page, and all of the user's."""
    scores = [m for m in benchmark.metrics if m.kind in ("score", "user")]
    if any(result.sample.protocol not in BUILT_IN for result in benchmark.results):
        return scores
    of_tasks = {repr(m.where): m.name for m in reversed(scores) if m.where}
    leading = (leading_metric(benchmark.metrics, result) for result in benchmark.results)
    names = {benchmark.headline.name, *of_tasks.values(), *(m.name for m in leading if m)}
    return [metric for metric in scores if metric.partial or metric.name in names]


def _line(metric: Metric, errors: Errors, whole: Errors, share_of_room: float = 1) -> Limit:
    cap = errors.cap
    if cap is not None:  # A few pages are so noisy that a low cap would leave nothing to catch.
        noisy = errors.total(cap) + ROOM * errors.noise(cap, whole)
        cap = min(1.0, _rounded_up(max(cap, 2 * noisy), 2))
    loss = errors.total(cap) + share_of_room * errors.room(cap, whole)
    return _limit(metric, _rounded_up(loss, 3), cap)


def _allowed(metric: Metric, line: Limit | Gate) -> float | None:
    bound = line.min if metric.higher_is_better else line.max
    return None if bound is None else loss_of(metric, bound)


def _tightened(kept: Limit, new: Limit, metric: Metric, errors: Errors, whole: Errors) -> Limit:
    """Return a line that fails whatever the kept one fails."""
    allowed, cap = _allowed(metric, kept) or 0.0, kept.cap
    fresh = _rounded_up(errors.total(cap) + errors.room(cap, whole), 3)
    if fresh >= allowed - _CLEAR_GAIN * errors.noise(cap, whole):
        return kept  # Following each lucky week would use up the room for noise.
    if cap is not None and new.cap is not None:
        # A cap that fell faster than the limit would let a few more pages collapse.
        cap = min(cap, _rounded_up(max(new.cap, cap * fresh / allowed), 2))
    return _limit(metric, fresh, cap)


def _collapses(benchmark: BenchmarkRun, part: Part, kept: Limit | None, added: set[str]) -> Limit:
    """Without this limit, a few more pages could break each week, and never more than by chance."""
    results = [result for result in benchmark.results if part in result.sample.parts]
    count = collapsed_pages(benchmark.metrics, results)
    most = (math.sqrt(count) + ROOM / math.sqrt(2)) ** 2  # Every count's root has the same noise.
    if kept is not None and kept.max is not None:
        more = collapsed_pages(benchmark.metrics, (r for r in results if r.sample.id in added))
        most = min(most, kept.max + more)
    return Limit(max=int(most))


def _limit(metric: Metric, loss: float, cap: float | None) -> Limit:
    bound = round(loss_of(metric, min(loss, 1.0) if metric.maximum else loss), 12)
    return Limit(min=bound, cap=cap) if metric.higher_is_better else Limit(max=bound, cap=cap)


def _rounded_up(value: float, digits: int) -> float:
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) + 1 - digits)
    return float(f"{math.ceil(value / step - 1e-9) * step:.{digits + 1}g}")


def changed_limits(benchmark: str, old: Lines, new: Lines) -> list[str]:
    """Every limit that got weaker is named. Of the others, the first few are."""
    weaker, others = [], []
    for part, table in {**old, **new}.items():
        before, after = old.get(part, {}), new.get(part, {})
        for metric in {**table, **before}:
            was, now = before.get(metric), after.get(metric)
            place = " ".join([table_name([benchmark, "accepted"]), *(part or ()), metric])
            if was is None and now:
                others.append(f"new      {place}: {_bound(now)}")
            elif was and now is None:
                weaker.append(f"removed  {place}: {_bound(was)}")
            elif was and now and (was.min, was.max) != (now.min, now.max):
                change = f"{place}: {_bound(was)} to {_bound(now)}"
                if (now.max or 0) > (was.max or 0) or (now.min or 0) < (was.min or 0):
                    weaker.append(f"looser   {change}")
                else:
                    others.append(f"tighter  {change}")
    if (rest := len(others) - _MOST_CHANGES) > 1:
        others[_MOST_CHANGES:] = [f"and {rest:,} more that are new or tighter"]
    return [*others, *weaker]


def _bound(limit: Limit) -> str:
    sides = {"min": limit.min, "max": limit.max}
    return ", ".join(f"{side} {bound:.12g}" for side, bound in sides.items() if bound is not None)


def sensitivity(benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> Iterator[str]:
    """Say what the headline's gates can see: overall, and in the slice value that sees least."""
    metric, aggregates = benchmark.headline, Aggregates(benchmark.metrics, benchmark.results, {})
    if (whole := aggregates.own_errors(metric, None)) is None:
        return
    rises: dict[Part, tuple[float, float, int]] = {}
    for gate in (one.gate for one in gates if one.gate.accepted and one.gate.metric == metric.name):
        if errors := aggregates.own_errors(metric, gate.slice):
            rise = _visible_rise(gate, metric, errors, whole)
            rises[gate.slice] = rise, errors.total(gate.cap), errors.pages
    if None not in rises:
        return
    rise, error, pages = rises.pop(None)
    what = f"the error of {metric.name}" if metric.higher_is_better else metric.name
    these = f"These {pages:,} pages" if pages > 1 else "This page"
    line = f"{benchmark.name}: {these} could reveal a rise of about {_about(rise, error)} in {what}"
    if part := max(rises, key=lambda one: _share(*rises[one][:2]), default=None):
        rise, error, pages = rises[part]
        line += f"; in {part[0]} {part[1]} ({counted(pages, 'page')}), about {_about(rise, error)}"
    yield f"{line}."
    if many := [name for name, some in benchmark.slices.items() if len(some) > _MOST_VALUES]:
        yield f"No line is by {listed(many)}: a slice gets lines up to {_MOST_VALUES} values."


def _visible_rise(gate: Gate, metric: Metric, errors: Errors, whole: Errors) -> float:
    """Estimate the rise in error that this accepted line would stop four times in five."""
    total, noise = errors.total(gate.cap), errors.noise(gate.cap, whole)
    allowed = _allowed(metric, gate)
    rise = math.inf if allowed is None else allowed - total
    level, normal = LEVEL / gate.family, NormalDist()
    if (fewest := -math.log2(level)) <= errors.pages:  # Fewer pages can prove nothing.
        tolerance = (gate.tolerance or 0) + (gate.share or 0) * errors.scale(gate.cap)
        # Signs say less than sizes do, the more so as the pages are few.
        proof = normal.inv_cdf(1 - level) * noise / math.sqrt(1 - fewest / errors.pages / 2)
        rise = min(rise, max(proof, tolerance, fewest * errors.one_slip) or math.inf)
    return rise + normal.inv_cdf(0.8) * noise


def _share(rise: float, error: float) -> tuple[float, float]:
    return rise / error if error > 0 else math.inf, rise


def _about(rise: float, error: float) -> str:
    """A share says little of an error that is nearly 0."""
    if rise > 3 * error:
        return f"{float(f'{rise:.2g}'):g}"
    return f"{max(5 * round(20 * rise / error), 5) if error else 0}%"
