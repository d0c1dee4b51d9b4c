"""thresholds.toml: reads it, checks its form, and writes its `accepted` tables.

Whether a benchmark has the metrics and slices that it names is checked in `gates.planning`.
tomlkit only edits the text, for it reads ten times as slowly as tomllib, which checks each edit.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomlkit
from rapidfuzz.distance import OSA
from tomlkit.exceptions import TOMLKitError

from pytest_ocrbench.errors import InputError, listed, unknown
from pytest_ocrbench.files import MEGABYTE, fold, read_text
from pytest_ocrbench.paths import Places
from pytest_ocrbench.records import Part

Keys = Sequence[str]
Data = dict[str, Any]

USUAL_THRESHOLDS = "thresholds.toml"
RESERVED = ("model", "elsewhere")
_USUAL_TOLERANCE = "5%"
_KINDS = ("sample", "known", "aggregate", "by", "regression", "snapshot", "accepted")
_SUBJECTS = {"known": ("the sample", ['"ID"']), "by": ("a value of the slice", ["SLICE", '"*"'])}
"""What these kinds of table are about, and how their headers go on to say so."""
_SYNTAX_HINTS = (
    ("\r", "Save it with LF or CRLF line ends."),
    ("[“”‘’]", 'Use straight quotes (") in place of curly ones.'),
    ("[\u00a0\u2007\u202f]", "Replace the no-break spaces with plain ones."),
    (r"=\s*\d+,\d", "Write decimals with a point: 0.05."),
    (r"=\s*\.\d", "Write a 0 before the point: 0.05."),
    (r"\d\s*%", 'Write a fraction in place of a percentage: 0.05. A tolerance may be "5%".'),
    (r"\b(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"(?i)(^|[\s{,.])field:", 'Put a field\'s name in quotes: "field:total" = { min = 0.9 }.'),
    (r"\\", "Use / in sample ids, or put them in single quotes."),
    (r"^\s*\[.*\w[ :/]+\w.*\]", 'Quote a name that holds spaces or signs: [a.by.font."A B"].'),
    (r"^\s*[^\[=#]+$", "Start a line of plain text with #."),
)
_Size = Annotated[float, msgspec.Meta(ge=0, lt=1e300)]
_Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
_Share = Annotated[str, msgspec.Meta(pattern=r"^\s*(\d{1,6}\.?\d*|\.\d+)\s*%\s*$")]
_Form = tuple[Any, str]
"""A value's type, and what to say of one that doesn't have it."""
_NUMBER = Annotated[float, msgspec.Meta(gt=-1e300, lt=1e300)], "Write a plain number, such as 0.05"
_SWITCH = bool, "Write true or false, without quotes"
_NAMES = str | list[str], 'Write a list of names in quotes, such as ["a", "007"]'
_TOLERANCE = _Size | _Share, 'Write the allowed change, such as 0.01, or a share, such as "5%"'
_CAP = Annotated[float, msgspec.Meta(gt=0, le=1)], "Write a number above 0 and at most 1"
_COUNT = Annotated[int, msgspec.Meta(ge=0)], "Write a whole number"
_BOUNDS: dict[str, _Form] = {"min": _NUMBER, "max": _NUMBER}
_LINES: dict[str, dict[str, _Form]] = {
    "regression": {"tolerance": _TOLERANCE, "by": _NAMES, "strict": _SWITCH},
    "accepted": _BOUNDS | {"cap": _CAP},
}
"""The keys of a metric's line, by kind of table. Any other kind's lines have `_BOUNDS`."""
_SETTINGS: dict[str, dict[str, _Form]] = {
    "sample": {"known_failures": _NAMES, "blocking": _SWITCH},
    "snapshot": {"tolerance": (_Fraction, "Write at least 0 and below 1, such as 0.02")},
    "accepted": {"tolerance": (_Fraction | _Share, _TOLERANCE[1]), "samples": _COUNT},
}
"""A table's keys that are no metrics."""


@dataclass(frozen=True)
class Limit:
    """A metric's line."""

    origin: str = ""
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
class Table:
    model: str | None
    benchmark: str
    kind: str
    subject: tuple[str, ...]
    """A slice and its value, or a known failure's id, or nothing for the whole benchmark."""
    origin: str
    values: Data
    """A metric's is a dict of fields of a Limit. Any other is a setting."""


def usual_baseline(thresholds: Path) -> Path:
    """Name the file that `accept` writes, and that its tables are then judged against."""
    return thresholds.with_name("baseline.json")


def table_name(path: Keys) -> str:
    return f"[{tomlkit.key(path).as_string()}]"


