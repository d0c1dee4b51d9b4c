"""Reads and writes the run file. docs/run-file.md says what each key means.

A key is the field of the same name in `records`, and is left out while it has its default. Only the
exceptions are spelled out here. msgspec checks the types, but the text is left to `json`, because a
model's answer may hold a lone surrogate, which msgspec's own parser refuses.
"""

from __future__ import annotations

import dataclasses
import io
import json
import math
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from sys import intern
from typing import Any, TypeVar

import msgspec

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, codec, opened, parse_json, read_text, replacing
from pytest_ocrbench.paths import Places, folder_with, is_relative
from pytest_ocrbench.records import (
    DEGRADATION,
    BenchmarkRun,
    Estimate,
    Gate,
    Group,
    ImageRef,
    Judgement,
    ModelInfo,
    Prediction,
    Result,
    Run,
    Sample,
)

T = TypeVar("T")
Json = dict[str, Any]

FORMAT = 2
LAST_RUN = Path(".ocrbench", "last.json")
_LIMIT = 4096 * MEGABYTE
_IMAGES_TRIED = 20
_STORED_ONCE, _SHARED = ("equivalences", "schema"), "shared"
"""Every sample's context has the same table or schema, so the benchmark stores it."""
_ALWAYS: dict[type, tuple[str, ...]] = {
    Run: ("verdict", "baseline"),
    Judgement: ("change",),
    BenchmarkRun: ("left_out", "notes"),
    Sample: ("slices",),
    Prediction: ("error",),
    Result: ("flags", "outcome"),
}
"""Fields that are written even at their default. A file that lacks one is damaged."""
_NOT_AS_THEY_ARE: dict[type, tuple[str, ...]] = {
    Run: ("gates", "benchmarks", "folder", "file"),
    Judgement: ("gate",),
    BenchmarkRun: (
        "name",
        "planned",
        "total",
        "results",
        "overall",
        "slices",
        "baseline",
        "pairing",
    ),
    Sample: ("prompt", "system", "max_new_tokens"),
    ImageRef: ("data",),
    Estimate: ("value",),
    Prediction: ("text", "sources", "runtime"),
    Result: ("sample", "prediction"),
}
"""Fields that are written in another shape, or not at all."""

_json = json.JSONEncoder(
    allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=dataclasses.asdict
).encode


def is_run_file(path: Path) -> bool:
    """Tell a run file, even a reformatted one, from other JSON by how it begins."""
    first_keys = r'"format"\s*:\s*\d+\s*,|"(accepted_as|baseline|benchmarks)"'
    return re.match(rf"[^{{\[]*\{{\s*({first_keys})", _start(path)) is not None


def accepted_as(path: Path) -> str | None:
    """Return the name under which `accept` wrote this file. A copy of it has another."""
    found = re.search(r'"accepted_as"\s*:\s*("(?:[^"\\]|\\.)*")', _start(path))
    return found and str(parse_json(found[1], path))


def read_model(path: Path) -> ModelInfo | None:
    """Read only that from a file's beginning. What can't be read is for `read_run` to name."""
    start = _start(path)
    with suppress(ValueError, RecursionError, msgspec.ValidationError):
        if found := re.search(r'"model"\s*:\s*', start):
            return msgspec.convert(json.JSONDecoder().raw_decode(start, found.end())[0], ModelInfo)
    return None


def _start(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as stream:
        return stream.read(16_384).replace(b"\0", b"").decode(errors="replace")


def _document(path: Path, on_reading: Callable[[Json], Json]) -> Any:
    """Parse each sample's line by itself, or memory would hold the file three times over."""
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: {intern(k): v for k, v in pairs})
    samples, rest, stands_for = [], [], uuid.uuid4().hex
    with opened(path, _LIMIT) as stream:
        try:
            for line in io.TextIOWrapper(stream, codec(stream.peek(4)[:4]), newline=""):
                with suppress(ValueError, RecursionError):  # Parsing the rest will name the fault.
                    if line.startswith('{"id":'):
                        sample, end = decoder.raw_decode(line)
                        samples.append(on_reading(sample))
                        line = _json({stands_for: len(samples) - 1}) + line[end:]
                rest.append(line)
        except UnicodeError:
            read_text(path, _LIMIT)  # Raises, and names the line and the cause.
            raise InputError(f"{path}: it is not UTF-8. Restore it.") from None

    def restored(one: Json) -> Any:
        return samples[one[stands_for]] if one.keys() == {stands_for} else one

    return parse_json("".join(rest), path, object_hook=restored)


