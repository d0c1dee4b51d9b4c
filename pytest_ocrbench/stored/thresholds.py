"""Writes the `accepted` tables into a thresholds file, and leaves all else in it as it is.

Reads thresholds.toml and checks its form. What it names is checked in `binding`.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.files import MEGABYTE, fold, read_text
from pytest_ocrbench.paths import Places
from pytest_ocrbench.records import Part
from pytest_ocrbench.stats.aggregate import SAMPLES

TABLES = ("sample", "known", "aggregate", "by", "regression", "snapshot", "accepted")
RESERVED = ("model", "elsewhere")
_SYNTAX_HINTS = (
    ("\r", "Save it with LF or CRLF line ends."),
    ("[“”‘’]", 'Use straight quotes (") in place of curly ones.'),
    ("[\u00a0\u2007\u202f]", "Replace the no-break spaces with plain ones."),
    (r"=\s*\d+,\d", "Write decimals with a point: 0.05."),
    (r"=\s*\.\d", "Write a 0 before the point: 0.05."),
    (r"\d\s*%", 'Write a fraction in place of a percentage: 0.05. A tolerance may be "5%".'),
    (r"\b(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"\\", "Use / in sample ids, or put them in single quotes."),
    (r"^\s*\[.*\w[ :/]+\w.*\]", 'Quote a name that holds spaces or signs: [a.by.font."A B"].'),
    (r"^\s*[^\[=#]+$", "Start a line of plain text with #."),
)
_Number = Annotated[float, msgspec.Meta(gt=-1e300, lt=1e300)]
_Size = Annotated[float, msgspec.Meta(ge=0, lt=1e300)]
_Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
_Share = Annotated[str, msgspec.Meta(pattern=r"^\s*(\d{1,6}\.?\d*|\.\d+)\s*%\s*$")]
_NUMBER = _Number, "Write a plain number, such as 0.05"
_SWITCH = bool, "Write true or false, without quotes"
_NAMES = str | list[str], 'Write a list of names in quotes, such as ["a", "007"]'
_TOLERANCE = _Size | _Share, 'Write the allowed change, such as 0.01, or a share, such as "5%"'
_CAP = Annotated[float, msgspec.Meta(gt=0, le=1)], "Write a number above 0 and at most 1"
_COUNT = Annotated[int, msgspec.Meta(ge=0)], "Write a whole number"
_DISTANCE = _Fraction, "Write at least 0 and below 1, such as 0.02"
_Form = tuple[Any, str]
"""A value's type, and what to say of one that doesn't have it."""
_BOUNDS: dict[str, _Form] = {"min": _NUMBER, "max": _NUMBER}
_LINES: dict[str, dict[str, _Form]] = {
    "regression": {"tolerance": _TOLERANCE, "by": _NAMES, "strict": _SWITCH},
    "accepted": _BOUNDS | {"cap": _CAP},
}
"""The keys of a metric's line, by table. Any other table's lines have `_BOUNDS`."""
_SETTINGS: dict[str, dict[str, _Form]] = {
    "sample": {"known_failures": _NAMES, "blocking": _SWITCH},
    "snapshot": {"tolerance": _DISTANCE},
    "accepted": {"tolerance": (_Fraction | _Share, _TOLERANCE[1]), "samples": _COUNT},
}
"""A table's keys that are no metrics."""


@dataclass(frozen=True)
class Limit:
    """A metric's line."""

    origin: str
    min: float | None = None
    max: float | None = None
    cap: float | None = None
    tolerance: float | str | None = None
    """In the metric's units, or a share of the baseline's error, such as "5%"."""
    by: Sequence[str] = ()
    strict: bool = False


Lines = Mapping[Part, Mapping[str, Limit]]
"""An `accepted` table, by slice value and metric."""


