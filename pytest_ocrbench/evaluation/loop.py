"""The state of one run: it loads benchmarks, hands out answers and gathers results."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.evaluation.loading import BenchmarkState, Loader
from pytest_ocrbench.evaluation.messages import BenchmarkOutline, Case
from pytest_ocrbench.evaluation.settings import Extensions, Settings
from pytest_ocrbench.gates.binding import unused_tables
from pytest_ocrbench.gates.judge import assess
from pytest_ocrbench.gates.verdict import conclude
from pytest_ocrbench.inference.cache import Cache
from pytest_ocrbench.inference.ledger import Ledger
from pytest_ocrbench.inference.predictor import Answerer, Answers, Predictor
from pytest_ocrbench.inference.replay import Replay
from pytest_ocrbench.models import choose_model, named_models
from pytest_ocrbench.records import (
    BOX_TASKS,
    BenchmarkRun,
    ImageRef,
    Judgement,
    ModelInfo,
    Prediction,
    Result,
    Run,
    Sample,
)

_WEIGHT = ("skipped", "xfailed", "passed", "failed")
"""Of several tests of one sample, the last here counts: one that passed held it to its limits."""


class Session:
    def __init__(
        self, settings: Settings, extensions: Extensions, progress: Callable[[str], None]
    ) -> None:
        self.settings, self._extensions = settings, extensions
        choice = choose_model(
            settings.model, settings.model_options, settings.endpoints, extensions.models
        )
        name = settings.name or choice.name
        self.cache = Cache(settings.cache) if settings.cache else None
        if self.cache is not None:
            self.cache.create()
        self.source: Answerer = (
            Replay(choice.spec)
            if choice.spec.backend == "replay"
            else Predictor(choice, name, self.cache, progress)
        )
        self.model = ModelInfo(name, self.source.fingerprint, settings.model)
        try:
            self.loader = Loader(settings, extensions, name, self.source, progress)
        except BaseException:
            self.source.close()
            raise
        self._selected: Mapping[str, Sequence[str]] = {}
        self._answers: dict[str, Answers] = {}
        self._predictions: dict[tuple[str, str], Prediction] = {}
        self._starting = threading.Lock()
        self._notes: list[str] = []
        self._assessed: dict[str, BenchmarkRun] = {}
        self._judgements: list[Judgement] = []

    def listing(self, kind: str, name: str, options: Mapping[str, str]) -> BenchmarkOutline:
        loaded = self.loader.load(kind, name, options)
        return BenchmarkOutline(
            name,
            {sample.id: sample.slices for sample in loaded.samples.values()},
            () if self.settings.shard else loaded.plan.gates,
            loaded.plan.rules.sample,
            loaded.plan.rules.snapshot_tolerance,
            self.settings.command,
        )

    def select(self, samples: Mapping[str, Sequence[str]], will_run: bool) -> None:
        """Make the last checks, now that all benchmarks are known, and fetch the images."""
        self.loader.check_options()
        real = [*self.loader.suites, *self.settings.data, *named_models(self._extensions.models)]
        if self.loader.loaded:
            thresholds = self.loader.thresholds
            self._notes = unused_tables(thresholds, self.model.name, self.loader.loaded, real)
        self._selected = samples
        for name, ids in samples.items():
            loaded = self.loader.loaded[name]
            needed = [loaded.samples[sample_id] for sample_id in ids]
            if isinstance(self.source, Replay) and self.settings.report is None:
                needed = [sample for sample in needed if sample.task in BOX_TASKS]
            if will_run and needed and loaded.benchmark.fetch:
                loaded.benchmark.fetch(needed)

    def case(self, name: str, sample_id: str, reply: Callable[[Case], None]) -> None:
        """Call `reply` once the answer is there. The first call starts the look-ahead."""
        with self._starting:
            if not self._answers:
                for other, ids in self._selected.items():
                    one = self.loader.loaded[other]
                    samples = [one.samples[i] for i in ids]
                    self._answers[other] = self.source.start(other, samples, one.run.baseline)
        loaded = self.loader.loaded[name]

        def answered(future: Future[Prediction]) -> None:
            prediction = self._predictions[name, sample_id] = future.result()
            recorded, mode = loaded.snapshots.recorded.get(sample_id), self.settings.snapshots
            needed = (
                loaded.snapshots.exists
                if mode == "check"
                else mode == "add" and recorded is not None
            )
            old = loaded.run.baseline.get(sample_id)
            fatal = prediction.error is not None and prediction.error == self.source.fault
            sample = loaded.samples[sample_id]
            reply(Case(sample, prediction, needed, recorded, old.scores if old else None, fatal))

        self._answers[name](sample_id).add_done_callback(answered)

    def predict(self, image: ImageRef, prompt: str) -> Future[Prediction]:
        """Ask the model about an image of a test's own."""
        if isinstance(self.source, Replay):
            raise InputError("replay: has no model to ask. Run this test with a real one.")
        return self.source.start("", [Sample("", image, "", prompt=prompt)], {})("")

    def record(self, name: str, sample_id: str, error: str | None, found: dict[str, Any]) -> None:
        """Keep a sample's scores, and its answer if that is to be its snapshot."""
        loaded, prediction = self.loader.loaded[name], self._predictions[name, sample_id]
        if error is not None:
            prediction = replace(prediction, text="", error=error)
        result = Result(loaded.samples[sample_id], prediction, **found)
        earlier = loaded.results.get(sample_id)
        if earlier is None or _WEIGHT.index(result.test) > _WEIGHT.index(earlier.test):
            loaded.results[sample_id] = result
        mode, snapshots = self.settings.snapshots, loaded.snapshots
        is_new = sample_id not in snapshots.recorded
        if error is None and (mode == "update" or (mode == "add" and is_new)):
            snapshots.update(sample_id, prediction.text, loaded.plan.rules.snapshot_tolerance)

    def judge(self, selected: Collection[str]) -> list[Judgement]:
        """Work out the figures, and judge the gates with these ids."""
        self._judgements = []
        for name, loaded in self.loader.loaded.items():
            gates = [gate for gate in loaded.plan.gates if gate.id in selected]
            absent = [s for s in loaded.samples.values() if s.id not in loaded.results]
            ledger = self._ledger(loaded)
            stored = ledger.recall(absent) if ledger and gates and absent else []
            run = replace(loaded.run, results=list(loaded.results.values()))
            self._assessed[name], judged = assess(run, loaded.plan.rules.sample, gates, stored)
            self._judgements += judged
        return self._judgements

    def finish(self, faults: Sequence[str], gaps: Sequence[str]) -> Run:
        """End the model, store what there is to store, and give the verdict."""
        self.source.close()
        if len(self._assessed) < len(self.loader.loaded):
            self.judge(())
        faults, notes = [*filter(None, [self.source.fault]), *faults], list(self._notes)
        for name, loaded in self.loader.loaded.items():
            if loaded.results and (ledger := self._ledger(loaded)):
                ledger.record(list(loaded.results.values()))
            snapshots = loaded.snapshots
            try:
                if snapshots.changes:
                    snapshots.save()
                    notes.append(
                        f"Recorded {len(snapshots.changes):,} snapshots in {snapshots.path}."
                    )
                elif not snapshots.exists:
                    notes.append(
                        f"No snapshots of {name} for {self.model.name}: "
                        "record them with --snapshot-update."
                    )
            except InputError as error:
                faults.append(str(error))
        if self.cache is not None and self.cache.trouble:
            notes.append(f"Not all answers were cached: {self.cache.trouble}")
        if not self.source.knows_weights:
            notes.append(
                "Answers were not cached, because the weights are unknown. "
                "Name them with --ocr-model-option=revision=NAME."
            )
        thresholds = self.loader.thresholds
        baseline = self.loader.baseline.run if self.loader.baseline else None
        lost = [f"{n}: {gap}" for n, one in self.loader.loaded.items() for gap in _lost(one)]
        run = Run(
            model=self.model,
            benchmarks=self._assessed,
            gates=self._judgements,
            notes=notes,
            faults=faults,
            gaps=[*gaps, *lost],
            baseline=baseline.model if baseline else None,
            baseline_benchmarks=list(baseline.benchmarks) if baseline else [],
            shard=self.settings.shard,
            thresholds=(thresholds.name, thresholds.text) if thresholds.text else None,
            usage=self.source.usage,
            command=self.settings.command,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        plans = {name: loaded.plan for name, loaded in self.loader.loaded.items()}
        return conclude(run, plans, thresholds)

    def _ledger(self, loaded: BenchmarkState) -> Ledger | None:
        if self.cache is None or not self.source.knows_weights:
            return None
        return Ledger(self.cache, self.source, loaded.run.name, loaded.run.settings)


def _lost(loaded: BenchmarkState) -> Iterator[str]:
    """Tell what the data seem to have lost."""
    yield from loaded.benchmark.gaps
    if not loaded.run.is_draw and (gone := loaded.snapshots.gone(loaded.run)):
        yield (
            f"there are snapshots of samples that are gone: {listed(gone)}. Restore the data, or "
            "remove them with `ocrbench prune RUN`"
        )
