"""Works out a benchmark's `accepted` table from a run: which figures get a line, and its limit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist

from pytest_ocrbench.gates.baseline import MOST_SLICE_VALUES
from pytest_ocrbench.gates.collapse import COLLAPSED, collapsed_pages, leading_metric, loss_of
from pytest_ocrbench.records import DEGRADATION, UNDEGRADED, BenchmarkRun, Gate, Metric, Part
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.stats.aggregate import SAMPLES
from pytest_ocrbench.stats.capped import Errors
from pytest_ocrbench.stats.difference import LEVEL
from pytest_ocrbench.stats.figures import Figures
from pytest_ocrbench.stored.thresholds import Limit, Lines

_ROOM = 3.5
"""Standard deviations of noise between a figure and its limit."""
_CLEAR_GAIN = 2
"""A limit follows a figure that has improved by so many."""
_MOST_ROOM = 0.8
"""Of the way to blank answers, noise may take this share, so that those fail even a tiny set."""
_TOO_MANY_TO_LOSE = 8
"""A slice with fewer things right may lose them all by chance."""


def calibrate(benchmark: BenchmarkRun, old: Lines) -> Lines:
    """No line is weaker than in `old`. `benchmark` is whole, and paired with the old baseline."""
    figures = Figures(benchmark.metrics, benchmark.results, benchmark.baseline)
    lines = {part: dict(table) for part, table in old.items()}
    whole = lines.setdefault(None, {})
    samples = benchmark.sizes[None]
    whole[SAMPLES.name] = Limit("", min=max(samples, whole.get(SAMPLES.name, Limit("")).min or 0))
    for part, metric, errors in _gated(benchmark, figures):
        everyone = figures.own_errors(metric, None) or errors
        if (kept := old.get(part, {}).get(metric.name)) is None:
            line = _line(metric, errors, everyone)
        else:
            paired = figures.errors(metric, part)
            line = _tightened(kept, metric, errors, everyone, paired[1] if paired else errors)
        lines.setdefault(part, {})[metric.name] = line
    for part in (None, *((DEGRADATION, one.kind) for one in benchmark.degradations)):
        table = lines.setdefault(part, {})
        table[COLLAPSED] = _collapses(benchmark, part, table.get(COLLAPSED))
    return lines


def visible_rise(gate: Gate, metric: Metric, errors: Errors, whole: Errors) -> float:
    """Estimate the rise in error that this accepted line would stop four times in five."""
    total, noise = errors.total(gate.cap), errors.noise(gate.cap, whole)
    bound = gate.min if metric.higher_is_better else gate.max
    rise = math.inf if bound is None else loss_of(metric, bound) - total
    level, normal = LEVEL / gate.family, NormalDist()
    if 0.5**errors.pages <= level:  # Fewer pages can prove nothing.
        tolerance = (gate.tolerance or 0) + (gate.share or 0) * abs(total)
        # Signs say less than sizes do, the more so as the pages are few.
        proof = (
            normal.inv_cdf(1 - level) * noise / math.sqrt(1 + math.log2(level) / errors.pages / 2)
        )
        rise = min(rise, max(proof, tolerance))
    return rise + normal.inv_cdf(0.8) * noise


def _gated(benchmark: BenchmarkRun, figures: Figures) -> Iterator[tuple[Part, Metric, Errors]]:
    """Each figure once: a slice value that has all of a metric's samples would only repeat it."""
    parts: list[Part] = [None]
    for name, values in benchmark.slices.items():
        parts += [(name, value) for value in values if len(values) <= MOST_SLICE_VALUES]
    seen = set()
    metrics = _gated_metrics(benchmark)
    for part in parts:
        for metric in metrics if part != (DEGRADATION, UNDEGRADED) else ():
            if errors := figures.own_errors(metric, part):
                samples = metric.name, errors.rows[errors.sums.present.any(axis=1)].tobytes()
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


def _line(metric: Metric, errors: Errors, whole: Errors) -> Limit:
    cap = errors.cap
    if cap is not None:  # A few pages are so noisy that a low cap would leave nothing to catch.
        noisy = errors.total(cap) + _ROOM * errors.noise(cap, whole)
        cap = min(1.0, _rounded_up(max(cap, 2 * noisy), 2))
    return _limit(metric, _allowed(errors, cap, whole), cap)


def _allowed(errors: Errors, cap: float | None, whole: Errors) -> float:
    """Return the run's error, with room for noise and for one page that collapses."""
    worst, noise = errors.worst(cap), _ROOM * errors.noise(cap, whole)
    is_whole = len(errors.rows) == len(whole.rows)
    if errors.sums.metric.is_fraction and (is_whole or errors.things_right >= _TOO_MANY_TO_LOSE):
        noise = min(noise, _MOST_ROOM * worst.sum())
    # Noise and a collapse are independent, and seldom strike together.
    room = max(math.hypot(noise, worst.mean()), worst.max())
    room = min(room, max(noise, (noise + worst.sum()) / 2))
    return _rounded_up(errors.total(cap) + room, 3)


def _tightened(kept: Limit, metric: Metric, errors: Errors, whole: Errors, paired: Errors) -> Limit:
    """What failed the kept line fails the new one. Added pages move it only by their own errors."""
    if (bound := kept.min if metric.higher_is_better else kept.max) is None:
        return kept
    allowed = loss_of(metric, bound)
    if len(paired.rows) < len(errors.rows):
        allowed = _rounded_up(allowed + errors.total(kept.cap) - paired.total(kept.cap), 3)
    cap, fresh = kept.cap, _allowed(errors, kept.cap, whole)
    if fresh > allowed - _CLEAR_GAIN * errors.noise(cap, whole):
        fresh = allowed  # Following each lucky week would use up the room for noise.
    elif cap is not None and allowed > 0:
        # A cap that fell faster than the limit would let a few more pages collapse.
        wanted = _line(metric, errors, whole).cap or cap
        cap = min(cap, _rounded_up(max(wanted, cap * fresh / allowed), 2))
    new = _limit(metric, fresh, cap)
    if metric.higher_is_better:
        return replace(kept, min=new.min, cap=cap)
    return replace(kept, max=new.max, cap=cap)


def _collapses(benchmark: BenchmarkRun, part: Part, kept: Limit | None) -> Limit:
    """Without this limit, a few more pages could break each week, and never more than by chance."""
    results = [result for result in benchmark.results if part in result.sample.parts]
    # The root of a count has the same noise, whatever the count.
    most = int(
        (math.sqrt(collapsed_pages(benchmark.metrics, results)) + _ROOM / 2**0.5) ** 2 + 1e-9
    )
    if kept is None or kept.max is None:
        return Limit("", max=most)
    added = set(benchmark.pairing.added)
    more = collapsed_pages(benchmark.metrics, (r for r in results if r.sample.id in added))
    return replace(kept, max=min(most, kept.max + more))


def _limit(metric: Metric, loss: float, cap: float | None) -> Limit:
    bound = round(loss_of(metric, min(loss, 1.0) if metric.maximum else loss), 12)
    return (
        Limit("", min=bound, cap=cap) if metric.higher_is_better else Limit("", max=bound, cap=cap)
    )


def _rounded_up(value: float, digits: int) -> float:
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) + 1 - digits)
    return float(f"{math.ceil(value / step - 1e-9) * step:.{digits + 1}g}")