class Thresholds:
    def __init__(self, name: str = USUAL_THRESHOLDS, text: str = "") -> None:
        self.name, self.text = name, text
        self._elsewhere: list[str] = []
        self.tables = [table for table in self._file(self._parse()) if table.values]

    @classmethod
    def read(cls, path: Path, home: Path = Path()) -> Thresholds:
        name = Places(str(home.absolute())).short(str(path))
        return cls(Path(name).as_posix(), read_text(path, 16 * MEGABYTE))

    def of(self, model: str, benchmark: str) -> list[Table]:
        """Return the tables that apply, the model's overrides last."""
        its = [table for table in self.tables if fold(table.benchmark) == fold(benchmark)]
        overrides = [t for t in its if t.model is not None and fold(t.model) == fold(model)]
        return [table for table in its if table.model is None] + overrides

    def limited_metrics(self, model: str, benchmark: str) -> frozenset[str]:
        return frozenset(key for table in self.of(model, benchmark) for key in table.values)

    def accepted_tables(self, benchmark: str) -> list[Table]:
        tables = (table for table in self.tables if table.kind == "accepted")
        return [table for table in tables if fold(table.benchmark) == fold(benchmark)]

    def accepts(self, benchmark: str) -> bool:
        return bool(self.accepted_tables(benchmark))

    def accepted_tolerance(self, benchmark: str) -> float | str:
        tables = (table.values for table in self.accepted_tables(benchmark))
        return next((one["tolerance"] for one in tables if "tolerance" in one), _USUAL_TOLERANCE)

    def has_a_baseline(self, path: Path) -> bool:
        """Tell whether the usual baseline beside `path`, its file, is for `accept` alone."""
        both_exist = path.exists() and usual_baseline(path).exists()
        return both_exist or any(table.kind == "accepted" for table in self.tables)

    def lost_overrides(self, old: str, new: str, benchmark: str) -> list[str]:
        """Name the tables in which the model `old` has an override that `new` lacks."""

        def overrides(model: str) -> dict[tuple[str, ...], str]:
            return {
                tuple(map(fold, (table.kind, *table.subject, key))): table.origin
                for table in self.of(model, benchmark)
                if table.model is not None and table.kind != "known"
                for key in table.values
            }

        kept = overrides(new)
        return list(dict.fromkeys(at for key, at in overrides(old).items() if key not in kept))

    def unused_tables(self, model: str, benchmarks: Collection[str], real: Keys) -> list[str]:
        """Name the tables that a run doesn't use, and refuse those that look like a typo.

        `real` are the names that certainly mean something else: built-in benchmarks and presets.
        """
        innocent = set(map(fold, (*real, *self._elsewhere)))
        notes = []
        for what, ran in (("benchmark", benchmarks), ("model", [model])):
            origins = {getattr(table, what): table.origin for table in self.tables}
            idle = [name for name in origins if name and fold(name) not in map(fold, ran)]
            for name in idle:
                meant = next((other for other in ran if _is_a_typo(name, other)), None)
                if meant is not None and fold(name) not in innocent:
                    raise InputError(
                        f'{origins[name]}: unknown {what} "{name}". Did you mean "{meant}"? If it '
                        f'is another {what}, put elsewhere = ["{name}"] at the top of the file.'
                    )
            if idle:
                names = listed(idle, 20)
                notes.append(f"{self.name} has tables for {what}s that did not run: {names}.")
        return notes

    def _parse(self) -> Data:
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

    def _origin(self, path: Keys) -> str:
        return f"{self.name}, {table_name(path)}" if path else self.name

    def _below(
        self, body: Any, path: Keys, depth: int, example: str
    ) -> Iterator[tuple[list[str], Data]]:
        """Yield the tables that lie `depth` names below `path`, each with its own path."""
        if not isinstance(body, dict):
            raise InputError(
                f'{self._origin(path[:-1])}: "{path[-1]}" must be a table here, as in {example}.'
            )
        if depth == 0:
            yield list(path), body
        else:
            for name, inner in body.items():
                yield from self._below(inner, [*path, name], depth - 1, example)

    def _file(self, document: Data) -> Iterator[Table]:
        example = '[BENCHMARK.aggregate] or [model."NAME".BENCHMARK.aggregate]'
        for name, body in document.items():
            if name.lower() == "elsewhere":
                self._elsewhere = _checked(body, _NAMES, f"{self.name}: elsewhere")
                continue
            is_override = name.lower() == "model"
            for path, tables in self._below(body, [name], 2 if is_override else 0, example):
                for kind, table in tables.items():
                    if kind.lower() not in _KINDS:
                        raise InputError(
                            f"{self._origin(path)}: {unknown('table', kind, _KINDS)} Tables are "
                            f"named {example}, with quotes around any name that holds a dot."
                        )
                    model = path[1] if is_override else None
                    yield from self._tables(model, path[-1], kind.lower(), table, [*path, kind])

    def _tables(
        self, model: str | None, benchmark: str, kind: str, body: Any, path: Keys
    ) -> Iterator[Table]:
        """`kind` is that of the table that `path` ends in, or that holds it."""
        what, names = _SUBJECTS.get(path[-1].lower(), ("", []))
        example = f"[{'.'.join([*path, *names])}]"
        if kind == "accepted" and model is not None:
            place = self._origin(path)
            raise InputError(f"{place}: it holds for every model. Call it [{benchmark}.accepted].")
        for inner, given in self._below(body, path, len(names), example):
            origin, subject = self._origin(inner), tuple(inner[len(path) :])
            if subject and given.keys() & _BOUNDS.keys():
                raise InputError(f"{self._origin(inner[:-1])}: name {what} too, as in {example}.")
            lines = _folded(given, origin)
            slices = lines.pop("by", None) if kind == "accepted" and not subject else None
            values = {key: _value(kind, key, value, origin) for key, value in lines.items()}
            yield Table(model, benchmark, kind, subject, origin, values)
            if slices is not None:
                yield from self._tables(model, benchmark, kind, slices, [*path, "by"])


