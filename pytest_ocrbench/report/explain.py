"""What failed in a run, with the pages to blame. Failures on the same pages form a group."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal, TypeVar

from pytest_ocrbench.errors import counted
from pytest_ocrbench.gates.collapse import COLLAPSED
from pytest_ocrbench.gates.limits import breach, limit_metrics, sample_metrics
from pytest_ocrbench.gates.review import JUDGEMENTS
from pytest_ocrbench.gates.verdict import tallies
from pytest_ocrbench.records import BenchmarkRun, Judgement, Metric, Miss, Run
from pytest_ocrbench.report.blame import Blame, Blamer
from pytest_ocrbench.report.figures import Figure, Figures
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES, worsening

_URGENCY = {"error": 0, "gate": 1, "limit": 1, "assertion": 2, "snapshot": 3}
_MOST = 0.8
"""Of a failure's blame, so much must lie on another's pages for them to be the same pages."""
_LIKE_CAUSES = 0.5

Kind = Literal["error", "gate", "limit", "assertion", "snapshot"]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Failure:
    kind: Kind
    id: str
    """A gate's own, or one like it."""
    claim: str
    blame: Blame
    size: float
    """How far it is past its limit, on the scale of a score from 0 to 1."""
    outcome: str = "failed"
    waits: bool = False
    figure: Figure | None = None


@dataclass(frozen=True, eq=False)
class FailureGroup:
    lead: Failure
    """Its pages and causes are shown."""
    others: list[Failure]

    @property
    def failures(self) -> list[Failure]:
        return [self.lead, *self.others]


class Triage:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.blamers = {name: Blamer(benchmark) for name, benchmark in run.benchmarks.items()}
        self.figures = {n: Figures(one, run.gates_of(one)) for n, one in run.benchmarks.items()}
        groups = []
        for blamer, figures in zip(self.blamers.values(), self.figures.values(), strict=True):
            gates = (one for one in figures.gates if one.outcome != "passed")
            failures = [*_of_samples(blamer), *(_of_gate(blamer, figures, one) for one in gates)]
            groups += _grouped(sorted(failures, key=severity))
        self.groups = sorted(groups, key=lambda group: min(map(severity, group.failures)))
        self.failures = [failure for group in self.groups for failure in group.failures]

    @property
    def other_reasons(self) -> list[str]:
        """Those against "pass" that no failure explains."""
        explained = set(tallies(self.run))
        return [reason for reason in self.run.reasons if reason not in explained]

    def headline(self, benchmark: BenchmarkRun) -> Blame | None:
        """Beside a failure, its causes would point elsewhere. Beside a pass, they look like one."""
        has_passed = self.run.verdict == "pass" and benchmark.headline.kind != "parity"
        is_told = has_passed or self.failures_in(benchmark)
        return None if is_told else self.blamers[benchmark.name].headline

    def failures_in(self, benchmark: BenchmarkRun) -> list[Failure]:
        """Leave out the gates that only wait for the rest of their samples."""
        found = (one for one in self.failures if one.blame.benchmark is benchmark and not one.waits)
        return sorted(found, key=severity)


def severity(failure: Failure) -> tuple[bool, bool, int, float, str]:
    """Sorts the worst first. A missing answer comes before all that it drags down."""
    is_open = failure.outcome != "failed"
    return is_open, failure.waits, _URGENCY[failure.kind], -round(failure.size, 9), failure.id


def best_places(lists: Iterable[Sequence[T]]) -> dict[T, int]:
    """Give each item its best place in any of the lists."""
    places: dict[T, int] = {}
    for items in lists:
        for place, item in enumerate(items):
            places[item] = min(place, places.get(item, place))
    return places


def _of_gate(blamer: Blamer, figures: Figures, judgement: Judgement) -> Failure:
    blame, size = _blame_for(blamer, judgement)
    gate, message, outcome = judgement.gate, judgement.message, judgement.outcome
    figure = figures.of(blame.metric, gate.slice) if blame.metric else None
    if blame.subject == "loss":
        figure = next((one for one in figures.losses() if one.part == gate.slice), None)
    figure = figure and replace(figure, gate=judgement)
    return Failure("gate", gate.id, message, blame, size, outcome, judgement.waits, figure)


def _blame_for(blamer: Blamer, judgement: Judgement) -> tuple[Blame, float]:
    gate, value, change = judgement.gate, judgement.value, judgement.change
    nobody = Blame(blamer.benchmark, "error", part=gate.slice)
    if value is None:  # Its samples are missing.
        return nobody, 0.0
    if gate.metric == COLLAPSED:
        return blamer.collapses(gate.slice), 0.0  # A metric's gate on the same pages says more.
    if gate.metric == JUDGEMENTS and (review := blamer.benchmark.pairing.review):
        return blamer.judged_worse(review.examples), value
    metric = limit_metrics(blamer.benchmark)[gate.metric]
    if gate.tolerance is not None and metric is not SAMPLES:
        old, new = (change.old, change.new) if change else (value, value)
        beyond = worsening(metric, old, new) - gate.tolerance
        # An accepted limit that is missed with no loss since the baseline was crept up on.
        if beyond > 0 or not (gate.accepted and breach(value, gate.min, gate.max)):
            return blamer.regression(metric, gate.slice), _scaled(beyond, metric, old)

    is_above = not metric.higher_is_better
    if breach(value, gate.min, gate.max):
        is_above = gate.max is not None and value > gate.max
    if (bound := gate.max if is_above else gate.min) is None:
        return nobody, 0.0
    beyond = value - bound if is_above else bound - value
    if metric is PAIRED_LOSS:
        return blamer.loss(gate.slice), beyond
    if metric is SAMPLES:
        return nobody, _scaled(beyond, None, bound)
    since = blamer.benchmark.group(gate.slice).changes.get(metric.name)
    if since and not breach(since.old, gate.min, gate.max):  # The baseline met it.
        blame = blamer.regression(metric, gate.slice)
        if blame.culprits and is_above != metric.higher_is_better:
            return blame, _scaled(beyond, metric, bound)
    if metric.is_fraction and is_above != metric.higher_is_better:
        return blamer.error(metric, gate.slice), beyond
    return blamer.excess(metric, gate.slice, bound, is_above), _scaled(beyond, metric, bound)


