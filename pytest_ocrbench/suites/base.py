"""What a benchmark declares, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import blaming_the_data
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import DEGRADATIONS, Degradation, Metric, Prediction, Sample
from pytest_ocrbench.scoring import Scorers
from pytest_ocrbench.suites.official import Official

COMMON_OPTIONS = {
    "checks": "a file of facts about the pages, which gives the metric checks",
    "degrade": f"add worse copies of each page: {', '.join(DEGRADATIONS)} or all; blur:2 sets the "
    "strength",
}


@dataclass(frozen=True)
class Setup:
    """What the user asked of one benchmark."""

    name: str
    data: Path | None = None
    """The absolute path from --ocr-data."""
    options: Options = field(default_factory=Options)
    seed: int = 0
    replay: Path | None = None
    """The path after `replay:`, which may be the benchmark's official predictions file."""
    gated: frozenset[str] = frozenset()
    """The metrics that the thresholds name, for those computed only on demand."""
    formats: Mapping[str, Any] = field(default_factory=dict)
    """Data formats that a conftest.py added."""
    scorers: Scorers = field(default_factory=dict)
    progress: Callable[[str], None] = lambda line: None
    """Shows one line of status, in place of the one before."""


@dataclass(frozen=True)
class BenchmarkData:
    """A benchmark that is ready to run. Loading one decodes no image."""

    samples: Sequence[Sample]
    metrics: Sequence[Metric]
    """The headline first."""
    settings: Mapping[str, str]
    """For the signature: "scorer", "normalize", "split", "prompt" and so on.

    Runs are comparable only where "split" and "seed" agree. Where any other differs, apart from
    "prompt", "revision" and "degrade", the baseline's answers are scored again.
    A digest of the ids and the gold is added as "data", so no path belongs here.
    """
    notes: Sequence[str] = ()
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Slice values that the benchmark has, but that an option such as `tasks` took out."""
    answers: Mapping[str, Prediction] | None = None
    """By sample id, where `Setup.replay` was the benchmark's official predictions file."""
    fetch: Callable[[Sequence[Sample]], None] | None = None
    """Downloads the images of the samples that will run. Called once, before the model loads."""
    gaps: Sequence[str] = ()
    """What the data should have and doesn't, which keeps the verdict from being "pass"."""
    unscored: Mapping[str, str] = field(default_factory=dict)
    """As in `BenchmarkRun`."""
    untranscribed: Sequence[Sample] = ()
    """Pages without ground truth. Those that a check names become samples."""
    degradations: Sequence[Degradation] = ()


@dataclass(frozen=True)
class BenchmarkDefinition:
    """The declaration of a benchmark."""

    about: str
    load: Callable[[Setup], BenchmarkData]
    metrics: Sequence[Metric]
    """For `ocrbench list`."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The keys that --ocr-option takes, each with a line of help."""
    read_official: Callable[[Path, Setup], Official | None] = lambda path, setup: None
    """Reads the path after `replay:`, if it holds the benchmark's official predictions."""
    limits: Callable[[Options], str] = lambda options: ""
    """Gives tables of thresholds.toml, which hold where the user has none for the benchmark."""

    def open(self, setup: Setup) -> BenchmarkData:
        if setup.replay and (official := self.read_official(setup.replay, setup)):
            benchmark = official.replay(setup, self._load_data)
        else:
            benchmark = self._load_data(setup)
        if "checks" in setup.options:
            from pytest_ocrbench.suites.checked import with_checks_file

            benchmark = with_checks_file(benchmark, setup)
        if "degrade" in setup.options:
            from pytest_ocrbench.suites.degraded import with_copies

            benchmark = with_copies(benchmark, setup)
        return benchmark

    def _load_data(self, setup: Setup) -> BenchmarkData:
        with blaming_the_data(setup.name):
            return self.load(setup)
