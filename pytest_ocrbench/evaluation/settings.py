"""What the user asked for, read alike from pytest's options and `evaluate`'s arguments."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from pytest_ocrbench.benchmarks import named_benchmarks
from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.files import typed_path
from pytest_ocrbench.stored.thresholds import USUAL_THRESHOLDS, usual_baseline

SnapshotMode = Literal["check", "update", "add", "ignore"]

_NOT_IN_A_RERUN = ("label", "limit", "shard", "sample", "json", "report", "accept", "require-pass")


@dataclass(frozen=True)
class Extensions:
    """What conftest.py files, or the caller of `evaluate`, added by name."""

    models: Mapping[str, Any] = field(default_factory=dict)
    formats: Mapping[str, Any] = field(default_factory=dict)
    benchmarks: Mapping[str, Any] = field(default_factory=dict)
    scorers: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_hooks(cls, hooks: Any) -> Extensions:
        added: dict[str, dict[str, Any]] = {kind.name: {} for kind in fields(cls)}
        for kind, named in added.items():
            for some in getattr(hooks, hook := f"pytest_ocrbench_{kind}")():
                if not hasattr(some, "items"):
                    how = 'must return a dict, as in {"name": ...}'
                    raise InputError(f"{hook} {how}, not {some!r:.80}.")
                named.update(some)
        return cls(**added)


@dataclass(frozen=True)
class Given:
    """The options from one source: the command line, the ini file or a call of `evaluate`."""

    folder: Path
    """Where its paths start."""
    values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By names such as "model-option". A switch that is on has no value."""

    def __getitem__(self, key: str) -> list[str]:
        texts = [value.strip() for value in self.values.get(key, ())]
        if not all(texts):  # An unset variable in a CI script must not switch anything off.
            raise InputError(f"--ocr-{key} is empty. Give it a value, or leave the option out.")
        return texts

    def data(self) -> dict[str, Path | str]:
        return _data_places(self["data"], self.folder)

    def benchmarks(self, own: Collection[str]) -> list[str]:
        """List all that it names, its data included. `own` are the names of the user's sets."""
        names = [name.strip() for some in self["benchmark"] for name in some.split(",")]
        built_in = named_benchmarks()
        names = [n.lower() if n not in own and n.lower() in built_in else n for n in names]
        return list(dict.fromkeys([*names, *self.data()]))

    def rerun_words(self) -> Iterable[str]:
        for key in self.values:
            if key not in _NOT_IN_A_RERUN:
                yield from [f"--ocr-{key}={text}" for text in self[key]] or [f"--ocr-{key}"]