@dataclass(frozen=True)
class Entry:
    """One key of one table."""

    model: str | None
    benchmark: str
    table: str
    part: tuple[str, str] | None
    """The slice and value of a `by` table."""
    key: str
    value: Any
    origin: str
    sample: str | None = None
    """The id of a `known` table."""


def table_name(path: Sequence[str]) -> str:
    return f"[{tomlkit.key(path).as_string()}]"


def share_of(tolerance: float | str | None) -> float | None:
    return float(tolerance.replace("%", "")) / 100 if isinstance(tolerance, str) else None


class Thresholds:
    def __init__(self, name: str = "thresholds.toml", text: str = "") -> None:
        self.name, self.text = name, text
        self.elsewhere: list[str] = []
        self.entries = list(self._file(self._parse()))

    @classmethod
    def read(cls, path: Path, home: Path = Path()) -> Thresholds:
        name = Places(str(home.absolute())).short(str(path))
        return cls(Path(name).as_posix(), read_text(path, 16 * MEGABYTE))

    def accepts(self, benchmark: str) -> bool:
        """Tell whether a benchmark has an `accepted` table."""
        return any(
            e.table == "accepted" and fold(e.benchmark) == fold(benchmark) for e in self.entries
        )

    def _parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except RecursionError:
            raise InputError(f"{self.name}: nested too deeply. Flatten it.") from None
        except ValueError as error:
            place = re.search(r"at line (\d+)", str(error))
            line = self.text.split("\n")[int(place[1]) - 1].strip()[:200] if place else ""
            hints = (hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line))
            shown = f"\n    {line}\n" if line else " "
            raise InputError(
                f"{self.name}: not valid TOML: {error}.{shown}{next(hints, 'Mend it there.')}"
            ) from None

    def _origin(self, path: Sequence[str]) -> str:
        return f"{self.name}, {table_name(path)}" if path else self.name

    def _table(self, value: Any, path: Sequence[str], example: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise InputError(
                f'{self._origin(path[:-1])}: "{path[-1]}" must be a table here, as in {example}.'
            )
        return value

    def _file(self, document: dict[str, Any]) -> Iterator[Entry]:
        for name, body in document.items():
            if name.lower() == "elsewhere":
                self.elsewhere = _checked(body, _NAMES, f"{self.name}: elsewhere")
            elif name.lower() == "model":
                example = '[model."NAME".BENCHMARK.aggregate]'
                for model, benchmarks in self._table(body, [name], example).items():
                    for benchmark, tables in self._table(
                        benchmarks, [name, model], example
                    ).items():
                        yield from self._benchmark(model, tables, [name, model, benchmark])
            else:
                yield from self._benchmark(None, body, [name])

    def _benchmark(self, model: str | None, body: Any, path: list[str]) -> Iterator[Entry]:
        benchmark = path[-1]
        for given, keys in self._table(body, path, "[BENCHMARK.aggregate]").items():
            table, here = given.lower(), [*path, given]
            if table not in TABLES:
                raise InputError(
                    f"{self._origin(path)}: {unknown('table', given, TABLES)} Tables are named "
                    '[BENCHMARK.aggregate] or [model."NAME".BENCHMARK.aggregate], with quotes '
                    "around any name that holds a dot."
                )
            if table == "known":
                yield from self._known_failures(model, benchmark, keys, here)
            elif table == "by":
                yield from self._by_slice(model, benchmark, table, keys, here)
            elif table == "accepted":
                yield from self._accepted(model, benchmark, keys, here)
            else:
                yield from self._keys(model, benchmark, table, None, keys, here)

    def _accepted(
        self, model: str | None, benchmark: str, body: Any, path: list[str]
    ) -> Iterator[Entry]:
        example, origin = f"[{benchmark}.accepted]", self._origin(path)
        if model is not None:
            raise InputError(f"{origin}: it holds for every model. Call it {example}.")
        lines = _folded(self._table(body, path, example), origin)
        slices = lines.pop("by", {})
        yield from self._keys(None, benchmark, "accepted", None, lines, path)
        yield from self._by_slice(None, benchmark, "accepted", slices, [*path, "by"])

    def _by_slice(
        self, model: str | None, benchmark: str, table: str, body: Any, path: list[str]
    ) -> Iterator[Entry]:
        example = f'[{benchmark}.by.SLICE."*"]'
        for name, values in self._table(body, path, example).items():
            for value, lines in self._table(values, [*path, name], example).items():
                if isinstance(lines, dict) and lines.keys() & _BOUNDS.keys():
                    raise InputError(
                        f"{self._origin([*path, name])}: name a value of the slice too, or all "
                        f"of them, as in {example}."
                    )
                place = [*path, name, value]
                yield from self._keys(model, benchmark, table, (name, value), lines, place)

    def _known_failures(
        self, model: str | None, benchmark: str, body: Any, path: list[str]
    ) -> Iterator[Entry]:
        example = f'[{benchmark}.known."ID"]'
        for sample, lines in self._table(body, path, example).items():
            if self._table(lines, [*path, sample], example).keys() & {"min", "max"}:
                raise InputError(f"{self._origin(path)}: name the sample too, as in {example}.")
            for entry in self._keys(model, benchmark, "known", None, lines, [*path, sample]):
                yield replace(entry, sample=sample.replace("\\", "/"))

    def _keys(
        self,
        model: str | None,
        benchmark: str,
        table: str,
        part: tuple[str, str] | None,
        body: Any,
        path: list[str],
    ) -> Iterator[Entry]:
        origin = self._origin(path)
        for key, value in _folded(self._table(body, path, f"[{'.'.join(path)}]"), origin).items():
            checked = _value(table, key, value, origin)
            yield Entry(model, benchmark, table, part, key, checked, origin)


def _folded(table: dict[str, Any], place: str) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in folded:
            raise InputError(f'{place}: "{key.lower()}" is given twice. Keep one.')
        folded[key.lower()] = value
    return folded


def _value(table: str, key: str, value: Any, origin: str) -> Any:
    place, settings = f"{origin}: {key}", _SETTINGS.get(table, {})
    is_no_line = table == "snapshot" or (settings and isinstance(value, bool | list))
    if key in settings or is_no_line:
        return _checked(value, _form(key, settings, origin), place)
    form = "{ tolerance = 0.01 }" if table == "regression" else "{ min = ... } or { max = ... }"
    if not isinstance(value, dict) or not value:
        raise InputError(f"{place} needs its limit in the form {key} = {form}.")
    forms = _LINES.get(table, _BOUNDS)
    return {
        name: _checked(given, _form(name, forms, place), f"{place}.{name}")
        for name, given in _folded(value, place).items()
    }


def _form(key: str, forms: Mapping[str, _Form], place: str) -> _Form:
    if key not in forms:
        raise InputError(f"{place}: {unknown('key', key, forms)}")
    return forms[key]


def _checked(value: Any, form: _Form, place: str) -> Any:
    try:
        checked = msgspec.convert(value, form[0])
    except msgspec.ValidationError:
        raise InputError(f"{place} is {value!r:.40}. {form[1]}.") from None
    return [checked] if form is _NAMES and isinstance(checked, str) else checked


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
            _put(table(), key, _toml_value(value))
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
    if lines := {key: _toml_value(value) for key, value in table.items() if key not in below}:
        document = tomlkit.document()
        document.update(lines)
        owner = "  # written by `ocrbench accept`" * (list(keys[1:]) == ["accepted"])
        yield f"{table_name(keys)}{owner}\n{tomlkit.dumps(document).rstrip()}"
    for key, value in below.items():
        yield from _table_texts([*keys, key], value)


def _toml_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    pairs = (
        f"{tomlkit.key(k).as_string()} = {tomlkit.item(_toml_value(v)).as_string()}"
        for k, v in value.items()
    )
    return tomlkit.value(f"{{ {', '.join(pairs)} }}")
