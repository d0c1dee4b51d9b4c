"""Benchmarks whose gold is a JSON record: their fields, their prompt and their options."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pytest_ocrbench.errors import InputError, listed, unknown
from pytest_ocrbench.files import fold
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.fields import RECORD_METRICS, VALID_SCHEMA, field_metrics
from pytest_ocrbench.scoring.fields.parsing import MOST_PATHS, ROWS, Record, as_object
from pytest_ocrbench.scoring.fields.scorer import Fields, as_gold
from pytest_ocrbench.scoring.fields.values import Field, covers

_ASK = "Extract the fields of this document as JSON"
_HOW = (
    "Copy each value as it is written. Use null for a field that the image doesn't show, and "
    "give a list an item for each row. Answer with the JSON only."
)
_KINDS = {bool: "true or false", int: "number", float: "number"}


def record_prompt(schema: Record | None) -> str:
    """Ask for a record where no gold shows its keys."""
    if schema is None:
        return f"{_ASK}. {_HOW}"
    written = json.dumps(schema, ensure_ascii=False)
    return f"{_ASK} that follows this JSON Schema:\n{written}\n{_HOW}"


class Extraction:
    """What a set of records calls for. `golds` are by id, and `context` is the scorer's."""

    def __init__(self, golds: Mapping[str, Any], context: Mapping[str, Any], name: str) -> None:
        self.golds = {one: _record(gold, f"{name}/{one}") for one, gold in golds.items()}
        self._name, self._schema = name, context.get("schema")
        self._rules = Fields(**context).rules
        self._found: dict[Field, set[type]] = defaultdict(set)
        """The types that the golds have at each address, apart from blanks."""
        self._values: dict[Field, set[str]] = defaultdict(set)
        """The kinds of its leaves."""
        for gold in self.golds.values():
            self._survey(as_object(gold), None)

    def _survey(self, record: Record, parent: Field | None) -> None:
        for key, member in record.items():
            if (field := self._rules.field(parent, key)).is_ignored:
                continue
            self._found[field] |= {type(member)} if member not in (None, "") else set()
            for item in _items(member):
                if isinstance(item, dict):
                    self._survey(item, field)
                elif self._rules.value(field, item):
                    self._values[field].add(_KINDS.get(type(item), "string"))
        if len(self._found) > MOST_PATHS:
            raise InputError(
                f"{self._name}: the gold has over {MOST_PATHS:,} paths. Where keys are data, make "
                "them values in a list of rows, or leave them out with --ocr-option=ignore_fields."
            )

    @property
    def metrics(self) -> list[Metric]:
        """A field has one if any gold fills it."""
        spellings: dict[str, str] = {}
        for path in sorted(field.path for field in self._values):
            if (first := spellings.setdefault(fold(path), path)) != path:
                raise InputError(
                    f'{self._name}: the gold has both "{first}" and "{path}", which thresholds '
                    "can't tell apart. Spell them alike, or rename one."
                )
        if not spellings:
            raise InputError(f"{self._name}: no gold has a field that is scored. Fill some in.")
        common = [m for m in RECORD_METRICS if m is not VALID_SCHEMA or self._schema is not None]
        return [*common, *field_metrics(spellings.values())]

    @property
    def lists(self) -> list[str]:
        """The paths where only some golds have a list, as Donut's have none for a single row."""
        return sorted(f.path for f, types in self._found.items() if {list} < types)

    @property
    def prompt(self) -> str:
        if self._schema is not None:
            return record_prompt(self._schema)
        whole = self._outline(())
        are_lists = all(isinstance(gold, list) for gold in self.golds.values() if gold)
        outline = json.dumps(whole[ROWS] if are_lists else whole, ensure_ascii=False)
        return f"{_ASK} of this form:\n{outline}\n{_HOW}"

    def _outline(self, parent: Sequence[str]) -> Record:
        """It has no value of any gold. The keys are sorted, so that no one page changes it."""
        outline = {}
        for field in (one for one in self._found if one.address[:-1] == parent):
            kind, *others = self._values.get(field) or ["string"]
            item = self._outline(field.address) or ("string" if others else kind)
            outline[field.address[-1]] = [item] if list in self._found[field] else item
        return dict(sorted(outline.items()))

    def check_paths(self, options: Options) -> Iterator[str]:
        """Refuse a rule for no field. One that is ignored may be the answers' alone: say so."""
        paths = {field.path for field in self._rules.fields.values()}

        def lacking(names: Iterable[str]) -> list[str]:
            return [name for name in names if not any(covers(name, path) for path in paths)]

        if strange := lacking(named for named, _ in self._rules.rules):
            raise options.refuse("field_rules", unknown("path", strange[0], paths))
        if idle := lacking(self._rules.ignored):
            yield f"ignore_fields names paths that no gold has: {listed(idle)}."


def _items(member: Any) -> Iterator[Any]:
    if isinstance(member, list):
        for item in member:
            yield from _items(item)
    else:
        yield member


def _record(gold: Any, place: str) -> Record | list[Any]:
    try:
        return as_gold(gold)
    except ValueError as error:
        raise InputError(f"{place}: {error}, or give --ocr-option=scorer=text.") from None