def read_run(path: Path, on_reading: Callable[[Json], Json] = lambda sample: sample) -> Run:
    """`on_reading` can make a sample smaller before the next is read. It may not be called."""
    document = _document(path, on_reading)
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: not a run file. Give a file that --ocr-json wrote.")
    if version > FORMAT:
        raise InputError(f"{path}: run file format {version} is too new. Upgrade pytest-ocrbench.")
    try:
        folder = _folder_of(document, path)
        places, bodies = Places(folder), document["benchmarks"]
        if version < FORMAT:
            from pytest_ocrbench.stored.upgrade import upgrade_run  # It imports the back ends.

            upgrade_run(document, places)
        gates = [_record(Judgement, one, gate=_record(Gate, one)) for one in document["gates"]]
        benchmarks = {name: _benchmark(name, body, places) for name, body in bodies.items()}
        run = _record(Run, document, gates=gates, benchmarks=benchmarks, folder=folder)
        return dataclasses.replace(run, file=str(path))
    except (LookupError, TypeError, ValueError, AttributeError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path}: the run file is damaged ({type(error).__name__}: {error}). "
            "Restore it, or run the benchmark again."
        ) from None


def _record(kind: type[T], stored: Json, **reshaped: Any) -> T:
    """Make a record from the keys that are its fields."""
    for key in _ALWAYS.get(kind, ()):
        if key not in stored:
            raise KeyError(key)
    return msgspec.convert(stored | reshaped, kind)


