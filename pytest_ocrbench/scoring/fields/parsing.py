"""Reads a record out of an answer or a gold, and holds it to the limits of depth and size."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

Record = dict[str, Any]
Address = tuple[str, ...]

ROWS = "rows"
"""The path of a list that is the whole record."""
MOST_PATHS = 1000
_LIMITS = {
    "levels": 32,
    "values": 100_000,
    "rows in the lists of one path": 4000,
    "paths": MOST_PATHS,
    "characters in one path": 500,
}
"""For a gold. Pairing rows takes memory for each gold row times each of the answer's."""
_FENCE = "```"
_LANGUAGE = re.compile(r"\w*")


def looks_like_a_record(text: str) -> bool:
    return re.match(r"""\s*(\[\s*)?\{\s*["'}]""", _unfenced(text)) is not None


def parse_record(text: str, is_gold: bool = False) -> Record | list[Any]:
    """Nothing is mended, as the program that takes the answer won't mend it. Raises ValueError."""
    # pandas writes NaN for an empty cell, and a key that is there twice would lose a value.
    options: dict[str, Callable[..., Any]] = {"parse_constant": _refuse_constant}
    if is_gold:
        options = {"parse_constant": lambda name: None, "object_pairs_hook": _each_key_once}
    try:
        record = json.loads(_unfenced(text), **options)  # type: ignore[arg-type]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(record, dict | list):
        raise ValueError("it is a plain value")
    return record


def as_object(record: Record | list[Any]) -> Record:
    return {ROWS: record} if isinstance(record, list) else record


def _unfenced(text: str) -> str:
    """Return what is between the first fence and the last. Words around them are no fault."""
    text = text.lstrip("\ufeff")
    if text.lstrip().startswith(("{", "[")) or _FENCE not in text:
        return text
    fenced = _LANGUAGE.sub("", text.partition(_FENCE)[2], count=1)
    return fenced.rpartition(_FENCE)[0] or fenced


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def _each_key_once(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'the key "{key}" is there twice')
    return record


def past_a_limit(record: Record, times: int = 1) -> str:
    """Say which limit a record passes, if they are so many `times` as high. It stops at once."""
    rows: Counter[Address] = Counter()
    paths: set[Address] = set()
    level: list[tuple[Address, Any]] = [((), record)]
    depth = values = longest = most_rows = 0
    while level:
        depth, holders, level = depth + 1, level, []
        for address, holder in holders:
            values += len(holder)
            if isinstance(holder, list):
                rows[address] += len(holder)
                most_rows = max(most_rows, rows[address])
                inner = ((address, row) for row in holder)
            else:
                new = {(*address, key) for key in holder} - paths
                paths |= new
                longest = max([longest, *(sum(map(len, path)) for path in new)])
                inner = (((*address, key), value) for key, value in holder.items())
            sizes = depth, values, most_rows, len(paths), longest
            for size, (what, most) in zip(sizes, _LIMITS.items(), strict=True):
                if size > times * most:
                    return f"it has over {times * most:,} {what}"
            level += [pair for pair in inner if isinstance(pair[1], dict | list)]
    return ""
