"""Makes a run the one that later runs are held to: its limits, its baseline and its snapshots.

What `accept` says of the limits that it wrote, and of what they can notice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.evaluation.baseline import Baseline
from pytest_ocrbench.evaluation.settings import USUAL_THRESHOLDS, usual_baseline
from pytest_ocrbench.evaluation.snapshots import Snapshots, snapshot_path
from pytest_ocrbench.files import replace_together
from pytest_ocrbench.gates.baseline import MUST_AGREE
from pytest_ocrbench.gates.calibrate import MOST_SLICE_VALUES, calibrate, visible_rise
from pytest_ocrbench.gates.collapse import is_collapsed
from pytest_ocrbench.gates.limits import accepted_tolerance, bind, entries_for, lost_overrides
from pytest_ocrbench.gates.verdict import rejudge
from pytest_ocrbench.records import BenchmarkRun, Judgement, Pairing, Part, Run
from pytest_ocrbench.stats.estimates import Figures
from pytest_ocrbench.stored.run_file import read_run, run_lines
from pytest_ocrbench.stored.thresholds import Limit, Lines, Thresholds, table_name, with_accepted

_MOST_CHANGES = 12


def changed_limits(benchmark: str, old: Lines, new: Lines) -> list[str]:
    """Every limit that got weaker is named. Of the others, the first few are."""
    weaker, others = [], []
    for part in dict.fromkeys([*new, *old]):
        before, after = old.get(part, {}), new.get(part, {})
        for metric in dict.fromkeys([*after, *before]):
            was, now = before.get(metric), after.get(metric)
            place = table_name([benchmark, "accepted"]) + " " + " ".join([*(part or ()), metric])
            if was is None and now:
                others.append(f"new      {place}: {_bound(now)}")
            elif was and now is None:
                weaker.append(f"removed  {place}: {_bound(was)}")
            elif was and now and _bound(was) != _bound(now):
                change = f"{place}: {_bound(was)} to {_bound(now).partition(' ')[2]}"
                if _is_weaker(now, was):
                    weaker.append(f"looser   {change}")
                else:
                    others.append(f"tighter  {change}")
    if (rest := len(others) - _MOST_CHANGES) > 1:
        others[_MOST_CHANGES:] = [f"and {rest:,} more that are new or tighter"]
    return [*others, *weaker]


def _bound(limit: Limit) -> str:
    sides = {"min": limit.min, "max": limit.max}
    return ", ".join(f"{side} {bound:.12g}" for side, bound in sides.items() if bound is not None)


def _is_weaker(new: Limit, old: Limit) -> bool:
    return (new.max or 0) > (old.max or 0) or (new.min or 0) < (old.min or 0)


def sensitivity(benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> Iterator[str]:
    """Say what the headline's gates can see: overall, and in the slice value that sees least."""
    metric, figures = benchmark.headline, Figures(benchmark.metrics, benchmark.results, {})
    if (whole := figures.own_errors(metric, None)) is None:
        return
    rises: dict[Part, tuple[float, float, int]] = {}
    for gate in (one.gate for one in gates if one.gate.accepted and one.gate.metric == metric.name):
        if errors := figures.own_errors(metric, gate.slice):
            rise = visible_rise(gate, metric, errors, whole)
            rises[gate.slice] = rise, errors.total(gate.cap), errors.pages
    if None not in rises:
        return
    rise, error, pages = rises.pop(None)
    what = f"the error of {metric.name}" if metric.higher_is_better else metric.name
    these = f"These {pages:,} pages show" if pages > 1 else "This page shows"
    line = f"{benchmark.name}: {these} a rise of about {_about(rise, error)} in {what}"
    if part := max(rises, key=lambda one: _share(*rises[one][:2]), default=None):
        rise, error, pages = rises[part]
        line += f"; in {part[0]} {part[1]} ({counted(pages, 'page')}), about {_about(rise, error)}"
    yield f"{line}."
    if many := [name for name, some in benchmark.slices.items() if len(some) > MOST_SLICE_VALUES]:
        yield f"No line is by {listed(many)}: a slice gets lines up to {MOST_SLICE_VALUES} values."


