"""Binds the thresholds to a model and a benchmark, so that no typo can switch a gate off.

What the thresholds ask of one benchmark, and what that makes of a sample.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rapidfuzz.distance import OSA

from pytest_ocrbench.errors import InputError, listed, unknown
from pytest_ocrbench.files import fold
from pytest_ocrbench.gates.collapse import COLLAPSED, Breakage, loss_of
from pytest_ocrbench.records import (
    DEGRADATION,
    DEGRADATIONS,
    EPSILON,
    UNDEGRADED,
    BenchmarkRun,
    Metric,
    Miss,
    Part,
    Result,
    Sample,
)
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES
from pytest_ocrbench.stored.thresholds import Entry, Limit, Lines, Thresholds


def number(value: float, beside: float | None = None) -> str:
    """Write a score with enough digits to tell it from the limit beside it."""
    if type(value) is int:
        return str(value)
    digits = 3
    while beside is not None and digits < 12 and abs(value - beside) < 10**-digits:
        digits += 1
    return f"{value:.{digits if digits < 12 else 3}f}"


def breach(value: float, low: float | None, high: float | None) -> str | None:
    """Say how a value misses its limits, if it does. NaN misses any."""
    if low is not None and not value >= low - EPSILON:
        return f"{number(value, low)} is below the minimum {low:.12g}"
    if high is not None and not value <= high + EPSILON:
        return f"{number(value, high)} is above the maximum {high:.12g}"
    return None


@dataclass(frozen=True)
class SampleRules:
    limits: Mapping[str, Limit] = field(default_factory=dict)
    known_failures: frozenset[str] = frozenset()
    blocking: bool = True
    known: Mapping[str, Mapping[str, Limit]] = field(default_factory=dict)
    """How bad each known failure may get, by id and score."""
    breakage: Breakage | None = None
    """Set where a gate counts the pages that broke."""

    def excuse(self, sample: Sample) -> str | None:
        """Say why a miss of this sample is only an xfail, if it is."""
        if sample.original is not None:
            return "a degraded copy"
        if sample.id in self.known_failures:
            return "a known failure"
        return None if self.blocking else "not blocking"

    def judge_all(self, benchmark: BenchmarkRun) -> BenchmarkRun:
        """Hold the results that a benchmark already has, and its baseline's, to these limits."""
        baseline = {name: self.judge(result) for name, result in benchmark.baseline.items()}
        results = [self.judge(one, baseline.get(one.sample.id)) for one in benchmark.results]
        return replace(benchmark, results=results, baseline=baseline)

    def judge(self, result: Result, old: Result | None = None) -> Result:
        """`old` is the baseline's result."""
        misses = _misses(self.limits, result)
        beyond_excuse = _misses(self.known.get(result.sample.id, {}), result) if misses else ()
        excused = bool(self.excuse(result.sample)) and not (beyond_excuse and self.blocking)
        misses = beyond_excuse or misses
        broke = bool(old and self.breakage and self.breakage.broke(old, result))
        outcome = result.test
        if result.prediction.error is not None:
            outcome = "error"
        elif (misses or broke) and result.test == "passed":
            outcome = "failed" if misses and not excused else "xfailed"
        excused = excused and bool(misses) and result.test == "failed"
        before = tuple(result.misses), result.broke, result.outcome, result.excused
        if (misses, broke, outcome, excused) == before:
            return result
        return replace(result, misses=misses, broke=broke, outcome=outcome, excused=excused)


def _misses(limits: Mapping[str, Limit], result: Result) -> tuple[Miss, ...]:
    found = []
    for metric, limit in limits.items():
        if (value := result.scores.get(metric)) is None:
            continue
        if limit.min is not None and breach(value, limit.min, None):
            found.append(Miss(metric, value, "min", limit.min, limit.origin))
        elif limit.max is not None and breach(value, None, limit.max):
            found.append(Miss(metric, value, "max", limit.max, limit.origin))
    return tuple(found)


@dataclass(frozen=True)
class Rules:
    sample: SampleRules = field(default_factory=SampleRules)
    aggregate: Mapping[str, Limit] = field(default_factory=dict)
    by: Mapping[tuple[str, str], Mapping[str, Limit]] = field(default_factory=dict)
    """By slice and value, which may be "*"."""
    regression: Mapping[str, Limit] = field(default_factory=dict)
    accepted: Lines = field(default_factory=dict)
    snapshot_tolerance: float = 0.0
    notes: Sequence[str] = ()

    @property
    def compares_copies(self) -> bool:
        return any(DEGRADATION in limit.by for limit in self.regression.values())

    def gated(self, degradations: Sequence[str]) -> list[str]:
        """Keep those of these degradations, such as "blur:1.5", that some limit is on."""
        if self.compares_copies or (DEGRADATION, "*") in self.by:
            return list(degradations)
        parts = {*self.by, *self.accepted}
        return [one for one in degradations if (DEGRADATION, one.partition(":")[0]) in parts]


