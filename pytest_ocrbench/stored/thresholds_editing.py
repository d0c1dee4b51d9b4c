"""Writes the `accepted` tables into a thresholds file, and leaves all else in it as it is."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import fold
from pytest_ocrbench.stats.aggregate import SAMPLES
from pytest_ocrbench.stored.thresholds import Limit, Lines, Thresholds, table_name

Keys = Sequence[str]
Data = dict[str, Any]


class _NewTable(Data):
    """Gets a header of its own, unlike a limit such as { max = 0.1 }."""


def with_accepted(
    existing: Thresholds, accepted: Mapping[str, Lines], tolerances: Mapping[str, float | str]
) -> str:
    """Return the file's text with these benchmarks' tables."""
    data = tomllib.loads(existing.text)
    for name, lines in accepted.items():
        table = _NewTable(tolerance=tolerances[name])
        table |= _written(lines[None])
        for part, some in lines.items():
            if part is not None:
                slices = table.setdefault("by", _NewTable())
                slices.setdefault(part[0], _NewTable())[part[1]] = _written(some)
        bodies = [body for key, body in data.items() if fold(key) == fold(name)]
        places = ((body, key) for body in bodies for key in body if fold(key) == "accepted")
        body, key = next(places, None) or (data.setdefault(name, _NewTable()), "accepted")
        body[key] = table
    is_the_same = _filled(data) == _filled(tomllib.loads(existing.text))
    return existing.text if is_the_same else _rewritten(existing, data)


def _written(lines: Mapping[str, Limit]) -> Data:
    written: Data = {}
    for metric, limit in lines.items():
        values = {"min": limit.min, "max": limit.max, "cap": limit.cap}
        line = {key: value for key, value in values.items() if value is not None}
        written[metric] = limit.min if metric == SAMPLES.name else line
    return written


def _rewritten(existing: Thresholds, wanted: Data) -> str:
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
        if isinstance(before, dict) and isinstance(value, dict):
            yield from _update(document, before, value, [*keys, key], inline)
        elif isinstance(value, _NewTable) and not inline:
            yield from _table_texts([*keys, key], value)
        else:
            _put(table(), key, _value(value))
    for key in old.keys() - new.keys():
        if isinstance(table()[key], tomlkit.items.Table):  # The next table's comments are in it.
            yield from _update(document, old[key], {}, [*keys, key])
        else:
            del table()[key]


def _put(table: Any, key: str, value: Any) -> None:
    """Add a line before the comments at a table's end, which are about the next table."""
    body = table.value.body if isinstance(table, tomlkit.items.Table) else []
    comments = []
    while body and body[-1][0] is None:
        comments.append(body.pop())
    table[key] = value
    body.extend(reversed(comments))


def _filled(data: Any) -> Any:
    """Leave out the empty tables, which a text may or may not show."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, value in data.items() if (kept := _filled(value)) != {}}


def _table_texts(keys: Keys, table: Data) -> Iterator[str]:
    below = {key: value for key, value in table.items() if isinstance(value, _NewTable)}
    if lines := {key: _value(value) for key, value in table.items() if key not in below}:
        document = tomlkit.document()
        document.update(lines)
        owner = "  # written by `ocrbench accept`" * (list(keys[1:]) == ["accepted"])
        yield f"{table_name(keys)}{owner}\n{tomlkit.dumps(document).rstrip()}"
    for key, value in below.items():
        yield from _table_texts([*keys, key], value)


def _value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    pairs = (
        f"{tomlkit.key(k).as_string()} = {tomlkit.item(_value(v)).as_string()}"
        for k, v in value.items()
    )
    return tomlkit.value(f"{{ {', '.join(pairs)} }}")
