"""Sets a run up: its model, and each benchmark with its thresholds, baseline and snapshots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeGuard

from pytest_ocrbench.benchmarks import open_benchmark
from pytest_ocrbench.benchmarks.base import (
    OWN_PROMPTS,
    BenchmarkData,
    Setup,
)
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.diagnosis.parity import with_parity_metrics
from pytest_ocrbench.errors import DataError, InputError, blaming_the_data, counted, listed
from pytest_ocrbench.evaluation.baseline import Baseline, truth_of
from pytest_ocrbench.evaluation.catalogue import Catalogue
from pytest_ocrbench.evaluation.scoring import BenchmarkOutline, Scoring, our_source
from pytest_ocrbench.evaluation.settings import Extensions, Settings
from pytest_ocrbench.evaluation.snapshots import Snapshots
from pytest_ocrbench.evaluation.subsets import census, shard, subset
from pytest_ocrbench.extras import MissingExtraError, is_installed
from pytest_ocrbench.files import MEGABYTE, digest
from pytest_ocrbench.gates.planning import Rules, no_gates, plan_gates
from pytest_ocrbench.inference.hosted import HostedPredictor
from pytest_ocrbench.inference.live import LivePredictor
from pytest_ocrbench.inference.predictor import Answerer
from pytest_ocrbench.inference.progress import Progress
from pytest_ocrbench.inference.replay import Replay
from pytest_ocrbench.model_names import default_label
from pytest_ocrbench.models import Choice, choose_model, named_models
from pytest_ocrbench.models.live import LiveModel
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import (
    BOX_TASKS,
    FLAGS,
    SCORERS_FLAGS,
    TEXT_FLAGS,
    BenchmarkRun,
    ModelInfo,
    Result,
    Sample,
)
from pytest_ocrbench.scoring import BUILT_IN, scorers
from pytest_ocrbench.scoring.user_metrics import check_name, user_metrics
from pytest_ocrbench.stats.aggregate import COMMON_METRICS, rate_of
from pytest_ocrbench.stored.cache import Cache
from pytest_ocrbench.stored.run_file import read_model
from pytest_ocrbench.stored.thresholds import RESERVED, Thresholds, usual_baseline

_PROMPT_REPLACED = (
    "Where the model has a prompt option of its own, that replaced yours. "
    'To send another text: --ocr-model-option="prompt=TEXT", or prompt_file=FILE to a chat model.'
)


def _with_all_metrics(benchmark: BenchmarkRun, scoring: Scoring, scorers: set[str]) -> BenchmarkRun:
    """Add the user's metrics, the costs and the rates of flags. `scorers` are its samples'."""
    flags = {
        flag: str(meaning)
        for name in sorted(scorers)
        for flag, meaning in scoring.scorers[name].FLAGS.items()
        if flag not in FLAGS
    }
    common = [*COMMON_METRICS, *map(rate_of, flags)]
    of_scorers = [metric for name in scorers for metric in scoring.scorers[name].METRICS]
    taken = [metric.name for metric in (*benchmark.metrics, *of_scorers, *common)]
    users = [function.declared(name) for name, function in scoring.functions.items()]
    for metric in users:
        check_name(metric.name, taken, f"In {benchmark.name}, your metric")
        taken.append(metric.name)
    settings = dict(benchmark.settings)
    if users:
        settings["metrics"] = ",".join(f"{metric.name}@{metric.code}" for metric in users)
    metrics = with_parity_metrics([*benchmark.metrics, *users, *common])
    raised = {flag for name in scorers for flag in _raised_by(name, scoring)}
    idle = [rate_of(flag).name for flag in (*TEXT_FLAGS, *SCORERS_FLAGS) if flag not in raised]
    return replace(benchmark, metrics=metrics, settings=settings, flags=flags, idle_rates=idle)


def _raised_by(name: str, scoring: Scoring) -> Sequence[str]:
    """A third party's scorer may raise any of our flags."""
    kind = scoring.scorers[name]
    return [*kind.FLAGS, *TEXT_FLAGS * kind.COMPARES_TEXTS] if name in BUILT_IN else FLAGS


@dataclass
class BenchmarkState:
    """A benchmark while it runs."""

    data: BenchmarkData
    scoring: Scoring
    run: BenchmarkRun
    rules: Rules
    samples: Mapping[str, Sample]
    """Those of this subset and shard."""
    snapshots: Snapshots
    selected: Sequence[Sample] = ()
    """Those of them that are to run, in order."""
    results: dict[str, Result] = field(default_factory=dict)


