"""Each thing that failed in a benchmark, with the account of its own pages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_ocrbench.errors import counted
from pytest_ocrbench.gates.binding import limit_metrics, sample_metrics
from pytest_ocrbench.gates.collapse import COLLAPSED
from pytest_ocrbench.gates.rules import breach
from pytest_ocrbench.records import Judgement, Metric, Miss, Result
from pytest_ocrbench.report.triage.accounts import Account, Accounts
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES

Kind = Literal["error", "gate", "limit", "assertion", "snapshot"]
_URGENCY = {"error": 0, "gate": 1, "limit": 1, "assertion": 2, "snapshot": 3}


@dataclass(frozen=True, eq=False)
class Failure:
    kind: Kind
    id: str
    """A gate's own, or one like it."""
    claim: str
    account: Account
    size: float
    """How far it is past its limit, on the scale of a score from 0 to 1."""
    judgement: Judgement | None = None

    @property
    def outcome(self) -> str:
        return self.judgement.outcome if self.judgement else "failed"

    @property
    def waits(self) -> bool:
        return self.judgement is not None and self.judgement.waits

    @property
    def place(self) -> tuple[bool, bool, int, float, str]:
        """Sorts the worst first. A missing answer comes before all that it drags down."""
        is_open = self.outcome != "failed"
        return is_open, self.waits, _URGENCY[self.kind], -round(self.size, 9), self.id


def failures_of(accounts: Accounts, gates: Sequence[Judgement]) -> list[Failure]:
    open_gates = (judgement for judgement in gates if judgement.outcome != "passed")
    found = [*_of_samples(accounts), *(_of_gate(accounts, one) for one in open_gates)]
    return sorted(found, key=lambda failure: failure.place)


def _of_gate(accounts: Accounts, judgement: Judgement) -> Failure:
    account, size = _explained(accounts, judgement)
    return Failure("gate", judgement.gate.id, judgement.message, account, size, judgement)


def _explained(accounts: Accounts, judgement: Judgement) -> tuple[Account, float]:
    gate, value, benchmark = judgement.gate, judgement.value, accounts.benchmark
    nothing = Account(benchmark, "error", part=gate.slice)
    if value is None:  # Its samples are missing, so none is to blame.
        return nothing, 0.0
    if gate.metric == COLLAPSED:
        return accounts.collapses(gate.slice), 0.0  # A figure's gate on the same pages says more.
    metric = limit_metrics(benchmark)[gate.metric]
    if gate.tolerance is not None and metric is not SAMPLES:
        change = judgement.change
        step = 0.0 if change is None else change.new - change.old
        beyond = (-step if metric.higher_is_better else step) - gate.tolerance
        # An accepted limit that is missed with no loss since the baseline was crept up on.
        if beyond > 0 or not (gate.accepted and breach(value, gate.min, gate.max)):
            return accounts.regression(metric, gate.slice), _scaled(beyond, metric, value - step)

    is_above = not metric.higher_is_better
    if gate.max is not None and value > gate.max:
        is_above = True
    elif gate.min is not None and value < gate.min:
        is_above = False
    if (bound := gate.max if is_above else gate.min) is None:
        return nothing, 0.0
    beyond = value - bound if is_above else bound - value
    if metric is PAIRED_LOSS:
        return accounts.loss(gate.slice), beyond
    if metric is SAMPLES:
        return nothing, _scaled(beyond, None, bound)
    if metric.is_fraction and is_above != metric.higher_is_better:
        return accounts.error(metric, gate.slice), beyond
    return accounts.excess(metric, gate.slice, bound, is_above), _scaled(beyond, metric, bound)


def _scaled(beyond: float, metric: Metric | None, bound: float) -> float:
    """A count, a cost or a user's metric has no scale, so its limit serves as one."""
    if metric is not None and metric.is_fraction:
        return beyond
    return min(beyond / max(abs(bound), 1), 1) if math.isfinite(bound) else 1.0


def _of_samples(accounts: Accounts) -> Iterator[Failure]:
    benchmark = accounts.benchmark
    failed = [result for result in benchmark.results if result.outcome == "failed"]

    def failure(kind: Kind, account: Account, words: str) -> Failure:
        count = len(account.culprits)
        claim = f"{counted(count, account.noun)} {words}"
        size = count / len(benchmark.results)
        return Failure(kind, f"{benchmark.name}.{kind}", claim, account, size)

    if errors := [result for result in benchmark.results if result.outcome == "error"]:
        account = accounts.errors(errors)
        yield failure("error", account, "got no usable answer")
    yield from _of_limits(accounts, [result for result in failed if not result.excused])
    if asserted := list(filter(_failed_its_test, failed)):
        account = accounts.assertions(asserted)
        yield failure("assertion", account, "failed an assertion in your own test")
    if changed := [result for result in failed if result.snapshot]:
        advice = "Accept the answers with --snapshot-update"
        yield failure("snapshot", accounts.snapshots(changed), f"failed the snapshot. {advice}")


def _failed_its_test(result: Result) -> bool:
    is_the_snapshots = result.snapshot is not None and result.failure == result.snapshot.message
    return result.test == "failed" and not is_the_snapshots


def _of_limits(accounts: Accounts, failed: Sequence[Result]) -> Iterator[Failure]:
    benchmark = accounts.benchmark
    metrics = sample_metrics(benchmark)
    by_score: dict[str, list[tuple[Result, Miss]]] = {}
    for result in failed:
        for miss in result.misses:
            by_score.setdefault(miss.metric, []).append((result, miss))
    for score, some in by_score.items():
        beyond = {r.sample.id: abs((r.scores[score] or 0) - miss.limit) for r, miss in some}
        account = accounts.misses(metrics[score], beyond)
        bounds = {f"{miss.side} {miss.limit:g}" for _, miss in some}
        limit = f"the sample limit on {score}" + f" ({min(bounds)})" * (len(bounds) == 1)
        claim = f"{counted(len(some), account.noun)} missed {limit}"
        mean = sum(beyond.values()) / len(benchmark.results)
        size = _scaled(mean, metrics[score], some[0][1].limit)
        yield Failure("limit", f"{benchmark.name}.sample.{score}", claim, account, size)
