"""Writes a run file, a sample a line: memory holds no second copy, and files can be compared.

Reads a run file of any format, and refuses one that is damaged.
"""

from __future__ import annotations

import json
import math
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, parse_json, read_text, replacing
from pytest_ocrbench.paths import Places, folder_with, is_relative
from pytest_ocrbench.records import (
    DEGRADATION,
    BenchmarkRun,
    Change,
    Estimate,
    Gate,
    Group,
    ImageRef,
    Judgement,
    Pairing,
    Prediction,
    Result,
    Run,
    Sample,
)
from pytest_ocrbench.stored.run_format import (
    FORMAT,
    SHARED,
    TABLE,
    ByGroup,
    Interval,
    StoredAnswer,
    StoredBenchmark,
    StoredGate,
    StoredImage,
    StoredPairing,
    StoredRun,
    StoredSample,
    carried,
)
from pytest_ocrbench.stored.upgrade import upgrade_run

_LIMIT = 4096 * MEGABYTE
_IMAGES_TRIED = 20


def is_run_file(path: Path) -> bool:
    """Tell a run file, even a reformatted one, from other JSON by how it begins."""
    first_keys = r'"format"\s*:\s*\d+\s*,|"(accepted_as|baseline|benchmarks)"'
    return re.match(rf"[^{{\[]*\{{\s*({first_keys})", _start(path)) is not None


def accepted_as(path: Path) -> str | None:
    """Return the name under which `accept` wrote this file. A copy of it has another."""
    found = re.search(r'"accepted_as"\s*:\s*("(?:[^"\\]|\\.)*")', _start(path))
    return found and str(parse_json(found[1], path))


def _start(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as stream:
        return stream.read(16_384).replace(b"\0", b"").decode(errors="replace")


def read_run(path: Path) -> Run:
    document = parse_json(read_text(path, _LIMIT), path)
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: not a run file. Give a file that --ocr-json wrote.")
    if version > FORMAT:
        raise InputError(f"{path}: run file format {version} is too new. Upgrade pytest-ocrbench.")
    try:
        if version < FORMAT:
            upgrade_run(document)
        return _run(msgspec.convert(document, StoredRun), path)
    except (LookupError, TypeError, ValueError, AttributeError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path}: the run file is damaged ({type(error).__name__}: {error}). "
            "Restore it, or run the benchmark again."
        ) from None


def _run(stored: StoredRun, file: Path) -> Run:
    folder = _folder_of(stored, file)
    places = Places(folder)
    return carried(
        Run,
        stored,
        gates=[carried(Judgement, one, gate=carried(Gate, one)) for one in stored.gates],
        benchmarks={name: _benchmark(name, one, places) for name, one in stored.benchmarks.items()},
        folder=folder,
    )


