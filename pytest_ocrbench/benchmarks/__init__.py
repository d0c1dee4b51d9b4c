"""A folder for each benchmark: its definition, data, scorer, prompts and official predictions."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_ocrbench.benchmarks.base import BenchmarkDefinition
from pytest_ocrbench.registry import Registry

_BUILT_IN = {
    "churro": "churro.benchmark:BENCHMARK",
    "sard": "sard.benchmark:BENCHMARK",
    "grounded": "grounded.benchmark:BENCHMARK",
    "fox": "fox.benchmark:BENCHMARK",
    "omnidocbench": "omnidocbench.benchmark:BENCHMARK",
    "omnidocbench-e2e": "omnidocbench.e2e.benchmark:BENCHMARK",
    "olmocr": "olmocr.benchmark:BENCHMARK",
    "demo": "demo:BENCHMARK",
    "demo-markdown": "demo:IN_MARKDOWN",
}


def suites(added: Mapping[str, BenchmarkDefinition] | None = None) -> Registry[BenchmarkDefinition]:
    built_in = {name: f"{__name__}.{home}" for name, home in _BUILT_IN.items()}
    return Registry("benchmark", built_in, added)
