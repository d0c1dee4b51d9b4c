"""Pairs a benchmark with its earlier run, on the samples that they share."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import DEGRADATION, BenchmarkRun, Pairing, Run

MUST_AGREE = ("split", "seed")
"""With another of these, the same id means another image or another question."""
_NOTE = "Against the baseline"


def differing(
    old: Mapping[str, str], new: Mapping[str, str], ignore: Collection[str] = ()
) -> list[str]:
    return [
        f"{key} ({old.get(key, 'unset')}, now {new.get(key, 'unset')})"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key) and key not in ignore
    ]


def with_baseline(benchmark: BenchmarkRun, baseline: Run, place: object) -> BenchmarkRun:
    """Return the benchmark with the baseline's results as they were scored then."""
    name = benchmark.name
    if name in baseline.unloaded:
        raise InputError(
            f"{place}: the baseline has no run of {name}, whose data could not be loaded then. "
            "Give one that has."
        )
    if name not in baseline.benchmarks:
        raise InputError(
            f"{place}: the baseline has no run of {name} (it has: "
            f"{listed(baseline.benchmarks) or 'none'}). Give one that has, or run {name} by itself."
        )
    old = baseline.benchmarks[name]
    _check_comparable(benchmark, old, place)
    notes = [note for note in benchmark.notes if not note.startswith(_NOTE)]
    if changed := differing(old.settings, benchmark.settings, ignore=["data"]):
        notes.append(f"{_NOTE}, these changed: {'; '.join(changed)}.")
    # An error scores as an empty answer, and nearly anything would count as better than that.
    answered = (result for result in old.results if result.prediction.error is None)
    shared = shared_ids(old, benchmark)
    paired = {result.sample.id: result for result in answered if result.sample.id in shared}
    # A run may go without copies. That is a gap only where a limit is on them.
    undrawn_or_removed = sorted(old.originals.planned.keys() - benchmark.planned.keys())
    lost_values = list(filter(None, old.sizes.keys() - benchmark.sizes.keys()))
    if old.degradations:
        lost_values = [part for part in lost_values if part[0] != DEGRADATION]
    pairing = Pairing(
        added=sorted(benchmark.planned.keys() - shared),
        removed=[] if benchmark.is_draw else undrawn_or_removed,
        lost_values=sorted(lost_values),
        moved_from=_moved_from(old, benchmark),
        lost_copies=lost_copies(old, benchmark),
    )
    return replace(benchmark, baseline=paired, notes=notes, pairing=pairing)


def lost_copies(old: BenchmarkRun, new: BenchmarkRun) -> list[str]:
    return [str(one) for one in old.degradations if one not in new.degradations]


def shared_ids(old: BenchmarkRun, new: BenchmarkRun) -> set[str]:
    """A copy of another strength or seed is another image under the same id."""
    alike = {one.kind for one in old.degradations if one in new.degradations}
    return {
        name
        for name, slices in old.planned.items()
        if name in new.planned and (not old.is_copy(slices) or slices[DEGRADATION] in alike)
    }


def _moved_from(old: BenchmarkRun, new: BenchmarkRun) -> str:
    """Images are not compared, so only the commit shows that a publisher has replaced some."""
    was, now = (run.settings.get("revision", "") for run in (old, new))
    is_same = was.rpartition("@")[2] == now.rpartition("@")[2]
    return "" if is_same or not now or new.named_revision else was


def _check_comparable(new: BenchmarkRun, old: BenchmarkRun, place: object) -> None:
    refusal = f"{place}: {new.name} can't be compared with this baseline."
    advice = "Use the baseline's data and settings, or record a new baseline."
    free = {*old.settings, *new.settings} - set(MUST_AGREE)
    if unlike := differing(old.settings, new.settings, free):
        raise InputError(f"{refusal} They differ in {'; '.join(unlike)}. {advice}")
    if len(old.results) < len(old.planned):
        raise InputError(
            f"{place}: the baseline is incomplete: {len(old.results):,} of {len(old.planned):,} "
            f"samples of {new.name}. Give a whole run, or `ocrbench merge` its shards first."
        )
    if old.is_draw and not new.originals.planned.keys() <= old.planned.keys():
        raise InputError(
            f"{place}: the baseline is a draw of {len(old.planned):,} of {old.total:,} samples of "
            f"{new.name}, and lacks some of this run's. Record one without --ocr-limit."
        )
    if not new.is_draw and old.planned.keys().isdisjoint(new.planned):
        raise InputError(
            f"{refusal} They share no sample: its ids are like {listed(old.planned, 2)}, and "
            f"today's like {listed(new.planned, 2)}. {advice}"
        )
