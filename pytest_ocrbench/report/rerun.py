"""The command that runs one sample again. It works as pasted, in any folder."""

from __future__ import annotations

import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_ocrbench.paths import shell_command
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.plain import escape, printable


def typed_name(benchmark: str | None, sample_id: str) -> str:
    """Write a sample's name so that it survives a terminal, a clipboard and a shell."""
    name = sample_id if benchmark is None else f"{benchmark}::{sample_id}"
    typed = "".join(c if c.isprintable() else escape(c) for c in name)
    return typed if typed == typed.strip() else typed.replace(" ", "\\x20")


@dataclass(frozen=True)
class Rerun:
    command: str
    folder: str
    names_the_benchmark: bool
    """Several ran, and they may share an id."""

    @classmethod
    def in_run(cls, run: Run) -> Rerun:
        return cls(run.command, run.folder, len(run.benchmark_names) > 1)

    @cached_property
    def start(self) -> str:
        """All but the sample. It is empty for a model that lived in the caller's process."""
        if not self.command:
            return ""
        command = shell_command([*_pytest(), *shlex.split(self.command)[1:]])
        change = f"cd {shell_command([self.folder])} && " if self.folder else ""
        return printable(change + command)

    def option(self, benchmark: str, sample_id: str) -> str:
        name = typed_name(benchmark if self.names_the_benchmark else None, sample_id)
        return f"--ocr-sample={shlex.quote(name)}"

    def of(self, benchmark: str, sample_id: str) -> str:
        return f"{self.start} {self.option(benchmark, sample_id)}"


def _pytest() -> list[str]:
    """Name this environment's pytest, which need not be the one on the PATH."""
    script = shutil.which("pytest", path=sysconfig.get_path("scripts"))
    main = getattr(sys.modules["__main__"], "__spec__", None)
    # `python -m pytest` also puts the current folder on the import path.
    if script is None or (main is not None and main.name == "pytest.__main__"):
        return [_as_on_the_path(sys.executable), "-m", "pytest"]
    return [_as_on_the_path(script)]


def _as_on_the_path(program: str) -> str:
    name = Path(program).name
    return name if shutil.which(name) == program else program
