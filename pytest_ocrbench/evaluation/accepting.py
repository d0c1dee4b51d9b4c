"""Makes a run the one that later runs are held to: its limits, its baseline and its snapshots."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.evaluation.snapshots import Snapshots, snapshot_path
from pytest_ocrbench.files import replacing
from pytest_ocrbench.gates.baseline import lost_copies
from pytest_ocrbench.gates.binding import bind, lost_overrides
from pytest_ocrbench.gates.calibrate import Calibration, calibrate
from pytest_ocrbench.gates.collapse import is_collapsed
from pytest_ocrbench.gates.thresholds import Thresholds
from pytest_ocrbench.records import Run
from pytest_ocrbench.runfile import read_run

_MOST_UNMET = 20


def write_limits(run: Run, path: Path, loosen: bool) -> Iterator[str]:
    """Calibrate, and yield lines that tell of it."""
    calibration = _calibration(run, path, loosen)
    yield from _save(calibration, path)
    yield from (f"Warning: {doubt}." for doubt in _nothing_read(run))
    if calibration.unmet:
        yield f"This run misses limits that were kept. --loosen moves them:\n{_unmet(calibration)}"


def accept(run: Run, source: Path, thresholds: Path, baseline: Path, loosen: bool) -> Iterator[str]:
    """`source` is the run's file. All that can be refused is, before anything is written."""
    calibration = _calibration(run, thresholds, loosen)
    if calibration.unmet:
        how = "Mend those limits by hand" if loosen else "To weaken them, add --loosen"
        raise InputError(
            f"{source} misses limits of {thresholds}, so nothing was written. {how}.\n"
            f"{_unmet(calibration)}"
        )
    old = read_run(baseline) if baseline.exists() else None
    written = Thresholds(thresholds.name, calibration.text)
    if not loosen and (doubt := next(_doubts(run, old, written), None)):
        raise InputError(f"{source}: {doubt}. Nothing was written. If you mean it, add --loosen.")
    snapshots = {name: Snapshots(Path.cwd(), run.model.name, name) for name in run.benchmarks}

    yield from _save(calibration, thresholds)
    with source.open("rb") as stream, replacing(baseline) as copy:
        shutil.copyfileobj(stream, copy)
    yield f"{baseline} is now this run of {run.model.called} ({run.model.fingerprint})."
    for name, benchmark in run.benchmarks.items():
        if (stored := snapshots[name]).exists:
            tolerance = bind(written, run.model.name, benchmark).snapshot_tolerance
            for result in benchmark.originals.results:
                stored.update(result.sample.id, result.prediction.text, tolerance)
            if (gone := stored.gone(benchmark)) or stored.changes:
                stored.save(remove=gone)
                changed = counted(len(stored.changes), "snapshot")
                yield f"Recorded {changed} and removed {len(gone):,} in {stored.path}."


def _doubts(run: Run, old: Run | None, thresholds: Thresholds) -> Iterator[str]:
    """Tell what accepting this run would give up, apart from limits."""
    yield from _nothing_read(run)
    if old is None:
        return
    if dropped := [name for name in old.benchmark_names if name not in run.benchmarks]:
        yield f"it lacks {listed(dropped)}, which the baseline has (--baseline names another file)"
    was, now = old.model.name, run.model.name
    for name, benchmark in run.benchmarks.items():
        copies = lost_copies(old.benchmarks.get(name, benchmark), benchmark)
        if gated := bind(thresholds, now, benchmark).gated(copies):
            yield f"{name} lacks the baseline's degraded copies {listed(gated)}, which have limits"
        if lost := lost_overrides(thresholds, was, now, name):
            yield f"its name {now} lacks overrides of the baseline's name: {listed(lost, 3)}"
        had, has = (snapshot_path(Path.cwd(), model, name).exists() for model in (was, now))
        if had and not has:
            yield f"its name {now} has no snapshots of {name}, and the baseline's name {was} has"


def _nothing_read(run: Run) -> Iterator[str]:
    for name, benchmark in run.benchmarks.items():
        if all(is_collapsed(benchmark.metrics, result) for result in benchmark.originals.results):
            yield (
                f"every answer to {name} is empty, looping or mostly wrong, so limits made from "
                "it let any model pass"
            )


def _calibration(run: Run, path: Path, loosen: bool) -> Calibration:
    existing = Thresholds.read(path) if path.exists() else Thresholds(path.name)
    return calibrate(run, existing, loosen)


def _save(calibration: Calibration, path: Path) -> Iterator[str]:
    changes = sum(kind != "kept" for kind, _ in calibration.edits)
    if changes:
        with replacing(path) as stream:
            stream.write(calibration.text.encode())
    yield from (f"{kind:<8} {what}" for kind, what in calibration.edits)
    outcome = (
        f"Wrote {counted(changes, 'change')} to {path}." if changes else f"{path} is unchanged."
    )
    if kept := len(calibration.edits) - changes:
        outcome += f" Kept {counted(kept, 'limit')} that only --loosen would weaken."
    yield outcome


def _unmet(calibration: Calibration) -> str:
    lines = list(calibration.unmet[:_MOST_UNMET])
    if rest := len(calibration.unmet) - len(lines):
        lines.append(f"and {rest:,} more")
    return "\n".join(f"  {line}" for line in lines)
