"""Brings several run files onto the same samples, ground truth and scorer, or says why not."""

from __future__ import annotations

import filecmp
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.diagnosis.parity import without_parity
from pytest_ocrbench.errors import InputError, counted, listed, unknown
from pytest_ocrbench.evaluation.baseline import (
    NOT_OF_THE_SCORER,
    is_another_question,
    rescored,
    up_to_date,
)
from pytest_ocrbench.files import fold
from pytest_ocrbench.gates.baseline import differing, shared_ids, why_incomparable, why_partial
from pytest_ocrbench.model_names import told_apart
from pytest_ocrbench.ranking.leaderboard import Board, Ranking
from pytest_ocrbench.ranking.score_table import Column, Packed, RankedRun, ScoreTable
from pytest_ocrbench.records import BenchmarkRun, Metric, Run, Sample
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.stored.run_file import read_run
from pytest_ocrbench.stored.thresholds import Thresholds

_PROBES = 200
"""So many samples tell whether two runs have the same ground truth."""


def load_runs(paths: Sequence[Path], metric: str | None = None, by_time: bool = True) -> Ranking:
    """`metric` ranks the benchmarks that have it, in place of their headline."""
    runs, notes = _read_all(paths, by_time)
    everyone = [one for its in runs.values() for one in its]
    known = {m.name for one in everyone for m in one.benchmark.metrics}
    metric = metric and next((name for name in known if fold(name) == fold(metric.strip())), metric)
    if metric is not None and metric not in known:
        raise InputError(f"--metric: {unknown('metric', metric, known)}")
    tables = []
    for name in sorted({one.benchmark.name for one in everyone}):
        its = {one.ranked: one for one in everyone if one.benchmark.name == name}
        needed = metric if any(_has(one, metric) for one in its.values()) else None
        left_out = {e: why for e in runs if (why := _why_unusable(e, its.get(e), name, needed))}
        if usable := [one for ranked, one in its.items() if ranked not in left_out]:
            left_out |= _outside_the_largest_group(usable)
            chosen = [one for one in usable if one.ranked not in left_out]
            tables.append(_table(chosen, left_out, metric))
        else:
            notes += [f"{name}: {one.label} is left out: {why}." for one, why in left_out.items()]
    if not tables:
        raise InputError(" ".join(["These runs have no results to rank.", *notes]))
    return Ranking(list(runs), list(map(Board, tables)), notes)


def _read_all(
    paths: Sequence[Path], by_time: bool
) -> tuple[dict[RankedRun, list[Column]], list[str]]:
    """Return the runs in order, and notes."""
    samples: dict[tuple[str, str], Sample] = {}
    runs: dict[Path, Run] = {}
    packed, notes = {}, []
    for path in paths:
        run = read_run(path)
        # `ocrbench accept` leaves a copy of the run, which a pattern such as *.json takes in too.
        alike = (other for other in runs if runs[other].model == run.model)
        if same := next((one for one in alike if filecmp.cmp(one, path, shallow=False)), None):
            notes.append(f"{path} is the same run as {same}, so it counts once.")
        else:
            packed[path] = [_packed(up_to_date(one), samples) for one in run.benchmarks.values()]
            runs[path] = run = replace(run, benchmarks={})
    order = sorted(runs, key=lambda path: runs[path].created) if by_time else list(runs)
    labels = told_apart(
        [runs[path].model.called for path in order],
        [path.stem for path in order],
        [path.parent.name for path in order],
        [str(path) for path in order],
    )
    found = {}
    for path, label in zip(order, labels, strict=True):
        ranked = RankedRun(label, str(path), runs[path])
        found[ranked] = [Column(ranked, *one) for one in packed[path]]
    return found, notes


def _packed(
    benchmark: BenchmarkRun, samples: dict[tuple[str, str], Sample]
) -> tuple[BenchmarkRun, dict[str, Packed]]:
    """Keep only what a ranking needs. `samples` hold a gold once, however many runs have it."""
    packed, planned, has_parity = {}, dict(benchmark.planned), bool(benchmark.parity)
    for result in benchmark.results:
        sample, earlier = result.sample, samples.get((benchmark.name, result.sample.id))
        if earlier is not None and earlier.gold == sample.gold:
            sample = earlier if earlier == sample else replace(sample, gold=earlier.gold)
        samples[benchmark.name, sample.id], planned[sample.id] = sample, sample.slices
        result = without_parity(result) if has_parity else result
        packed[sample.id] = Packed.of(replace(result, sample=sample))
    scores = [one.scores for one in packed.values()]
    metrics = [m for m in benchmark.metrics if m.kind != "parity"]  # Each had its own baseline.
    return replace(benchmark, metrics=metrics, planned=planned, results=scores, baseline={}), packed


