"""A folder for each benchmark: its definition, data, scorer, prompts and official predictions."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_ocrbench.benchmarks.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.errors import blaming_the_data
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


def named_benchmarks(
    added: Mapping[str, BenchmarkDefinition] | None = None,
) -> Registry[BenchmarkDefinition]:
    built_in = {name: f"{__name__}.{home}" for name, home in _BUILT_IN.items()}
    return Registry("benchmark", built_in, added)


def open_benchmark(definition: BenchmarkDefinition, setup: Setup) -> BenchmarkData:
    """Load its data or its official predictions, and apply the options of every benchmark."""
    benchmark = definition.read_official(setup.replay, setup) if setup.replay else None
    if benchmark is None:
        with blaming_the_data(setup.name):
            benchmark = definition.load(setup)
    # Every scorer's import passes through this file, so these two are imported on demand.
    if "checks" in setup.options:
        from pytest_ocrbench.benchmarks.check_files import with_checks_file

        benchmark = with_checks_file(benchmark, setup)
    if "degrade" in setup.options:
        from pytest_ocrbench.benchmarks.degraded import with_copies

        benchmark = with_copies(benchmark, setup)
    return benchmark
