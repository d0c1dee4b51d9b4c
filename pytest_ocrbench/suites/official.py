"""`replay:` of a benchmark's official predictions: how they meet the data, for all benchmarks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import Prediction, Sample

if TYPE_CHECKING:
    from pytest_ocrbench.suites.base import BenchmarkData, Setup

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
