"""Turns the thresholds into one benchmark's rules, so that no typo can switch a gate off."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_ocrbench.errors import InputError, listed, unknown
from pytest_ocrbench.files import fold
from pytest_ocrbench.gates.baseline import RESTORE
from pytest_ocrbench.gates.collapse import COLLAPSED, Breakage, is_collapsed
from pytest_ocrbench.gates.limits import SampleRules, limit_metrics, number, sample_metrics
from pytest_ocrbench.gates.review import JUDGEMENTS
from pytest_ocrbench.records import (
    DEGRADATION,
    DEGRADATIONS,
    UNDEGRADED,
    BenchmarkRun,
    Gate,
    Metric,
    Part,
)
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES, loss_of, terms_of
from pytest_ocrbench.stored.thresholds import Limit, Lines, Table, Thresholds

_KNOWN_MARGIN = 0.05
_PARITY_LIMIT = "changed = { max = 0.01 }"
_REVIEW = "`ocrbench compare --judgements`"


@dataclass(frozen=True)
class Rules:
    sample: SampleRules = field(default_factory=SampleRules)
    snapshot_tolerance: float = 0.0
    gates: Sequence[Gate] = ()
    gaps: Sequence[str] = ()
    """Why some lines of the thresholds can't be judged in this run."""
    notes: Sequence[str] = ()


def plan_gates(thresholds: Thresholds, model: str, benchmark: BenchmarkRun) -> Rules:
    tables = thresholds.of(model, benchmark.name)
    tables = tables or Thresholds("the benchmark's own limits", benchmark.limits).tables
    return _Planner(benchmark, tables, accepted_lines(thresholds, benchmark)).rules()


def no_gates(benchmark: BenchmarkRun) -> Rules:
    return Rules(SampleRules(has_parity=bool(benchmark.parity)))


def accepted_lines(thresholds: Thresholds, benchmark: BenchmarkRun) -> Lines:
    """These names were written from data, so one that the run lacks is lost, and is no typo."""
    tolerance, slices = thresholds.accepted_tolerance(benchmark.name), _by_slice(benchmark.sizes)
    metrics = [COLLAPSED, *limit_metrics(benchmark)]
    lines: dict[Part, dict[str, Limit]] = {}
    for table in thresholds.accepted_tables(benchmark.name):
        part = _part(table, slices, must=False) if table.subject else None
        for key, value in table.values.items():
            metric = _match("metric", key, metrics, table.origin, must=False)
            if metric != "tolerance":
                fields = {"min": value} if key == SAMPLES.name else {"tolerance": tolerance} | value
                lines.setdefault(part, {})[metric] = Limit(table.origin, **fields)
            elif part is not None:
                raise InputError(f"{table.origin}: the tolerance is for all slices. Move it up.")
    return lines


