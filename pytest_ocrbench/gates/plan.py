"""Turns a benchmark's rules into its gates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_ocrbench.errors import listed
from pytest_ocrbench.gates.binding import limit_metrics
from pytest_ocrbench.gates.collapse import COLLAPSED
from pytest_ocrbench.gates.rules import Limit, Rules
from pytest_ocrbench.records import DEGRADATION, UNDEGRADED, BenchmarkRun, Gate, Metric, Part
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES, applies, terms_of


@dataclass(frozen=True)
class Plan:
    rules: Rules
    gates: Sequence[Gate]
    waived: Sequence[Gate]
    """Gates on tasks that an option took out. They keep the verdict from being "pass"."""
    notes: Sequence[str]


def plan_gates(benchmark: BenchmarkRun, rules: Rules, compared: bool) -> Plan:
    """`compared` tells whether there is a baseline for the regression gates."""
    metrics = limit_metrics(benchmark)
    members = _members(benchmark, benchmark.planned)
    lost = set(benchmark.pairing.lost_values)

    def parts(name: str, metric: str) -> list[tuple[str, str]]:
        """Expand "*". With no value that has the metric, it stays, as a gate over no sample."""
        found = [
            p for p, some in members.items() if p[0] == name and applies(metrics[metric], some)
        ]
        if metrics[metric] is PAIRED_LOSS:
            found = [part for part in found if part[1] != UNDEGRADED]
        lost_them = any(other == name for other, _ in lost)
        return sorted(found) if found or lost_them else [(name, "*")]

    def gate(table: str, part: Part, metric: str, limit: Limit) -> Gate:
        name = ".".join([benchmark.name, table, *(part or ()), metric])
        bounds = limit.min, limit.max, limit.tolerance, limit.strict
        return Gate(name, benchmark.name, metric, limit.origin, part, *bounds)

    def absolute() -> Iterator[Gate]:
        for metric, limit in rules.aggregate.items():
            yield gate("aggregate", None, metric, limit)
        for (name, value), table in rules.by.items():
            for metric, limit in table.items():
                for part in parts(name, metric) if value == "*" else [(name, value)]:
                    if part == (name, value) or metric not in rules.by.get(part, {}):
                        yield gate("by", part, metric, limit)

    def regression() -> Iterator[Gate]:
        shared = _members(benchmark, benchmark.planned.keys() - set(benchmark.pairing.added))
        idle = members.keys() - shared.keys()
        if benchmark.degradations:
            # Copies that the baseline lacks leave their gate undecided. The originals have one.
            idle = {part for part in idle if part[0] != DEGRADATION} | {(DEGRADATION, UNDEGRADED)}
        for metric, limit in rules.regression.items():
            yield gate("regression", None, metric, limit)
            for name in dict.fromkeys(limit.by):
                for part in parts(name, metric):
                    if part not in idle:
                        yield gate("regression", part, metric, limit)

    # A lost value is a gap of the run. Its gates would only fail for want of samples.
    gates = [one for one in absolute() if one.slice not in lost]
    if benchmark.is_draw:
        gates = _in_families(gates)
    if compared and rules.regression:
        table = Limit(min(limit.origin for limit in rules.regression.values()), tolerance=0.0)
        copies = [(DEGRADATION, one.kind) for one in benchmark.degradations]
        watched = [None, *(copies if rules.compares_copies else ())]
        gates += _in_families(list(regression()))
        gates += [gate("regression", part, COLLAPSED, table) for part in watched]
    gates = [one for one in gates if one.metric not in benchmark.unscored]  # That is a gap too.
    notes = list(rules.notes)
    starred = {
        (name, m) for (name, value), table in rules.by.items() if value == "*" for m in table
    }
    for name in sorted({name for name, _ in starred}):
        if name == DEGRADATION and not benchmark.has_own_degradations:
            continue
        gated = [metrics[metric] for other, metric in starred if other == name]
        if bare := [
            sample
            for sample, slices in benchmark.originals.planned.items()
            if name not in slices and any(metric.covers(slices) for metric in gated)
        ]:
            notes.append(f'No {name}."*" gate covers samples without a {name}: {listed(bare)}.')
        if idle := benchmark.left_out.get(name):
            notes.append(f'{benchmark.name}: no {name}."*" gate ran for {listed(idle)}.')
    waived = [
        one
        for one in gates
        if one.metric != COLLAPSED and _left_out(one, metrics[one.metric], benchmark)
    ]
    if waived:  # A count that was set for those tasks too can't be met without them.
        waived += [one for one in gates if one.metric == SAMPLES.name and one not in waived]
    waived += [one for one in gates if lacks_its_copies(one, benchmark) and one not in waived]
    return Plan(rules, [one for one in gates if one not in waived], waived, notes)


def is_on_copies(gate: Gate, benchmark: BenchmarkRun) -> bool:
    return any(gate.slice == (DEGRADATION, one.kind) for one in benchmark.degradations)


def lacks_its_copies(gate: Gate, benchmark: BenchmarkRun) -> bool:
    if gate.slice is None or gate.slice[0] != DEGRADATION or benchmark.has_own_degradations:
        return False
    return not benchmark.sizes[gate.slice]


def _members(
    benchmark: BenchmarkRun, ids: Iterable[str]
) -> dict[tuple[str, str], list[Mapping[str, str]]]:
    members: dict[tuple[str, str], list[Mapping[str, str]]] = {}
    for slices in map(benchmark.planned.__getitem__, ids):
        for part in filter(None, benchmark.parts(slices)):
            members.setdefault(part, []).append(slices)
    return members


def _in_families(gates: Sequence[Gate]) -> list[Gate]:
    """Let each metric's gates share one chance of a false alarm, whatever other metrics have."""
    sizes = Counter(gate.metric for gate in gates)
    return [replace(gate, family=sizes[gate.metric]) for gate in gates]


def _left_out(gate: Gate, metric: Metric, benchmark: BenchmarkRun) -> bool:
    if gate.slice is not None and gate.slice[1] in benchmark.left_out.get(gate.slice[0], ()):
        return True
    return any(
        name in term.where and set(term.where[name]) <= set(values)
        for term in terms_of(metric)
        for name, values in benchmark.left_out.items()
    )
