"""Gathers what conftest.py files add through the hooks."""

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
