"""What the user asked for, through any of the doors.

Reads the values that pytest's options and `evaluate`'s arguments have in common.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pytest_ocrbench.benchmarks import suites
from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.files import typed_path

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


if TYPE_CHECKING:
    from pytest_ocrbench.models.live import LiveModel

SnapshotMode = Literal["check", "update", "add", "ignore"]
USUAL_THRESHOLDS = "thresholds.toml"


def usual_baseline(thresholds: Path) -> Path:
    """Name the file that `accept` writes, and that its tables are then judged against."""
    return thresholds.with_name("baseline.json")


@dataclass(frozen=True)
class Extensions:
    """What conftest.py files, or the caller of `evaluate`, added by name."""

    models: Mapping[str, Any] = field(default_factory=dict)
    formats: Mapping[str, Any] = field(default_factory=dict)
    benchmarks: Mapping[str, Any] = field(default_factory=dict)
    scorers: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    model: str
    model_options: Mapping[str, str]
    name: str | None
    endpoints: Sequence[str]
    data: Mapping[str, Path | str]
    """By benchmark: a local path, or a repository of the hub."""
    options: Mapping[str, str]
    """Keys are KEY or NAME.KEY."""
    home: Path
    """The folder of the snapshots."""
    thresholds: Path | None
    baseline: Path | None
    cache: Path | None
    limit: int | None
    seed: int
    command: str
    folder: Path
    """Where the run was started."""
    json: Path | None = None
    report: Path | None = None
    shard: tuple[int, int] | None = None
    snapshots: SnapshotMode = "check"
    label: str = ""
    accept: bool = False
    """The run is to become the baseline, so its thresholds and baseline need not exist yet."""
    score_only: bool = False
    new_images: bool = False
    is_rerun: bool = False
    """It looks at single samples, and so is not kept as the last run."""
    live: LiveModel | None = None
    """An object of the caller's, which runs in place of `model`."""
    keeps_its_baseline: bool = False
    """`baseline` is the one to accept runs into, and not just one to compare with today."""

    @property
    def kept_in(self) -> tuple[Path, Path, Path]:
        """The root directory, and the thresholds and the baseline that accepting writes."""
        thresholds = self.thresholds or self.home / USUAL_THRESHOLDS
        named = self.baseline if self.keeps_its_baseline else None
        return self.home, thresholds, named or usual_baseline(thresholds)

    def inputs(self) -> dict[Path, str]:
        """Return the files that the run reads, and so must not write, each with its role."""
        kind, _, target = self.model.partition(":")
        roles = {place: "--ocr-data" for place in self.data.values() if isinstance(place, Path)}
        roles |= {typed_path(target): "the answers"} if kind.lower() == "replay" else {}
        roles |= {self.baseline: "--ocr-baseline"} if self.baseline else {}
        roles |= {self.thresholds: "the thresholds"} if self.thresholds else {}
        return {path.resolve(): role for path, role in roles.items()}