class Settings:
    def __init__(
        self,
        typed: Given,
        ini: Given,
        home: Path,
        pytest_words: Iterable[str] = (),
        snapshots: SnapshotMode = "check",
    ) -> None:
        """What was `typed` wins. `pytest_words` are pytest's own arguments that a rerun needs."""
        self._typed, self._ini = typed, ini
        self.folder = typed.folder
        """Where the run was started."""
        self.home = home
        """The root directory, which has the snapshots."""
        self.model = self._text("model")
        self.model_options = self._pairs("model-option")
        self.name, self.label = self._text("name"), self._text("label")
        self.endpoints = self._source("endpoint")["endpoint"]
        self.data = ini.data() | typed.data()
        """By benchmark: a local path, or a repository of the hub."""
        self.options = self._pairs("option")
        """Keys are KEY or NAME.KEY."""
        self.limit, self.seed = self._number("limit", 1), self._number("seed", 0) or 0
        self.shard = _shard(self._text("shard"))
        self.samples = self._source("sample")["sample"]
        self.is_rerun = "sample" in typed.values
        """It looks at single samples, and so is not kept as the last run."""
        self.accept = self._is_on("accept")
        """The run is to become the baseline, so its thresholds and baseline need not exist yet."""
        self.score_only, self.new_images = self._is_on("score-only"), self._is_on("new-images")
        self.require_pass = self._is_on("require-pass")
        self.snapshots = "ignore" if self.score_only and snapshots == "check" else snapshots
        self.thresholds = self._path("thresholds") or self._usual_thresholds()
        self.baseline = self._path("baseline")
        self.json, self.report = self._path("json"), self._path("report")
        has_no_cache = "no-cache" in self._source("cache", "no-cache").values
        self.cache = None if has_no_cache else self._path("cache") or home / ".ocrbench"
        self.command = shlex.join(["pytest", *pytest_words, *typed.rerun_words()])
        if self.accept and (self.score_only or self.limit or self.shard or self.is_rerun):
            raise InputError(
                "--ocr-accept needs a whole run that is judged. Leave out --ocr-score-only, "
                "--ocr-limit, --ocr-shard and --ocr-sample. Merged shards go to `ocrbench accept`."
            )

    @property
    def kept_in(self) -> tuple[Path, Path, Path]:
        """The root directory, and the thresholds and the baseline that accepting writes."""
        thresholds = self.thresholds or self.home / USUAL_THRESHOLDS
        is_only_for_today = "baseline" in self._typed.values and not self.accept
        named = None if is_only_for_today else self.baseline
        return self.home, thresholds, named or usual_baseline(thresholds)

    def inputs(self) -> dict[Path, str]:
        """Return the files that the run reads, and so must not write, each with its role."""
        kind, _, target = self.model.partition(":")
        roles = {place: "--ocr-data" for place in self.data.values() if isinstance(place, Path)}
        roles |= {typed_path(target): "the answers"} if kind.lower() == "replay" else {}
        roles |= {self.baseline: "--ocr-baseline"} if self.baseline else {}
        roles |= {self.thresholds: "the thresholds"} if self.thresholds else {}
        return {path.resolve(): role for path, role in roles.items()}

    def _source(self, *keys: str) -> Given:
        return self._typed if any(key in self._typed.values for key in keys) else self._ini

    def _is_on(self, key: str) -> bool:
        return key in self._source(key).values

    def _text(self, key: str) -> str:
        return "".join(self._source(key)[key])

    def _path(self, key: str) -> Path | None:
        return absolute(self._source(key).folder, text) if (text := self._text(key)) else None

    def _number(self, key: str, minimum: int) -> int | None:
        if not (text := self._text(key)):
            return None
        if not (re.fullmatch(r"\d{1,18}", text) and int(text) >= minimum):
            raise InputError(f"--ocr-{key}={text}: expected a whole number of at least {minimum}.")
        return int(text)

    def _pairs(self, option: str) -> dict[str, str]:
        found = {}
        for pair in self._ini[option] + self._typed[option]:
            key, equals, value = pair.partition("=")
            if not equals or not key.strip():
                start = re.sub(r"(?s)[^\w.-].*", "...", pair)  # The rest may be a secret.
                raise InputError(f"--ocr-{option}={start}: write it as KEY=VALUE.")
            name, dot, key = key.strip().rpartition(".")
            found[name + dot + key.replace("-", "_")] = value.strip()
        return found

    def _usual_thresholds(self) -> Path | None:
        """`ocrbench accept` writes to the current folder, so a file there must not be ignored."""
        folders = self.folder, self._ini.folder
        found = [path for folder in folders if os.path.lexists(path := folder / USUAL_THRESHOLDS)]
        if self.home != self.folder and len({path.resolve() for path in found}) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} exist. Choose with --ocr-thresholds.")
        return next(iter(found), self.home / USUAL_THRESHOLDS if self.accept else None)


def absolute(base: Path, text: str) -> Path:
    return Path(os.path.normpath(base / typed_path(text)))


def _shard(text: str) -> tuple[int, int] | None:
    if not text:
        return None
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise InputError(f"--ocr-shard={text}: write it as I/N with I from 1 to N, such as 1/4.")
    return int(parts[1]), int(parts[2])


def _data_places(given: Iterable[str], base: Path) -> dict[str, Path | str]:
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
            if name in named_benchmarks():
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
