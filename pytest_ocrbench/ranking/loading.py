"""Brings several stored runs onto the same samples, ground truth and scorer.

Reads many run files, one at a time, keeping only what a comparison needs.

Which runs of a benchmark can stand in one ranking, and why the others can't.
"""

from __future__ import annotations

import filecmp
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.errors import InputError, counted, listed, unknown
from pytest_ocrbench.evaluation.baseline import NOT_OF_THE_SCORER, is_another_question, rescored
from pytest_ocrbench.gates.baseline import MUST_AGREE, differing, shared_ids
from pytest_ocrbench.gates.limits import entries_for
from pytest_ocrbench.model_names import told_apart
from pytest_ocrbench.records import BenchmarkRun, Metric, Run, Sample
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.stats.score_table import Column, Contest, Entrant, Lineup, Packed
from pytest_ocrbench.stored.run_file import read_run
from pytest_ocrbench.stored.thresholds import Thresholds


@dataclass(frozen=True, eq=False)
class Entry:
    """One run of one benchmark."""

    entrant: Entrant
    benchmark: BenchmarkRun
    """Without its results."""
    results: Mapping[str, Packed]
    originals: frozenset[str]
    """The ids of its results that are no degraded copies."""


@dataclass(frozen=True)
class _Read:
    path: Path
    run: Run
    results: Mapping[str, Mapping[str, Packed]]


def read_entrants(
    paths: Sequence[Path], by_time: bool
) -> tuple[list[Entrant], list[Entry], list[str]]:
    """Return the runs in order, their entries, and notes."""
    known: dict[tuple[str, str], Sample] = {}
    runs: list[_Read] = []
    notes = []
    for path in paths:
        one = _read(path, known)
        if twin := next((other for other in runs if _is_the_same(one, other)), None):
            notes.append(f"{path} is the same run as {twin.path}, so it counts once.")
        else:
            runs.append(one)
    if by_time:
        runs.sort(key=lambda one: one.run.created)
    labels = told_apart(
        [one.run.model.called for one in runs],
        [one.path.stem for one in runs],
        [one.path.parent.name for one in runs],
        [str(one.path) for one in runs],
    )
    entrants, entries = [], []
    for one, label in zip(runs, labels, strict=True):
        entrants.append(Entrant(label, str(one.path), replace(one.run, benchmarks={})))
        for name, results in one.results.items():
            originals = frozenset(n for n, r in results.items() if not r.scores.sample.original)
            entries.append(Entry(entrants[-1], one.run.benchmarks[name], results, originals))
    return entrants, entries, notes


def _is_the_same(one: _Read, other: _Read) -> bool:
    """`ocrbench accept` leaves a copy of the run, which a pattern such as *.json takes in too."""
    return one.run.model == other.run.model and filecmp.cmp(one.path, other.path, shallow=False)


def _read(path: Path, known: dict[tuple[str, str], Sample]) -> _Read:
    run = read_run(path)
    benchmarks, results = {}, {}
    for name, benchmark in run.benchmarks.items():
        packed, planned = {}, dict(benchmark.planned)
        for result in benchmark.results:
            sample = known[name, result.sample.id] = _shared(result.sample, name, known)
            packed[sample.id] = Packed.of(replace(result, sample=sample))
            planned[sample.id] = sample.slices
        benchmarks[name] = replace(benchmark, planned=planned, results=(), baseline={})
        results[name] = packed
    return _Read(path, replace(run, benchmarks=benchmarks), results)


def _shared(sample: Sample, benchmark: str, known: Mapping[tuple[str, str], Sample]) -> Sample:
    """Hold a gold once, however many runs have it."""
    earlier = known.get((benchmark, sample.id))
    if earlier is None or earlier.gold != sample.gold:
        return sample
    return earlier if earlier == sample else replace(sample, gold=earlier.gold)


_PROBES = 200


