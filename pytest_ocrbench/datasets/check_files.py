"""Files of checks: olmOCR-Bench's JSON Lines, or the same keys as a table's columns."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets.tables import read_rows
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.scoring.checks.rules import checked_rule


@dataclass(frozen=True)
class PlacedCheck:
    rule: Mapping[str, Any]
    file: str
    """The image or PDF that it is about."""
    page: int | None
    """From 1."""
    place: str
    """Its file and line, for messages."""


def read_checks(path: Path) -> list[PlacedCheck]:
    """A check without an id is called after its line."""
    checks = list(_checks(path))
    if not checks:
        raise InputError(f"{path}: the file has no check. Put one on each line.")
    return checks


def _checks(path: Path) -> Iterator[PlacedCheck]:
    lines: dict[str, str] = {}
    for line, row in read_rows(path, lambda names: "type" in names):
        try:
            rule, file, page = {"id": line} | checked_rule(row), _file(row), _page(row)
        except ValueError as error:
            raise InputError(f"{path}, {line}: {error}") from None
        if lines.setdefault(rule["id"], line) != line:
            raise InputError(
                f'{path}, {line}: duplicate id "{rule["id"]}", as in {lines[rule["id"]]}. '
                "Rename one."
            )
        yield PlacedCheck(rule, file, page, f"{path}, {line}")


def _file(row: Mapping[str, Any]) -> str:
    names = {str(row[key]).strip() for key in ("image", "pdf") if row.get(key) not in (None, "")}
    if len(names) != 1:
        raise ValueError('a check names its page in either "image" or "pdf". Give one of them.')
    return posixpath.normpath(names.pop().replace("\\", "/"))


def _page(row: Mapping[str, Any]) -> int | None:
    if row.get("page") in (None, ""):
        return None
    digits = str(row["page"]).strip().removesuffix(".0")
    if not (digits.isdecimal() and len(digits) < 7 and int(digits) > 0):
        raise ValueError(f'"page" is {row["page"]!r:.40}. Write a whole number, from 1.')
    return int(digits)