class Evaluation:
    """A run before its loop: the model, not yet loaded, and the benchmarks asked for so far."""

    def __init__(
        self,
        settings: Settings,
        extensions: Extensions,
        progress: Progress,
        live: LiveModel | None = None,
    ) -> None:
        """`live` is an object of the caller's, which runs in place of the settings' model."""
        self.settings, self._extensions, self.progress = settings, extensions, progress
        self._catalogue = Catalogue(settings, extensions.benchmarks)
        self._scorers = scorers(extensions.scorers)
        self._functions = user_metrics(extensions.metrics)
        self.thresholds = Thresholds()
        if self._is_read(path := settings.thresholds) and not settings.score_only:
            self.thresholds = Thresholds.read(path, settings.home)
        self.baseline: Baseline | None = None
        if self._is_read(path := settings.baseline):
            self.baseline = Baseline.read(path, settings.home)
        self.benchmarks: dict[str, BenchmarkState] = {}
        self.unloaded: dict[str, str] = {}
        """Why the data of each other benchmark that was asked for could not be loaded."""
        self.notes: list[str] = []
        self._asked: dict[str, tuple[str, Mapping[str, str]]] = {}
        """The kind and options of each benchmark."""
        self._outlines: dict[str, BenchmarkOutline] = {}
        self._needs: dict[str, str] = {}
        """The extras that are missing. Once there is one, nothing more is loaded."""
        self._is_closed = False

        options = settings.model_options
        if live:
            choice = live.choice(options)
        else:
            choice = choose_model(
                settings.model, options, settings.endpoints, extensions.models, self._earlier_model
            )
        choice = replace(choice, name=settings.name or choice.name)
        self._model_chats = choice.chats
        self.cache = Cache(settings.cache) if settings.cache else None
        if self.cache and (not live or "revision" in options):
            self.cache.create()
        spec = settings.model or f"live:{choice.spec.target}"
        label = settings.label or default_label(
            ModelInfo(choice.name, "", spec), options, Path.cwd()
        )
        self.answerer = answerer = self._answerer(choice, label, live)
        self.model = ModelInfo(
            choice.name, answerer.fingerprint, spec, label, answerer.knows_weights, answerer.runtime
        )
        self.command = "" if live else answerer.secrets.in_command(settings.command)

    def load_all(self, names: Sequence[str]) -> None:
        """Load these, which are all the benchmarks of the run."""
        for name in names:
            self._note_needs(name, name)
        for name in names:
            self.load(name, name, {})
        self._require_data(of_all=False)

    def load(self, kind: str, name: str, marked: Mapping[str, str]) -> BenchmarkOutline | None:
        """Load the benchmark or own set `kind` as `name`, with a marker's options.

        Return None if its data can't be loaded. Every caller gets the first one's answer, because
        all workers must collect the same tests.
        """
        options = self._catalogue.options(kind, name, marked)
        self._note_needs(kind, name)
        if name not in self._asked and not self._needs:
            with self._failing_alone(name):
                self.benchmarks[name] = self._load(kind, name, options)
                self._outlines[name] = self._outline(self.benchmarks[name])
        if self._asked.setdefault(name, (kind, options)) != (kind, options):
            raise InputError(
                f'Two tests run "{name}" with different options. Give one of them another name: '
                f'@pytest.mark.ocr_benchmark("{kind}", name="{name}-2", ...).'
            )
        return self._outlines.get(name)

    def select(self, ids: Mapping[str, Sequence[str]], will_run: bool = True) -> None:
        """Make the last checks, now that all benchmarks are known, and fetch these images."""
        self._catalogue.check_options({name: kind for name, (kind, _) in self._asked.items()})
        self._require_data(of_all=not will_run)
        if self.benchmarks:
            real = [*self._catalogue.names, *named_models(self._extensions.models)]
            self.notes += self.thresholds.unused_tables(self.model.name, self._asked, real)
        for name, state in self.benchmarks.items():
            state.selected = [state.samples[sample_id] for sample_id in ids.get(name, ())]
        if not will_run:
            return
        self._fetch()
        self._require_data(of_all=False)
        for name, why in self.unloaded.items():
            self.progress.notice(f"{name} will fail, as its data can't be loaded: {why}")
        self.answerer.prepare(one for state in self.benchmarks.values() for one in state.selected)
        if sizes := {name: len(ids[name]) for name in self.benchmarks if name in ids}:
            parts = listed((f"{name} {size:,}" for name, size in sizes.items()), 20)
            self.progress.notice(f"{counted(sum(sizes.values()), 'sample')} to run ({parts})")

    def close(self) -> None:
        """End the model, and a download that another thread is in at its next sign of life."""
        self._is_closed = True
        self.answerer.close()

    def _earlier_model(self) -> ModelInfo | None:
        """Return that of the baseline, or of the accepted run. No benchmark is known yet."""
        if self.baseline:
            return self.baseline.run.model
        thresholds = self.settings.thresholds
        return read_model(usual_baseline(thresholds)) if thresholds else None

    def _answerer(self, choice: Choice, label: str, live: LiveModel | None) -> Answerer:
        shared = self.cache, self._scorers, self.progress
        try:
            if live:
                return LivePredictor(live, choice, *shared)
            if choice.spec.backend == "replay":
                return Replay(choice.spec)
            return HostedPredictor(replace(choice, name=label), *shared)
        except MissingExtraError as error:  # The benchmarks may lack others.
            self._needs |= error.needs
            return Answerer(choice.spec)

    def _note_needs(self, kind: str, name: str) -> None:
        data, definition = self._data_of(kind, name), self._catalogue.definition(kind)
        if data is not None:
            is_hub_or_parquet = isinstance(data, str) or data.suffix.lower() == ".parquet"
        else:  # Official predictions may bring their gold along, and then nothing is downloaded.
            is_on_the_hub = hub.OPTIONS.keys() <= definition.options.keys()
            is_hub_or_parquet = is_on_the_hub and not isinstance(self.answerer, Replay)
        extra = definition.extra or ("benchmarks" if is_hub_or_parquet else "")
        if extra and not is_installed(extra):
            self._needs[name] = extra

    @contextmanager
    def _failing_alone(self, name: str) -> Iterator[None]:
        try:
            yield
        except MissingExtraError as error:
            self._needs |= error.needs
        except DataError as error:
            self.unloaded[name] = str(error)
            self.benchmarks.pop(name, None)

    def _require_data(self, of_all: bool) -> None:
        """Data that can't be loaded are a usage error only where nothing is left to run."""
        if self._needs:
            for name, (kind, _) in self._asked.items():
                extra = self._catalogue.definition(kind).optional_extra
                if extra and not is_installed(extra):
                    self._needs[f"a part of {name}"] = extra
            raise MissingExtraError(self._needs)
        if self.unloaded and (of_all or not self.benchmarks):
            raise DataError("\n".join(self.unloaded.values()))

    def _data_of(self, kind: str, name: str) -> Path | str | None:
        return self.settings.data.get(name, self.settings.data.get(kind))

    def _is_read(self, path: Path | None) -> TypeGuard[Path]:
        return path is not None and (path.exists() or not self.settings.accept)

    def _baseline_of(self, name: str) -> Baseline | None:
        """Without one of the user's, an `accepted` table is judged against the accepted run."""
        settings = self.settings
        if settings.baseline is None:
            if not (settings.thresholds and self.thresholds.accepts(name)):
                return None
            if self.baseline is None and (path := usual_baseline(settings.thresholds)).exists():
                self.baseline = Baseline.read(path, settings.home)
        may_lack_it = settings.baseline is None or settings.accept
        if self.baseline and may_lack_it and name not in self.baseline.run.benchmarks:
            return None
        return self.baseline

    def _data_progress(self, line: str) -> None:
        if self._is_closed:
            raise KeyboardInterrupt
        self.progress.status(line)

    def _outline(self, state: BenchmarkState) -> BenchmarkOutline:
        return BenchmarkOutline(
            name=state.run.name,
            samples={sample.id: sample.slices for sample in state.samples.values()},
            gates=() if self.settings.shard else state.rules.gates,
            rules=state.rules.sample,
            metrics=state.run.metrics,
            flags=state.run.flags,
        )

    def _fetch(self) -> None:
        """Say how much is to be downloaded, and do it. What benchmarks share counts once."""
        needs_all = not isinstance(self.answerer, Replay) or self.settings.report is not None
        needed, sizes, seen = {}, {}, set[object]()
        for name, state in self.benchmarks.items():
            needed[name] = [one for one in state.selected if needs_all or one.task in BOX_TASKS]
            missing = state.data.missing(needed[name])
            if size := sum(missing[part] for part in missing.keys() - seen):
                sizes[name] = -(-size // MEGABYTE)
            seen |= missing.keys()
        if sizes:
            parts = listed((f"{name} {size:,} MB" for name, size in sizes.items()), 20)
            self.progress.notice(f"{sum(sizes.values()):,} MB of images to download ({parts})")
        for name, samples in needed.items():
            if samples and (fetch := self.benchmarks[name].data.fetch):
                with self._failing_alone(name), blaming_the_data(name):
                    fetch(samples)

    def _load(self, kind: str, name: str, options: dict[str, str]) -> BenchmarkState:
        settings, answerer, model = self.settings, self.answerer, self.model.name
        if name.lower() in RESERVED:
            raise InputError(f'"{name}" is a word of thresholds.toml. Use --ocr-data=NAME=PATH.')
        data = self._data_of(kind, name)
        setup = Setup(
            name=name,
            data=data if isinstance(data, Path) else None,
            options=Options({"repo": data, **options} if isinstance(data, str) else options),
            seed=settings.seed,
            replay=answerer.path if isinstance(answerer, Replay) else None,
            gated=self.thresholds.limited_metrics(model, name),
            formats=self._extensions.formats,
            scorers=self._scorers,
            progress=self._data_progress,
            notice=self.progress.notice,
            model_chats=self._model_chats,
        )
        definition = self._catalogue.definition(kind)
        benchmark = open_benchmark(definition, setup)
        functions = {n: one for n, one in self._functions.items() if one.scores(kind, name)}
        scoring = Scoring(self._scorers, functions)
        scorer_names = {sample.protocol for sample in benchmark.samples}
        run = _with_all_metrics(self._whole(name, benchmark), scoring, scorer_names)
        replaces = answerer.prompts.keys() - {"system"} and benchmark.samples[0].form != "json"
        has_own = benchmark.settings.get("prompt", "").startswith(OWN_PROMPTS)
        if replaces and (has_own or any(key.endswith("prompt_file") for key in options)):
            run = replace(run, notes=[*run.notes, _PROMPT_REPLACED])
        snapshots = Snapshots(settings.home, model, name, run.settings, settings.snapshots)
        snapshots.claim(run.planned.keys())
        run = replace(
            run,
            snapshots=snapshots.use(run.originals.planned),
            named_revision=bool(options.get("revision")),
            limits=definition.limits(setup.options),
        )
        samples = benchmark.samples
        if isinstance(answerer, Replay):
            answerer.read(run, samples, benchmark.answers)
        if settings.limit is not None and settings.limit < run.sizes[None]:
            samples = subset(samples, settings.limit, settings.seed)
            planned = {sample.id: sample.slices for sample in samples}
            run = replace(run, planned=planned, census=census(benchmark.samples))
        if settings.shard is not None:
            samples = shard(samples, *settings.shard)
        if baseline := self._baseline_of(name):
            run = baseline.pair(run, samples, model, scoring, self.progress.status)
            self.baseline = baseline.without_samples_of(name)
        rules = no_gates(run) if settings.score_only else plan_gates(self.thresholds, model, run)
        return BenchmarkState(
            data=benchmark,
            scoring=scoring,
            run=rules.sample.judge_all(run),
            rules=rules,
            samples={sample.id: sample for sample in samples},
            snapshots=snapshots,
        )

    def _whole(self, name: str, benchmark: BenchmarkData) -> BenchmarkRun:
        samples = benchmark.samples
        if not samples:
            raise DataError(" ".join([f"{name} has no samples. Check its data.", *benchmark.notes]))
        planned = {sample.id: sample.slices for sample in samples}
        if len(planned) < len(samples):
            twice = [i for i, times in Counter(s.id for s in samples).items() if times > 1]
            raise DataError(f"{name}: several samples have the id {listed(twice)}. Rename them.")
        truths = sorted(truth_of(sample) for sample in samples if sample.original is None)
        settings = {"data": digest(truths)[:12], **benchmark.settings}
        if prompts := list(self.answerer.prompts.items()):
            settings["prompt"] = f"{settings.get('prompt', '')}+model@{digest(prompts)[:8]}"
        decoding = sorted(self.answerer.decoding.items())
        settings["decoding"] = ",".join(f"{key}={value}" for key, value in decoding) or "default"
        return BenchmarkRun(
            name,
            settings,
            benchmark.metrics,
            planned,
            len(samples),
            left_out=benchmark.left_out,
            notes=benchmark.notes,
            unscored=benchmark.unscored,
            degradations=benchmark.degradations,
            scored_by=our_source(),
            unlabelled=samples[0].is_unlabelled,
        )
