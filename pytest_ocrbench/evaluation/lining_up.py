"""Brings several stored runs onto the same samples, ground truth and scorer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.errors import InputError, counted, listed, unknown
from pytest_ocrbench.evaluation.eligibility import eligible, shares_too_little
from pytest_ocrbench.evaluation.entrants import Entry, read_entrants
from pytest_ocrbench.evaluation.rescoring import NOT_OF_THE_SCORER, rescored
from pytest_ocrbench.gates.baseline import differing, shared_ids
from pytest_ocrbench.gates.binding import entries_for
from pytest_ocrbench.gates.thresholds import Thresholds
from pytest_ocrbench.records import BenchmarkRun, Metric, Result
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.stats.aggregate import figure
from pytest_ocrbench.stats.lineup import Column, Contest, Entrant, Lineup, Packed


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
        chosen, refused = eligible(its)
        left_out = {entry.entrant: why for entry, why in refused.items()}
        left_out |= {e: _absence(e, name) for e in entrants if all(i.entrant != e for i in its)}
        if chosen:
            lineups.append(_lineup(chosen, left_out, metric))
        else:
            notes += [f"{name}: {one.label} is left out: {why}." for one, why in left_out.items()]
    if not lineups:
        raise InputError(" ".join(["These runs have no results to rank.", *notes]))
    return Contest(entrants, sorted(lineups, key=lambda one: one.benchmark.name), notes)


def _absence(entrant: Entrant, benchmark: str) -> str:
    if benchmark in entrant.run.unloaded:
        return f"the data of {benchmark} could not be loaded for it. Run it again"
    return f"it has no run of {benchmark}"


def _lineup(entries: Sequence[Entry], left_out: dict[Entrant, str], wanted: str | None) -> Lineup:
    newest = entries[-1]
    results = [one.whole() for one in newest.results.values()]
    benchmark = replace(newest.benchmark, results=results)
    usable = (
        m for m in benchmark.metrics if m.name == wanted and m.name in benchmark.overall.figures
    )
    metric = next(usable, benchmark.headline)

    kept, shared = {newest: newest.results}, set(newest.originals)
    for entry in reversed(entries[:-1]):
        try:
            scored = _scored_like(benchmark, entry, metric)
            if shares_too_little(ids := entry.originals & scored.keys(), shared):
                raise _Incomparable(
                    "it shares too few samples with the others. Run it on their data"
                )
            kept[entry], shared = scored, shared & ids
        except _Incomparable as why:
            left_out[entry.entrant] = str(why)
    in_all = set.intersection(*map(set, kept.values()))
    names = sorted(n for n in in_all if (newest.results[n].scores.sample.original or n) in shared)
    columns = [
        Column(
            entry.entrant,
            [results[name] for name in names],
            [j for j in entry.entrant.run.gates if j.gate.benchmark == benchmark.name],
        )
        for entry, results in reversed(kept.items())
    ]
    for column in list(columns):
        if column.table.sums(metric, column.table.originals) is None:
            raise InputError(
                f"{column.entrant.file}: {benchmark.name} has no {metric.name} on the samples that "
                "the runs share. Give whole runs, or another --metric."
            )
    notes = list(_notes(list(reversed(kept)), shared))
    if wanted not in (None, metric.name):
        notes.append(f"It has no {wanted}, so {metric.name} ranks it.")
    return Lineup(
        newest.benchmark, metric, columns, list(left_out.items()), notes, _tolerances(newest)
    )


def _scored_like(newest: BenchmarkRun, entry: Entry, metric: Metric) -> Mapping[str, Packed]:
    """Score an entry's answers as a baseline's would be. An error stays, as an empty answer."""
    same_images = shared_ids(entry.benchmark, newest)
    old = {name: one.whole() for name, one in entry.results.items() if name in same_images}
    samples = [result.sample for result in newest.results]
    try:
        paired = replace(newest, baseline=old)
        again = rescored(paired, samples, entry.benchmark, None, keeps_errors=True).baseline
    except InputError:
        raise _Incomparable(
            "it would have to be scored again by a scorer of your own. Do that with "
            f"--ocr-model=replay:{entry.entrant.file}"
        ) from None
    pairs = [(new, again[new.sample.id]) for new in newest.results if new.sample.id in again]
    _require_scores(pairs, metric)
    packed = {}
    for new, result in pairs:
        name = new.sample.id
        if result.prediction.error != old[name].prediction.error:
            raise _Incomparable(f"{name} can't be scored again here: {result.prediction.error}")
        if result.causes is old[name].causes:  # Its answer is as it was packed.
            stored = entry.results[name]
            scores = replace(stored.scores, sample=new.sample, scores=result.scores)
            packed[name] = Packed(scores, stored.words)
        else:
            packed[name] = Packed.of(
                replace(result, misses=old[name].misses, outcome=old[name].outcome)
            )
    return packed


def _require_scores(pairs: Sequence[tuple[Result, Result]], metric: Metric) -> None:
    """A run that lacks a cost or a user's score on its hard pages would seem the better one."""
    if pairs and figure(metric, [old for _, old in pairs]) is None:
        raise _Incomparable(f"it has no {metric.name}")
    uneven = [
        new.sample.id
        for new, old in pairs
        if not (metric.is_fraction and new.sample.protocol in BUILT_IN)
        and (new.scores.get(metric.score) is None) != (old.scores.get(metric.score) is None)
    ]
    if uneven:
        raise _Incomparable(f"only it or the newest run has {metric.name} for {listed(uneven)}")


def _notes(entries: Sequence[Entry], shared: set[str]) -> Iterator[str]:
    newest, label = entries[-1].benchmark, entries[-1].entrant.label
    everything = frozenset.union(*(entry.originals for entry in entries))
    whole = max(len(everything), *(entry.benchmark.sizes[None] for entry in entries))
    if len(shared) < whole:
        short = listed(entry.entrant.label for entry in entries if len(entry.originals) < whole)
        yield (
            f"Only the {counted(len(shared), 'sample')} that all runs share count, of {whole:,}."
            + (f" These runs lack some: {short}." if short else "")
        )
    again = {
        entry.entrant.label: changed
        for entry in entries
        if (changed := differing(entry.benchmark.settings, newest.settings, NOT_OF_THE_SCORER))
    }
    if again:
        how = listed(dict.fromkeys(one for changed in again.values() for one in changed))
        yield f"Scored again as {label} was: {listed(again)}. What differed: {how}."
    if mended := [entry.entrant.label for entry in entries if _has_other_gold(entry, entries[-1])]:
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
    run = entry.entrant.run
    lines = entries_for(Thresholds(*run.thresholds or ()), run.model.name, entry.benchmark.name)
    return {
        line.key: line.value["tolerance"]
        for line in lines
        if line.table == "regression" and "tolerance" in line.value
    }