USUAL_SHARE = "5%"
"""The tolerance of an `accepted` table that names none."""
_KNOWN_MARGIN = 0.05


def entries_for(thresholds: Thresholds, model: str, benchmark: str) -> list[Entry]:
    """Return the entries that apply, the model's overrides last."""
    mine = [
        entry
        for entry in thresholds.entries
        if fold(entry.benchmark) == fold(benchmark)
        and (entry.model is None or fold(entry.model) == fold(model))
    ]
    return sorted(mine, key=lambda entry: entry.model is not None)


def lost_overrides(thresholds: Thresholds, old: str, new: str, benchmark: str) -> list[str]:
    """Name the tables in which the model `old` has an override that `new` lacks."""

    def overrides(model: str) -> dict[str, Entry]:
        entries = (e for e in entries_for(thresholds, model, benchmark) if e.model is not None)
        return {fold(repr((e.table, e.part, e.key))): e for e in entries if e.table != "known"}

    kept = overrides(new)
    return list(dict.fromkeys(e.origin for key, e in overrides(old).items() if key not in kept))


def unused_tables(
    thresholds: Thresholds, model: str, benchmarks: Collection[str], real: Collection[str]
) -> list[str]:
    """Name the tables that this run doesn't use, and refuse those that look like a typo.

    `real` are the names that certainly mean something else: built-in benchmarks and presets.
    """
    innocent = {fold(name) for name in (*real, *thresholds.elsewhere)}
    idle: dict[str, dict[str, None]] = {"benchmark": {}, "model": {}}
    for entry in thresholds.entries:
        for kind, name, ran in (
            ("benchmark", entry.benchmark, benchmarks),
            ("model", entry.model, [model]),
        ):
            if name is None or fold(name) in map(fold, ran):
                continue
            idle[kind][name] = None
            twin = next((other for other in ran if _is_slip(name, other)), None)
            if twin is not None and fold(name) not in innocent:
                raise InputError(
                    f'{entry.origin}: unknown {kind} "{name}". Did you mean "{twin}"? If it is '
                    f'another {kind}, put elsewhere = ["{name}"] at the top of the file.'
                )
    return [
        f"{thresholds.name} has tables for {kind}s that did not run: {listed(names, 20)}."
        for kind, names in idle.items()
        if names
    ]


def _is_slip(typed: str, meant: str) -> bool:
    a, b = (re.sub(r"[\W_]", "", fold(name)) for name in (typed, meant))
    if a != b and re.sub(r"\d", "", a) == re.sub(r"\d", "", b):
        return False  # Such as scans-2025 beside scans-2026.
    return OSA.distance(a, b) <= (0 if len(b) < 3 else 1 if len(b) < 6 else 2)


def sample_metrics(benchmark: BenchmarkRun) -> dict[str, Metric]:
    """Return a metric for each score that a single sample can be limited by."""
    return {m.score: m for m in benchmark.metrics if not m.terms and m.kind != "rate"}


def limit_metrics(benchmark: BenchmarkRun) -> dict[str, Metric]:
    """Return all that an `aggregate` or `by` table can limit."""
    return {metric.name: metric for metric in (PAIRED_LOSS, *benchmark.metrics, SAMPLES)}


def bind(thresholds: Thresholds, model: str, benchmark: BenchmarkRun) -> Rules:
    slices: dict[str, set[str]] = {name: set(out) for name, out in benchmark.left_out.items()}
    for name, value in filter(None, [*benchmark.sizes, *benchmark.pairing.lost_values]):
        slices.setdefault(name, set()).add(value)
    if not benchmark.has_own_degradations:  # A run without the copies leaves their gates open.
        slices[DEGRADATION] = {UNDEGRADED, *DEGRADATIONS}
    # Without its census, a stored draw may lack values that the data has.
    sure = bool(benchmark.census) or not benchmark.is_draw
    aggregated = {metric.name: metric for metric in benchmark.metrics}
    per_sample = sample_metrics(benchmark)
    metrics_of = {"sample": per_sample, "known": per_sample, "regression": aggregated}

    tables: dict[object, dict[str, Limit]] = {}
    known: dict[str, dict[str, Limit]] = {}
    plain: dict[str, Any] = {}
    notes: list[str] = []
    seen = set()
    entries = entries_for(thresholds, model, benchmark.name)
    entries = entries or Thresholds("the benchmark's own limits", benchmark.limits).entries
    accepted = _accepted([entry for entry in entries if entry.table == "accepted"], benchmark)
    entries = [entry for entry in entries if entry.table != "accepted"]
    named = {i for entry in entries if entry.key == "known_failures" for i in _ids(entry.value)}
    ids = named | benchmark.planned.keys()
    for entry in entries:
        if not isinstance(entry.value, dict):
            plain[entry.key] = entry.value
            continue
        metrics = metrics_of.get(entry.table, limit_metrics(benchmark))
        metric = _match("metric", entry.key, metrics, entry.origin)
        where: object = entry.table
        if entry.part is not None:
            name = _match("slice", entry.part[0], slices, entry.origin, sure)
            values = {"*", *slices.get(name, ())}
            where = name, _match(f"{name} value", entry.part[1], values, entry.origin, sure)
        if metrics[metric] is PAIRED_LOSS:
            _require_copies(where, benchmark, entry.origin)
        if (identity := (entry.model is None, where, entry.sample, metric)) in seen:
            raise InputError(f"{entry.origin}: {metric} is limited twice. Keep one.")
        seen.add(identity)
        fields: dict[str, Any] = dict(entry.value, origin=entry.origin)
        if "by" in fields:
            fields["by"] = [_match("slice", n, slices, entry.origin, sure) for n in fields["by"]]
        if entry.sample is None:
            table = tables.setdefault(where, {})
        elif entry.sample in ids or benchmark.is_draw:
            table = known.setdefault(entry.sample, {})
        else:
            raise InputError(f"{entry.origin}: {unknown('sample', entry.sample, named or ids)}")
        table[metric] = replace(table.get(metric, Limit("")), **fields)
        notes += _check(table[metric], metric, metrics[metric], entry.table)

    failures, limits = _ids(plain.get("known_failures", ())), tables.get("sample", {})
    if not benchmark.is_draw and (gone := sorted(failures - benchmark.planned.keys())):
        notes.append(f"known_failures names samples that don't exist: {listed(gone)}.")
    bounds = {
        name: {**_as_in_the_baseline(name, limits, benchmark), **known.get(name, {})}
        for name in failures
    }
    return Rules(
        SampleRules(limits, failures, plain.get("blocking", True), bounds),
        tables.get("aggregate", {}),
        {where: table for where, table in tables.items() if isinstance(where, tuple)},
        tables.get("regression", {}),
        accepted,
        plain.get("tolerance", 0.0),
        notes,
    )


