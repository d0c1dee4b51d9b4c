"""Whether two runs of a benchmark can be compared, and how their samples pair up."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.records import DEGRADATION, BenchmarkRun, Pairing, Run

MUST_AGREE = ("split", "seed")
"""With another of these, the same id means another image or another question."""
A_FEW = 0.1
"""The share of a benchmark's samples that may go unjudged, as when pages were just added."""
RESTORE = "Restore the data or options, or make this run the baseline with `ocrbench accept`"


def differing(
    old: Mapping[str, str], new: Mapping[str, str], ignore: Collection[str] = ()
) -> list[str]:
    return [
        f"{key} ({old.get(key, 'unset')}, now {new.get(key, 'unset')})"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key) and key not in ignore
    ]


def why_incomparable(
    old: BenchmarkRun, new: BenchmarkRun, must_agree: Collection[str] = MUST_AGREE
) -> str:
    """Say what keeps two runs from being compared at all: as baseline, ranking or shards."""
    free = {*old.settings, *new.settings} - set(must_agree)
    if unlike := differing(old.settings, new.settings, free):
        return f"they differ in {'; '.join(unlike)}"
    if not (old.is_subset or new.is_subset) and old.planned.keys().isdisjoint(new.planned):
        examples = f"{listed(old.planned, 2)} and {listed(new.planned, 2)}"
        return f"they share no sample: their ids are like {examples}"
    return ""


def why_partial(benchmark: BenchmarkRun) -> str:
    """Say why a run can't stand for the whole of its benchmark."""
    ran, planned, total = len(benchmark.results), len(benchmark.planned), benchmark.total
    if ran < planned:
        return f"only {ran:,} of its {planned:,} samples reported. Run them all, or merge shards"
    if benchmark.is_subset:
        return f"it is a subset of {ran:,} of {total:,} samples. Run it without --ocr-limit"
    return ""


def shared_ids(old: BenchmarkRun, new: BenchmarkRun) -> set[str]:
    """A copy of another strength or seed is another image under the same id."""
    alike = {one.kind for one in old.degradations if one in new.degradations}
    return {
        name
        for name, slices in old.planned.items()
        if name in new.planned and (not old.is_copy(slices) or slices[DEGRADATION] in alike)
    }


def with_baseline(benchmark: BenchmarkRun, baseline: Run, place: object) -> BenchmarkRun:
    """Return the benchmark with the baseline's results as they were scored then."""
    old = _earlier_run(benchmark, baseline, place)
    shared = shared_ids(old, benchmark)
    removed = sorted(old.originals.planned.keys() - benchmark.planned.keys())
    pairing = Pairing(
        added=sorted(benchmark.planned.keys() - shared),
        removed=[] if benchmark.is_subset else removed,
        lost_values=sorted(_values(old) - _values(benchmark)),
        new_values=sorted(_values(benchmark) - _values(old)),
        moved_from=_moved_from(old, benchmark),
        lost_copies=[str(one) for one in old.degradations if one not in benchmark.degradations],
        settings=differing(old.settings, benchmark.settings, ignore=["data"]),
    )
    # An error scores as an empty answer, and nearly anything would count as better than that.
    answered = (result for result in old.results if result.prediction.error is None)
    paired = {result.sample.id: result for result in answered if result.sample.id in shared}
    return replace(benchmark, baseline=paired, pairing=pairing, compared=True)


def _earlier_run(new: BenchmarkRun, baseline: Run, place: object) -> BenchmarkRun:
    if (old := baseline.benchmarks.get(new.name)) is None:
        why = f" (it has: {listed(baseline.benchmarks) or 'none'})"
        if new.name in baseline.unloaded:
            why = ", whose data could not be loaded then"
        raise InputError(
            f"{place}: the baseline has no run of {new.name}{why}. Give one that has, or run "
            f"{new.name} by itself."
        )
    refusal = f"{place}: {new.name} can't be compared with this baseline"
    if why := why_incomparable(old, new):
        raise InputError(
            f"{refusal}: {why}. Use its data and settings. To replace it, run with "
            "--ocr-score-only and accept that."
        )
    # A subset will do if it has all of this run's samples.
    has_all = (
        len(old.results) == len(old.planned) and new.originals.planned.keys() <= old.planned.keys()
    )
    if not has_all and (why := why_partial(old)):
        raise InputError(f"{refusal}: {why}.")
    return old


def _values(benchmark: BenchmarkRun) -> set[tuple[str, str]]:
    """Degraded copies are no pages of the data."""
    parts = filter(None, benchmark.sizes)
    return {part for part in parts if not (benchmark.degradations and part[0] == DEGRADATION)}


def _moved_from(old: BenchmarkRun, new: BenchmarkRun) -> str:
    """Where the images are not at hand, only the commit shows that a publisher replaced some."""
    was, now = (run.settings.get("revision", "") for run in (old, new))
    is_same = was.rpartition("@")[2] == now.rpartition("@")[2]
    return "" if is_same or not now or new.named_revision else was


def unlike_the_baseline(benchmark: BenchmarkRun, run: Run) -> Iterator[str]:
    """Tell where the run's pages are not the baseline's, so that comparing them proves nothing."""
    pairing, baseline, originals = benchmark.pairing, benchmark.baseline, benchmark.originals
    ran = {result.sample.id for result in originals.results} - set(pairing.replaced)
    unpaired = sorted(ran - baseline.keys() | originals.planned.keys() & set(pairing.added))
    is_many = len(unpaired) > A_FEW * benchmark.sizes[None]
    for what, names in (
        ("samples were removed since the baseline", pairing.removed),
        ("these ids seem to mean other pages or questions than in the baseline", pairing.replaced),
        ("slice values of the baseline are gone", [" ".join(p) for p in pairing.lost_values]),
        ("the baseline lacks these slice values", [" ".join(p) for p in pairing.new_values]),
        ("the baseline has no answer to over a tenth of the samples", unpaired * is_many),
    ):
        if names:
            yield f"{what}: {listed(names)}. {RESTORE}"
    others = [
        new.sample.id
        for new in originals.results
        if (old := baseline.get(new.sample.id))
        and len({old.prediction.image_digest, new.prediction.image_digest} - {None}) == 2
    ]
    if others and not run.new_images:
        yield (
            f"{counted(len(others), 'image')} changed since the baseline: {listed(others)}. To "
            f"judge a change of images, give --ocr-new-images. Otherwise: {RESTORE.lower()}"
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


def changes_since_the_baseline(benchmark: BenchmarkRun) -> Iterator[str]:
    """Tell of the differences that don't stand in the way of a pass."""
    name, pairing, originals = benchmark.name, benchmark.pairing, benchmark.originals.planned
    if pairing.settings:
        yield f"{name}: against the baseline, these changed: {'; '.join(pairing.settings)}."
    has_digests = any(result.prediction.image_digest for result in benchmark.results)
    olds = benchmark.baseline.values()
    if olds and has_digests and not any(old.prediction.image_digest for old in olds):
        yield f"{name}: the baseline has no digests, so the images were not compared."
    for what, some in (
        (
            "added since the baseline, and not compared",
            [n for n in pairing.added if n in originals],
        ),
        ("changed since the baseline, whose answers were scored again", pairing.corrected),
    ):
        if some:
            yield f"{name}: {counted(len(some), 'sample')} {what}: {listed(some, 10)}."
