"""Makes one record of those that a document's pages gave."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from pytest_ocrbench.scoring.fields.parsing import Record
from pytest_ocrbench.scoring.fields.rows import Row
from pytest_ocrbench.scoring.fields.values import Field, Rules, Value


class Joined:
    """Objects are merged, lists follow each other, and a value comes from any page that has it."""

    def __init__(self, pages: Iterable[Record], rules: Rules) -> None:
        self._rules = rules
        self._conflicts: dict[Field, list[Any]] = {}
        self.record: Record = {}
        """Where pages disagree, it has the first one's value."""
        for page in pages:
            self._merge(self.record, page, None)

    def row(self) -> Row:
        """Nobody could tell which page to believe, so a conflict equals nothing."""
        row = Row(self.record, self._rules)
        for field, values in self._conflicts.items():
            texts = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values)
            text = " | ".join(dict.fromkeys(texts))
            row.leaves[field] = Value("conflict", text, "", text)
        return row

    def _merge(self, record: Record, page: Record, parent: Field | None) -> None:
        for key, new in page.items():
            old, field = record.get(key), self._rules.field(parent, key)
            if self._is_blank(field, old):
                record[key] = new
            elif field.is_ignored or self._is_blank(field, new):
                continue
            elif field.is_a_list or (isinstance(old, list) and isinstance(new, list)):
                record[key] = [*_as_list(old), *_as_list(new)]
            elif isinstance(old, dict) and isinstance(new, dict):
                self._merge(old, new, field)
            elif not self._are_equal(field, old, new):
                self._conflicts.setdefault(field, [old]).append(new)

    def _is_blank(self, field: Field, given: Any) -> bool:
        if isinstance(given, dict | list):
            return not given
        return self._rules.value(field, given) is None

    def _are_equal(self, field: Field, old: Any, new: Any) -> bool:
        if isinstance(old, dict | list) or isinstance(new, dict | list):
            return False
        first, second = self._rules.value(field, old), self._rules.value(field, new)
        return bool(first and second and first.equals(second))


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]
