"""The one loop: ask the model, examine each answer, gather the results, and give the verdict.

`Loop.run` goes through it in one thread. pytest takes the same steps, but examines in its workers.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from pytest_ocrbench.errors import InputError, counted
from pytest_ocrbench.evaluation.loading import BenchmarkState, Evaluation
from pytest_ocrbench.evaluation.scoring import Case, examine
from pytest_ocrbench.gates.judge import assess
from pytest_ocrbench.gates.planning import Rules
from pytest_ocrbench.gates.verdict import conclude, failed, only_scored, undecided
from pytest_ocrbench.paths import Places, with_short_paths
from pytest_ocrbench.records import BenchmarkRun, Gate, Judgement, Prediction, Result, Run, Sample

_WEIGHT = ("skipped", "xfailed", "passed", "failed")
"""Of several tests of one sample, the last here counts: one that passed held it to its limits."""


def unloaded_fault(name: str, why: str) -> str:
    return f"{name} did not run, as its data can't be loaded: {' '.join(why.split())}"


class Loop:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._benchmarks, self._answerer = evaluation.benchmarks, evaluation.answerer
        self._lock, self._has_started = threading.Lock(), False
        self._reports_the_fault: Sample | None = None
        self._assessed: dict[str, BenchmarkRun] = {}
        self._judgements: list[Judgement] = []

    def run(self) -> Run:
        self._evaluation.select({name: list(one.samples) for name, one in self._benchmarks.items()})
        for name, state in self._benchmarks.items():
            for sample_id in state.samples:
                case = self.case(name, sample_id)
                if not case.passed_over:
                    result, _ = examine(case, state.rules.sample, state.scoring)
                    self.record(name, result)
                if case.fatal:
                    return self.finish()
        self.judge({gate.id for state in self._benchmarks.values() for gate in state.rules.gates})
        return self.finish()

    def case(self, name: str, sample_id: str) -> Case:
        """Wait for a sample's answer, on any thread. The first call starts the look-ahead."""
        with self._lock:
            if not self._has_started:
                self._has_started = True
                for one in self._benchmarks.values():
                    self._answerer.look_ahead(one.run.name, one.selected, one.run.baseline)
        state = self._benchmarks[name]
        sample, old = state.samples[sample_id], state.run.baseline.get(sample_id)
        prediction = self._answerer.answer(name, sample)
        is_gone = prediction.error is not None and prediction.error == self._answerer.fault
        if is_gone:
            with self._lock:
                self._reports_the_fault = self._reports_the_fault or sample
        return Case(
            sample=sample,
            prediction=prediction,
            snapshot=state.snapshots.expected(sample, state.rules.snapshot_tolerance),
            baseline=old
            and replace(old, sample=sample, prediction=Prediction(old.prediction.text)),
            fatal=is_gone and not self._answerer.has_more(),
            passed_over=is_gone and sample is not self._reports_the_fault,
        )

    def record(self, name: str, result: Result) -> None:
        state, sample_id = self._benchmarks[name], result.sample.id
        if result.sample is not state.samples[sample_id]:  # A worker's copy, gold and all.
            result = replace(result, sample=state.samples[sample_id])
        if result.failure:
            result = replace(result, failure=self._answerer.secrets.scrub(result.failure))
        earlier = state.results.get(sample_id)
        if earlier is None or _WEIGHT.index(result.test) > _WEIGHT.index(earlier.test):
            state.results[sample_id] = result
        state.snapshots.offer(result, state.rules.snapshot_tolerance)

    def judge(self, selected: Collection[str]) -> list[Judgement]:
        """Work out the aggregates, and judge the gates with these ids."""
        self._judgements = []
        for name, state in self._benchmarks.items():
            gates = [gate for gate in state.rules.gates if gate.id in selected]
            lost = sorted({sample.id for sample in state.selected} - state.results.keys())
            run = replace(state.run, results=list(state.results.values()), lost=lost)
            self._assessed[name], judged = assess(run, gates, self._score_absent(state, gates))
            self._judgements += judged
        return self._judgements

    def finish(
        self, faults: Sequence[str] = (), gaps: Sequence[str] = (), last_failed: bool = False
    ) -> Run:
        """End the model, record any snapshots, and give the verdict."""
        evaluation, settings = self._evaluation, self._evaluation.settings
        self._answerer.close()
        if len(self._assessed) < len(self._benchmarks):
            self.judge(())
        faults, gaps = [*filter(None, [self._answerer.fault]), *faults], list(gaps)
        faults += [unloaded_fault(name, why) for name, why in evaluation.unloaded.items()]
        notes = [*evaluation.notes, *self._answerer.notes]
        for name, state in self._benchmarks.items():
            lost = (*state.data.gaps, *state.snapshots.gaps(state.run))
            gaps += [f"{name}: {gap}" for gap in lost]
        if evaluation.cache is not None and evaluation.cache.trouble:
            notes.append(f"Not all answers were cached: {evaluation.cache.trouble}")
        thresholds, places = evaluation.thresholds, Places(str(settings.folder))
        home, limits, accepted = (places.short(str(path)) for path in settings.kept_in)
        run = Run(
            model=replace(evaluation.model, runtime=self._answerer.runtime),
            benchmarks=self._assessed,
            gates=self._judgements,
            notes=notes,
            faults=faults,
            gaps=gaps,
            kept_in=(home, limits, accepted),
            new_images=settings.new_images,
            last_failed=last_failed,
            shard=settings.shard,
            thresholds=(thresholds.name, thresholds.text) if thresholds.text else None,
            usage=self._answerer.usage,
            command=evaluation.command,
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            unloaded=evaluation.unloaded,
            folder=str(settings.folder),
        )
        plans = {name: state.rules for name, state in self._benchmarks.items()}
        if baseline := evaluation.baseline:
            run = baseline.named_in(run)
        run = only_scored(run) if settings.score_only else conclude(run, plans, thresholds)
        run = with_short_paths(self._with_snapshots(run, plans))
        return baseline.with_old_notes(run) if baseline else run

    def _with_snapshots(self, run: Run, plans: Mapping[str, Rules]) -> Run:
        """Record them. A run that may have missed its limits adds new ones, and replaces none."""
        all_snapshots = [s.snapshots for s in self._benchmarks.values() if s.snapshots.changes]
        if all_snapshots and not self._has_met_its_limits(run, plans):
            kept = sum(snapshots.keep_the_old() for snapshots in all_snapshots)
            why = (
                f"{counted(kept, 'snapshot')} not replaced, as the run was not shown to meet its "
                "limits. `ocrbench accept --loosen` takes its answers all the same"
            )
            if kept:
                run = replace(run, verdict="fail", part_is_fine=False, reasons=[*run.reasons, why])
        for snapshots in all_snapshots:
            try:
                run = replace(run, notes=[*run.notes, *snapshots.finish()])
            except InputError as error:
                run = failed(run, str(error))
        return run

    def _has_met_its_limits(self, run: Run, plans: Mapping[str, Rules]) -> bool:
        settings = self._evaluation.settings
        waits_for_merge = run.shard and any(plan.gates for plan in plans.values())
        is_unjudged = waits_for_merge or (settings.score_only and settings.thresholds)
        is_cut_short = any(benchmark.lost for benchmark in run.benchmarks.values())
        return not (
            run.verdict == "fail" or is_unjudged or is_cut_short or any(undecided(run, plans))
        )

    def _score_absent(self, state: BenchmarkState, gates: Sequence[Gate]) -> list[Result]:
        """Score the stored answers of the samples that these gates cover and that were left out."""
        if not gates or self._evaluation.cache is None:
            return []
        run, parts, results = state.run, {gate.slice for gate in gates}, []
        selected = {sample.id for sample in state.selected}
        for sample in (one for one in state.samples.values() if one.id not in selected):
            # A gate on degraded copies sets them against their originals.
            is_covered = run.degradations or not parts.isdisjoint(sample.parts)
            if is_covered and (answer := self._answerer.stored(run.name, sample)):
                self._evaluation.progress.status(f"scoring the stored answer to {sample.id}")
                result, _ = state.scoring.score(sample, answer)
                results.append(state.rules.sample.judge(result, run.baseline.get(sample.id)))
        return [result for result in results if result.prediction.error is None]
