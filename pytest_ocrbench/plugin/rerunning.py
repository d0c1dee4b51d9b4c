"""Writes the command that reruns a sample, and keeps it from the files of the whole run."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from pytest_ocrbench.evaluation import settings as parsing
from pytest_ocrbench.plugin.collection import NODE

JUNIT_FLAGS = "--junitxml", "--junit-xml"


def command(config: pytest.Config) -> str:
    values = {key: config.getoption(f"ocr_{key}") or [] for key in parsing.RERUN_KEEPS}
    given = {key: [value] if isinstance(value, str) else value for key, value in values.items()}
    return parsing.rerun_command(_other_words(config), given)


def is_rerun(config: pytest.Config) -> bool:
    return is_typed(config, "--ocr-sample")


def spares(config: pytest.Config, *flags: str) -> bool:
    """Tell whether to leave an output alone. A rerun writes only those on its own command line."""
    return is_rerun(config) and not is_typed(config, *flags)


def is_typed(config: pytest.Config, *flags: str) -> bool:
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
