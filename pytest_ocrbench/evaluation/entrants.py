"""Reads many run files, one at a time, keeping only what a comparison needs."""

from __future__ import annotations

import filecmp
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_ocrbench.labels import told_apart
from pytest_ocrbench.records import BenchmarkRun, Run, Sample
from pytest_ocrbench.stats.lineup import Entrant, Packed
from pytest_ocrbench.stored.run_reading import read_run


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