def _has(one: Column, metric: str | None) -> bool:
    return metric in one.benchmark.overall.estimates


def _why_unusable(ranked: RankedRun, one: Column | None, name: str, metric: str | None) -> str:
    if name in ranked.run.unloaded:
        return f"the data of {name} could not be loaded for it. Run it again"
    if one is None:
        return f"it has no run of {name}"
    if one.benchmark.unlabelled:
        return "it has no ground truth to rank it by. Use `ocrbench review` on two such runs"
    if metric and not _has(one, metric):
        return f"it has no {metric}. Run it again with that metric"
    if (shard := ranked.run.shard) and shard[1] > 1:
        return f"it is shard {shard[0]} of {shard[1]}. Join the shards with `ocrbench merge`"
    return "" if one.originals else "none of its samples reported. Run it again"


def _outside_the_largest_group(candidates: Sequence[Column]) -> dict[RankedRun, str]:
    """Group the runs that are alike, and give the reason for each one that is not to be ranked."""
    groups: list[list[Column]] = []
    for one in reversed(candidates):
        if group := next((group for group in groups if not _why_unlike(one, group[0])), None):
            group.append(one)
        else:
            groups.append([one])
    chosen, *others = sorted(groups, key=len, reverse=True)
    refused = {
        one.ranked: _why_small(one, 0)
        or _why_unlike(one, chosen[0])
        or _why_unlike(group[0], chosen[0])
        for group in others
        for one in group
    }
    # A part of the benchmark would cut every other run down to its own samples.
    most = max(len(one.originals) for one in chosen)
    parts = {one.ranked: why for one in chosen if (why := _why_small(one, most))}
    return refused | parts if len(chosen) - len(parts) >= 2 else refused


def _why_small(one: Column, most: int) -> str:
    why, size = why_partial(one.benchmark.originals), len(one.originals)
    if not why and 2 * size < most:
        return f"it has {size:,} samples, where others have {most:,}. Run it on their data"
    return why


