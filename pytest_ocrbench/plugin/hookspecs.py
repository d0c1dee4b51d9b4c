"""Hooks with which the root conftest.py adds models, formats, benchmarks, scorers and metrics.

Gathers what conftest.py files add through the hooks.
"""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import pytest

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.settings import Extensions


def extensions(config: pytest.Config) -> Extensions:
    return Extensions(**{kind.name: _added(config, kind.name) for kind in fields(Extensions)})


def _added(config: pytest.Config, kind: str) -> dict[str, Any]:
    hook = f"pytest_ocrbench_{kind}"
    added: dict[str, Any] = {}
    for some in getattr(config.hook, hook)():
        if not hasattr(some, "items"):
            raise InputError(f'{hook} must return a dict, as in {{"name": ...}}, not {some!r:.80}.')
        added.update(some)
    return added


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