class _Planner:
    def __init__(self, benchmark: BenchmarkRun, tables: Sequence[Table], accepted: Lines) -> None:
        self._benchmark, self._accepted, self._sizes = benchmark, accepted, benchmark.sizes
        self._metrics, self._members = limit_metrics(benchmark), self._by_part(benchmark.planned)
        # A table may name values that this run lacks. That leaves its gates open.
        absent = {**benchmark.left_out, DEGRADATION: (UNDEGRADED, *DEGRADATIONS)}
        parts = [(name, value) for name, values in absent.items() for value in values]
        self._slices = _by_slice([*self._sizes, *benchmark.pairing.lost_values, *parts])
        own = [table for table in tables if table.kind != "accepted"]
        self._settings = {k: v for t in own for k, v in t.values.items() if not isinstance(v, dict)}
        self._notes: list[str] = []
        self._limits: dict[str, dict[Any, dict[str, Limit]]] = {}
        """By kind of table, by its slice value or sample id or else None, and by metric."""
        self._bind(own)
        self._by: Lines = self._limits.get("by", {})
        self._regression = self._limits.get("regression", {}).get(None, {})
        self._compares_copies = any(DEGRADATION in one.by for one in self._regression.values())
        tables_of_limits = (table for kind in self._limits.values() for table in kind.values())
        self._parity = [t[name] for t in tables_of_limits for name in benchmark.parity if name in t]
        self._review = benchmark.pairing.review if benchmark.compared else None

    def rules(self) -> Rules:
        benchmark = self._benchmark
        limited, accepted = list(self._limit_gates()), list(self._accepted_gates())
        if benchmark.compared:
            compared = *self._regression_gates(), *self._review_gates(), *self._collapse_gates()
            gates = [*limited, *compared, *accepted]
        else:  # Only limits are left, and some of those need a baseline too.
            needy = (COLLAPSED, *benchmark.parity)
            gates = [gate for gate in (*limited, *accepted) if gate.metric not in needy]
        lacks_a_task = bool(benchmark.left_out) and any(
            self._lacks_its_samples(gate, lacks_a_task=False)
            for gate in (*limited, *accepted)
            if gate.metric != SAMPLES.name and not (gate.slice and gate.slice[0] == DEGRADATION)
        )
        idle = [gate for gate in gates if self._lacks_its_samples(gate, lacks_a_task)]
        return Rules(
            self._sample_rules(counts_collapses=any(gate.metric == COLLAPSED for gate in gates)),
            self._settings.get("tolerance", 0.0),
            [g for g in gates if g not in idle and g.metric not in benchmark.unscored],
            list(self._gaps(idle)),
            [*self._notes, *self._beyond_the_stars()],
        )

    def _bind(self, tables: Sequence[Table]) -> None:
        """Match each line's names with the benchmark's. A later line overrides key by key."""
        benchmark, per_sample = self._benchmark, sample_metrics(self._benchmark)
        named = _ids(name for table in tables for name in table.values.get("known_failures", ()))
        compared = {metric.name: metric for metric in benchmark.metrics}
        metrics_of = {"sample": per_sample, "known": per_sample, "regression": compared}
        seen = set()
        for table in tables:
            origin, metrics = table.origin, metrics_of.get(table.kind, self._metrics)
            subject: Part | str = None
            if table.kind == "by":
                subject = _part(table, self._slices)
            elif table.kind == "known":
                (subject,) = _ids(table.subject)
                if not (subject in named or subject in benchmark.planned or benchmark.is_subset):
                    ids = named or benchmark.planned
                    raise InputError(f"{origin}: {unknown('sample', subject, ids)}")
            limits = self._limits.setdefault(table.kind, {}).setdefault(subject, {})
            for key, fields in table.values.items():
                if not isinstance(fields, dict):
                    continue
                name = _match("metric", key, metrics, origin)
                if name in benchmark.idle_rates:
                    raise InputError(
                        f"{origin}: {name} would always be 0, as the scorer of {benchmark.name} "
                        "never raises that flag. Remove the limit, or choose another scorer."
                    )
                if table.kind == "regression" and name in benchmark.parity:
                    raise InputError(
                        f"{origin}: {name} is itself measured against the baseline. Give it a "
                        f"limit in [{benchmark.name}.aggregate], as in {_PARITY_LIMIT}."
                    )
                if metrics[name] is PAIRED_LOSS:
                    _require_copies(subject, benchmark, origin)
                if (identity := (table.model is None, table.kind, subject, name)) in seen:
                    raise InputError(f"{origin}: {name} is limited twice. Keep one.")
                seen.add(identity)
                limit = replace(limits.get(name, Limit()), origin=origin, **fields)
                by = [_match("slice", one, self._slices, origin) for one in limit.by]
                limits[name] = replace(limit, by=by)
                self._notes += _check(limit, name, metrics[name], table.kind)

    def _sample_rules(self, counts_collapses: bool) -> SampleRules:
        benchmark, known = self._benchmark, self._limits.get("known", {})
        limits = self._limits.get("sample", {}).get(None, {})
        failures = _ids(self._settings.get("known_failures", ()))
        if not benchmark.is_subset and (gone := sorted(failures - benchmark.planned.keys())):
            self._notes.append(f"known_failures names samples that don't exist: {listed(gone)}.")
        bounds = {
            name: _as_in_the_baseline(name, limits, benchmark) | known.get(name, {})
            for name in failures
        }
        breakage = Breakage.of(benchmark.metrics, benchmark.baseline) if counts_collapses else None
        blocking = self._settings.get("blocking", True)
        return SampleRules(limits, failures, blocking, bounds, breakage, bool(benchmark.parity))

    def _limit_gates(self) -> Iterator[Gate]:
        for metric, limit in self._limits.get("aggregate", {}).get(None, {}).items():
            yield self._gate("aggregate", None, metric, limit)
        for name, value in filter(None, self._by):
            for metric, limit in self._by[name, value].items():
                for part in self._values(name, metric) if value == "*" else [(name, value)]:
                    if part == (name, value) or metric not in self._by.get(part, {}):
                        yield self._gate("by", part, metric, limit)

    def _regression_gates(self) -> Iterator[Gate]:
        """The gates of one line share a chance of a false alarm, whatever other lines there are."""
        if not self._regression:
            return
        benchmark = self._benchmark
        shared = self._by_part(benchmark.planned.keys() - set(benchmark.pairing.added))
        idle = self._members.keys() - shared.keys()
        if benchmark.degradations:
            # Copies that the baseline lacks leave their gate undecided. The originals have one.
            idle = {part for part in idle if part[0] != DEGRADATION} | {(DEGRADATION, UNDEGRADED)}
        for metric, limit in self._regression.items():
            values = (p for name in dict.fromkeys(limit.by) for p in self._values(name, metric))
            parts = [None, *(part for part in values if part not in idle)]
            for part in parts:
                yield self._gate("regression", part, metric, limit, len(parts))

    def _review_gates(self) -> Iterator[Gate]:
        if self._review:
            limit = Limit(_REVIEW, tolerance=self._review.tolerance)
            yield self._gate("review", None, JUDGEMENTS, limit)
            if not self._benchmark.unlabelled:  # No judgement overrules ground truth.
                measured = "cer" if "cer" in self._metrics else self._benchmark.headline.name
                yield self._gate("review", None, measured, limit)

    def _collapse_gates(self) -> Iterator[Gate]:
        """Whatever holds a run against its baseline also has the broken pages counted."""
        origins = [limit.origin for limit in (*self._regression.values(), *self._parity)]
        origin = min(origins, default=_REVIEW if self._review else "")
        for part in (None, *(self._benchmark.copies if self._compares_copies else ())):
            if origin and COLLAPSED not in self._accepted.get(part, {}):
                yield self._gate("regression", part, COLLAPSED, Limit(origin, tolerance=0.0), 2)

    def _accepted_gates(self) -> Iterator[Gate]:
        """Lines on whole pages share one chance of a false alarm, and so do the whole set's fields.

        All others share half of one.
        """
        fields = {metric.name for metric in self._benchmark.fields}

        def group(part: Part, name: str, limit: Limit) -> str:
            if name in fields:
                return "others" if part else "fields"
            return "pages" if limit.cap else "others"

        tables = self._accepted.items()
        lines = [(part, name, limit) for part, table in tables for name, limit in table.items()]
        counts = (SAMPLES.name, COLLAPSED)
        sizes = Counter(group(*line) for line in lines if line[1] not in counts)
        sizes["others"] *= 2
        for part, name, limit in lines:
            family = 2 if name in counts else sizes[group(part, name, limit)]
            yield self._gate("accepted", part, name, limit, family)

    def _gate(self, kind: str, part: Part, metric: str, limit: Limit, family: int = 1) -> Gate:
        tolerance = limit.tolerance
        share = float(tolerance.replace("%", "")) / 100 if isinstance(tolerance, str) else None
        return Gate(
            id=".".join([self._benchmark.name, kind, *(part or ()), metric]),
            benchmark=self._benchmark.name,
            metric=metric,
            origin=limit.origin,
            slice=part,
            min=limit.min,
            max=limit.max,
            cap=limit.cap,
            tolerance=0.0 if isinstance(tolerance, str) else tolerance,
            share=share,
            strict=limit.strict,
            family=family,
            accepted=kind == "accepted",
        )

    def _values(self, name: str, metric: str) -> list[tuple[str, str]]:
        """Expand "*". With no value that has the metric, it stays, as a gate over no sample."""
        terms = terms_of(self._metrics[metric])
        found = [
            part
            for part, members in self._members.items()
            if part[0] == name and all(any(map(term.covers, members)) for term in terms)
        ]
        if metric == PAIRED_LOSS.name:
            found = [part for part in found if part[1] != UNDEGRADED]
        lost_them = any(other == name for other, _ in self._benchmark.pairing.lost_values)
        return sorted(found) if found or lost_them else [(name, "*")]

    def _by_part(self, ids: Iterable[str]) -> dict[tuple[str, str], list[Mapping[str, str]]]:
        members: dict[tuple[str, str], list[Mapping[str, str]]] = {}
        for slices in map(self._benchmark.planned.__getitem__, ids):
            for part in filter(None, self._benchmark.parts(slices)):
                members.setdefault(part, []).append(slices)
        return members

    def _lacks_its_samples(self, gate: Gate, lacks_a_task: bool) -> bool:
        left_out = self._benchmark.left_out
        if gate.slice in self._benchmark.pairing.lost_values:
            return True
        if gate.slice and not self._sizes[gate.slice]:
            name, value = gate.slice
            if gate.accepted or name == DEGRADATION or value in left_out.get(name, ()):
                return True
        if gate.metric in (COLLAPSED, JUDGEMENTS):
            return False
        if gate.metric == SAMPLES.name:  # A count for the tasks that are left out too can't be met.
            return lacks_a_task
        return gate.metric not in self._metrics or any(
            name in term.where and set(term.where[name]) <= set(values)
            for term in terms_of(self._metrics[gate.metric])
            for name, values in left_out.items()
        )

    def _gaps(self, idle: Iterable[Gate]) -> Iterator[str]:
        benchmark, unscored = self._benchmark, self._benchmark.unscored
        for why in dict.fromkeys(unscored.values()):
            yield f"there is no {listed(n for n in unscored if unscored[n] == why)}, as {why}"
        if (self._regression or self._accepted or self._parity) and not benchmark.compared:
            yield "there is no baseline. Give --ocr-baseline=FILE; `ocrbench accept` makes one"
        whole = self._accepted.get(None)
        if new := [m.name for m in benchmark.fields if whole and m.name not in whole]:
            yield f"these fields have no accepted line yet: {listed(new)}. {RESTORE}"
        lines = self._regression.items()
        usable = [name for name, line in lines if not _allows_any_loss(line, self._metrics[name])]
        if self._parity or self._review:
            olds = benchmark.originals.baseline.values()
            written = (old for old in olds if old.prediction.text.strip())
            if olds and all(is_collapsed(benchmark.metrics, old) for old in written):
                yield "the baseline has no readable answer, so to be like it proves nothing"
        elif benchmark.unlabelled:
            yield (
                "without ground truth, nothing shows that it reads well. For a new checkpoint, "
                "judge where it differs from the last: `ocrbench review OLD NEW`. For a copy, put "
                f"{_PARITY_LIMIT} in [{benchmark.name}.aggregate]"
            )
        elif benchmark.compared and not (usable or self._accepted):
            yield "no gate used the baseline. `ocrbench accept BASELINE` writes some"
        if names := [gate.id for gate in idle if gate.slice not in benchmark.pairing.lost_values]:
            yield (
                f"not judged, as the run lacks their tasks, copies or metrics: {listed(names)}. "
                "Give the options that they were written for, such as degrade= or tasks=, or "
                "drop them with `ocrbench accept --loosen`"
            )
        # A run may go without the baseline's copies, unless a limit is on them.
        gated, lost = {*self._by, *self._accepted}, benchmark.pairing.lost_copies
        if not (self._compares_copies or (DEGRADATION, "*") in self._by):
            lost = [one for one in lost if (DEGRADATION, one.partition(":")[0]) in gated]
        if lost:
            yield f"the baseline's degraded copies are gone or changed: {listed(lost)}. {RESTORE}"

    def _beyond_the_stars(self) -> Iterator[str]:
        """Name what a "*" table does not reach."""
        benchmark = self._benchmark
        for name, value in sorted(filter(None, self._by)):
            if value != "*" or name == DEGRADATION:
                continue
            metrics = [self._metrics[metric] for metric in self._by[name, value]]
            if bare := [
                sample
                for sample, slices in benchmark.originals.planned.items()
                if name not in slices and any(metric.covers(slices) for metric in metrics)
            ]:
                yield f'No {name}."*" gate covers samples without a {name}: {listed(bare)}.'
            if idle := benchmark.left_out.get(name):
                yield f'{benchmark.name}: no {name}."*" gate ran for {listed(idle)}.'


