"""Turns the thresholds into a benchmark's gates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_ocrbench.errors import listed
from pytest_ocrbench.gates.binding import allows_any_loss, bind, limit_metrics
from pytest_ocrbench.gates.collapse import COLLAPSED, Breakage
from pytest_ocrbench.gates.rules import Rules
from pytest_ocrbench.records import DEGRADATION, UNDEGRADED, BenchmarkRun, Gate, Part
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES, applies, terms_of
from pytest_ocrbench.stored.thresholds import Limit, Thresholds, share_of


@dataclass(frozen=True)
class Plan:
    rules: Rules = field(default_factory=Rules)
    gates: Sequence[Gate] = ()
    gaps: Sequence[str] = ()
    """Why some lines of the thresholds can't be judged in this run."""
    notes: Sequence[str] = ()


def plan_gates(thresholds: Thresholds, model: str, benchmark: BenchmarkRun) -> Plan:
    rules = bind(thresholds, model, benchmark)
    lines = _Lines(benchmark, rules)
    gates = [*lines.limits(), *lines.regression(), *lines.accepted()]
    gaps = [
        f"there is no {listed(n for n, its in benchmark.unscored.items() if its == why)}, as {why}"
        for why in dict.fromkeys(benchmark.unscored.values())
    ]
    if (rules.regression or rules.accepted) and not benchmark.compared:
        gaps.append("there is no baseline. Give --ocr-baseline=FILE; `ocrbench accept` makes one")
    metrics = limit_metrics(benchmark)
    usable = [n for n, line in rules.regression.items() if not allows_any_loss(line, metrics[n])]
    if benchmark.compared and not (usable or rules.accepted):
        gaps.append("no gate used the baseline. `ocrbench accept BASELINE` writes some")
    if not benchmark.compared:
        gates = [g for g in gates if g.tolerance is None or (g.accepted and g.metric != COLLAPSED)]
    idle = [gate for gate in gates if lines.lacks_its_samples(gate)]
    if names := [gate.id for gate in idle if gate.slice not in benchmark.pairing.lost_values]:
        gaps.append(
            f"not judged, as the run lacks their tasks, copies or metrics: {listed(names)}. "
            "Give the options that they were written for, such as degrade= or tasks="
        )
    idle += [gate for gate in gates if gate.metric in benchmark.unscored]
    if any(gate.metric == COLLAPSED for gate in gates):
        breakage = Breakage.of(benchmark.metrics, benchmark.baseline)
        rules = replace(rules, sample=replace(rules.sample, breakage=breakage))
    gates = [gate for gate in gates if gate not in idle]
    return Plan(rules, gates, gaps, [*rules.notes, *lines.beyond_the_stars()])


def is_on_copies(gate: Gate, benchmark: BenchmarkRun) -> bool:
    return any(gate.slice == (DEGRADATION, one.kind) for one in benchmark.degradations)


