"""What each degradation costs a model, against the same pages as they were."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_ocrbench.records import BenchmarkRun, Change, Degradation


@dataclass(frozen=True)
class Loss:
    degradation: Degradation
    change: Change
    """From the originals to their copies, in the headline metric."""
    worse: float
    interval: tuple[float, float] | None
    """Of `worse`."""

    @property
    def is_clear(self) -> bool:
        return self.interval is not None and self.interval[0] * self.interval[1] > 0


def losses(benchmark: BenchmarkRun) -> list[Loss]:
    """The largest first."""
    found = []
    for degradation in benchmark.degradations:
        metric = benchmark.headline
        if change := benchmark.losses.get(degradation.kind, {}).get(metric.name):
            sign, interval = -1 if metric.higher_is_better else 1, None
            if change.low is not None and change.high is not None:
                least, most = sorted([sign * change.low + 0.0, sign * change.high + 0.0])
                interval = least, most
            worse = sign * (change.new - change.old) + 0.0  # Adding 0 turns -0.0 into 0.0.
            found.append(Loss(degradation, change, worse, interval))
    return sorted(found, key=lambda loss: -loss.worse)


def tell_losses(benchmark: BenchmarkRun) -> list[str]:
    found = losses(benchmark)
    if len(found) < 2 or found[0].worse <= 0:
        return []
    worst, metric = found[0], benchmark.headline.name
    doubt = "" if worst.is_clear else ", though that could be noise"
    return [
        f"Of the degradations, {worst.degradation.kind} costs most: {metric} goes from "
        f"{worst.change.old:.3f} to {worst.change.new:.3f}{doubt}."
    ]