def _share(rise: float, error: float) -> tuple[float, float]:
    return rise / error if error > 0 else math.inf, rise


def _about(rise: float, error: float) -> str:
    """A share says little of an error that is nearly 0."""
    if rise > 3 * error:
        return f"{float(f'{rise:.2g}'):g}"
    return f"{max(5 * round(20 * rise / error), 5) if error else 0}%"


_MOST_REASONS = 20


def write_limits(run: Run, path: Path, loosen: bool) -> list[str]:
    """Calibrate, and return lines that tell of it."""
    _require_whole(run)
    limits = _Limits(run, path, _thresholds(path), loosen, replaces_the_baseline=False)
    replace_together(limits.files)
    lines = [*limits.lines(), *(f"Warning: {doubt}." for doubt in _nothing_read(run))]
    if limits.unmet:
        lines.append(f"This run misses limits that stay:\n{_indented(limits.unmet)}")
    return lines


def accept(run: Run, thresholds: Path, baseline: Path, home: Path, loosen: bool) -> list[str]:
    """Write all of the files or none, and return lines that tell of it. `home` has snapshots."""
    if thresholds.resolve() == baseline.resolve():
        raise InputError(
            f"{baseline} is named for the baseline and the thresholds. Give two files."
        )
    _require_whole(run)
    old = Baseline(read_run(baseline), baseline, home) if baseline.exists() else None
    before = _thresholds(thresholds)
    try:
        # The files may have changed since the run, or it may have been judged by others.
        judged = _judged(old.pair_run(run, old.run.benchmarks) if old else run, before)
    except InputError as error:
        if not loosen:
            raise _refusal([str(error)]) from None
        judged = _judged(_alone(run), before)
    limits = _Limits(judged, thresholds, before, loosen)
    if not loosen:
        failures = [why for one in (run, judged) if one.verdict == "fail" for why in _failures(one)]
        if why := failures or limits.unmet or [*_nothing_read(run), *_losses(run, old, before)]:
            raise _refusal(list(dict.fromkeys(why)))

    is_elsewhere = baseline.resolve().with_name(USUAL_THRESHOLDS) != thresholds.resolve()
    is_elsewhere |= baseline.name != usual_baseline(thresholds).name
    files = {**limits.files, baseline: b"".join(run_lines(run, baseline, marked=is_elsewhere))}
    is_first = old is None and not limits.existed
    lines = []
    if agreed := run.gaps if is_first and judged.verdict != "fail" else judged.reasons:
        lines.append(f"Its verdict is {judged.verdict}. You are agreeing to this:")
        lines.append(_indented(list(agreed)))
    lines += limits.lines()
    lines.append(f"{baseline} is now this run of {run.model.called} ({run.model.fingerprint}).")
    for name, benchmark in run.benchmarks.items():
        stored = Snapshots(home, run.model.name, name, benchmark.settings)
        if stored.exists and not _are_another_splits(stored, benchmark, old):
            stored.claim(benchmark.planned.keys())
            tolerance = bind(before, run.model.name, judged.benchmarks[name]).snapshot_tolerance
            for result in benchmark.originals.results:
                stored.update(result.sample.id, result.prediction.text, tolerance)
            # Any other snapshot may be of another set that ran under this name.
            gone = set(stored.gone(benchmark)) & set(judged.benchmarks[name].pairing.removed)
            if gone or stored.changes:
                files[stored.path] = stored.content(remove=gone)
                changed = counted(len(stored.changes), "snapshot")
                lines.append(f"Recorded {changed} and removed {len(gone):,} in {stored.path}.")
    if limits.unmet:
        lines.append(f"It misses limits of your own, which stay:\n{_indented(limits.unmet)}")
    replace_together(files)
    return lines


