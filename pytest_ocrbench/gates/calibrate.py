"""Writes thresholds from an accepted run, into whatever the file already holds."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.gates import margins
from pytest_ocrbench.gates.binding import bind, entries_for, fold, limit_metrics, sample_metrics
from pytest_ocrbench.gates.collapse import COLLAPSE_FLAGS, loss_of
from pytest_ocrbench.gates.editing import Data, Keys, Tables, rewritten
from pytest_ocrbench.gates.judge import assess
from pytest_ocrbench.gates.plan import plan_gates
from pytest_ocrbench.gates.rules import Limit, SampleRules
from pytest_ocrbench.gates.thresholds import Thresholds, table_name
from pytest_ocrbench.records import (
    DEGRADATION,
    UNDEGRADED,
    BenchmarkRun,
    Group,
    Metric,
    Result,
    Run,
)
from pytest_ocrbench.stats.aggregate import SAMPLES, applies, terms_of
from pytest_ocrbench.stats.difference import USUAL_TOLERANCE

_MOST_SLICE_VALUES = 100

Kind = Literal["new", "tighter", "looser", "kept"]
""""kept" is a limit that only --loosen would move."""


@dataclass(frozen=True)
class Calibration:
    text: str
    edits: Sequence[tuple[Kind, str]]
    unmet: Sequence[str]
    """The limits that the run itself misses, since they were kept."""


def calibrate(run: Run, existing: Thresholds, loosen: bool = False) -> Calibration:
    """Limits that exist are moved; comments and other tables stay."""
    if run.unloaded:
        raise InputError(
            f"The run lacks {listed(run.unloaded)}, whose data could not be loaded, so nothing was "
            "written. Run again once they load."
        )
    if run.faults or not run.benchmarks:
        raise InputError("The run did not finish. Calibrate on one that did.")
    data = tomllib.loads(existing.text)
    edits: list[tuple[Kind, str]] = []
    benchmarks = [_answers_alone(benchmark) for benchmark in run.benchmarks.values()]
    for benchmark in benchmarks:
        edits += _Calibrator(benchmark, existing, run.model.name, data, loosen).calibrate()
    text = rewritten(existing, data)
    written = Thresholds(existing.name, text)
    unmet = [why for benchmark in benchmarks for why in _unmet(benchmark, written, run.model.name)]
    return Calibration(text, edits, unmet)


def _answers_alone(benchmark: BenchmarkRun) -> BenchmarkRun:
    """Return a whole run's answers, without what its snapshots or assertions made of them."""
    answered = [result for result in benchmark.results if result.prediction.error is None]
    if len(answered) < benchmark.total:
        raise InputError(
            f"{benchmark.name}: only {len(answered):,} of {benchmark.total:,} samples have an "
            "answer. Calibrate on a whole run without errors."
        )
    results = [r if r.test == "xfailed" else replace(r, test="passed") for r in answered]
    return replace(benchmark, results=results)


def _unmet(benchmark: BenchmarkRun, thresholds: Thresholds, model: str) -> list[str]:
    benchmark = replace(benchmark, baseline={})
    rules = bind(thresholds, model, benchmark)
    gates = plan_gates(benchmark, rules, compared=False).gates
    benchmark, judgements = assess(rules.sample.judge_all(benchmark), gates)
    failed = (result for result in benchmark.results if result.outcome == "failed")
    lost = [part for part in _lost(benchmark) if part in rules.by]
    compared_by = {name for limit in rules.regression.values() for name in limit.by}
    return [
        *(f"{benchmark.name}/{result.sample.id}: {result.misses[0]}" for result in failed),
        *(f"{j.gate.id}: {j.message}" for j in judgements if j.outcome == "failed"),
        *(f"{table_name([benchmark.name, 'by', *part])}: it has no samples" for part in lost),
        *(
            f"[{benchmark.name}.regression]: no sample has a {name}"
            for name in sorted(compared_by - benchmark.slices.keys())
        ),
    ]


