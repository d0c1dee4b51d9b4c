"""Makes a run the one that later runs are held to: its limits, its baseline and its snapshots."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.evaluation.baseline import Baseline, up_to_date
from pytest_ocrbench.evaluation.scoring import our_source
from pytest_ocrbench.evaluation.snapshots import Snapshots, snapshot_path
from pytest_ocrbench.files import replace_together
from pytest_ocrbench.gates.baseline import MUST_AGREE
from pytest_ocrbench.gates.calibrate import calibrate, changed_limits, sensitivity
from pytest_ocrbench.gates.collapse import is_collapsed
from pytest_ocrbench.gates.planning import accepted_lines, plan_gates
from pytest_ocrbench.gates.verdict import rejudge
from pytest_ocrbench.records import BenchmarkRun, Pairing, Run
from pytest_ocrbench.stored.run_file import run_lines
from pytest_ocrbench.stored.thresholds import (
    USUAL_THRESHOLDS,
    Thresholds,
    usual_baseline,
    with_accepted,
)

_MOST_REASONS = 20


def write_limits(run: Run, path: Path, loosen: bool) -> list[str]:
    """Calibrate, and return lines that tell of it."""
    run = _as_scored_today(run)
    files, lines, unmet = _calibrated(run, path, _thresholds(path), loosen, is_the_baseline=False)
    replace_together(files)
    lines += [f"Warning: {doubt}." for doubt in _nothing_read(run)]
    if unmet:
        lines.append(f"This run misses limits that stay:\n{_indented(unmet)}")
    return lines


def accept(run: Run, thresholds: Path, baseline: Path, home: Path, loosen: bool) -> list[str]:
    """Write all of the files or none, and return lines that tell of it. `home` has snapshots."""
    if thresholds.resolve() == baseline.resolve():
        raise InputError(
            f"{baseline} is named for the baseline and the thresholds. Give two files."
        )
    current = _as_scored_today(run)
    old = Baseline.read(baseline, home, current) if baseline.exists() else None
    before = _thresholds(thresholds)
    try:
        # The files may have changed since the run, or it may have been judged by others.
        judged = rejudge(old.pair_run(current, old.run.benchmarks) if old else current, before)
    except InputError as error:
        if not loosen:
            raise _refusal([str(error)]) from None
        judged = rejudge(_alone(current), before)
    files, lines, unmet = _calibrated(judged, thresholds, before, loosen, is_the_baseline=True)
    if not loosen:
        failures = [*_failures(run), *_failures(judged)]
        if why := failures or unmet or [*_nothing_read(current), *_losses(run, old, before)]:
            raise _refusal(list(dict.fromkeys(why)))

    is_first = old is None and not any(before.of(run.model.name, name) for name in run.benchmarks)
    if agreed := list(run.gaps if is_first and judged.verdict != "fail" else judged.reasons):
        lines[:0] = f"Its verdict is {judged.verdict}. You are agreeing to this:", _indented(agreed)
    usual = baseline.resolve().with_name(USUAL_THRESHOLDS)
    is_elsewhere = (usual, usual_baseline(usual).name) != (thresholds.resolve(), baseline.name)
    files[baseline] = run_lines(run, baseline, marked=is_elsewhere)
    lines.append(f"{baseline} is now this run of {run.model.called} ({run.model.fingerprint}).")
    for name, benchmark in judged.benchmarks.items():
        stored = Snapshots(home, run.model.name, name, benchmark.settings)
        if stored.exists and not _are_another_splits(stored, benchmark, old):
            stored.claim(benchmark.planned.keys())
            tolerance = plan_gates(before, run.model.name, benchmark).snapshot_tolerance
            for result in benchmark.originals.results:
                stored.update(result.sample.id, result.prediction.text, tolerance)
            # Any other snapshot may be of another set that ran under this name.
            gone = set(stored.gone(benchmark)) & set(benchmark.pairing.removed)
            if gone or stored.changes:
                files[stored.path] = [stored.content(remove=gone)]
                changed = counted(len(stored.changes), "snapshot")
                lines.append(f"Recorded {changed} and removed {len(gone):,} in {stored.path}.")
    if unmet:
        lines.append(f"It misses limits of your own, which stay:\n{_indented(unmet)}")
    replace_together(files)
    return lines


def _calibrated(
    run: Run, path: Path, before: Thresholds, loosen: bool, is_the_baseline: bool
) -> tuple[dict[Path, Iterable[bytes]], list[str], list[str]]:
    """Return the thresholds to write if they changed, lines that tell of it, and unmet limits."""
    new, lines = {}, []
    for name, benchmark in run.benchmarks.items():
        old = accepted_lines(before, benchmark)
        new[name] = calibrate(benchmark, {} if loosen else old, is_the_baseline)
        lines += changed_limits(name, old, new[name])
    text = with_accepted(before, new)
    files: dict[Path, Iterable[bytes]] = {path: [text.encode()]} if text != before.text else {}
    lines.append(f"Wrote {path}." if files else f"{path} is unchanged.")

    # Next week, the same answers must pass.
    benchmarks = {name: _against_itself(one) for name, one in run.benchmarks.items()}
    itself = replace(run, benchmarks=benchmarks, baseline=run.model, baseline_benchmarks=())
    again = rejudge(itself, Thresholds(before.name, text))
    unmet = list(_failures(again))
    for name, benchmark in again.benchmarks.items():
        lines += sensitivity(benchmark, again.gates_of(benchmark))
        judged = {(one.gate.slice, one.gate.metric) for one in again.gates_of(benchmark)}
        unmet += [
            f"{name} lacks {metric}{f' in {part[0]} {part[1]}' if part else ''}, which has a limit"
            for part, table in new[name].items()
            for metric in table
            if (part, metric) not in judged
        ]
    return files, lines, unmet


def _are_another_splits(stored: Snapshots, benchmark: BenchmarkRun, old: Baseline | None) -> bool:
    """A file that names no split belongs to that of the baseline."""
    if old is None or (was := old.run.benchmarks.get(benchmark.name)) is None:
        return False
    has_changed = any(was.settings.get(key) != benchmark.settings.get(key) for key in MUST_AGREE)
    return has_changed and stored.path == snapshot_path(
        old.home, old.run.model.name, was.name, was.settings
    )


def _thresholds(path: Path) -> Thresholds:
    return Thresholds.read(path) if path.exists() else Thresholds(path.name)


def _alone(run: Run) -> Run:
    benchmarks = {
        name: replace(one, baseline={}, pairing=Pairing(), compared=False)
        for name, one in run.benchmarks.items()
    }
    return replace(run, benchmarks=benchmarks, baseline=None, baseline_benchmarks=())


def _against_itself(benchmark: BenchmarkRun) -> BenchmarkRun:
    """Its snapshots will be its own answers, and no limit can mend a user's assertion."""
    results = [r if r.test == "xfailed" else replace(r, test="passed") for r in benchmark.results]
    baseline = {result.sample.id: result for result in results}
    pairing = Pairing(lost_values=benchmark.pairing.lost_values)
    return replace(benchmark, results=results, baseline=baseline, pairing=pairing, compared=True)


