"""Reads pytest's command line and ini file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.outputs import Kind, check_output
from pytest_ocrbench.evaluation.settings import Given, Settings, SnapshotMode, absolute
from pytest_ocrbench.plugin import KEYS, ini_value
from pytest_ocrbench.plugin.collection import NODE, Scope
from pytest_ocrbench.stored.thresholds import Thresholds, usual_baseline

_INI_FILES = ("pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def read_arguments(config: pytest.Config) -> tuple[Settings, Scope]:
    _check_ini(config)
    typed = _given(config.invocation_params.dir, config.getoption)
    ini = _given(config.rootpath, lambda key: ini_value(config, key) or None)
    # Without an ini file, pytest may take the value of `--ocr-data PATH` for the root directory.
    home = ini.folder if config.inipath else typed.folder
    snapshots: SnapshotMode = "check"
    if config.getoption("update_new_snapshots_only", False):
        snapshots = "add"
    elif config.getoption("update_snapshots", False):
        snapshots = "update"
    settings = Settings(typed, ini, home, _rerun_words(config), snapshots)
    _check_outputs(settings, config)

    has_paths = config.args_source is pytest.Config.ArgsSource.ARGS
    nodes = [arg for arg in config.args if has_paths and arg.startswith(f"{NODE}::")]
    has_paths = has_paths and len(nodes) < len(config.args)
    benchmarks = typed.benchmarks(settings.data)
    # The ini file's `ocr_data` alone may just say where the data of marked tests is.
    only = bool(benchmarks or ini["benchmark"]) and not has_paths
    if not benchmarks and not has_paths:
        benchmarks = ini.benchmarks(settings.data)
    return settings, Scope(benchmarks, only, settings.samples, nodes)


def _given(folder: Path, read: Callable[[str], Any]) -> Given:
    values: dict[str, list[str]] = {}
    for name, key in KEYS.items():
        if (value := read(key)) is True:
            values[name] = []
        elif value not in (None, False):
            values[name] = value if isinstance(value, list) else [str(value)]
    return Given(folder, values)


def _rerun_words(config: pytest.Config) -> Iterator[str]:
    option = config.option
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        files = dict.fromkeys(arg.partition("::")[0] for arg in config.args)
        yield from (file for file in files if file != NODE)
    if option.inifilename:
        yield from ("-c", str(option.inifilename))
    if option.rootdir:
        yield f"--rootdir={option.rootdir}"
    for plugin in option.plugins:
        if not plugin.startswith("no:"):
            yield from ("-p", plugin)
    for override in option.override_ini or ():
        if not override.startswith("strict_"):  # pytest stores flags such as --strict-markers so.
            yield from ("-o", override)
    if option.ocr_limit and config.getini("ocr_limit"):  # The ini file's may lack the sample.
        yield f"--ocr-limit={option.ocr_limit}"


def _check_ini(config: pytest.Config) -> None:
    """pytest looks for its ini file near any existing path, even the value in `--ocr-json PATH`."""
    if config.args_source is pytest.Config.ArgsSource.ARGS or config.option.inifilename:
        return
    here = config.invocation_params.dir
    typed = list(map(str, config.invocation_params.args))
    for flag, value in pairwise(typed):
        if flag.startswith("--ocr-") and "=" not in flag and os.path.lexists(here / value):
            files = (folder / name for folder in (here, *here.parents) for name in _INI_FILES)
            ours = next((f for f in files if f.is_file() and b"ocr_" in f.read_bytes()), None)
            if ours not in (None, config.inipath):
                raise InputError(f"`{flag} {value}` made pytest miss {ours}. Write {flag}={value}.")


def _check_outputs(settings: Settings, config: pytest.Config) -> None:
    """Refuse now what would otherwise be lost after hours of inference."""
    taken = settings.inputs()
    if kept := config.getini("ocr_baseline"):
        taken.setdefault(absolute(config.rootpath, kept), "the ini file's baseline")
    path = settings.thresholds
    if path and path.is_file() and Thresholds.read(path, settings.home).has_a_baseline(path):
        taken.setdefault(usual_baseline(path), "the accepted baseline")
    if settings.accept:
        taken.setdefault(settings.kept_in[2], "the accepted baseline")
    if junit := config.getoption("xmlpath", None):
        junit = absolute(settings.folder, os.path.expandvars(junit))
    outputs: list[tuple[str, Kind, Path | None]] = [
        ("--ocr-json", "run file", settings.json),
        ("--ocr-report", "report", settings.report),
        ("--junitxml", "JUnit file", junit or None),
    ]
    for flag, kind, path in outputs:
        if path is not None:
            check_output(path, kind, f"{flag}={path}", taken)
            taken[path] = flag
