"""Writes a finished run to the places that the user named, and checks those beforehand.

An output may replace only one of its own kind, and never an input or the accepted baseline.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pytest_ocrbench.errors import InputError, explain
from pytest_ocrbench.evaluation.settings import Settings
from pytest_ocrbench.extras import require
from pytest_ocrbench.files import replacing
from pytest_ocrbench.gates.verdict import failed
from pytest_ocrbench.records import ModelInfo, Run
from pytest_ocrbench.report.markdown import append_step_summary, markdown
from pytest_ocrbench.stored.cache import Cache
from pytest_ocrbench.stored.run_file import (
    LAST_RUN,
    accepted_as,
    is_run_file,
    read_run,
    write_run,
)
from pytest_ocrbench.stored.thresholds import USUAL_THRESHOLDS, usual_baseline

Kind = Literal["run file", "report", "export", "ranking", "JUnit file", "review", "questions file"]

_UNFINISHED = "the run that was to write this file did not finish"
_STARTS = {
    "report": re.compile(r"<!doctype html>.*· OCR report</title>|## OCR verdict: ", re.DOTALL),
    "review": re.compile(r"<!doctype html>.*· OCR review</title>", re.DOTALL),
    "questions file": re.compile(r'(?s)(?!.*"choice":)\{"question": "[^"]*", "sample": '),
    "export": re.compile("label,benchmark,id,outcome,flags,"),
    "ranking": re.compile("benchmark,label,metric,value,rank,"),
    "JUnit file": re.compile(r"(<\?xml[^>]*>\s*)?<testsuites?\b"),
}


def check_output(path: Path, kind: Kind, typed: str, inputs: Mapping[Path, str]) -> None:
    """`typed` names the output in a message. `inputs` has the role of each file that is read."""
    try:
        _check(path, kind, typed, inputs)
    except (OSError, RuntimeError) as error:  # pathlib raises the latter for a loop of links.
        raise InputError(f"{typed}: can't be written ({error}). Check the path.") from None


def _check(path: Path, kind: Kind, typed: str, inputs: Mapping[Path, str]) -> None:
    if path.exists() and not (path.is_file() or path.is_dir()):  # A device or a pipe.
        return
    real = path.resolve()
    role = next((role for other, role in inputs.items() if _is_same(other, real)), None)
    if role is None and _is_the_accepted_baseline(real):
        role = "the accepted baseline, which only `ocrbench accept` replaces"
    # An empty file is a placeholder, but among the data it is a blank page's ground truth.
    is_kept = real.is_file() and (real.stat().st_size or any(map(real.is_relative_to, inputs)))
    if role is None and is_kept and not _is_a(kind, real):
        role = "a run file" if is_run_file(real) else f"a file that is no earlier {kind}"
    if role:
        raise InputError(f"{typed} would overwrite {role}. Choose another file.")
    folder = next((parent for parent in real.parents if parent.exists()), real)
    if real.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{typed}: can't be written. Name a file in a writable folder.")


def _is_same(a: Path, b: Path) -> bool:
    """Some file systems ignore letter case."""
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b


def _is_the_accepted_baseline(path: Path) -> bool:
    thresholds = path.with_name(USUAL_THRESHOLDS)
    is_in_its_place = path == usual_baseline(thresholds) and thresholds.exists()
    return path.is_file() and (is_in_its_place or accepted_as(path) == path.name)


def _is_a(kind: Kind, path: Path) -> bool:
    if kind == "run file":
        return is_run_file(path)
    with path.open("rb") as stream:
        start = stream.read(8192)
    is_parquet = kind == "export" and start.startswith(b"PAR1")
    text = _columns(path) if is_parquet else start.decode("utf-8-sig", "replace")
    return _STARTS[kind].match(text) is not None


def _columns(path: Path) -> str:
    require("benchmarks", "a Parquet file")
    import pyarrow.parquet

    try:
        return ",".join(pyarrow.parquet.read_schema(path).names)
    except pyarrow.ArrowException:
        return ""


class Outputs:
    """Earlier files lie aside while a run goes on, so that none can pass for a killed run's."""

    def __init__(self, settings: Settings) -> None:
        self._json, self._report = settings.json, settings.report
        self._last_runs = _last_runs(settings)
        self._aside: dict[Path, Path] = {}
        model = ModelInfo(settings.name or "unfinished", "", label=settings.label)
        unfinished = Run(model, {}, "fail", reasons=[_UNFINISHED], faults=[_UNFINISHED])
        paths = filter(None, [self._json, *self._last_runs, self._report])
        for real, path in {path.resolve(): path for path in paths}.items():
            with suppress(InputError, OSError):  # Writing it at the end will tell of that.
                aside = real.with_name(f".{real.name}.earlier")
                aside.unlink(missing_ok=True)  # A killed run's.
                if real.is_file():
                    self._aside[real] = real.replace(aside)
                    if path != self._report:
                        write_run(unfinished, real)
                        shutil.copymode(aside, real)

    def had_a_whole_run(self, run_file: Path) -> bool:
        with suppress(InputError, KeyError):
            benchmarks = read_run(self._aside[run_file.resolve()]).benchmarks.values()
            return bool(benchmarks) and all(len(one.results) == one.total for one in benchmarks)
        return False

    def spare(self, path: Path) -> bool:
        """Leave the earlier file in its place, and tell whether there was one."""
        if (aside := self._aside.pop(path.resolve(), None)) is None:
            return False
        with suppress(OSError):
            aside.replace(path.resolve())
        self._json, self._report = (None if p == path else p for p in (self._json, self._report))
        return True

    def restore(self) -> None:
        """Put them all back after a usage error, which writes nothing."""
        for path in list(self._aside):
            self.spare(path)

    def write(self, run: Run) -> Run:
        """Return the run, failed if its run file can't be written. No report changes a verdict."""
        if self._json:
            try:
                write_run(run, self._json)
            except InputError as error:
                run = failed(run, str(error))
                self.spare(self._json)
        for last in self._last_runs:
            keep_as_last(run, last)
        if self._report:
            run = _with_report(replace(run, file=str(self._json or "")), self._report)
        for path, aside in self._aside.items():
            with suppress(OSError):
                shutil.copymode(aside, path)
            with suppress(OSError):
                aside.unlink()
        return with_step_summary(run)


