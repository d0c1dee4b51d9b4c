"""Where calibration puts a limit: clear of the accepted run's noise, and short of a collapse."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pytest_ocrbench.gates.collapse import COLLAPSED_LOSS, MARGIN, loss_of, short_of_empty
from pytest_ocrbench.gates.regression import within_chance
from pytest_ocrbench.records import Group, Metric

_LEAST_MARGIN = 0.005


def for_samples(metric: Metric, scores: Sequence[float], is_leading: bool) -> float:
    """Tukey's outer fence: a sample beyond it is an outlier of this very run."""
    low, high = np.percentile([loss_of(metric, score) for score in scores], [25, 75])
    fence = high + max(3 * (high - low), MARGIN)
    allowed = min(fence, COLLAPSED_LOSS) if is_leading else short_of_empty(high, fence)
    return _rounded(metric, allowed)


def for_one_sample(metric: Metric, score: float) -> float:
    loss = loss_of(metric, score)
    return _rounded(metric, short_of_empty(loss, loss + MARGIN))


def for_group(metric: Metric, group: Group) -> float:
    estimate = group.figures[metric.name]
    loss = loss_of(metric, estimate.value)
    if metric.yes_or_no and not metric.where:
        # Counting pages, and not going by the interval, keeps a rate of 0 at 0.
        allowed = within_chance(round(loss * group.count)) / group.count
        return _rounded(metric, short_of_empty(loss, allowed), len(str(group.count)) + 1)
    worse_end = estimate.low if metric.higher_is_better else estimate.high
    allowed = loss + MARGIN if worse_end is None else loss_of(metric, worse_end)
    return _rounded(metric, short_of_empty(loss, max(allowed, loss + _LEAST_MARGIN)))


def _rounded(metric: Metric, loss: float, digits: int = 3) -> float:
    """Turn a loss into a limit on the metric, rounded outwards."""
    scale = 10**digits
    steps = math.ceil(loss * scale - 1e-10)
    if metric.higher_is_better:
        return float(max(scale - steps, 0) / scale)
    return float(min(steps / scale, metric.maximum or math.inf))