def eligible(entries: Sequence[Entry]) -> tuple[list[Entry], dict[Entry, str]]:
    """Return the largest group of like runs, in their order, and the reason for each other one."""
    refused = {entry: why for entry in entries if (why := _unusable(entry))}
    groups: list[list[Entry]] = []
    for entry in reversed(entries):
        if entry not in refused:
            if group := next((g for g in groups if not _unlike(entry, g[0])), None):
                group.append(entry)
            else:
                groups.append([entry])
    chosen = max(groups, key=len, default=[])
    for group in groups:
        if group is not chosen:
            why = _unlike(group[0], chosen[0])
            refused |= {one: _partial(one, 0) or _unlike(one, chosen[0]) or why for one in group}

    # A part of the benchmark would cut every other run down to its own samples.
    most = max((len(entry.originals) for entry in chosen), default=0)
    parts = {entry: why for entry in chosen if (why := _partial(entry, most))}
    if len(chosen) - len(parts) >= 2:
        refused |= parts
    return [entry for entry in entries if entry not in refused], refused


def unevenly_scored(
    runs: Mapping[Entry, Mapping[str, Packed]], ids: Set[str], metric: Metric
) -> dict[Entry, str]:
    """Name the runs that have a cost or a user's score for other samples than most runs have.

    One that lacks it on its hard pages would seem the better for that.
    """
    protocols = {results[name].scores.sample.protocol for results in runs.values() for name in ids}
    if metric.kind == "rate" or metric.terms or (metric.is_fraction and protocols <= {*BUILT_IN}):
        return {}
    scored = {
        entry: frozenset(n for n in ids if results[n].scores.scores.get(metric.score) is not None)
        for entry, results in runs.items()
    }
    times = Counter(scored.values())
    usual = max(times, key=lambda some: (bool(some), times[some], len(some)))
    advice = "Run it again without errors and with --ocr-no-cache"
    if metric.kind != "cost":
        advice = "If the function or the gold changed, score the older runs again with replay:RUN"
    return {
        entry: f"it or the ranked runs lack {metric.name} for {listed(sorted(odd))}. {advice}"
        for entry, some in scored.items()
        if (odd := some ^ usual)
    }


def shares_too_little(ids: Set[str], others: Set[str]) -> bool:
    return 2 * len(ids & others) < min(len(ids), len(others)) or ids.isdisjoint(others)


def _unusable(entry: Entry) -> str:
    if (shard := entry.entrant.run.shard) and shard[1] > 1:
        return f"it is shard {shard[0]} of {shard[1]}. Join the shards with `ocrbench merge`"
    return "" if entry.originals else "none of its samples reported. Run it again"


def _partial(entry: Entry, most: int) -> str:
    benchmark, size = entry.benchmark.originals, len(entry.originals)
    if benchmark.is_draw:
        return f"it is a draw of {size:,} of {benchmark.total:,} samples. Leave out --ocr-limit"
    if size < benchmark.total:
        return f"only {size:,} of its {benchmark.total:,} samples reported. Run them all"
    if 2 * size < most:
        return f"it has {size:,} samples, where others have {most:,}. Run it on their data"
    return ""