def _by_slice(parts: Iterable[Part]) -> dict[str, set[str]]:
    slices: dict[str, set[str]] = {}
    for name, value in filter(None, parts):
        slices.setdefault(name, set()).add(value)
    return slices


def _part(table: Table, slices: Mapping[str, set[str]], must: bool = True) -> tuple[str, str]:
    name = _match("slice", table.subject[0], slices, table.origin, must)
    values = {"*", *slices.get(name, ())}
    return name, _match(f"{name} value", table.subject[1], values, table.origin, must)


def _match(what: str, given: str, known: Collection[str], origin: str, must: bool = True) -> str:
    if given in known:
        return given
    alike = [name for name in known if fold(name) == fold(given)]
    if len(alike) == 1:
        return alike[0]
    if must:
        raise InputError(f"{origin}: {unknown(what, given, set(known) - {'*'})}")
    return given


def _require_copies(subject: Part | str, benchmark: BenchmarkRun, origin: str) -> None:
    if subject not in [(DEGRADATION, kind) for kind in ("*", *DEGRADATIONS)]:
        raise InputError(
            f"{origin}: {PAIRED_LOSS.name} compares degraded copies with their originals. Put it "
            f"in a table such as [{benchmark.name}.by.{DEGRADATION}.blur]."
        )