def _last_runs(settings: Settings) -> list[Path]:
    """`ocrbench accept` looks in the usual folder, wherever the cache is."""
    usual = settings.home / LAST_RUN
    paths = [settings.cache / LAST_RUN.name, usual] if settings.cache else [usual] * usual.exists()
    unread = (path for path in dict.fromkeys(paths) if path.resolve() not in settings.inputs())
    return [] if settings.is_rerun else list(unread)


def with_step_summary(run: Run) -> Run:
    try:
        append_step_summary(run)
    except Exception as error:
        return _noted(run, f"There is no job summary: {explain(error)}")
    return run


def keep_as_last(run: Run, last: Path) -> None:
    with suppress(InputError, OSError):  # Like all of the cache, this is a convenience.
        Cache(last.parent).create()
        write_run(run, last)


def write_report(run: Run, path: Path, data: Mapping[str, Path] | None = None) -> int:
    """Choose the format by the file's ending. Return how many images could not be read."""
    if is_markdown(path):
        with replacing(path) as stream:
            stream.write(markdown(run).encode())
        return 0
    from pytest_ocrbench.report.html import write_report as write_html  # It is slow to import.

    return write_html(run, path, data)


def is_markdown(path: Path) -> bool:
    return path.suffix.lower() in (".md", ".markdown")


def _with_report(run: Run, path: Path) -> Run:
    try:
        write_report(run, path)
    except (Exception, KeyboardInterrupt) as error:
        with suppress(OSError):
            if path.is_file():  # An earlier run's report would pass for this one's.
                path.resolve().unlink()
        again = "`ocrbench report RUN -o FILE` tries again"
        return _noted(run, f"There is no report ({again}): {explain(error)}")
    return run


def _noted(run: Run, note: str) -> Run:
    return replace(run, notes=[note, *run.notes])