def _why_unlike(one: Column, other: Column) -> str:
    """A ranking has no verdict to leave incomplete, so it asks more than a baseline does."""
    label, advice = other.ranked.label, "Run both with the same data and options"
    if why := why_incomparable(one.benchmark, other.benchmark):
        return f"set against {label}, {why}. {advice}"
    shared = sorted(one.originals & other.originals)
    if _shares_too_little(one.originals, other.originals):
        return f"{label} has {len(shared):,} of its {len(one.originals):,} samples. {advice}"
    probes = shared[:: -(-len(shared) // _PROBES)]
    pairs = [(one.sample(name), other.sample(name)) for name in probes]
    if 2 * sum(not _is_same_gold(a.gold, b.gold) for a, b in pairs) > len(pairs):
        return f"most of its samples have other ground truth than those of {label}. {advice}"
    if forms := next(((a.form, b.form) for a, b in pairs if a.form != b.form), None):
        return f"it was asked for {forms[0]}, and {label} for {forms[1]}. {advice}"
    return ""


def _shares_too_little(ids: Set[str], others: Set[str]) -> bool:
    return 2 * len(ids & others) < min(len(ids), len(others)) or ids.isdisjoint(others)


def _is_same_gold(a: Any, b: Any) -> bool:
    are_texts = isinstance(a, str) and isinstance(b, str)
    return bool(a == b or (are_texts and bones(a).split() == bones(b).split()))


def _table(
    runs: Sequence[Column], left_out: dict[RankedRun, str], wanted: str | None
) -> ScoreTable:
    newest = runs[-1]
    benchmark = replace(newest.benchmark, results=[one.whole() for one in newest.results.values()])
    named = (one for one in benchmark.metrics if one.name == wanted and _has(newest, wanted))
    metric = next(named, benchmark.headline)

    kept, shared = [newest], newest.originals
    for one in reversed(runs[:-1]):
        try:
            scored = _scored_like(benchmark, one)
        except InputError as why:
            replay = f"--ocr-model=replay:{one.ranked.file}"
            left_out[one.ranked] = f"{why}. Score it on today's data with {replay}"
            continue
        if _shares_too_little(scored.originals, shared):
            left_out[one.ranked] = "it has too few of the others' samples. Run it on their data"
        else:
            kept, shared = [scored, *kept], shared & scored.originals
    left_out |= _unevenly_scored(kept, shared, metric)
    kept = [one for one in kept if one.ranked not in left_out]

    in_all = set.intersection(*(set(one.results) for one in kept))
    names = sorted(name for name in in_all if (newest.sample(name).original or name) in shared)
    columns = [replace(one, results={name: one.results[name] for name in names}) for one in kept]
    notes = list(_notes([one for one in runs if one.ranked not in left_out], newest, shared))
    if wanted not in (None, metric.name):
        notes.append(f"No run has {wanted} here, so {metric.name} ranks them.")
    tolerances = _tolerances(newest)
    table = ScoreTable(newest.benchmark, metric, columns, list(left_out.items()), notes, tolerances)
    if None in table.values(metric, None):
        raise InputError(
            f"{benchmark.name} has no {metric.name} on the samples that these runs share. "
            "Give whole runs, or another --metric."
        )
    return table


def _scored_like(newest: BenchmarkRun, one: Column) -> Column:
    """Score a run's answers as a baseline's would be. An error stays, as an empty answer."""
    same_images = shared_ids(one.benchmark, newest)
    samples = {r.sample.id: r.sample for r in newest.results if r.sample.id in same_images}
    old = {name: packed.whole() for name, packed in one.results.items() if name in samples}
    paired = rescored(replace(newest, baseline=old), samples.values(), one.benchmark, None)
    # A page seems replaced where this run read it badly, so dropping it would favour this run.
    replaced = paired.pairing.replaced
    if unsure := [n for n in replaced if not is_another_question(old[n].sample, samples[n])]:
        raise InputError(
            f"the ground truth of {listed(unsure)} has changed so much that these may be other "
            "pages"
        )
    results = {
        name: one.results[name] if result == old[name] else Packed.of(result)
        for name, result in paired.baseline.items()
    }
    return replace(one, results=results)


def _unevenly_scored(runs: Sequence[Column], ids: Set[str], metric: Metric) -> dict[RankedRun, str]:
    """Name the runs that have a cost or a user's score for other samples than most runs have.

    One that lacks it on its hard pages would seem the better for that.
    """
    protocols = {one.sample(name).protocol for one in runs for name in ids}
    if metric.kind == "rate" or metric.terms or (metric.is_fraction and protocols <= {*BUILT_IN}):
        return {}
    scored = {
        one: frozenset(n for n in ids if one.results[n].scores.scores.get(metric.score) is not None)
        for one in runs
    }
    times = Counter(scored.values())
    usual = max(times, key=lambda some: (bool(some), times[some], len(some)))
    advice = "Run it again without errors and with --ocr-no-cache"
    if metric.kind != "cost":
        advice = "If the function or the gold changed, score the older runs again with replay:RUN"
    return {
        one.ranked: f"it or the ranked runs lack {metric.name} for {listed(sorted(odd))}. {advice}"
        for one, some in scored.items()
        if (odd := some ^ usual)
    }


def _notes(runs: Sequence[Column], reference: Column, shared: Set[str]) -> Iterator[str]:
    newest, label = reference.benchmark, reference.ranked.label
    everything = frozenset.union(*(one.originals for one in runs))
    whole = max(len(everything), *(one.benchmark.sizes[None] for one in runs))
    if len(shared) < whole:
        short = listed(one.ranked.label for one in runs if len(one.originals) < whole)
        others = sorted(frozenset.intersection(*(e.originals for e in runs)) - shared)
        yield (
            f"Only the {counted(len(shared), 'sample')} that all runs share count, of {whole:,}."
            + (f" These runs lack some: {short}." if short else "")
            + (f" These ids don't mean the same page in all: {listed(others)}." if others else "")
        )
    again = {
        one.ranked.label: changed
        for one in runs
        if (changed := differing(one.benchmark.settings, newest.settings, NOT_OF_THE_SCORER))
    }
    if again:
        how = listed(dict.fromkeys(how for changed in again.values() for how in changed))
        yield f"Scored again as {label} was: {listed(again)}. What differed: {how}."
    if mended := [one.ranked.label for one in runs if _has_other_gold(one, reference)]:
        yield f"Scored again against the ground truth of {label}: {listed(mended)}."
    for key in ("prompt", "decoding", "revision", "degrade"):
        values = dict.fromkeys(one.benchmark.settings.get(key, "unset") for one in runs)
        if len(values) > 1:
            yield f"The runs differ in {key}: {'; '.join(list(values)[:5])}."


def _has_other_gold(one: Column, newest: Column) -> bool:
    shared = one.originals & newest.originals
    return any(one.sample(name).gold != newest.sample(name).gold for name in shared)


def _tolerances(newest: Column) -> dict[str, float | None]:
    """Name the metrics that are gated against a baseline. A share has no size of its own."""
    run, gates = newest.ranked.run, (judgement.gate for judgement in newest.gates)
    shares = dict.fromkeys(gate.metric for gate in gates if gate.share and gate.slice is None)
    return shares | {
        metric: line["tolerance"]
        for table in Thresholds(*run.thresholds or ()).of(run.model.name, newest.benchmark.name)
        for metric, line in table.values.items()
        if table.kind == "regression" and isinstance(line.get("tolerance"), float)
    }
