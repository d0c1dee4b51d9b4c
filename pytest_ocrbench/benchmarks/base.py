"""What a benchmark declares, and what it is given.

Prompts that the user may replace with a file.

`replay:` of a benchmark's official predictions: how they meet the data, for all benchmarks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pytest_ocrbench.errors import InputError, blaming_the_data, blaming_the_option, listed
from pytest_ocrbench.files import digest, typed_path
from pytest_ocrbench.models.chat import read_prompt
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import DEGRADATIONS, Degradation, Metric, Prediction, Sample
from pytest_ocrbench.scoring import Scorers

OWN_PROMPTS = "the data's"
"""In the signature, for pages that bring their prompts along."""
READ_ALL = "Transcribe all the text in this image, in reading order. Answer with the text only."
READ_MARKDOWN = (
    "Transcribe this page as Markdown, in reading order. Mark headings with #, write tables as "
    "HTML, and write formulas as LaTeX: \\( \\) within a line, \\[ \\] on their own. "
    "Answer with the Markdown only."
)


@blaming_the_option()
def choose_prompt(options: Options, default: str, key: str = "prompt_file") -> tuple[str, str]:
    """Return the prompt, and its label for the signature."""
    if key not in options:
        return default, f"built-in@{digest(default)[:8]}"
    prompt = read_prompt(options, key)
    return prompt, f"{typed_path(options.text(key)).name}@{digest(prompt)[:8]}"


_WITHOUT_DATA = (
    "Scored against the gold in the predictions file. Without --ocr-data, samples that the file "
    "lacks go unnoticed."
)


@dataclass(frozen=True)
class Official:
    """What a benchmark's official predictions hold. A sample without an answer is an error."""

    answers: Mapping[str, Prediction]
    own: BenchmarkData | None = None
    """Their samples, with their own gold. Without any, the data are always loaded."""
    gold: Literal["data", "file"] = "data"
    """Whose gold counts where --ocr-data is given."""
    expected: Sequence[Sample] = ()
    """With the file's gold: the data's samples of its tasks, which it should have answered."""
    prompt_label: str = "replayed"

    def replay(self, setup: Setup, load: Callable[[Setup], BenchmarkData]) -> BenchmarkData:
        if self.own and setup.data is None:
            samples = [replace(sample, image=None) for sample in self.own.samples]
            benchmark = replace(self.own, samples=samples, notes=[_WITHOUT_DATA, *self.own.notes])
        elif self.own and self.gold == "file":
            benchmark = replace(self.own, samples=_completed(self.own.samples, self.expected))
        else:
            benchmark = _without_prompts(setup, load)
        return replace(
            benchmark,
            settings={**benchmark.settings, "prompt": self.prompt_label},
            notes=[*benchmark.notes, *self._strays(benchmark, setup)],
            answers=self.answers,
        )

    def _strays(self, benchmark: BenchmarkData, setup: Setup) -> list[str]:
        known = {sample.id for sample in benchmark.samples}
        if not (strays := [name for name in self.answers if name not in known]):
            return []
        if len(strays) < len(self.answers):
            return [f"Answers left out, since the data have no such page: {listed(strays)}."]
        split = benchmark.settings.get("split")
        part = f"the {split} split of " if split else ""
        step = ", or leave out --ocr-data, as the file has its own gold" if self.own else ""
        raise InputError(
            f"{setup.replay}: none of its pages is in {part}{setup.data or setup.name}. "
            f"Name the right {'split' if split else 'data'}{step}."
        )


def _completed(own: Sequence[Sample], expected: Sequence[Sample]) -> list[Sample]:
    """Put the file's samples in the place of the data's, whose images they take."""
    merged = {sample.id: sample for sample in expected}
    for sample in own:
        twin = merged.get(sample.id, sample)
        merged[sample.id] = replace(sample, image=twin.image if twin.page == sample.page else None)
    return list(merged.values())


def _without_prompts(setup: Setup, load: Callable[[Setup], BenchmarkData]) -> BenchmarkData:
    """The answers weren't given to this run's prompt, so it must not bear on their scores."""
    values = {key: value for key, value in setup.options.values.items() if key != "prompt_file"}
    benchmark = load(replace(setup, options=replace(setup.options, values=values)))
    return replace(benchmark, samples=[replace(sample, prompt="") for sample in benchmark.samples])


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
    extra: str = ""
    """The extra without which it can't run."""

    def open(self, setup: Setup) -> BenchmarkData:
        if setup.replay and (official := self.read_official(setup.replay, setup)):
            benchmark = official.replay(setup, self._load_data)
        else:
            benchmark = self._load_data(setup)
        if "checks" in setup.options:
            from pytest_ocrbench.benchmarks.check_files import with_checks_file

            benchmark = with_checks_file(benchmark, setup)
        if "degrade" in setup.options:
            from pytest_ocrbench.benchmarks.degraded import with_copies

            benchmark = with_copies(benchmark, setup)
        return benchmark

    def _load_data(self, setup: Setup) -> BenchmarkData:
        with blaming_the_data(setup.name):
            return self.load(setup)