def _as_scored_today(run: Run) -> Run:
    """Limits are for runs to come, so they are made from the scores that those will get."""
    _require_whole(run)
    benchmarks = {name: up_to_date(one) for name, one in run.benchmarks.items()}
    if stale := [name for name, one in benchmarks.items() if one.scored_by != our_source()]:
        raise InputError(
            f"Another release scored {listed(stale)}, and the scorer can't run here, so nothing "
            "was written. Score the run again with --ocr-model=replay:RUN, and give that."
        )
    return replace(run, benchmarks=benchmarks)


def _require_whole(run: Run) -> None:
    if run.unloaded:
        raise InputError(
            f"The run lacks {listed(run.unloaded)}, whose data could not be loaded, so nothing was "
            "written. Run again once they load."
        )
    if run.faults or not run.benchmarks:
        why = "; ".join(run.faults) or "no benchmark ran"
        raise InputError(f"The run is not whole ({why}), so nothing was written. Run it again.")
    for name, benchmark in run.benchmarks.items():
        answered = sum(result.prediction.error is None for result in benchmark.results)
        if answered < benchmark.total:
            raise InputError(
                f"{name}: only {answered:,} of {benchmark.total:,} samples have an answer, so "
                "nothing was written. Give a whole run without errors."
            )


def _failures(run: Run) -> list[str]:
    """Say in full why a run failed, if it did."""
    found = [f"{one.gate.id}: {one.message}" for one in run.gates if one.outcome == "failed"]
    for name, benchmark in run.benchmarks.items():
        if failed := [r.sample.id for r in benchmark.results if r.outcome == "failed"]:
            found.append(f"{name}: {counted(len(failed), 'sample')} failed: {listed(failed)}")
    return (found or list(run.reasons)) if run.verdict == "fail" else []


def _losses(run: Run, old: Baseline | None, thresholds: Thresholds) -> Iterator[str]:
    """Tell what accepting this run would give up, apart from limits."""
    if old is None:
        return
    if dropped := [name for name in old.run.benchmark_names if name not in run.benchmarks]:
        yield f"it lacks {listed(dropped)}, which {old.path} has. Run them together"
    was, now = old.run.model.name, run.model.name
    for name, benchmark in run.benchmarks.items():
        if lost := thresholds.lost_overrides(was, now, name):
            yield f"its name {now} lacks overrides of the baseline's name: {listed(lost, 3)}"
        had, has = (
            snapshot_path(old.home, model, name, benchmark.settings).exists()
            for model in (was, now)
        )
        if had and not has:
            yield f"its name {now} has no snapshots of {name}, and the baseline's name {was} has"


def _nothing_read(run: Run) -> Iterator[str]:
    for name, benchmark in run.benchmarks.items():
        if all(is_collapsed(benchmark.metrics, result) for result in benchmark.originals.results):
            yield (
                f"every answer to {name} is empty, looping or mostly wrong, so limits made from "
                "it hold little"
            )


def _refusal(reasons: list[str]) -> InputError:
    return InputError(
        f"The run is not accepted, and nothing was written:\n{_indented(reasons)}\n"
        "`ocrbench accept --loosen` takes it all the same, and writes all accepted limits anew."
    )


def _indented(reasons: list[str]) -> str:
    lines = reasons[:_MOST_REASONS]
    if rest := len(reasons) - len(lines):
        lines.append(f"and {rest:,} more")
    return "\n".join(f"  {line}" for line in lines)
