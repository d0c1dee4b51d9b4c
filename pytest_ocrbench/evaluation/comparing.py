"""Sets a benchmark against its baseline, for pytest and the command alike."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_ocrbench.evaluation.rescoring import rescored
from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.evaluation.snapshots import snapshot_path
from pytest_ocrbench.gates.baseline import with_baseline
from pytest_ocrbench.records import BenchmarkRun, Run, Sample


@dataclass(frozen=True)
class Baseline:
    run: Run
    path: Path
    home: Path
    """The folder of the snapshots."""

    def pair(
        self,
        benchmark: BenchmarkRun,
        samples: Iterable[Sample],
        model: str,
        scoring: Scoring | None = None,
        progress: Callable[[str], None] = lambda line: None,
    ) -> BenchmarkRun:
        """`samples` are those that run, which in a shard are not all that are planned."""
        benchmark = with_baseline(benchmark, self.run, self.path)
        old = self.run.benchmarks[benchmark.name]
        benchmark = rescored(benchmark, samples, old, scoring, progress)
        lost = self._loses_snapshots(old, benchmark, model)
        return replace(benchmark, pairing=replace(benchmark.pairing, lost_snapshots=lost))

    def pair_run(self, run: Run, only: Collection[str] | None = None) -> Run:
        """Set a stored run against it: all of its benchmarks, or `only` these."""
        is_paired = (run.baseline, run.baseline_created) == (self.run.model, self.run.created)
        benchmarks = dict(run.benchmarks)
        for name, one in run.benchmarks.items():
            # The run itself had the user's functions at hand to score the baseline's answers.
            if (only is None or name in only) and not (is_paired and one.compared):
                samples = [result.sample for result in one.results]
                benchmarks[name] = self.pair(one, samples, run.model.name)
        return self.with_old_notes(self.named_in(replace(run, benchmarks=benchmarks)))

    def named_in(self, run: Run) -> Run:
        return replace(
            run,
            baseline=self.run.model,
            baseline_created=self.run.created,
            baseline_benchmarks=self.run.benchmark_names,
        )

    def with_old_notes(self, run: Run) -> Run:
        had = set(self.run.all_notes)
        return replace(run, old_notes=[note for note in run.all_notes if note in had])

    def _loses_snapshots(self, old: BenchmarkRun, new: BenchmarkRun, model: str) -> bool:
        theirs = snapshot_path(self.home, self.run.model.name, old.name, old.settings)
        if theirs == snapshot_path(self.home, model, new.name, new.settings):
            return old.snapshots != "none" and new.snapshots == "none"
        return (old.snapshots != "none" or theirs.exists()) and new.snapshots != "checked"