def _unlike(entry: Entry, other: Entry) -> str:
    label, advice = other.entrant.label, "Run both with the same data and options"
    ours, theirs = entry.benchmark.settings, other.benchmark.settings
    for key in MUST_AGREE:
        if ours.get(key) != theirs.get(key):
            mine, its = (settings.get(key, "unset") for settings in (ours, theirs))
            return f"its {key} is {mine}, and that of {label} is {its}. {advice}"
    shared = sorted(entry.originals & other.originals)
    if shares_too_little(entry.originals, other.originals):
        return f"{label} has {len(shared):,} of its {len(entry.originals):,} samples. {advice}"
    probes = shared[:: -(-len(shared) // _PROBES)]
    pairs = [[one.results[name].scores.sample for one in (entry, other)] for name in probes]
    if 2 * sum(not _is_same_gold(a.gold, b.gold) for a, b in pairs) > len(pairs):
        return f"most of its samples have other ground truth than those of {label}. {advice}"
    if forms := next(((a.form, b.form) for a, b in pairs if a.form != b.form), None):
        return f"it was asked for {forms[0]}, and {label} for {forms[1]}. {advice}"
    return ""


def _is_same_gold(a: Any, b: Any) -> bool:
    are_texts = isinstance(a, str) and isinstance(b, str)
    return bool(a == b or (are_texts and bones(a).split() == bones(b).split()))


class _Incomparable(Exception):
    pass


def line_up(paths: Sequence[Path], metric: str | None = None, by_time: bool = True) -> Contest:
    """`metric` ranks the benchmarks that have it, in place of their headline."""
    entrants, entries, notes = read_entrants(paths, by_time)
    known = {one.name for entry in entries for one in entry.benchmark.metrics}
    if metric is not None and (metric := metric.strip().lower()) not in known:
        raise InputError(f"--metric: {unknown('metric', metric, known)}")
    lineups = []
    for name in dict.fromkeys(entry.benchmark.name for entry in reversed(entries)):
        its = [entry for entry in entries if entry.benchmark.name == name]
        lacking = [entry for entry in its if not _has(entry, metric)]
        if len(lacking) == len(its):
            lacking = []
        chosen, refused = eligible([entry for entry in its if entry not in lacking])
        refused |= dict.fromkeys(lacking, f"it has no {metric}. Run it again with that metric")
        left_out = {entry.entrant: why for entry, why in refused.items()}
        left_out |= {e: _absence(e, name) for e in entrants if all(i.entrant != e for i in its)}
        if chosen:
            lineups.append(_lineup(chosen, left_out, metric))
        else:
            notes += [f"{name}: {one.label} is left out: {why}." for one, why in left_out.items()]
    if not lineups:
        raise InputError(" ".join(["These runs have no results to rank.", *notes]))
    return Contest(entrants, sorted(lineups, key=lambda one: one.benchmark.name), notes)


def _has(entry: Entry, metric: str | None) -> bool:
    return metric in entry.benchmark.overall.figures


def _absence(entrant: Entrant, benchmark: str) -> str:
    if benchmark in entrant.run.unloaded:
        return f"the data of {benchmark} could not be loaded for it. Run it again"
    return f"it has no run of {benchmark}"


def _lineup(entries: Sequence[Entry], left_out: dict[Entrant, str], wanted: str | None) -> Lineup:
    newest = entries[-1]
    benchmark = replace(newest.benchmark, results=[one.whole() for one in newest.results.values()])
    named = (one for one in benchmark.metrics if one.name == wanted and _has(newest, wanted))
    metric = next(named, benchmark.headline)

    kept, shared = {newest: newest.results}, set(newest.originals)
    for entry in reversed(entries[:-1]):
        try:
            scored = _scored_like(benchmark, entry)
            if shares_too_little(ids := entry.originals & scored.keys(), shared):
                raise _Incomparable("it has too few of the others' samples. Run it on their data")
            kept[entry], shared = scored, shared & ids
        except _Incomparable as why:
            left_out[entry.entrant] = str(why)
    for entry, reason in unevenly_scored(kept, shared, metric).items():
        left_out[entry.entrant] = reason
        del kept[entry]

    in_all = set.intersection(*map(set, kept.values()))
    names = sorted(n for n in in_all if (newest.results[n].scores.sample.original or n) in shared)
    columns = [_column(entry, [kept[entry][name] for name in names]) for entry in reversed(kept)]
    notes = list(_notes(list(reversed(kept)), newest, shared))
    if wanted not in (None, metric.name):
        notes.append(f"No run has {wanted} here, so {metric.name} ranks them.")
    tolerances = _tolerances(newest)
    lineup = Lineup(newest.benchmark, metric, columns, list(left_out.items()), notes, tolerances)
    if None in lineup.values(metric, None):
        raise InputError(
            f"{benchmark.name} has no {metric.name} on the samples that these runs share. "
            "Give whole runs, or another --metric."
        )
    return lineup


def _column(entry: Entry, results: Sequence[Packed]) -> Column:
    gates = entry.entrant.run.gates
    its = [judgement for judgement in gates if judgement.gate.benchmark == entry.benchmark.name]
    return Column(entry.entrant, results, its)


def _scored_like(newest: BenchmarkRun, entry: Entry) -> Mapping[str, Packed]:
    """Score an entry's answers as a baseline's would be. An error stays, as an empty answer."""
    same_images = shared_ids(entry.benchmark, newest)
    old = {name: one.whole() for name, one in entry.results.items() if name in same_images}
    samples = {result.sample.id: result.sample for result in newest.results}
    replay = f"--ocr-model=replay:{entry.entrant.file}"
    try:
        paired = replace(newest, baseline=old)
        paired = rescored(paired, samples.values(), entry.benchmark, None, keeps_errors=True)
    except InputError:
        raise _Incomparable(f"your own scorer must score it again. Do so with {replay}") from None
    # A page seems replaced where this run read it badly, so dropping it would favour this run.
    replaced = paired.pairing.replaced
    if unsure := [n for n in replaced if not is_another_question(old[n].sample, samples[n])]:
        raise _Incomparable(
            f"the ground truth of {listed(unsure)} has changed so much that these may be other "
            f"pages. If they are the same, score it again with {replay}"
        )
    packed = {}
    for name, result in paired.baseline.items():
        if name not in samples:
            continue
        before, stored = old[name], entry.results[name]
        if result.prediction.error != before.prediction.error:
            raise _Incomparable(f"{name} can't be scored again here: {result.prediction.error}")
        if result.causes is before.causes:  # It was not scored again, so its words stay packed.
            scores = replace(stored.scores, sample=result.sample, scores=result.scores)
            packed[name] = Packed(scores, stored.words)
        else:
            packed[name] = Packed.of(replace(result, misses=before.misses, outcome=before.outcome))
    return packed


def _notes(entries: Sequence[Entry], reference: Entry, shared: set[str]) -> Iterator[str]:
    newest, label = reference.benchmark, reference.entrant.label
    everything = frozenset.union(*(entry.originals for entry in entries))
    whole = max(len(everything), *(entry.benchmark.sizes[None] for entry in entries))
    if len(shared) < whole:
        short = listed(entry.entrant.label for entry in entries if len(entry.originals) < whole)
        others = sorted(frozenset.intersection(*(e.originals for e in entries)) - shared)
        yield (
            f"Only the {counted(len(shared), 'sample')} that all runs share count, of {whole:,}."
            + (f" These runs lack some: {short}." if short else "")
            + (f" These ids don't mean the same page in all: {listed(others)}." if others else "")
        )
    again = {
        entry.entrant.label: changed
        for entry in entries
        if (changed := differing(entry.benchmark.settings, newest.settings, NOT_OF_THE_SCORER))
    }
    if again:
        how = listed(dict.fromkeys(one for changed in again.values() for one in changed))
        yield f"Scored again as {label} was: {listed(again)}. What differed: {how}."
    if mended := [entry.entrant.label for entry in entries if _has_other_gold(entry, reference)]:
        yield f"Scored again against the ground truth of {label}: {listed(mended)}."
    for key in ("prompt", "decoding", "revision", "degrade"):
        values = dict.fromkeys(entry.benchmark.settings.get(key, "unset") for entry in entries)
        if len(values) > 1:
            yield f"The runs differ in {key}: {'; '.join(list(values)[:5])}."


def _has_other_gold(entry: Entry, newest: Entry) -> bool:
    return any(
        entry.results[name].scores.sample.gold != newest.results[name].scores.sample.gold
        for name in entry.originals & newest.originals
    )


def _tolerances(entry: Entry) -> dict[str, float]:
    """A tolerance that is a share has a size only once it was judged."""
    run = entry.entrant.run
    lines = entries_for(Thresholds(*run.thresholds or ()), run.model.name, entry.benchmark.name)
    gates = (judgement.gate for judgement in run.gates_of(entry.benchmark))
    shares = {g.metric: g.tolerance for g in gates if g.slice is None and g.tolerance}
    return shares | {
        line.key: line.value["tolerance"]
        for line in lines
        if line.table == "regression" and isinstance(line.value.get("tolerance"), float)
    }
