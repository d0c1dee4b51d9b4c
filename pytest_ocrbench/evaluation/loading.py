"""Loads a benchmark with its options, and binds its thresholds, baseline and snapshots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_ocrbench.errors import InputError, listed, unknown
from pytest_ocrbench.evaluation.comparing import Baseline
from pytest_ocrbench.evaluation.rescoring import truth_of
from pytest_ocrbench.evaluation.selection import census, draw, shard
from pytest_ocrbench.evaluation.settings import Extensions, Settings
from pytest_ocrbench.evaluation.snapshots import Snapshots
from pytest_ocrbench.files import digest
from pytest_ocrbench.gates.binding import bind, entries_for
from pytest_ocrbench.gates.plan import Plan, plan_gates
from pytest_ocrbench.gates.thresholds import RESERVED, Thresholds
from pytest_ocrbench.inference.predictor import Answerer
from pytest_ocrbench.inference.replay import Replay
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import BenchmarkRun, Result, Sample
from pytest_ocrbench.runfile import read_run
from pytest_ocrbench.stats.aggregate import RATES
from pytest_ocrbench.suites import suites
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.own.benchmark import OWN

_PROMPT_REPLACED = (
    "For plain text, the model's own prompt option replaced the prompt file. "
    'To send another text: --ocr-model-option="prompt=TEXT".'
)


@dataclass
class BenchmarkState:
    asked: tuple[str, Mapping[str, str]]
    """The suite and the options that it was loaded with."""
    benchmark: BenchmarkData
    run: BenchmarkRun
    plan: Plan
    samples: Mapping[str, Sample]
    """Those of this draw and shard."""
    snapshots: Snapshots
    results: dict[str, Result] = field(default_factory=dict)


class Loader:
    def __init__(
        self,
        settings: Settings,
        extensions: Extensions,
        model: str,
        source: Answerer,
        progress: Callable[[str], None],
    ) -> None:
        self._settings, self._extensions, self._progress = settings, extensions, progress
        self._model, self._source = model, source
        self.suites = suites(extensions.benchmarks)
        path = settings.thresholds
        self.thresholds = Thresholds.read(path, settings.home) if path else Thresholds()
        path = settings.baseline
        self.baseline = Baseline(read_run(path), path, settings.home) if path else None
        self.loaded: dict[str, BenchmarkState] = {}

    def load(self, kind: str, name: str, marked: Mapping[str, str]) -> BenchmarkState:
        """Load the suite or own set `kind` as `name`, with a marker's options."""
        options = self._options(kind, name, marked)
        if name not in self.loaded:
            self.loaded[name] = self._load(kind, name, options)
        if self.loaded[name].asked != (kind, options):
            raise InputError(
                f'Two tests run "{name}" with different options. Give one of them another name: '
                f'@pytest.mark.ocr_benchmark("{kind}", name="{name}-2", ...).'
            )
        return self.loaded[name]

    def check_options(self) -> None:
        """Refuse an --ocr-option that reached no benchmark and can't be meant for another run."""
        taken = {key for one in self.loaded.values() for key in self._suite(one.asked[0]).options}
        names = {*self.suites, *self._settings.data, *self.loaded}
        for given in self._settings.options:
            name, dot, key = given.rpartition(".")
            if dot and name not in names:
                raise InputError(f"--ocr-option {given}: {unknown('benchmark', name, names)}")
            if not dot and self.loaded and key not in taken:
                raise InputError(f"--ocr-option: {unknown('option', key, taken)}")

    def _suite(self, kind: str) -> BenchmarkDefinition:
        if kind in self.suites:
            return self.suites[kind]
        if kind not in self._settings.data:
            known = [*self.suites, *self._settings.data]
            raise InputError(
                f"{unknown('benchmark', kind, known)} Your own set needs --ocr-data={kind}=PATH."
            )
        return OWN

    def _options(self, kind: str, name: str, marked: Mapping[str, str]) -> dict[str, str]:
        known, given = self._suite(kind).options, self._settings.options
        general = {key: value for key, value in given.items() if key in known}
        named = {
            key.rpartition(".")[2]: value
            for key, value in given.items()
            if key.rpartition(".")[0] == name
        }
        options = {**marked, **general, **named}
        if strange := sorted(options.keys() - known.keys()):
            raise InputError(f"{name}: {unknown('option', strange[0], known)}")
        return options

    def _load(self, kind: str, name: str, options: dict[str, str]) -> BenchmarkState:
        settings, source = self._settings, self._source
        if name.lower() in RESERVED:
            raise InputError(f'"{name}" is a word of thresholds.toml. Use --ocr-data=NAME=PATH.')
        data = settings.data.get(name, settings.data.get(kind))
        setup = Setup(
            name=name,
            data=data if isinstance(data, Path) else None,
            options=Options({"repo": data, **options} if isinstance(data, str) else options),
            seed=settings.seed,
            replay=source.path if isinstance(source, Replay) else None,
            gated=frozenset(e.key for e in entries_for(self.thresholds, self._model, name)),
            formats=self._extensions.formats,
            progress=self._progress,
        )
        benchmark = self._suite(kind).open(setup)
        run = self._whole(name, benchmark)
        if "prompt" in source.options and any(key.endswith("prompt_file") for key in options):
            run = replace(run, notes=[*run.notes, _PROMPT_REPLACED])
        snapshots = Snapshots(settings.home, self._model, name)
        run = replace(run, snapshots=snapshots.use(settings.snapshots, run.planned.keys()))
        samples = benchmark.samples
        if isinstance(source, Replay):
            source.read(name, run.planned.keys(), benchmark.answers)
        if settings.limit is not None and settings.limit < len(samples):
            samples = draw(samples, settings.limit, settings.seed)
            planned = {sample.id: sample.slices for sample in samples}
            run = replace(run, planned=planned, census=census(benchmark.samples))
        if settings.shard is not None:
            samples = shard(samples, *settings.shard)
        if self.baseline is not None:
            run = self.baseline.pair(run, samples, self._model, self._progress)
        rules = bind(self.thresholds, self._model, run)
        return BenchmarkState(
            (kind, options),
            benchmark,
            run,
            plan_gates(run, rules, compared=self.baseline is not None),
            {sample.id: sample for sample in samples},
            snapshots,
        )

    def _whole(self, name: str, benchmark: BenchmarkData) -> BenchmarkRun:
        samples = benchmark.samples
        if not samples:
            raise InputError(
                " ".join([f"{name} has no samples. Check its data.", *benchmark.notes])
            )
        planned = {sample.id: sample.slices for sample in samples}
        if len(planned) < len(samples):
            twice = [i for i, times in Counter(s.id for s in samples).items() if times > 1]
            raise InputError(f"{name}: several samples have the id {listed(twice)}. Rename them.")
        settings = {"data": digest(sorted(map(truth_of, samples)))[:12], **benchmark.settings}
        given = self._source.options.values
        if prompts := [(key, given[key]) for key in ("prompt", "system") if key in given]:
            settings["prompt"] = f"{settings.get('prompt', '')}+model@{digest(prompts)[:8]}"
        decoding = sorted(self._source.decoding.items())
        settings["decoding"] = ",".join(f"{key}={value}" for key, value in decoding) or "default"
        return BenchmarkRun(
            name,
            settings,
            [*benchmark.metrics, *RATES],
            planned,
            len(samples),
            left_out=benchmark.left_out,
            notes=benchmark.notes,
        )
