"""The one loop: ask the model, examine each answer, gather the results, and give the verdict.

`Loop.run` goes through it in one thread. pytest takes the same steps, but examines in its workers.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from datetime import UTC, datetime

from pytest_ocrbench.errors import InputError, counted
from pytest_ocrbench.evaluation.loading import BenchmarkState, Evaluation, unloaded_fault
from pytest_ocrbench.evaluation.scoring import Case, examine
from pytest_ocrbench.gates.judge import assess
from pytest_ocrbench.gates.limits import Rules
from pytest_ocrbench.gates.verdict import conclude, failed, only_scored, undecided
from pytest_ocrbench.inference.forecast import Forecast, headcount
from pytest_ocrbench.inference.ledger import Ledger
from pytest_ocrbench.inference.predictor import Answers
from pytest_ocrbench.paths import Places, with_short_paths
from pytest_ocrbench.records import BenchmarkRun, Judgement, Prediction, Result, Run
from pytest_ocrbench.report.rerun import Rerun

_WEIGHT = ("skipped", "xfailed", "passed", "failed")
"""Of several tests of one sample, the last here counts: one that passed held it to its limits."""


class Loop:
    def __init__(self, evaluation: Evaluation, selected: Mapping[str, Sequence[str]]) -> None:
        """`selected` has the ids of the samples to run, by benchmark."""
        self._evaluation = evaluation
        self._selected = {n: ids for n, ids in selected.items() if n not in evaluation.unloaded}
        self._benchmarks, self._answerer = evaluation.benchmarks, evaluation.answerer
        self._answers: dict[str, Answers] = {}
        self._forecast = Forecast(evaluation.progress)
        self._starting = threading.Lock()
        self._assessed: dict[str, BenchmarkRun] = {}
        self._judgements: list[Judgement] = []
        settings, count = evaluation.settings, len(self._benchmarks) + len(evaluation.unloaded)
        command = Places(str(settings.folder)).in_command(evaluation.command)
        self._rerun = Rerun(command, str(settings.folder), names_the_benchmark=count > 1)

    def announce(self) -> None:
        if sizes := {name: len(ids) for name, ids in self._selected.items() if ids}:
            self._evaluation.progress(headcount(sizes))

    def run(self) -> Run:
        self.announce()
        cases: queue.SimpleQueue[Case] = queue.SimpleQueue()
        for name, ids in self._selected.items():
            state = self._benchmarks[name]
            for sample_id in ids:
                self.ask(name, sample_id, cases.put)
                case = cases.get()
                result, _ = examine(case, state.rules.sample, state.scoring)
                self.record(name, result)
                if case.fatal:
                    return self.finish()
        self.judge({gate.id for state in self._benchmarks.values() for gate in state.rules.gates})
        return self.finish()

    def ask(self, name: str, sample_id: str, reply: Callable[[Case], None]) -> None:
        """Call `reply` once the answer is there. The first call starts the look-ahead."""
        with self._starting:
            self._answers = self._answers or self._start()
        state = self._benchmarks[name]
        sample, old = state.samples[sample_id], state.run.baseline.get(sample_id)

        def answered(future: Future[Prediction]) -> None:
            prediction = future.result()
            case = Case(
                sample=sample,
                prediction=prediction,
                snapshot=state.snapshots.expected(sample, state.rules.snapshot_tolerance),
                baseline=old and replace(old, sample=sample, prediction=Prediction()),
                rerun=self._rerun.of(name, sample_id),
                fatal=prediction.error is not None and prediction.error == self._answerer.fault,
            )
            reply(case)

        self._answers[name](sample_id).add_done_callback(answered)

    def record(self, name: str, result: Result) -> None:
        state, sample_id = self._benchmarks[name], result.sample.id
        earlier = state.results.get(sample_id)
        if earlier is None or _WEIGHT.index(result.test) > _WEIGHT.index(earlier.test):
            # A result from a worker brings its own copy of the sample, gold and all.
            failure = result.failure and self._answerer.secrets.scrub(result.failure)
            state.results[sample_id] = replace(
                result, sample=state.samples[sample_id], failure=failure
            )
        state.snapshots.offer(result, state.rules.snapshot_tolerance)

    def judge(self, selected: Collection[str]) -> list[Judgement]:
        """Work out the figures, and judge the gates with these ids."""
        self._judgements = []
        for name, state in self._benchmarks.items():
            gates = [gate for gate in state.rules.gates if gate.id in selected]
            lost = sorted(set(self._selected.get(name, ())) - state.results.keys())
            run = replace(state.run, results=list(state.results.values()), lost=lost)
            self._assessed[name], judged = assess(run, gates, self._recall(state) if gates else [])
            self._judgements += judged
        return self._judgements

    def finish(
        self, faults: Sequence[str] = (), gaps: Sequence[str] = (), last_failed: bool = False
    ) -> Run:
        """End the model, store what there is to store, and give the verdict."""
        evaluation, settings = self._evaluation, self._evaluation.settings
        self._answerer.close()
        if len(self._assessed) < len(self._benchmarks):
            self.judge(())
        faults, gaps = [*filter(None, [self._answerer.fault]), *faults], list(gaps)
        faults += [unloaded_fault(name, why) for name, why in evaluation.unloaded.items()]
        notes = [*evaluation.notes, *self._answerer.notes]
        for name, state in self._benchmarks.items():
            if state.results and (ledger := self._ledger(state)):
                ledger.record(list(state.results.values()))
            lost = (*state.data.gaps, *state.snapshots.gaps(state.run))
            gaps += [f"{name}: {gap}" for gap in lost]
        if evaluation.cache is not None and evaluation.cache.trouble:
            notes.append(f"Not all answers were cached: {evaluation.cache.trouble}")
        if not self._answerer.knows_weights:
            notes.append(f"Answers were not cached, because {self._answerer.why_uncached}")
        thresholds, places = evaluation.thresholds, Places(str(settings.folder))
        home, limits, accepted = (places.short(str(path)) for path in settings.kept_in)
        run = Run(
            model=evaluation.model,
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

    def _start(self) -> dict[str, Answers]:
        samples = {
            name: [self._benchmarks[name].samples[sample_id] for sample_id in ids]
            for name, ids in self._selected.items()
        }
        self._forecast.expect(samples)
        self._answerer.tell(self._forecast.heard)
        return {
            name: self._answerer.start(name, some, self._benchmarks[name].run.baseline)
            for name, some in samples.items()
        }

    def _recall(self, state: BenchmarkState) -> list[Result]:
        """Return the stored results of the samples that didn't run this time."""
        absent = [sample for sample in state.samples.values() if sample.id not in state.results]
        if not absent or (ledger := self._ledger(state)) is None:
            return []
        stored = map(state.scoring.with_user_scores, ledger.recall(absent))
        return [state.rules.sample.judge(one) for one in stored if not one.prediction.error]

    def _ledger(self, state: BenchmarkState) -> Ledger | None:
        if self._evaluation.cache is None or not self._answerer.knows_weights:
            return None
        run = state.run
        if self._evaluation.settings.endpoints:
            # Stored scores don't say who answered, so they count only under the same rule on names.
            aliases = self._answerer.options.text("served_as")
            run = replace(run, settings={**run.settings, "served_as": aliases})
        return Ledger(self._evaluation.cache, self._answerer, run)
