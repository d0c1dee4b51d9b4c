"""Pairs a benchmark with its earlier run, on the samples that they share."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.gates.limits import Rules
from pytest_ocrbench.records import DEGRADATION, BenchmarkRun, Pairing, Run

MUST_AGREE = ("split", "seed")
"""With another of these, the same id means another image or another question."""
A_FEW = 0.1
"""The share of a benchmark's samples that may go unjudged, as when pages were just added."""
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
    pairing = Pairing(
        added=sorted(benchmark.planned.keys() - shared),
        removed=[] if benchmark.is_draw else undrawn_or_removed,
        lost_values=sorted(_values(old) - _values(benchmark)),
        new_values=sorted(_values(benchmark) - _values(old)),
        moved_from=_moved_from(old, benchmark),
        lost_copies=lost_copies(old, benchmark),
    )
    return replace(benchmark, baseline=paired, notes=notes, pairing=pairing, compared=True)


def unlike_the_baseline(benchmark: BenchmarkRun, rules: Rules, run: Run) -> Iterator[str]:
    """Tell where the run's pages are not the baseline's, so that comparing them proves nothing."""
    pairing, baseline, originals = benchmark.pairing, benchmark.baseline, benchmark.originals
    restore = "Restore the data or options, or make this run the baseline with `ocrbench accept`"
    ran = {result.sample.id for result in originals.results} - set(pairing.replaced)
    unpaired = sorted(ran - baseline.keys() | originals.planned.keys() & set(pairing.added))
    is_many = len(unpaired) > A_FEW * benchmark.sizes[None]
    for what, names in (
        ("samples were removed since the baseline", pairing.removed),
        ("these ids seem to mean other pages or questions than in the baseline", pairing.replaced),
        ("slice values of the baseline are gone", [" ".join(p) for p in pairing.lost_values]),
        ("the baseline lacks these slice values", [" ".join(p) for p in pairing.new_values]),
        ("the baseline has no answer to over a tenth of the samples", unpaired * is_many),
        ("the baseline's degraded copies are gone or changed", rules.gated(pairing.lost_copies)),
    ):
        if names:
            yield f"{what}: {listed(names)}. {restore}"
    others = [
        new.sample.id
        for new in originals.results
        if (old := baseline.get(new.sample.id))
        and len({old.prediction.image_digest, new.prediction.image_digest} - {None}) == 2
    ]
    if others and not run.new_images:
        yield (
            f"{counted(len(others), 'image')} changed since the baseline: {listed(others)}. To "
            f"judge a change of images, give --ocr-new-images. Otherwise: {restore.lower()}"
        )
    if pairing.moved_from:
        yield (
            f"the data set is at another commit than in the baseline, {pairing.moved_from}. Give "
            f"--ocr-option={benchmark.name}.revision={pairing.moved_from.rpartition('@')[2]}, or "
            "make this run the baseline with `ocrbench accept`"
        )
    if pairing.lost_snapshots and run.baseline:
        name = run.baseline.name
        yield (
            f"the baseline had snapshots under the name {name}, and this run checked none. Give "
            f"--ocr-name={name} in the folder that has them, or record them with --snapshot-update"
        )


def _values(benchmark: BenchmarkRun) -> set[tuple[str, str]]:
    """Degraded copies are no pages of the data."""
    parts = filter(None, benchmark.sizes)
    return {part for part in parts if not (benchmark.degradations and part[0] == DEGRADATION)}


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
    """Where the images are not at hand, only the commit shows that a publisher replaced some."""
    was, now = (run.settings.get("revision", "") for run in (old, new))
    is_same = was.rpartition("@")[2] == now.rpartition("@")[2]
    return "" if is_same or not now or new.named_revision else was


def _check_comparable(new: BenchmarkRun, old: BenchmarkRun, place: object) -> None:
    refusal = f"{place}: {new.name} can't be compared with this baseline."
    advice = "Use its data and settings. To replace it, run with --ocr-score-only and accept that."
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
