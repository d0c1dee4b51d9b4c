"""Reads the options and ini keys. The command line wins."""

from __future__ import annotations

import os
import re
from itertools import pairwise
from pathlib import Path

import pytest

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation import settings as parsing
from pytest_ocrbench.evaluation.outputs import Kind, check_output
from pytest_ocrbench.evaluation.settings import Settings, SnapshotMode, usual_baseline
from pytest_ocrbench.plugin import is_on, rerunning
from pytest_ocrbench.plugin.collection import NODE, Scope
from pytest_ocrbench.stored.thresholds import Thresholds

_INI_FILES = ("pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def read_arguments(config: pytest.Config) -> tuple[Settings, Scope]:
    _check_ini(config)
    given = _Given(config)
    # Without an ini file, pytest may take the value of `--ocr-data PATH` for the root directory.
    home = config.rootpath if config.inipath else config.invocation_params.dir
    ini_data = parsing.data_places(given.ini_list("data"), config.rootpath)
    typed_data = parsing.data_places(given.typed_list("data"), config.invocation_params.dir)
    no_cache = config.option.ocr_no_cache or (
        config.getini("ocr_no_cache") and config.option.ocr_cache is None
    )
    accept, score_only = is_on(config, "ocr_accept"), is_on(config, "ocr_score_only")
    thresholds = given.path("thresholds") or _usual_thresholds(config)
    snapshots: SnapshotMode = "ignore" if score_only else "check"
    if config.getoption("update_new_snapshots_only", False):
        snapshots = "add"
    elif config.getoption("update_snapshots", False):
        snapshots = "update"
    if rerunning.spares(config, *rerunning.JUNIT_FLAGS):
        config.option.xmlpath = None
    settings = Settings(
        model=given.text("model") or "",
        model_options=parsing.pairs("model-option", given.both("model_option")),
        name=given.text("name"),
        label=given.text("label") or "",
        endpoints=given.typed_list("endpoint") or given.ini_list("endpoint"),
        data=ini_data | typed_data,
        options=parsing.pairs("option", given.both("option")),
        home=home,
        thresholds=thresholds or (home / "thresholds.toml" if accept else None),
        baseline=given.path("baseline"),
        json=None if rerunning.spares(config, "--ocr-json") else given.path("json"),
        report=None if rerunning.spares(config, "--ocr-report") else given.path("report"),
        cache=None if no_cache else given.path("cache") or home / ".ocrbench",
        limit=given.integer("limit", 1),
        seed=given.integer("seed", 0) or 0,
        shard=_shard(given.text("shard")),
        snapshots=snapshots,
        command=rerunning.command(config),
        folder=config.invocation_params.dir,
        keeps_its_baseline=accept or config.getoption("ocr_baseline") is None,
        accept=accept,
        score_only=score_only,
        new_images=is_on(config, "ocr_new_images"),
        is_rerun=rerunning.is_rerun(config),
    )
    if accept and (score_only or settings.limit or settings.shard or settings.is_rerun):
        raise InputError(
            "--ocr-accept needs a whole run that is judged. Leave out --ocr-score-only, "
            "--ocr-limit, --ocr-shard and --ocr-sample. Merged shards go to `ocrbench accept`."
        )
    _check_outputs(settings, config)

    has_paths = config.args_source is pytest.Config.ArgsSource.ARGS
    nodes = [arg for arg in config.args if has_paths and arg.startswith(f"{NODE}::")]
    has_paths = has_paths and len(nodes) < len(config.args)
    benchmarks = [
        *parsing.benchmark_names(given.typed_list("benchmark"), settings.data),
        *typed_data,
    ]
    # The ini file's `ocr_data` alone may just say where the data of marked tests is.
    only = bool(benchmarks or given.ini_list("benchmark")) and not has_paths
    if not benchmarks and not has_paths:
        benchmarks = [
            *parsing.benchmark_names(given.ini_list("benchmark"), settings.data),
            *ini_data,
        ]
    samples = given.typed_list("sample") or given.ini_list("sample")
    return settings, Scope(list(dict.fromkeys(benchmarks)), only, samples, nodes)


class _Given:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def typed_list(self, key: str) -> list[str]:
        return [self._filled(key, value) for value in self._config.getoption(f"ocr_{key}") or ()]

    def ini_list(self, key: str) -> list[str]:
        return list(self._config.getini(f"ocr_{key}"))

    def both(self, key: str) -> list[str]:
        return self.ini_list(key) + self.typed_list(key)

    def text(self, key: str) -> str | None:
        typed = self._config.getoption(f"ocr_{key}")
        if typed is not None:
            return self._filled(key, typed)
        return str(self._config.getini(f"ocr_{key}")) or None

    def path(self, key: str) -> Path | None:
        typed = self._config.getoption(f"ocr_{key}") is not None
        base = self._config.invocation_params.dir if typed else self._config.rootpath
        return None if (text := self.text(key)) is None else parsing.absolute(base, text)

    def integer(self, key: str, minimum: int) -> int | None:
        text = self.text(key)
        return None if text is None else parsing.whole_number(key, text, minimum)

    def _filled(self, key: str, value: str) -> str:
        """An unset variable in a CI script must not switch anything off."""
        if not value.strip():
            flag = f"--ocr-{key.replace('_', '-')}"
            raise InputError(f"{flag} is empty. Give it a value, or leave the option out.")
        return value.strip()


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


def _usual_thresholds(config: pytest.Config) -> Path | None:
    """`ocrbench accept` writes to the current folder, so a file there must not be ignored."""
    folders = dict.fromkeys([config.invocation_params.dir, config.rootpath])
    found = [path for folder in folders if os.path.lexists(path := folder / "thresholds.toml")]
    if config.inipath and len({path.resolve() for path in found}) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} exist. Choose with --ocr-thresholds.")
    return next(iter(found), None)


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise InputError(f"--ocr-shard={text}: write it as I/N with I from 1 to N, such as 1/4.")
    return int(parts[1]), int(parts[2])


def _check_outputs(settings: Settings, config: pytest.Config) -> None:
    """Refuse now what would otherwise be lost after hours of inference."""
    taken = settings.inputs()
    if kept := config.getini("ocr_baseline"):
        taken.setdefault(parsing.absolute(config.rootpath, kept), "the ini file's baseline")
    path = settings.thresholds
    if path and path.is_file() and Thresholds.read(path, settings.home).has_a_baseline(path):
        taken.setdefault(usual_baseline(path), "the accepted baseline")
    if settings.accept:
        taken.setdefault(settings.kept_in[2], "the accepted baseline")
    outputs: list[tuple[str, Kind, Path | None]] = [
        ("--ocr-json", "run file", settings.json),
        ("--ocr-report", "report", settings.report),
        ("--junitxml", "JUnit file", _junit_file(config)),
    ]
    for flag, kind, path in outputs:
        if path is not None:
            check_output(path, kind, f"{flag}={path}", taken)
            taken[path] = flag


def _junit_file(config: pytest.Config) -> Path | None:
    typed = config.getoption("xmlpath", None)
    return typed and parsing.absolute(config.invocation_params.dir, os.path.expandvars(typed))