def _ids(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.replace("\\", "/") for name in names)


def _as_in_the_baseline(
    sample_id: str, limits: Mapping[str, Limit], benchmark: BenchmarkRun
) -> dict[str, Limit]:
    """Bound a known failure by its scores in the baseline, for want of a table of its own."""
    old = benchmark.baseline.get(sample_id)
    bounds = {}
    for score, limit in limits.items():
        if old is None or (value := old.scores.get(score)) is None:
            continue
        metric = sample_metrics(benchmark)[score]
        loss, bound = loss_of(metric, value), value
        if metric.is_fraction:
            room = min(_KNOWN_MARGIN, (1 - loss) / 2) if loss < 1 else _KNOWN_MARGIN
            bound = round(loss_of(metric, loss + room), 6)  # An empty answer must still miss it.
        origin = f"the baseline, where this known failure had {number(value)}"
        if metric.higher_is_better and limit.min is not None:
            bounds[score] = Limit(origin, min=min(bound, value, limit.min))
        elif not metric.higher_is_better and limit.max is not None:
            bounds[score] = Limit(origin, max=max(bound, value, limit.max))
    return bounds


def _allows_any_loss(limit: Limit, metric: Metric) -> bool:
    return metric.is_fraction and isinstance(limit.tolerance, float) and limit.tolerance >= 1


def _check(limit: Limit, name: str, metric: Metric, kind: str) -> Iterable[str]:
    """Refuse a limit that can't be met, and point out one that can't catch a worse score."""
    place = f"{limit.origin}: {name}"
    is_error_rate = (metric.is_fraction or metric is PAIRED_LOSS) and not metric.higher_is_better
    if kind == "regression":
        if limit.tolerance is None:
            raise InputError(f"{place} needs a tolerance, as in {name} = {{ tolerance = 0.01 }}.")
        if _allows_any_loss(limit, metric):
            yield f"{place} allows any loss: scores are fractions, so one point is 0.01."
    elif limit.min is not None and limit.max is not None and limit.min > limit.max:
        raise InputError(f"{place} has its min above its max, so nothing can pass. Change one.")
    elif (limit.min if metric.higher_is_better else limit.max) is None:
        better, side = ("higher", "min") if metric.higher_is_better else ("lower", "max")
        yield f"{place} can't catch a worse score: {better} is better, so it needs a {side}."
    elif is_error_rate and kind != "known" and (limit.max or 0) > 1:
        yield f"{place} allows more than 100%: scores are fractions, so 5% is 0.05."
