"""Finds models, formats, benchmarks, scorers and metrics by name, importing each on demand."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pytest_ocrbench.errors import InputError, unknown

T = TypeVar("T")


@lru_cache(1)
def _entry_points(import_path: object) -> dict[str, dict[str, str]]:
    """Every installed package is read, so do that again only if the import path has changed."""
    from importlib.metadata import entry_points  # A model host has no use for it.

    points = entry_points()
    ours = (group for group in points.groups if group.startswith("pytest_ocrbench."))
    return {group: {one.name: one.value for one in points.select(group=group)} for group in ours}


class Registry(Mapping[str, T]):
    """Our own entries ("module:attribute"), those of an entry-point group, and those `added`.

    A plugin's name wins over ours, so that a new built-in name breaks no plugin.
    """

    def __init__(
        self, kind: str, built_in: Mapping[str, str], added: Mapping[str, T] | None = None
    ) -> None:
        self._kind = kind
        folders = filter(os.path.exists, map(os.path.abspath, sys.path))
        import_path = tuple((folder, Path(folder).stat().st_mtime_ns) for folder in folders)
        installed = _entry_points(import_path).get(f"pytest_ocrbench.{kind}s", {})
        self._entries: dict[str, Any] = {**built_in, **installed, **(added or {})}
        self._imported: dict[str, T] = {}

    def entry(self, name: str) -> str | T:
        """Return the object or its "module:attribute", without importing anything."""
        if name not in self._entries:
            raise InputError(unknown(self._kind, name, self._entries))
        found: str | T = self._entries[name]
        return found

    def __getitem__(self, name: str) -> T:
        entry = self.entry(name)
        if not isinstance(entry, str):
            return entry
        try:
            if name not in self._imported:
                self._imported[name] = pkgutil.resolve_name(entry)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f'The {self._kind} "{name}" ({entry}) can\'t be imported: {error}. '
                "Reinstall the package that provides it."
            ) from None
        return self._imported[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