def _lost(benchmark: BenchmarkRun) -> list[tuple[str, str]]:
    """Return the slice values that only the run's baseline had, and "*" for a whole slice."""
    values = benchmark.pairing.lost_values
    slices = sorted({name for name, _ in values} - benchmark.slices.keys())
    return [*values, *((name, "*") for name in slices)]


def _leading(benchmark: BenchmarkRun) -> list[Metric]:
    """The headline, what it is blind to, and the first metric of each task outside a composite."""
    headline = benchmark.headline
    rest = [s for s in benchmark.planned.values() if not any(t.covers(s) for t in headline.terms)]
    found = [headline]
    for metric in benchmark.metrics:
        if (
            metric.kind == "score"
            and metric.name in benchmark.overall.figures
            and all(metric.where != other.where for other in found)
            and any(map(metric.covers, rest))
        ):
            found.append(metric)
    known = {metric.name for metric in (*found, *headline.terms)}
    apart = (metric for metric in benchmark.metrics if metric.stands_alone)
    return found + [m for m in apart if m.name in benchmark.overall.figures.keys() - known]


def _side(metric: Metric) -> str:
    return "min" if metric.higher_is_better else "max"


def _bound(metric: Metric, limit: Limit | None) -> float | None:
    if limit is None:
        return None
    return limit.min if metric.higher_is_better else limit.max


def _good_side(metric: Metric, limit: Limit | None) -> float | None:
    return _bound(replace(metric, higher_is_better=not metric.higher_is_better), limit)


def _weaker(metric: Metric, bound: float, than: float) -> bool:
    return loss_of(metric, bound) > loss_of(metric, than)


