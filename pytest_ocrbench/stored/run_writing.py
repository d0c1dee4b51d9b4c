"""Writes a run file, a sample a line: memory holds no second copy, and files can be compared."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from pytest_ocrbench.files import replacing
from pytest_ocrbench.places import Places
from pytest_ocrbench.records import BenchmarkRun, Group, Result, Run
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
        body = _benchmark(benchmark)
        prompts = {prompt: place for place, prompt in enumerate(body.prompts)}
        yield f'{"," * bool(number)}\n{_encode(name)}:{_json(body)[:-1]},"samples":['
        for row, result in enumerate(benchmark.results):
            sample = _sample(result, benchmark.baseline.get(result.sample.id), places)
            sample.asked = prompts.get(result.sample.prompt)
            if body.equivalences and sample.context.get(TABLE) == body.equivalences:
                sample.context = {**sample.context, TABLE: SHARED}
            yield f"{',' * bool(row)}\n{_json(sample)}"
        yield "]}"
    yield "}}\n"


def _sample(result: Result, old: Result | None, places: Places) -> StoredSample:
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


def _benchmark(benchmark: BenchmarkRun) -> StoredBenchmark:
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
