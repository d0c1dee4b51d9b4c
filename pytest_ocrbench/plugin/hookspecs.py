"""Hooks with which the root conftest.py adds models, formats, benchmarks, scorers and metrics."""

from __future__ import annotations

from typing import Any


def pytest_ocrbench_models() -> dict[str, Any]:  # type: ignore[empty-body]
    """Return functions `(image, prompt) -> str`, or classes with `predict(requests)`."""


def pytest_ocrbench_formats() -> dict[str, Any]:  # type: ignore[empty-body]
    """Return `pytest_ocrbench.Format`s for --ocr-data."""


def pytest_ocrbench_benchmarks() -> dict[str, Any]:  # type: ignore[empty-body]
    """Return what `pytest_ocrbench.text_benchmark` or `scored_benchmark` makes."""


def pytest_ocrbench_scorers() -> dict[str, Any]:  # type: ignore[empty-body]
    """Return subclasses of `pytest_ocrbench.Scorer`."""


def pytest_ocrbench_metrics() -> dict[str, Any]:  # type: ignore[empty-body]
    """Return functions `(answer, sample) -> float | None` under `@pytest_ocrbench.metric`."""
