"""Changes a thresholds file, and keeps its comments, layout and spelling.

The changes are made to the parsed data. `rewritten` then brings the text in line with them.
"""

from __future__ import annotations

import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.gates.binding import fold
from pytest_ocrbench.gates.thresholds import Thresholds, table_name

Keys = Sequence[str]
Data = dict[str, Any]


class _NewTable(Data):
    """Gets a header of its own, unlike a limit such as { max = 0.1 }."""


class Tables:
    """The tables below `root`, which a file may spell in several ways."""

    def __init__(self, data: Data, root: Keys, names: Collection[str]) -> None:
        """`names` are the ids and slice values, two of which may differ in letter case alone."""
        self._data, self.root, self._names = data, root, names

    def put(self, path: Keys, key: str, fields: Mapping[str, Any]) -> None:
        table, key = self._place(path, key)
        line = table.setdefault(key, {})
        for name, value in fields.items():
            line[next((k for k in line if k.lower() == name), name)] = value

    def put_list(self, path: Keys, key: str, names: Sequence[str]) -> None:
        table, key = self._place(path, key)
        old = table[key] if isinstance(table.get(key), list) else []
        wanted = set(names)
        table[key] = list(dict.fromkeys([*(name for name in old if name in wanted), *names]))

    def remove(self, path: Keys) -> None:
        for table, key in list(self._find(self._data, [*self.root, *path])):
            del table[key]

    def _place(self, path: Keys, key: str) -> tuple[Data, str]:
        """Return the table that has this key, or is to get it, and the key as spelt there."""
        if found := next(self._find(self._data, [*self.root, *path, key]), None):
            return found
        return self._table([*self.root, *path]), key

    def _table(self, keys: Keys) -> Data:
        if not keys:
            return self._data
        found = next(self._find(self._data, keys), None)
        parent, key = found or (self._table(keys[:-1]), keys[-1])
        # Known failures can be thousands, so each gets a line, and not a header.
        is_line = list(keys[:-1]) == [*self.root, "known"]
        table: Data = parent.setdefault(key, {} if is_line else _NewTable())
        return table

    def _find(self, table: Data, keys: Keys) -> Iterator[tuple[Data, str]]:
        first, *rest = keys
        taken = self._names if first in self._names else ()
        others = (key for key in table if key != first and key not in taken)
        spellings = [first] if first in table else []
        spellings += [key for key in others if fold(key) == fold(first)]
        for key in spellings:
            if not rest:
                yield table, key
            elif isinstance(table[key], dict):
                yield from self._find(table[key], rest)


def rewritten(existing: Thresholds, wanted: Data) -> str:
    """Return the file's text, changed so that it reads as `wanted`."""
    try:
        document = tomlkit.parse(existing.text)
        # tomlkit gives a new table the wrong header below dotted keys, so these go at the end.
        new_tables = list(_update(document, tomllib.loads(existing.text), wanted, []))
        text = "\n\n".join([tomlkit.dumps(document).rstrip(), *new_tables]).lstrip("\n") + "\n"
        faithful = _filled(tomllib.loads(text)) == _filled(wanted)
    except (TOMLKitError, LookupError, tomllib.TOMLDecodeError):
        faithful = False
    if not faithful:
        raise InputError(
            f"{existing.name}: its layout can't be edited safely, so it is unchanged. Give each "
            "table a header of its own, such as [NAME.aggregate], in place of dotted keys."
        )
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in existing.text else text


def _update(document: Any, old: Data, new: Data, keys: Keys, inline: bool = False) -> Iterator[str]:
    """Change the table at `keys` in place, and yield the text of the tables to add."""

    def table() -> Any:
        """Look it up anew: tomlkit's view of a scattered table goes stale with each change."""
        return reduce(getitem, keys, document)

    inline = inline or isinstance(table(), tomlkit.items.InlineTable)
    for key, value in new.items():
        before = old.get(key)
        if value == before:
            continue
        if isinstance(value, _NewTable) and not inline:
            yield from _table_texts([*keys, key], value)
        elif isinstance(before, dict):
            yield from _update(document, before, value, [*keys, key], inline)
        elif isinstance(before, list):
            names, kept, had = table()[key], set(value), set(before)
            for name in (name for name in before if name not in kept):
                names.remove(name)
            names.extend([name for name in value if name not in had])
        else:
            table()[key] = _value(value, one_line=inline)
    for key in old.keys() - new.keys():
        del table()[key]


def _table_texts(keys: Keys, table: Data) -> Iterator[str]:
    below = {key: value for key, value in table.items() if isinstance(value, _NewTable)}
    if lines := {key: _value(value) for key, value in table.items() if key not in below}:
        document = tomlkit.document()
        document.update(lines)
        yield f"{table_name(keys)}\n{tomlkit.dumps(document).rstrip()}"
    for key, value in below.items():
        yield from _table_texts([*keys, key], value)


def _value(value: Any, one_line: bool = False) -> Any:
    if isinstance(value, dict):
        line = tomlkit.inline_table()
        line.update({key: _value(one, one_line=True) for key, one in value.items()})
        return line
    if isinstance(value, list):
        names = tomlkit.array().multiline(not one_line)
        names.extend(value)
        return names
    return value


def _filled(data: Any) -> Any:
    """Leave out the empty tables, which a text may or may not show."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, value in data.items() if (kept := _filled(value)) != {}}