def _folder_of(document: Json, file: Path) -> str:
    """Look for the folder that has the run's images or thresholds."""
    paths = []
    for body in document["benchmarks"].values():
        some = body["samples"][:: len(body["samples"]) // _IMAGES_TRIED + 1]
        paths += [sample["image"]["path"] for sample in some if sample["image"]]
    # The way to the thresholds starts from the run's folder, but their name from the root's.
    thresholds, kept_in = document.get("thresholds"), document.get("kept_in") or ()
    ways = [*kept_in[1:2], thresholds[0]] if thresholds else []
    relative = list(filter(is_relative, paths)) or list(filter(is_relative, ways))[:1]
    return folder_with(relative, file, document.get("started_in", "."))


def _benchmark(name: str, body: Json, places: Places) -> BenchmarkRun:
    results, baseline = [], {}
    entries = body["samples"][::-1]
    body["samples"].clear()
    while entries:  # Each is let go of as soon as it is a record.
        entry = entries.pop()
        if image := entry["image"]:
            image["path"] = places.whole(image["path"])
        for key in _STORED_ONCE:
            if body.get(key) and entry.get("context", {}).get(key) == _SHARED:
                entry["context"][key] = body[key]
        prompt = "" if entry.get("asked") is None else body["prompts"][entry["asked"]]
        sample = _record(Sample, entry, prompt=prompt)
        results.append(_result(sample, entry))
        if entry.get("baseline") is not None:
            baseline[sample.id] = _result(sample, entry["baseline"])
    planned = {result.sample.id: result.sample.slices for result in results}
    if not len(planned) == len(results) == body["scored"]:
        raise ValueError(f"{name} should have {body['scored']} samples, each once")

    def group(values: Json, intervals: Json, changes: Json) -> Json:
        found = {metric: one | {"value": values[metric]} for metric, one in intervals.items()}
        return {"count": values["count"], "estimates": found, "changes": changes}

    intervals, changes = body["intervals"], body["changes"]
    everyone = body["aggregate"] | {"count": sum(not one.sample.original for one in results)}
    benchmark = _record(
        BenchmarkRun,
        body,
        name=name,
        planned=planned | body["missing"],
        total=body["expected"],
        results=results,
        overall=group(everyone, intervals["aggregate"], changes["aggregate"]),
        slices={
            key: {
                value: group(one, intervals["slices"][key][value], changes["slices"][key][value])
                for value, one in groups.items()
            }
            for key, groups in body["slices"].items()
        },
        baseline=baseline,
        pairing=body.get("pairing") or {},
    )
    _check_agreement(benchmark)
    return benchmark


def _result(sample: Sample, entry: Json) -> Result:
    prediction = _record(Prediction, entry, text=entry["prediction"])
    result = _record(Result, entry, sample=sample, prediction=prediction)
    numbers = [*result.scores.values(), *(n for pair in result.counts.values() for n in pair)]
    if not result.scores or not all(map(math.isfinite, filter(None, numbers))):
        raise ValueError(f"the scores of {sample.id} are missing or not numbers")
    return result


def _check_agreement(benchmark: BenchmarkRun) -> None:
    """Check what the reports and gates take for granted."""
    names = {metric.name for metric in benchmark.metrics}
    pooled = {metric.score for metric in benchmark.metrics if metric.pooled}
    groups = [group for values in benchmark.slices.values() for group in values.values()]
    if not names or not all(names & group.estimates.keys() for group in groups):
        raise ValueError(f"{benchmark.name} lacks aggregates")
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


def write_run(run: Run, path: Path) -> None:
    with replacing(path) as stream:
        stream.writelines(run_lines(run, path))


def run_lines(run: Run, path: Path, marked: bool = False) -> Iterator[bytes]:
    """A `marked` file says that it is the accepted baseline, as its place doesn't."""
    # A lone surrogate becomes \udXXX, which is also how JSON escapes it.
    return (piece.encode("utf-8", "backslashreplace") for piece in _pieces(run, path, marked))


def _pieces(run: Run, path: Path, marked: bool) -> Iterator[str]:
    """A sample is a line, so that memory holds no second copy and files can be compared."""
    places = Places(run.folder)
    head: Json = {"format": FORMAT}
    if marked:
        head["accepted_as"] = path.resolve().name
    head |= _keys(run)
    if (way := places.way_from(path) or ".") != ".":
        head["started_in"] = way
    yield f"{_json(head)[:-1]},\n"
    yield '"gates":['
    yield ",".join(f"\n{_json(_keys(one.gate) | _keys(one))}" for one in run.gates)
    yield '],\n"benchmarks":{'
    for number, (name, benchmark) in enumerate(run.benchmarks.items()):
        body = _benchmark_keys(benchmark)
        yield f'{"," * bool(number)}\n{_json(name)}:{_json(body)[:-1]},"samples":['
        for row, entry in enumerate(_samples(benchmark, body, places)):
            yield f"{',' * bool(row)}\n{_json(entry)}"
        yield "]}"
    yield "}}\n"


def _keys(record: Any) -> Json:
    found = {}
    for name, unwritten in _unwritten_values(type(record)):  # type: ignore[arg-type]
        if (value := getattr(record, name)) not in unwritten:
            found[name] = value
    return found


@cache
def _unwritten_values(kind: Any) -> list[tuple[str, tuple[object, ...]]]:
    """List a record's fields, each with the values at which its key is left out."""
    found: list[tuple[str, tuple[object, ...]]] = []
    for field in dataclasses.fields(kind):
        default = field.default_factory() if callable(field.default_factory) else field.default
        if field.name in _ALWAYS.get(kind, ()):
            found.append((field.name, ()))
        elif field.name not in _NOT_AS_THEY_ARE.get(kind, ()):
            found.append((field.name, ((), []) if default == () else (default,)))
    return found


def _benchmark_keys(benchmark: BenchmarkRun) -> Json:
    """Return all but its samples."""

    def by_group(view: Callable[[Group], Mapping[str, Any]]) -> Json:
        slices = {
            name: {value: view(group) for value, group in groups.items()}
            for name, groups in benchmark.slices.items()
        }
        return {"aggregate": view(benchmark.overall), "slices": slices}

    values = by_group(lambda g: {"count": g.count} | {n: e.value for n, e in g.estimates.items()})
    del values["aggregate"]["count"]
    samples = {result.sample.id: result.sample for result in benchmark.results}
    body = {
        "signature": benchmark.signature,
        "expected": benchmark.total,
        "scored": len(samples),
        **values,
        "intervals": by_group(lambda group: {n: _keys(e) for n, e in group.estimates.items()}),
        "changes": by_group(lambda group: group.changes),
        "missing": {name: one for name, one in benchmark.planned.items() if name not in samples},
        **_keys(benchmark),
    }
    optional: Json = {
        "pairing": _keys(benchmark.pairing),
        "prompts": list(dict.fromkeys(one.prompt for one in samples.values() if one.prompt)),
    }
    for key in _STORED_ONCE:
        optional[key] = next(filter(None, (s.context.get(key) for s in samples.values())), ())
    return body | {key: value for key, value in optional.items() if value}


def _samples(benchmark: BenchmarkRun, body: Json, places: Places) -> Iterator[Json]:
    def answer(result: Result) -> Json:
        return {"prediction": result.prediction.text} | _keys(result) | _keys(result.prediction)

    prompts = {prompt: place for place, prompt in enumerate(body.get("prompts", ()))}
    for result in benchmark.results:
        sample = result.sample
        entry = _keys(sample) | answer(result)
        if sample.image:
            entry["image"] = _keys(sample.image) | {"path": places.short(sample.image.path)}
        if sample.prompt:
            entry["asked"] = prompts[sample.prompt]
        for key in _STORED_ONCE:
            if key in body and sample.context.get(key) == body[key]:
                entry["context"] = {**entry["context"], key: _SHARED}
        if old := benchmark.baseline.get(sample.id):
            entry["baseline"] = answer(old)
        yield entry
