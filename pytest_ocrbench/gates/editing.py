"""Changes one benchmark's tables in a thresholds file, and keeps its comments and spelling."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tomlkit

Path = Sequence[str]
"""A table's keys below the benchmark."""


class Tables:
    def __init__(self, document: tomlkit.TOMLDocument, root: Path, names: Collection[str]) -> None:
        """`names` are the ids and slice values, two of which may differ in letter case alone."""
        self._document, self.root, self._names = document, root, names

    def put(self, path: Path, key: str, fields: Mapping[str, Any]) -> None:
        table = self._table(path)
        key = _spelling(table, key)
        if key in table:
            for name, value in fields.items():
                table[key][_spelling(table[key], name)] = value
        else:
            line = tomlkit.inline_table()
            line.update(fields)
            table[key] = line

    def put_list(self, path: Path, key: str, names: Sequence[str]) -> None:
        table = self._table(path)
        key = _spelling(table, key)
        if not isinstance(table.get(key), list):
            table[key] = tomlkit.array().multiline(True)
        wanted = set(names)
        for gone in [name for name in table[key] if name not in wanted]:
            table[key].remove(gone)
        present = set(table[key])
        table[key].extend([name for name in names if name not in present])

    def remove(self, path: Path) -> None:
        parent: Any = self._document
        *above, last = (*self.root, *path)
        for step in above:
            parent = parent.get(_spelling(parent, step, self._names), {})
        parent.pop(_spelling(parent, last, self._names), None)

    def _table(self, path: Path) -> Any:
        steps = [*self.root, *path]
        table: Any = self._document
        for depth, step in enumerate(steps, 1):
            name = _spelling(table, step, self._names)
            if name not in table:
                inline = isinstance(table, tomlkit.items.InlineTable)
                only_holds_tables = depth < len(steps)
                table[name] = tomlkit.inline_table() if inline else tomlkit.table(only_holds_tables)
            table = table[name]
        return table


def _spelling(table: Any, key: str, distinct: Collection[str] = ()) -> str:
    """Return the key in the file's letter case, unless that spelling names something else."""
    alike = (k for k in table if k.lower() == key.lower() and k not in distinct)
    return key if key in table else next(alike, key)
