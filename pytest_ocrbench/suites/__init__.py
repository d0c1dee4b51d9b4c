"""A folder for each benchmark: its definition, data, scorer, prompts and official predictions."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_ocrbench.registry import Registry
from pytest_ocrbench.suites.base import BenchmarkDefinition

_BUILT_IN = ("demo", "churro", "sard", "grounded", "fox", "omnidocbench")


def suites(added: Mapping[str, BenchmarkDefinition] | None = None) -> Registry[BenchmarkDefinition]:
    return Registry(
        "benchmark", {name: f"{__name__}.{name}.benchmark:BENCHMARK" for name in _BUILT_IN}, added
    )
