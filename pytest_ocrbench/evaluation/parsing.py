"""Reads the values that pytest's options and `evaluate`'s arguments have in common."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.files import typed_path
from pytest_ocrbench.suites import suites

RERUN_KEEPS = (
    "model",
    "model_option",
    "name",
    "endpoint",
    "benchmark",
    "data",
    "option",
    "thresholds",
    "baseline",
    "seed",
    "cache",
)


def rerun_command(others: Iterable[str], given: Mapping[str, Sequence[str]]) -> str:
    """`given` has the values of the options, by their keys in `RERUN_KEEPS`."""
    words = ["pytest", *others]
    for key in RERUN_KEEPS:
        flag = f"--ocr-{key.replace('_', '-')}"
        words += [f"{flag}={value}" for value in given.get(key, ())]
    return shlex.join(words)


def absolute(base: Path, text: str) -> Path:
    return Path(os.path.normpath(base / typed_path(text)))


def benchmark_names(given: Iterable[str], own: Collection[str]) -> list[str]:
    names = [name.strip() for some in given for name in some.split(",")]
    built_in = suites()
    return [n.lower() if n not in own and n.lower() in built_in else n for n in names]


def pairs(flag: str, given: Iterable[str]) -> dict[str, str]:
    found = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            start = re.sub(r"(?s)[^\w.-].*", "...", pair)  # The rest may be a secret.
            raise InputError(f"--ocr-{flag}={start}: write it as KEY=VALUE.")
        name, dot, key = key.strip().rpartition(".")
        found[name + dot + key.replace("-", "_")] = value.strip()
    return found


def data_places(given: Iterable[str], base: Path) -> dict[str, Path | str]:
    found: dict[str, Path | str] = {}
    for entry in given:
        name, equals, text = (part.strip() for part in entry.partition("="))
        if not equals or os.path.lexists(absolute(base, entry)):
            name, text = "", entry
        if not text:
            raise InputError(f"--ocr-data={entry}: the path is empty. Write it as NAME=PATH.")
        place = text.removeprefix("hf:") if text.startswith("hf:") else absolute(base, text)
        if not name:
            name = Path(place).stem if isinstance(place, Path) and place.is_file() else ""
            name = name or Path(place).name
            if name in suites():
                raise InputError(
                    f'--ocr-data={entry}: "{name}" is a built-in benchmark. For a copy of its data '
                    f"write --ocr-data={name}={entry}; for your own set, --ocr-data=mine={entry}."
                )
        if found.setdefault(name, place) != place:
            raise InputError(f'Two sets are called "{name}". Name each: --ocr-data=NAME=PATH.')
    return found


def data_copies(given: Iterable[str], benchmarks: Collection[str]) -> dict[str, Path]:
    """Read [NAME=]PATH, for a report's images. A path without a name is under the key ""."""
    found = {}
    for entry in given:
        name, equals, text = entry.partition("=")
        if not equals or os.path.lexists(typed_path(entry)):
            name, text = "", entry
        if name and name not in benchmarks:
            raise InputError(f"data {entry}: {unknown('benchmark', name, benchmarks)}")
        if not (place := absolute(Path.cwd(), text)).exists():
            raise InputError(f"data {entry}: there is no such folder. Check the path.")
        if name in found:
            raise InputError(f"data {entry}: give each benchmark one folder, as NAME=PATH.")
        found[name] = place if place.is_dir() else place.parent
    return found


def whole_number(flag: str, text: str, minimum: int) -> int:
    if not (re.fullmatch(r"\d{1,18}", text) and int(text) >= minimum):
        raise InputError(f"--ocr-{flag}={text}: expected a whole number of at least {minimum}.")
    return int(text)