def _are_another_splits(stored: Snapshots, benchmark: BenchmarkRun, old: Baseline | None) -> bool:
    """A file that names no split belongs to that of the baseline."""
    if old is None or (was := old.run.benchmarks.get(benchmark.name)) is None:
        return False
    has_changed = any(was.settings.get(key) != benchmark.settings.get(key) for key in MUST_AGREE)
    return has_changed and stored.path == snapshot_path(
        old.home, old.run.model.name, was.name, was.settings
    )


class _Limits:
    """The thresholds with new `accepted` tables, not yet written."""

    def __init__(
        self,
        run: Run,
        path: Path,
        before: Thresholds,
        loosen: bool,
        replaces_the_baseline: bool = True,
    ) -> None:
        self._path, model = path, run.model.name
        entries = {name: entries_for(before, model, name) for name in run.benchmarks}
        self.existed = any(entries.values())
        self._old: Mapping[str, Lines] = {
            name: bind(before, model, one).accepted for name, one in run.benchmarks.items()
        }
        self._new = {
            name: calibrate(one, {} if loosen else self._old[name], replaces_the_baseline)
            for name, one in run.benchmarks.items()
        }
        tolerances = {name: accepted_tolerance(its) for name, its in entries.items()}
        text = with_accepted(before, self._new, tolerances)
        self.files = {path: text.encode()} if text != before.text else {}
        # Next week, the same answers must pass.
        benchmarks = {name: _against_itself(one) for name, one in run.benchmarks.items()}
        itself = replace(run, benchmarks=benchmarks, baseline=run.model, baseline_benchmarks=())
        self._again = _judged(itself, Thresholds(before.name, text))
        judged = {
            (one.gate.benchmark, one.gate.slice, one.gate.metric) for one in self._again.gates
        }
        self.unmet = list(_failures(self._again)) if self._again.verdict == "fail" else []
        self.unmet += [
            f"{name} lacks {metric}{f' in {part[0]} {part[1]}' if part else ''}, which has a limit"
            for name, lines in self._new.items()
            for part, table in lines.items()
            for metric in table
            if (name, part, metric) not in judged
        ]

    def lines(self) -> Iterator[str]:
        for name, lines in self._new.items():
            yield from changed_limits(name, self._old[name], lines)
        yield f"Wrote {self._path}." if self.files else f"{self._path} is unchanged."
        for benchmark in self._again.benchmarks.values():
            yield from sensitivity(benchmark, self._again.gates_of(benchmark))


def _thresholds(path: Path) -> Thresholds:
    return Thresholds.read(path) if path.exists() else Thresholds(path.name)


def _judged(run: Run, thresholds: Thresholds) -> Run:
    """The file may have tables for anything: the run itself was checked for typos."""
    names = {name for entry in thresholds.entries for name in (entry.benchmark, entry.model or "")}
    return rejudge(run, thresholds, names)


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


def _failures(run: Run) -> Iterator[str]:
    gates = [f"{one.gate.id}: {one.message}" for one in run.gates if one.outcome == "failed"]
    yield from gates
    for name, benchmark in run.benchmarks.items():
        if failed := [r.sample.id for r in benchmark.results if r.outcome == "failed"]:
            yield f"{name}: {counted(len(failed), 'sample')} failed: {listed(failed)}"
            gates.append(name)
    if not gates:
        yield from run.reasons


def _losses(run: Run, old: Baseline | None, thresholds: Thresholds) -> Iterator[str]:
    """Tell what accepting this run would give up, apart from limits."""
    if old is None:
        return
    if dropped := [name for name in old.run.benchmark_names if name not in run.benchmarks]:
        yield f"it lacks {listed(dropped)}, which {old.path} has. Run them together"
    was, now = old.run.model.name, run.model.name
    for name, benchmark in run.benchmarks.items():
        if lost := lost_overrides(thresholds, was, now, name):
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