def _is_a_typo(typed: str, meant: str) -> bool:
    a, b = (re.sub(r"[\W_]", "", fold(name)) for name in (typed, meant))
    if a != b and re.sub(r"\d", "", a) == re.sub(r"\d", "", b):
        return False  # Such as scans-2025 beside scans-2026.
    return OSA.distance(a, b) <= (0 if len(b) < 3 else 1 if len(b) < 6 else 2)


def _folded(table: Data, place: str) -> Data:
    folded: Data = {}
    for key, value in table.items():
        if key.lower() in folded:
            raise InputError(f'{place}: "{key.lower()}" is given twice. Keep one.')
        folded[key.lower()] = value
    return folded


def _value(kind: str, key: str, value: Any, origin: str) -> Any:
    place, settings = f"{origin}: {key}", _SETTINGS.get(kind, {})
    is_no_line = kind == "snapshot" or (settings and isinstance(value, bool | list))
    if key in settings or is_no_line:
        return _checked(value, _form(key, settings, origin), place)
    form = "{ tolerance = 0.01 }" if kind == "regression" else "{ min = ... } or { max = ... }"
    if not isinstance(value, dict) or not value:
        raise InputError(f"{place} needs its limit in the form {key} = {form}.")
    return {
        name: _checked(given, _form(name, _LINES.get(kind, _BOUNDS), place), f"{place}.{name}")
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


class _NewTable(Data):
    """Gets a header of its own, unlike a limit such as { max = 0.1 }."""


def with_accepted(existing: Thresholds, accepted: Mapping[str, Lines]) -> str:
    """Return the file's text with these benchmarks' tables, and all else as it is."""
    old, new = tomllib.loads(existing.text), tomllib.loads(existing.text)
    for name, lines in accepted.items():
        table = _NewTable(tolerance=existing.accepted_tolerance(name), **_written(lines[None]))
        for part in filter(None, lines):
            slices = table.setdefault("by", _NewTable())
            slices.setdefault(part[0], _NewTable())[part[1]] = _written(lines[part])
        bodies = [body for key, body in new.items() if fold(key) == fold(name)]
        places = ((body, key) for body in bodies for key in body if fold(key) == "accepted")
        body, key = next(places, None) or (new.setdefault(name, _NewTable()), "accepted")
        body[key] = table
    if _filled(new) == _filled(old):
        return existing.text
    try:
        document = tomlkit.parse(existing.text)
        # tomlkit gives a new table the wrong header below dotted keys, so these go at the end.
        new_tables = list(_update(document, old, new, []))
        text = "\n\n".join([tomlkit.dumps(document).rstrip(), *new_tables]).lstrip("\n") + "\n"
        is_faithful = _filled(tomllib.loads(text)) == _filled(new)
    except (TOMLKitError, LookupError, tomllib.TOMLDecodeError):
        is_faithful = False
    if not is_faithful:
        raise InputError(
            f"{existing.name}: its layout can't be edited safely, so it is unchanged. Give each "
            "table a header of its own, such as [NAME.aggregate], in place of dotted keys."
        )
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in existing.text else text


def _written(lines: Mapping[str, Limit]) -> Data:
    written: Data = {}
    for metric, limit in lines.items():
        values = {"min": limit.min, "max": limit.max, "cap": limit.cap}
        line = {key: value for key, value in values.items() if value is not None}
        written[metric] = limit.min if metric == "samples" else line
    return written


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
