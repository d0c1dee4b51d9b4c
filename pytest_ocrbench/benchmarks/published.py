"""What the public benchmarks share: reading their files, and replaying official predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pytest_ocrbench.benchmarks.base import BenchmarkData, Setup
from pytest_ocrbench.datasets.formats.text import read_verbatim
from pytest_ocrbench.errors import InputError, blaming_the_data, listed
from pytest_ocrbench.files import parse_json, read_text
from pytest_ocrbench.records import Prediction, Sample

T = TypeVar("T")
Answers = Mapping[str, Prediction]

_WITHOUT_DATA = (
    "Scored against the gold in the predictions file. Without --ocr-data, samples that the file "
    "lacks go unnoticed."
)


def libraries(*names: str) -> str:
    """For the signature: the versions of the libraries that can change a score."""
    return ", ".join(f"{name} {version(name)}" for name in names)


def unless_whole(whole: str, **counts: tuple[int, int]) -> list[str]:
    """Return a note unless each count is the official one, which follows it."""
    if all(ours == official for ours, official in counts.values()):
        return []
    found = (f"{what} {ours:,} of {official:,}" for what, (ours, official) in counts.items())
    return [f"Not the whole of {whole}, so not comparable with published scores: {listed(found)}."]


@contextmanager
def in_layout(place: str, layout: str) -> Iterator[None]:
    """Blame the record at `place` for whatever its reader trips over."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{place}: not in {layout}'s layout ({cause}). Mend it there.") from None


def text_at(record: Mapping[str, Any], key: str) -> str:
    if not isinstance(text := record[key], str):
        raise TypeError(f'"{key}" is no text')
    return text


def read_records(text: str, place: object, layout: str, read: Callable[[int, Any], T]) -> list[T]:
    """Read a JSON array. `read` takes each record's index, from 0, and the record."""
    records = parse_json(text, place)
    if not isinstance(records, list) or not records:
        raise InputError(f"{place}: expected a JSON array of {layout}'s records. Check the file.")
    found = []
    for index, record in enumerate(records):
        with in_layout(f"{place}, record {index + 1}", layout):
            found.append(read(index, record))
    return found


def files_at(path: Path) -> list[Path]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if file == path or not file.name.startswith(".")]


def json_array(path: Path) -> str:
    """Return the text of a file that may hold official predictions in JSON, and else ""."""
    text = read_text(path) if path.suffix.lower() == ".json" and path.is_file() else ""
    return text if text.lstrip().startswith("[") else ""


def read_answer(files: Iterable[Path]) -> Prediction:
    """Read an answer and any repeats of it. A file that can't be read is its sample's error."""
    try:
        first, *repeats = map(read_verbatim, files)
    except InputError as error:
        return Prediction(error=str(error))
    return Prediction(first, repeats=tuple(repeats))


class Answered(NamedTuple):
    """A record of a predictions file that holds the question and the gold too."""

    place: str
    sample: Sample
    answer: str | None


def merged(records: Iterable[Answered], expected: Iterable[Sample]) -> tuple[list[Sample], Answers]:
    """Put the records' samples in the place of the data's, whose images they take."""
    samples = {sample.id: sample for sample in expected}
    answers = {}
    places: dict[str, str] = {}
    for place, sample, answer in records:
        if places.setdefault(sample.id, place) != place:
            raise InputError(
                f"{place}: a second answer to {sample.id}, after {places[sample.id]}. "
                "Replay one model's files at a time, under their official names."
            )
        known = samples.get(sample.id, sample)
        image = known.image if known.page == sample.page else None
        samples[sample.id] = replace(sample, image=image)
        if answer is not None:
            answers[sample.id] = Prediction(answer)
    return list(samples.values()), answers


def replayed(
    benchmark: BenchmarkData, answers: Answers, setup: Setup, prompt: str = "replayed"
) -> BenchmarkData:
    """Replay answers to samples that were read from the predictions themselves."""
    if setup.data is None:
        benchmark = replace(benchmark.without_images(), notes=[_WITHOUT_DATA, *benchmark.notes])
    return replace(benchmark, settings={**benchmark.settings, "prompt": prompt}, answers=answers)


def replayed_on_the_data(
    load: Callable[[Setup], BenchmarkData], answers: Answers, setup: Setup, prompt: str = "replayed"
) -> BenchmarkData:
    """Replay answers to the data's samples. This run's prompt has no bearing on their scores."""
    values = {key: value for key, value in setup.options.values.items() if key != "prompt_file"}
    with blaming_the_data(setup.name):
        benchmark = load(replace(setup, options=replace(setup.options, values=values)))
    samples = [replace(sample, prompt="") for sample in benchmark.samples]
    settings, notes = {**benchmark.settings, "prompt": prompt}, list(benchmark.notes)
    unknown = sorted(answers.keys() - {sample.id for sample in samples})
    if len(unknown) == len(answers):
        part = f"the {settings['split']} split of " if "split" in settings else ""
        step = "Name the right split" if part else "Name the right data"
        step += ", or leave out --ocr-data" if setup.data else ""
        raise InputError(
            f"{setup.replay}: none of its pages is in {part}{setup.data or setup.name}. {step}."
        )
    if unknown:
        notes.append(f"Answers left out, since the data have no such page: {listed(unknown)}.")
    return replace(benchmark, samples=samples, settings=settings, notes=notes, answers=answers)