def _folder_of(stored: StoredRun, file: Path) -> str:
    """Look for the folder that has the run's images or thresholds."""
    paths = []
    for body in stored.benchmarks.values():
        some = body.samples[:: len(body.samples) // _IMAGES_TRIED + 1]
        paths += [sample.image.path for sample in some if sample.image]
    thresholds = (stored.thresholds or ())[:1]
    relative = list(filter(is_relative, paths)) or list(filter(is_relative, thresholds))
    return folder_with(relative, file, stored.started_in)


def _benchmark(name: str, body: StoredBenchmark, places: Places) -> BenchmarkRun:
    results, baseline = [], {}
    for entry in body.samples:
        sample = _sample(entry, body, places)
        results.append(_result(sample, entry))
        if entry.baseline:
            baseline[sample.id] = _result(sample, entry.baseline)
    planned = {result.sample.id: result.sample.slices for result in results}
    if not len(planned) == len(results) == body.scored:
        raise ValueError(f"{name} should have {body.scored} samples, each once")
    intervals, changes = body.intervals, body.changes
    everyone = {**body.aggregate, "count": sum(not one.original for one in body.samples)}
    benchmark = carried(
        BenchmarkRun,
        body,
        name=name,
        planned={**planned, **body.missing},
        total=body.expected,
        results=results,
        overall=_group(everyone, intervals.aggregate, changes.aggregate),
        slices={
            key: {
                value: _group(one, intervals.slices[key][value], changes.slices[key][value])
                for value, one in groups.items()
            }
            for key, groups in body.slices.items()
        },
        baseline=baseline,
        pairing=carried(Pairing, body.pairing) if body.pairing else Pairing(),
    )
    _check_agreement(benchmark)
    return benchmark


def _group(
    values: Mapping[str, float], intervals: Mapping[str, Interval], changes: Mapping[str, Change]
) -> Group:
    figures = {name: carried(Estimate, one, value=values[name]) for name, one in intervals.items()}
    return Group(msgspec.convert(values["count"], int), figures, changes)


def _sample(entry: StoredSample, body: StoredBenchmark, places: Places) -> Sample:
    image = entry.image and carried(ImageRef, entry.image, path=places.whole(entry.image.path))
    prompt = "" if entry.asked is None else body.prompts[entry.asked]
    sample = carried(Sample, entry, image=image, prompt=prompt)
    if body.equivalences and sample.context.get(TABLE) == SHARED:
        return replace(sample, context={**sample.context, TABLE: body.equivalences})
    return sample


def _result(sample: Sample, entry: StoredAnswer) -> Result:
    numbers = [*entry.scores.values(), *(n for pair in entry.counts.values() for n in pair)]
    if not entry.scores or not all(math.isfinite(number or 0) for number in numbers):
        raise ValueError(f"the scores of {sample.id} are missing or not numbers")
    prediction = carried(Prediction, entry, text=entry.prediction)
    return carried(Result, entry, sample=sample, prediction=prediction)


def _check_agreement(benchmark: BenchmarkRun) -> None:
    """Check what the reports and gates take for granted."""
    names = {metric.name for metric in benchmark.metrics}
    pooled = {metric.score for metric in benchmark.metrics if metric.pooled}
    groups = [group for values in benchmark.slices.values() for group in values.values()]
    if not names or not all(names & group.figures.keys() for group in groups):
        raise ValueError(f"{benchmark.name} lacks figures")
    if benchmark.total < len(benchmark.planned):
        raise ValueError(f"{benchmark.name} has more samples than expected")
    if not set(benchmark.lost) <= benchmark.planned.keys():
        raise ValueError(f"{benchmark.name} has lost samples that it never had")
    if any(size < 1 for _, size in benchmark.census):
        raise ValueError(f"{benchmark.name} has a census with an empty group")
    for result in (*benchmark.results, *benchmark.baseline.values()):
        counted = all(result.scores.get(s) is None or len(result.counts[s]) == 2 for s in pooled)
        if not counted or result.sample.slices.keys() - benchmark.slices.keys():
            raise ValueError(f"{result.sample.id} doesn't fit {benchmark.name}")
        is_copy = result.sample.original is not None
        if is_copy != benchmark.is_copy(result.sample.slices):
            raise ValueError(f"{result.sample.id} is neither an original nor a degraded copy")
    if benchmark.degradations and any(DEGRADATION not in s for s in benchmark.planned.values()):
        raise ValueError(f"{benchmark.name} has samples without a {DEGRADATION}")


_encode = json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode


def write_run(run: Run, path: Path) -> None:
    with replacing(path) as stream:
        stream.writelines(run_lines(run, path))


def copy_run(run: Run, written: Path, path: Path) -> None:
    """Spare the time of a second `write_run`. Only the first line depends on a file's place."""
    with written.open("rb") as source, replacing(path) as copy:
        source.readline()
        copy.write(next(run_lines(run, path)))
        shutil.copyfileobj(source, copy)


def run_lines(run: Run, path: Path, marked: bool = False) -> Iterator[bytes]:
    """A `marked` file says that it is the accepted baseline, as its place doesn't."""
    # A lone surrogate becomes \udXXX, which is also how JSON escapes it.
    return (piece.encode("utf-8", "backslashreplace") for piece in _pieces(run, path, marked))


def _json(record: Any) -> str:
    return _encode(msgspec.to_builtins(record, enc_hook=_plain))


def _plain(value: Any) -> Any:
    """msgspec refuses subclasses, such as NumPy's floats and strings."""
    return next(kind(value) for kind in (float, str) if isinstance(value, kind))


def _pieces(run: Run, path: Path, marked: bool) -> Iterator[str]:
    places = Places(run.folder)
    way = places.way_from(path) or "."
    stored = carried(StoredRun, run, format=FORMAT, gates=(), benchmarks={}, started_in=way)
    stored.accepted_as = path.resolve().name * marked
    head = json.loads(_json(stored))
    del head["gates"], head["benchmarks"]
    yield f"{_encode(head)[:-1]},\n"
    yield '"gates":['
    yield ",".join(f"\n{_json(carried(StoredGate, one, one.gate))}" for one in run.gates)
    yield '],\n"benchmarks":{'
    for number, (name, benchmark) in enumerate(run.benchmarks.items()):
        body = _stored_benchmark(benchmark)
        prompts = {prompt: place for place, prompt in enumerate(body.prompts)}
        yield f'{"," * bool(number)}\n{_encode(name)}:{_json(body)[:-1]},"samples":['
        for row, result in enumerate(benchmark.results):
            sample = _stored_sample(result, benchmark.baseline.get(result.sample.id), places)
            sample.asked = prompts.get(result.sample.prompt)
            if body.equivalences and sample.context.get(TABLE) == body.equivalences:
                sample.context = {**sample.context, TABLE: SHARED}
            yield f"{',' * bool(row)}\n{_json(sample)}"
        yield "]}"
    yield "}}\n"


def _stored_sample(result: Result, old: Result | None, places: Places) -> StoredSample:
    image = result.sample.image
    return carried(
        StoredSample,
        result,
        result.prediction,
        result.sample,
        prediction=result.prediction.text,
        image=image and carried(StoredImage, image, path=places.short(image.path)),
        baseline=old and carried(StoredAnswer, old, old.prediction, prediction=old.prediction.text),
    )


def _stored_benchmark(benchmark: BenchmarkRun) -> StoredBenchmark:
    """Return all but its samples."""

    def by_slice(view: Callable[[Group], Mapping[str, Any]]) -> dict[str, Any]:
        return {
            name: {value: view(group) for value, group in groups.items()}
            for name, groups in benchmark.slices.items()
        }

    def values(group: Group) -> dict[str, float]:
        return {name: estimate.value for name, estimate in group.figures.items()}

    def intervals(group: Group) -> dict[str, Interval]:
        return {name: carried(Interval, estimate) for name, estimate in group.figures.items()}

    samples = [result.sample for result in benchmark.results]
    scored = {sample.id for sample in samples}
    pairing = carried(StoredPairing, benchmark.pairing)
    return carried(
        StoredBenchmark,
        benchmark,
        signature=benchmark.signature,
        expected=benchmark.total,
        scored=len(scored),
        aggregate=values(benchmark.overall),
        slices=by_slice(lambda group: {"count": group.count, **values(group)}),
        intervals=ByGroup(intervals(benchmark.overall), by_slice(intervals)),
        changes=ByGroup(benchmark.overall.changes, by_slice(lambda group: group.changes)),
        missing={name: one for name, one in benchmark.planned.items() if name not in scored},
        pairing=None if pairing == StoredPairing() else pairing,
        prompts=tuple(dict.fromkeys(sample.prompt for sample in samples if sample.prompt)),
        equivalences=next(filter(None, (sample.context.get(TABLE) for sample in samples)), None),
    )
