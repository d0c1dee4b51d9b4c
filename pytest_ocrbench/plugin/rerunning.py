"""Writes the command that reruns a sample, and keeps a part from the whole run's files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pytest

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation import parsing
from pytest_ocrbench.plugin.collection import NODE
from pytest_ocrbench.stored.run_reading import read_run

_CHOOSE_A_PART = ("--ocr-limit", "--ocr-shard", "--lf", "--last-failed", "--deselect")


def command(config: pytest.Config) -> str:
    values = {key: config.getoption(f"ocr_{key}") or [] for key in parsing.RERUN_KEEPS}
    given = {key: [value] if isinstance(value, str) else value for key, value in values.items()}
    return parsing.rerun_command(_other_words(config), given)


def is_rerun(config: pytest.Config) -> bool:
    return _is_typed(config, "--ocr-sample")


class WholeRun:
    """The outputs that the ini file or `addopts` name are those of the whole run."""

    def __init__(self, config: pytest.Config, run_file: Path | None) -> None:
        self._config, self._run_file = config, run_file

    def spares(self, output: Path | None, *flags: str) -> bool:
        """Tell whether this run, being a part, must leave an output alone that was not typed."""
        if output is None or _is_typed(self._config, *flags):
            return False
        return is_rerun(self._config) or (self._is_a_part and output.is_file() and self._was_whole)

    @property
    def _is_a_part(self) -> bool:
        config = self._config
        words = list(map(str, config.invocation_params.args))
        selects = any(word.startswith(("-k", "-m")) for word in words)
        selects |= any("::" in arg for arg in config.args)
        return selects or _is_typed(config, *_CHOOSE_A_PART)

    @cached_property
    def _was_whole(self) -> bool:
        """Without an earlier run file to tell, any report may be that of a whole run."""
        if self._run_file is None or _is_typed(self._config, "--ocr-json"):
            return True
        try:
            benchmarks = read_run(self._run_file).benchmarks.values()
        except InputError:
            return False
        return bool(benchmarks) and all(len(one.results) == one.total for one in benchmarks)


def _is_typed(config: pytest.Config, *flags: str) -> bool:
    """`addopts` and PYTEST_ADDOPTS look like the command line everywhere else."""
    return any(str(word).partition("=")[0] in flags for word in config.invocation_params.args)


def _other_words(config: pytest.Config) -> Iterator[str]:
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
    if option.ocr_limit and config.getini("ocr_limit"):  # The ini file's draw may lack the sample.
        yield f"--ocr-limit={option.ocr_limit}"
    for switch in ("no-cache", "score-only", "new-images"):
        if config.getoption(f"--ocr-{switch}"):
            yield f"--ocr-{switch}"