class _Lines:
    def __init__(self, benchmark: BenchmarkRun, rules: Rules) -> None:
        self._benchmark, self._rules = benchmark, rules
        self._metrics, self._sizes = limit_metrics(benchmark), benchmark.sizes
        self._members = self._by_part(benchmark.planned)

    def limits(self) -> Iterator[Gate]:
        for metric, limit in self._rules.aggregate.items():
            yield self._gate("aggregate", None, metric, limit)
        for (name, value), table in self._rules.by.items():
            for metric, limit in table.items():
                for part in self._values(name, metric) if value == "*" else [(name, value)]:
                    if part == (name, value) or metric not in self._rules.by.get(part, {}):
                        yield self._gate("by", part, metric, limit)

    def regression(self) -> Iterator[Gate]:
        """The gates of one line share a chance of a false alarm, whatever other lines there are."""
        benchmark, rules = self._benchmark, self._rules
        shared = self._by_part(benchmark.planned.keys() - set(benchmark.pairing.added))
        idle = self._members.keys() - shared.keys()
        if benchmark.degradations:
            # Copies that the baseline lacks leave their gate undecided. The originals have one.
            idle = {part for part in idle if part[0] != DEGRADATION} | {(DEGRADATION, UNDEGRADED)}
        for metric, limit in rules.regression.items():
            values = (
                part for name in dict.fromkeys(limit.by) for part in self._values(name, metric)
            )
            parts = [None, *(part for part in values if part not in idle)]
            for part in parts:
                yield self._gate("regression", part, metric, limit, len(parts))
        if rules.regression:
            table = Limit(min(limit.origin for limit in rules.regression.values()), tolerance=0.0)
            copies = [(DEGRADATION, one.kind) for one in benchmark.degradations]
            for part in (None, *(copies if rules.compares_copies else ())):
                if COLLAPSED not in rules.accepted.get(part, {}):
                    yield self._gate("regression", part, COLLAPSED, table, family=2)

    def accepted(self) -> Iterator[Gate]:
        """Lines on whole pages share one chance of a false alarm, and all others half of one."""
        tables = self._rules.accepted.items()
        lines = [(part, name, limit) for part, table in tables for name, limit in table.items()]
        counts = (SAMPLES.name, COLLAPSED)
        capped = Counter(limit.cap is not None for _, name, limit in lines if name not in counts)
        for part, name, limit in lines:
            family = 2 if name in counts else capped[True] if limit.cap else 2 * capped[False]
            yield replace(self._gate("accepted", part, name, limit, family), accepted=True)

    def lacks_its_samples(self, gate: Gate) -> bool:
        benchmark, left_out = self._benchmark, self._benchmark.left_out
        if gate.slice in benchmark.pairing.lost_values:
            return True
        if gate.slice and not self._sizes[gate.slice]:
            name, value = gate.slice
            are_copies = name == DEGRADATION and not benchmark.has_own_degradations
            if gate.accepted or are_copies or value in left_out.get(name, ()):
                return True
        if gate.metric == COLLAPSED:
            return False
        if gate.metric == SAMPLES.name:  # A count for the tasks that are left out too can't be met.
            return any(self.lacks_its_samples(one) for one in self._on_tasks())
        return gate.metric not in self._metrics or any(
            name in term.where and set(term.where[name]) <= set(values)
            for term in terms_of(self._metrics[gate.metric])
            for name, values in left_out.items()
        )

    def _on_tasks(self) -> Iterator[Gate]:
        for gate in (*self.limits(), *self.accepted()) if self._benchmark.left_out else ():
            if gate.metric != SAMPLES.name and (gate.slice or "*")[0] != DEGRADATION:
                yield gate

    def beyond_the_stars(self) -> Iterator[str]:
        """Name what a "*" table does not reach."""
        benchmark = self._benchmark
        for (name, value), table in sorted(self._rules.by.items()):
            if value != "*" or (name == DEGRADATION and not benchmark.has_own_degradations):
                continue
            if bare := [
                sample
                for sample, slices in benchmark.originals.planned.items()
                if name not in slices and any(self._metrics[m].covers(slices) for m in table)
            ]:
                yield f'No {name}."*" gate covers samples without a {name}: {listed(bare)}.'
            if idle := benchmark.left_out.get(name):
                yield f'{benchmark.name}: no {name}."*" gate ran for {listed(idle)}.'

    def _values(self, name: str, metric: str) -> list[tuple[str, str]]:
        """Expand "*". With no value that has the metric, it stays, as a gate over no sample."""
        members = ((part, some) for part, some in self._members.items() if part[0] == name)
        found = [part for part, some in members if applies(self._metrics[metric], some)]
        if metric == PAIRED_LOSS.name:
            found = [part for part in found if part[1] != UNDEGRADED]
        lost_them = any(other == name for other, _ in self._benchmark.pairing.lost_values)
        return sorted(found) if found or lost_them else [(name, "*")]

    def _gate(self, table: str, part: Part, metric: str, limit: Limit, family: int = 1) -> Gate:
        name, share = self._benchmark.name, share_of(limit.tolerance)
        return Gate(
            id=".".join([name, table, *(part or ()), metric]),
            benchmark=name,
            metric=metric,
            origin=limit.origin,
            slice=part,
            min=limit.min,
            max=limit.max,
            cap=limit.cap,
            tolerance=0.0 if isinstance(limit.tolerance, str) else limit.tolerance,
            share=share,
            strict=limit.strict,
            family=family,
        )

    def _by_part(self, ids: Iterable[str]) -> dict[tuple[str, str], list[Mapping[str, str]]]:
        members: dict[tuple[str, str], list[Mapping[str, str]]] = {}
        for slices in map(self._benchmark.planned.__getitem__, ids):
            for part in filter(None, self._benchmark.parts(slices)):
                members.setdefault(part, []).append(slices)
        return members
