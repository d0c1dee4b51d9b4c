"""Names a run's files so that they mean the same elsewhere, and tell little of this machine."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.records import ModelInfo, Result, Run

_PACKAGE = "{ocrbench}"
"""Stands for this package's folder, which holds the demo."""
_PACKAGE_FOLDER = Path(__file__).parent
_EXPANDS_HOME = re.compile(r"--ocr-(?:data|option|thresholds|baseline|cache)=|--ocr-model=replay:")


class Places:
    def __init__(self, folder: str) -> None:
        """`folder` is where the run was started, or empty if that is unknown."""
        self._folder, self._home = folder, _home()
        self._names = _short_names(Path(folder) if folder else None)
        known = "|".join(map(re.escape, self._names))
        self._known = re.compile(rf"(?<![\w./\\~-])(?:{known})(?=[/\\]|$)")

    def in_text(self, text: str) -> str:
        return self._known.sub(lambda found: self._names[found[0]], text)

    def in_command(self, command: str) -> str:
        """A quoted ~ is left to whoever reads the value, and only some options expand it.

        The value of `-o` stays, since it would start from the ini file's folder.
        """
        words: list[str] = []
        for word in shlex.split(command):
            short = word if words[-1:] == ["-o"] else self.in_text(word)
            words.append(short if "~" not in short or _EXPANDS_HOME.match(word) else word)
        return shlex.join(words)

    def short(self, path: str) -> str:
        if not (found := self._known.match(path)):
            return path
        short = self._names[found[0]] + path[found.end() :].replace(os.sep, "/")
        return short if short.startswith(("./~", "./{")) else short.removeprefix("./")

    def way_from(self, file: Path) -> str | None:
        """Lead from a file's folder to the run's, if the file is near that or under `~`."""
        real = Path(os.path.realpath(file))
        if not (self._folder and self._known.match(str(real))):
            return None
        return Path(os.path.relpath(self._folder, real.parent)).as_posix()

    def whole(self, short: str) -> str:
        first, _, rest = short.partition("/")
        if start := {_PACKAGE: _PACKAGE_FOLDER, "~": self._home}.get(first):
            return str(start / rest)
        return os.path.normpath(Path(self._folder, short)) if self._folder else short


def shell_command(words: Sequence[str]) -> str:
    """Join words for a shell, which is left to fill in the user's home."""

    def quoted(word: str) -> str:
        first, *rest = _split_at_home(word)
        if len(rest) == 1 and not first and rest[0][:1] in ("", "/"):
            return "~" + (rest[0] and "/" + shlex.quote(rest[0][1:]))
        return '"$HOME"'.join(part and shlex.quote(part) for part in (first, *rest)) or "''"

    return " ".join(map(quoted, words))


def without_home(text: str) -> str:
    return "~".join(_split_at_home(text))


def _split_at_home(text: str) -> list[str]:
    home = _home()
    if len(home.parts) < 2 or str(home) not in text:
        return [text]
    return re.split(rf"(?<![\w./~-]){re.escape(str(home))}(?![\w.-])", text)


def is_relative(short: str) -> bool:
    """Tell whether a stored path starts from the run's folder."""
    return not (Path(short).is_absolute() or short.startswith((f"{_PACKAGE}/", "~/")))


def folder_with(paths: Sequence[str], file: Path, way: str) -> str:
    """Find a run's folder by any of its `paths`. `way` led there, unless its `file` has moved."""
    around = file.resolve().parents
    as_written = Path(os.path.normpath(around[0] / way))
    for folder in (as_written, *around, Path.cwd()):
        if any(os.path.isfile(folder / path) for path in paths):  # noqa: PTH113 - never raises
            return str(folder)
    return ""


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 - Path's own raises without a home


def _short_names(folder: Path | None) -> dict[str, str]:
    """The first that a path starts with counts."""
    home = _home()
    names = {_PACKAGE_FOLDER: _PACKAGE}
    if folder is not None:
        names.setdefault(folder, ".")
        for steps, parent in enumerate(folder.parents, 1):
            # A top folder such as /data is shared by chance, and is no secret.
            if len(parent.parts) > 2 and not home.is_relative_to(parent):
                names.setdefault(parent, "/".join([".."] * steps))
    names.setdefault(home, "~")
    return {str(path): name for path, name in names.items() if len(path.parts) > 1}


def with_short_paths(run: Run) -> Run:
    """Gold and answers stay as they are. The images' paths are shortened as they are stored."""
    places = Places(run.folder)
    short = places.in_text

    def model(one: ModelInfo) -> ModelInfo:
        return replace(one, spec=short(one.spec))

    def result(one: Result) -> Result:
        if one.prediction.error:
            one = replace(
                one, prediction=replace(one.prediction, error=short(one.prediction.error))
            )
        return replace(one, failure=short(one.failure)) if one.failure else one

    benchmarks = {
        name: replace(
            benchmark,
            results=list(map(result, benchmark.results)),
            notes=list(map(short, benchmark.notes)),
        )
        for name, benchmark in run.benchmarks.items()
    }
    return replace(
        run,
        model=model(run.model),
        baseline=run.baseline and model(run.baseline),
        benchmarks=benchmarks,
        reasons=list(map(short, run.reasons)),
        notes=list(map(short, run.notes)),
        faults=list(map(short, run.faults)),
        gaps=list(map(short, run.gaps)),
        unloaded={name: short(why) for name, why in run.unloaded.items()},
        command=places.in_command(run.command),
    )