def _scaled(beyond: float, metric: Metric | None, bound: float) -> float:
    """A count, a cost or a user's metric has no scale, so its limit serves as one."""
    if metric is not None and metric.is_fraction:
        return beyond
    return min(beyond / max(abs(bound), 1), 1) if math.isfinite(bound) else 1.0


def _of_samples(blamer: Blamer) -> Iterator[Failure]:
    errors, assertions, snapshots = {}, {}, {}
    misses: dict[str, dict[str, Miss]] = defaultdict(dict)
    for name, result in blamer.results.items():
        if result.outcome == "error":
            errors[name] = result.prediction.error or ""
        if result.outcome != "failed":
            continue
        for miss in () if result.excused else result.misses:
            misses[miss.metric][name] = miss
        if snapshot := result.snapshot:
            snapshots[name] = snapshot
        if result.test == "failed" and not (snapshot and result.failure == snapshot.message):
            assertions[name] = result.failure.partition("\n")[0]

    def failure(kind: Kind, blame: Blame, words: str) -> Failure:
        count = len(blame.culprits)
        claim, size = f"{counted(count, blame.noun)} {words}", count / len(blamer.results)
        return Failure(kind, f"{blamer.benchmark.name}.{kind}", claim, blame, size)

    if errors:  # What an error quotes is often its cause, such as a server's own words.
        yield failure("error", blamer.messages(errors, quotes_matter=True), "got no usable answer")
    if assertions:  # What an assertion quotes is the page's own text.
        blame = blamer.messages(assertions, quotes_matter=False)
        yield failure("assertion", blame, "failed an assertion in your own test")
    if snapshots:
        advice = "Accept the answers with --snapshot-update"
        yield failure("snapshot", blamer.snapshots(snapshots), f"failed the snapshot. {advice}")
    yield from (_of_limit(blamer, score, some) for score, some in misses.items())


def _of_limit(blamer: Blamer, score: str, misses: dict[str, Miss]) -> Failure:
    metric = sample_metrics(blamer.benchmark)[score]
    beyond = {name: abs(miss.value - miss.limit) for name, miss in misses.items()}
    blame = blamer.misses(metric, beyond)
    (side, limit), *others = dict.fromkeys((miss.side, miss.limit) for miss in misses.values())
    which = "" if others else f" ({side} {limit:g})"
    claim = f"{counted(len(misses), blame.noun)} missed the sample limit on {score}{which}"
    size = _scaled(sum(beyond.values()) / len(blamer.results), metric, limit)
    return Failure("limit", f"{blamer.benchmark.name}.sample.{score}", claim, blame, size)


def _grouped(failures: Sequence[Failure]) -> list[FailureGroup]:
    """`failures` are of one benchmark, the worst first."""
    groups: list[FailureGroup] = []
    for failure in failures:
        if group := next((one for one in groups if _have_the_same_pages(one.lead, failure)), None):
            group.others.append(failure)
        else:
            groups.append(FailureGroup(failure, []))
    # Where a fault is everywhere, each slice's gate would say the same again.
    wholes = [one for one in groups if one.lead.blame.part is None and one.lead.outcome == "failed"]
    for group in [one for one in groups if one.lead.blame.part and one.lead.blame.culprits]:
        if whole := next((one for one in wholes if _is_part_of(group.lead.blame, one)), None):
            whole.others.extend(group.failures)
            whole.others.sort(key=severity)
            groups.remove(group)
    return groups


def _have_the_same_pages(lead: Failure, other: Failure) -> bool:
    first, second = lead.blame, other.blame
    if not first.culprits or not second.culprits:
        # Gates that lack their samples have no metric to blame any in, and all say the same.
        return all(_lacks_samples(one) for one in (first, second)) and lead.outcome == other.outcome
    if not (_lies_on(first, second) and _lies_on(second, first)):
        return False
    # Nearly every page has some error in any metric, so there the causes must agree too.
    is_of_edits = _is_of_edits(first) and _is_of_edits(second)
    return not is_of_edits or _shared_causes(first, second) >= _LIKE_CAUSES


def _is_part_of(part: Blame, whole: FailureGroup) -> bool:
    """Tell whether a slice's gate fails for the same causes as one on all samples."""
    return _lies_on(part, whole.lead.blame) and any(
        (theirs.metric, theirs.subject, theirs.part) == (part.metric, part.subject, None)
        and _shared_causes(part, theirs) >= _MOST
        for theirs in (failure.blame for failure in whole.failures)
    )


def _lacks_samples(blame: Blame) -> bool:
    return (blame.subject, blame.metric) == ("error", None)


def _lies_on(blame: Blame, other: Blame) -> bool:
    elsewhere = accumulate(one.share for one in blame.culprits if one.id not in other.ids)
    return all(share <= 1 - _MOST + 1e-9 for share in elsewhere)


def _is_of_edits(blame: Blame) -> bool:
    is_rate = blame.metric is not None and blame.metric.kind == "rate"
    return blame.subject not in ("failures", "change") and not is_rate


def _shared_causes(first: Blame, second: Blame) -> float:
    theirs = {cause.name: cause.share for cause in second.causes}
    return sum(min(cause.share, theirs.get(cause.name, 0)) for cause in first.causes)
