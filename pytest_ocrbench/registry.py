"""Finds models, formats, benchmarks, scorers and metrics by name, importing each on demand."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from pytest_ocrbench.errors import InputError, unknown

T = TypeVar("T")


class Registry(Mapping[str, T], Generic[T]):
    """Our own entries ("module:attribute"), those of an entry-point group, and those `added`.

    A plugin's name wins over ours, so that a new built-in name breaks no plugin.
    """

    def __init__(
        self,
        kind: str,
        built_in: Mapping[str, str],
        added: Mapping[str, T] | None = None,
    ) -> None:
        self._kind = kind
        installed = entry_points(group=f"pytest_ocrbench.{kind}s")
        outside: dict[str, Any] = {**{e.name: e.value for e in installed}, **(added or {})}
        self._entries: dict[str, Any] = {**built_in, **outside}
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