def _accepted(entries: list[Entry], benchmark: BenchmarkRun) -> dict[Part, dict[str, Limit]]:
    """These names were written from data, so one that the run lacks is lost, and is no typo."""
    tolerance = accepted_tolerance(entries)
    metrics = [COLLAPSED, *limit_metrics(benchmark)]
    parts = {repr(part): part for part in benchmark.sizes}
    tables: dict[Part, dict[str, Limit]] = {}
    for entry in entries:
        part = parts.get(_match("", repr(entry.part), parts, "", must=False), entry.part)
        metric = _match("metric", entry.key, metrics, entry.origin, must=False)
        if metric == SAMPLES.name:
            tables.setdefault(part, {})[metric] = Limit(entry.origin, min=entry.value)
        elif metric != "tolerance":
            tables.setdefault(part, {})[metric] = Limit(
                entry.origin, tolerance=tolerance, **entry.value
            )
        elif part is not None:
            raise InputError(f"{entry.origin}: the tolerance is for all slices. Move it up.")
    return tables


def accepted_tolerance(entries: Iterable[Entry]) -> float | str:
    given = (e.value for e in entries if (e.table, e.key) == ("accepted", "tolerance"))
    return next(given, USUAL_SHARE)


def _require_copies(where: object, benchmark: BenchmarkRun, origin: str) -> None:
    of_copies = [(DEGRADATION, kind) for kind in ("*", *DEGRADATIONS)]
    if where not in of_copies or benchmark.has_own_degradations:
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


def _match(what: str, given: str, known: Collection[str], origin: str, must: bool = True) -> str:
    if given in known:
        return given
    alike = [name for name in known if fold(name) == fold(given)]
    if len(alike) == 1:
        return alike[0]
    if must:
        raise InputError(f"{origin}: {unknown(what, given, set(known) - {'*'})}")
    return given


def allows_any_loss(limit: Limit, metric: Metric) -> bool:
    return metric.is_fraction and isinstance(limit.tolerance, float) and limit.tolerance >= 1


def _check(limit: Limit, name: str, metric: Metric, table: str) -> Iterable[str]:
    """Refuse a limit that can't be met, and point out one that can't catch a worse score."""
    place = f"{limit.origin}: {name}"
    is_error_rate = (metric.is_fraction or metric is PAIRED_LOSS) and not metric.higher_is_better
    if table == "regression":
        if limit.tolerance is None:
            raise InputError(f"{place} needs a tolerance, as in {name} = {{ tolerance = 0.01 }}.")
        if allows_any_loss(limit, metric):
            yield f"{place} allows any loss: scores are fractions, so one point is 0.01."
    elif limit.min is not None and limit.max is not None and limit.min > limit.max:
        raise InputError(f"{place} has its min above its max, so nothing can pass. Change one.")
    elif (limit.min if metric.higher_is_better else limit.max) is None:
        better, side = ("higher", "min") if metric.higher_is_better else ("lower", "max")
        yield f"{place} can't catch a worse score: {better} is better, so it needs a {side}."
    elif is_error_rate and table != "known" and (limit.max or 0) > 1:
        yield f"{place} allows more than 100%: scores are fractions, so 5% is 0.05."
