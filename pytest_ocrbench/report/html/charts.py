"""The geometry of the charts. The templates draw it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_ocrbench.report.figures import Figure, Figures

_SMALL_SLICE = 10


class Axis(NamedTuple):
    low: float
    high: float

    @classmethod
    def spanning(cls, values: Sequence[float]) -> Axis:
        """Round outwards to a step of 1, 2 or 5 times a power of ten."""
        low, high = min(values), max(values)
        size = max(abs(low), abs(high), 1)
        is_flat = high - low < size * 1e-6  # A finer step would be lost in rounding.
        rough = size / 100 if is_flat else high / 5 - low / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = min(math.floor(low / step), math.ceil(high / step) - 1) if low else 0
        return cls(first * step, max(math.ceil(high / step), first + 1) * step)

    def at(self, value: float) -> str:
        return f"{min(max((value - self.low) / (self.high - self.low), 0), 1):.2%}"


class Chart(NamedTuple):
    title: str
    axis: Axis
    groups: dict[str, list[Figure]]
    """By slice, and all samples under ""."""

    @classmethod
    def of(cls, title: str, figures: Sequence[Figure]) -> Chart:
        groups, points = defaultdict(list), []
        for one in figures:
            groups[one.part[0] if one.part else ""].append(one)
            points += [point for point in (one.value, one.old, one.limit[1]) if point is not None]
            # A small slice's interval can be so wide that it would squeeze all else. It runs off.
            if one.part is None or one.count >= _SMALL_SLICE:
                points += [(one.old or 0) + end for end in (one.low, one.high) if end is not None]
        return cls(title, Axis.spanning(points), groups)


def charts_of(figures: Figures) -> Iterator[Chart]:
    slices = figures.by_slice()
    for metric in figures.benchmark.metrics:
        whole, some = figures.of(metric), [one for one in slices if one.metric == metric]
        if some or (whole and whole.outcome in ("failed", "inconclusive")):
            yield Chart.of(f"{metric.name} by slice", [*filter(None, [whole]), *some])
    if losses := figures.losses():
        yield Chart.of(f"{losses[0].metric.name} from the originals to their copies", losses)
