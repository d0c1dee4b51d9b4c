"""The one check before anything is written: an output may replace only one of its own kind.

Even then it never replaces what the command reads, or the accepted baseline.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.settings import USUAL_THRESHOLDS, usual_baseline
from pytest_ocrbench.stored.run_reading import accepted_as, is_run_file

Kind = Literal["run file", "report", "export", "ranking", "JUnit file"]

_STARTS = {
    "report": re.compile(r"<!doctype html>.*· OCR report</title>", re.DOTALL),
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
    text = _columns(path) if start.startswith(b"PAR1") else start.decode("utf-8-sig", "replace")
    return _STARTS[kind].match(text) is not None


def _columns(path: Path) -> str:
    import pyarrow.parquet

    try:
        return ",".join(pyarrow.parquet.read_schema(path).names)
    except pyarrow.ArrowException:
        return ""
