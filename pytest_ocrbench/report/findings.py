"""What each degradation costs a model, against the same pages as they were.

Words the doubts about the ground truth. They are suggestions, and change no score.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_ocrbench.diagnosis.consensus import Agreement
from pytest_ocrbench.diagnosis.swaps import Swap
from pytest_ocrbench.errors import quoted
from pytest_ocrbench.records import BenchmarkRun, Change, Degradation
from pytest_ocrbench.report.explain import percent

TITLE = "Suspect ground truth"


def each_pair_once(swaps: Sequence[Swap]) -> list[Swap]:
    return [swap for swap in swaps if not swap.mutual or swap.id < swap.other]


def tell_swap(swap: Swap) -> str:
    if swap.mutual:
        return f"{swap.id} and {swap.other} may be swapped: each answer matches the other's gold."
    return (
        f"The answer to {swap.id} matches the gold of {swap.other} ({percent(swap.likeness)} "
        f"alike), and not its own ({percent(swap.own_likeness)})."
    )


def tell_agreement(place: Agreement) -> str:
    models = f"{place.models} models"
    near = f"after {quoted(place.before)}" if place.before else "at the start"
    if not place.gold:
        return f"{models} read {quoted(place.reading)} {near}, which the gold lacks."
    if not place.reading:
        return f"{models} read nothing where the gold has {quoted(place.gold)}, {near}."
    return f"{models} read {quoted(place.reading)} where the gold has {quoted(place.gold)}, {near}."


def swap_lines(swaps: Sequence[Swap], most: int = 5) -> list[str]:
    pairs = each_pair_once(swaps)
    lines = [f"{TITLE}: {tell_swap(swap)}" for swap in pairs[:most]]
    if rest := len(pairs) - len(lines):
        lines.append(f"{TITLE}: {rest:,} more like these are in the HTML report.")
    return lines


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
