"""Brings several stored runs onto the same samples, ground truth and scorer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.errors import InputError, counted, listed, unknown
from pytest_ocrbench.evaluation.eligibility import eligible, shares_too_little, unevenly_scored
from pytest_ocrbench.evaluation.entrants import Entry, read_entrants
from pytest_ocrbench.evaluation.rescoring import NOT_OF_THE_SCORER, is_another_question, rescored
from pytest_ocrbench.gates.baseline import differing, shared_ids
from pytest_ocrbench.gates.binding import entries_for
from pytest_ocrbench.records import BenchmarkRun
from pytest_ocrbench.stats.lineup import Column, Contest, Entrant, Lineup, Packed
from pytest_ocrbench.stored.thresholds import Thresholds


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