class _Calibrator:
    """Calibrates one benchmark. Bounds go through `_move`, which weakens none unasked."""

    def __init__(
        self,
        benchmark: BenchmarkRun,
        existing: Thresholds,
        model: str,
        data: Data,
        loosen: bool,
    ) -> None:
        self._benchmark, self._loosen = replace(benchmark, baseline={}), loosen
        self._existing, self._rules = existing, bind(existing, model, self._benchmark)
        # Known failures without a table are bounded by the baseline, which is about to be replaced.
        self._known_bounds = bind(existing, model, benchmark).sample.known
        self._leading = [metric.name for metric in _leading(benchmark)]
        self._metrics = limit_metrics(benchmark)
        self._per_sample = sample_metrics(benchmark)
        self._edits: list[tuple[Kind, str]] = []
        names = {*benchmark.planned, *(part[1] for part in benchmark.sizes if part)}
        self._general = self._tables = Tables(data, [benchmark.name], names)
        # Where this model has overrides, they would hide anything written to the general tables.
        for entry in entries_for(existing, model, benchmark.name):
            if entry.model is not None:
                self._tables = Tables(data, ["model", entry.model, benchmark.name], names)

    def calibrate(self) -> list[tuple[Kind, str]]:
        limits = self._sample_limits()
        benchmark, _ = assess(SampleRules(limits).judge_all(self._benchmark), ())
        self._known_failures([one for one in benchmark.originals.results if one.misses], limits)

        rates = [f"{flag}_rate" for flag in COLLAPSE_FLAGS]
        wanted = [*self._leading, *rates, SAMPLES.name]
        self._group(["aggregate"], benchmark.overall, wanted, self._rules.aggregate, {})
        by = [
            name for name, some in benchmark.slices.items() if 1 < len(some) <= _MOST_SLICE_VALUES
        ]
        for name, groups in benchmark.slices.items():
            starred = self._rules.by.get((name, "*"), {})
            for value, group in groups.items():
                named = self._rules.by.get((name, value), {})
                wanted = self._leading if name in by else []
                if benchmark.degradations and name == DEGRADATION:
                    wanted = [] if value == UNDEGRADED else self._failable(group, rates)
                self._group(["by", name, value], group, wanted, named, starred)
        self._regression(by)
        if self._loosen:
            self._drop_lost_values()
        return self._edits

    def _failable(self, copies: Group, rates: Sequence[str]) -> list[str]:
        """Name what to limit of a degradation. A model may read none of its copies."""
        metrics = (self._metrics[n] for n in (*self._leading, *rates) if n in copies.figures)
        return [m.name for m in metrics if loss_of(m, margins.for_group(m, copies)) < 1]

    def _move(self, path: Keys, key: str, metric: Metric, limit: Limit | None, new: float) -> float:
        """Write a bound where `limit` is in force, and return the one that then is."""
        old, good_side = _bound(metric, limit), _good_side(metric, limit)
        if good_side is not None and _weaker(metric, good_side, new):
            new = good_side  # Past the limit's other side, nothing could pass.
        if old is None:
            self._tell("new", path, f"{key}: {_side(metric)} {new:.12g}")
        elif new == old:
            return old
        elif _weaker(metric, new, old) and not self._loosen:
            self._tell("kept", path, f"{key}: {_side(metric)} {old:.12g}, not {new:.12g}")
            return old
        else:
            kind: Kind = "looser" if _weaker(metric, new, old) else "tighter"
            self._tell(kind, path, f"{key}: {_side(metric)} {old:.12g} to {new:.12g}")
        self._tables.put(path, key, {_side(metric): new})
        return new

    def _tell(self, kind: Kind, path: Keys, what: str) -> None:
        self._edits.append((kind, f"{table_name([*self._tables.root, *path])} {what}"))

    def _sample_limits(self) -> dict[str, Limit]:
        limits = dict(self._rules.sample.limits)
        gated = [self._rules.aggregate, *self._rules.by.values()]
        spare = not self._loosen and any("pass_rate" in table for table in gated)
        leading = [t.score for name in self._leading for t in terms_of(self._metrics[name])]
        originals = self._benchmark.originals.results
        for score in dict.fromkeys([*leading, *limits]):
            results = [r for r in originals if r.scores.get(score) is not None]
            metric = self._per_sample.get(score)
            if not results or metric is None or not metric.is_fraction:
                continue
            scores = [result.scores[score] or 0.0 for result in results]
            bounds = [margins.for_samples(metric, scores, score in leading)]
            if spare:  # A new known failure would count against a pass_rate that must stay.
                within = (r for r in results if not self._rules.sample.judge(r).misses)
                bounds += [margins.for_one_sample(metric, r.scores[score] or 0.0) for r in within]
            new = min(bounds) if metric.higher_is_better else max(bounds)
            bound = self._move(["sample"], score, metric, limits.get(score), new)
            limits[score] = limits.get(score, Limit("")).bounded(metric, bound)
        return limits

    def _known_failures(self, missing: Sequence[Result], limits: Mapping[str, Limit]) -> None:
        """List the samples that miss the new limits, each with limits of its own."""
        old, path = self._rules.sample, ["sample"]
        known = []
        for result in missing:
            name = result.sample.id
            if name not in old.known_failures:
                failed_before = old.judge(result).outcome == "failed"
                if failed_before and not self._loosen:
                    self._tell("kept", path, f"known_failures: without {name}")
                    continue
                self._tell("looser" if failed_before else "new", path, f"known_failures: {name}")
            known.append(result)
        # Those that this run lacks may belong to another split or task.
        elsewhere = sorted(old.known_failures - self._benchmark.planned.keys())
        names = [*(result.sample.id for result in known), *elsewhere]
        if names or old.known_failures:
            self._tables.put_list(path, "known_failures", names)
        for name in sorted(old.known_failures - set(names)):
            if self._times_listed(name) == 1:  # Otherwise another model's list needs the table.
                self._tables.remove(["known", name])
            self._tell("tighter", path, f"known_failures: no longer {name}")
        for result in known:
            for score in limits:
                self._known_limit(result, score)

    def _times_listed(self, sample_id: str) -> int:
        return sum(
            sample_id in entry.value
            for entry in self._existing.entries
            if entry.key == "known_failures" and fold(entry.benchmark) == fold(self._benchmark.name)
        )

    def _known_limit(self, result: Result, score: str) -> None:
        old, name, metric = self._rules.sample, result.sample.id, self._per_sample[score]
        if (value := result.scores.get(score)) is None:
            return
        if metric.is_fraction:
            new = margins.for_one_sample(metric, value)
        else:  # With no scale to take a margin from: the common limit, or this run's worse score.
            common = _bound(metric, old.limits[score])
            new = value if common is None or _weaker(metric, value, common) else common
        own = old.known.get(name, {}).get(score)
        in_force = self._known_bounds.get(name, old.limits).get(score)
        held_to = _bound(metric, in_force) if own is None and old.blocking else None
        if held_to is not None and not self._loosen and _weaker(metric, new, held_to):
            new = held_to  # The table takes the place of that limit.
        if own is not None or loss_of(metric, new) != metric.maximum:
            self._move(["known", name], score, metric, own, new)

    def _group(
        self,
        path: Keys,
        group: Group,
        wanted: Sequence[str],
        named: Mapping[str, Limit],
        starred: Mapping[str, Limit],
    ) -> None:
        for name in dict.fromkeys([*wanted, *starred, *named]):
            metric = self._metrics[name]
            if metric is not SAMPLES and not (metric.is_fraction and name in group.figures):
                continue
            new = group.count if metric is SAMPLES else margins.for_group(metric, group)
            if name in starred and name not in named:
                self._in_place_of_the_star(path, metric, starred[name], new)
            elif name in named or loss_of(metric, new) != metric.maximum:
                self._move(path, name, metric, named.get(name), new)

    def _in_place_of_the_star(self, path: Keys, metric: Metric, star: Limit, new: float) -> None:
        """A named value's line wins over the whole of a "*" line, so it needs both its sides."""
        moved = self._move(path, metric.name, metric, star, new) != _bound(metric, star)
        if moved and (good_side := _good_side(metric, star)) is not None:
            other = "max" if metric.higher_is_better else "min"
            self._tables.put(path, metric.name, {other: good_side})

    def _regression(self, by: Sequence[str]) -> None:
        for name in self._leading:
            if name not in self._rules.regression:
                usable = [one for one in by if self._can_be_compared_by(one, self._metrics[name])]
                line = {"tolerance": USUAL_TOLERANCE, "by": usable}
                self._tables.put(["regression"], name, line)
                parts = "".join(f", by {one}" for one in usable)
                self._tell("new", ["regression"], f"{name}: tolerance {line['tolerance']}{parts}")
            elif self._has_its_first_copies:
                wider = [*self._rules.regression[name].by, DEGRADATION]
                self._tables.put(["regression"], name, {"by": wider})
                self._tell("new", ["regression"], f"{name}: by {DEGRADATION}")

    @property
    def _has_its_first_copies(self) -> bool:
        kinds = [one.kind for one in self._benchmark.degradations]
        return bool(kinds) and not self._rules.gated(kinds)

    def _can_be_compared_by(self, name: str, metric: Metric) -> bool:
        """A composite has no figure within one task, and TEDS none where no page has a table."""
        groups, planned = self._benchmark.slices[name], self._benchmark.planned.values()
        lacking = [value for value, group in groups.items() if metric.name not in group.figures]
        members = ([one for one in planned if one.get(name) == value] for value in lacking)
        return len(lacking) < len(groups) and not any(applies(metric, some) for some in members)

    def _drop_lost_values(self) -> None:
        """Against the new baseline, a table of a value that is gone would be taken for a typo."""
        lost = _lost(self._benchmark)
        for part in lost:
            if part in self._rules.by:
                self._general.remove(["by", *part])
                self._tables.remove(["by", *part])
                self._tell("looser", ["by", *part], "removed, as it has no samples")
        for name, limit in self._rules.regression.items():
            by = [one for one in limit.by if (one, "*") not in lost]
            if len(by) < len(limit.by):
                self._tables.put(["regression"], name, {"by": by})
                self._tell("looser", ["regression"], f"{name}: by {list(limit.by)} to {by}")
