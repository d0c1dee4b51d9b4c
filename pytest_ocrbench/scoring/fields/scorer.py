"""The `json` scorer: which of a record's leaves are right, overall and path by path."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import BOX_FLAGS, Compared, Measured, Scorer
from pytest_ocrbench.scoring.fields import FIELD, FIELD_FLAGS, FIELDS, RECORD_METRICS
from pytest_ocrbench.scoring.fields.joining import Joined
from pytest_ocrbench.scoring.fields.leaves import Leaf, compare
from pytest_ocrbench.scoring.fields.parsing import (
    ROWS,
    Record,
    as_object,
    parse_record,
    past_a_limit,
)
from pytest_ocrbench.scoring.fields.rows import Row
from pytest_ocrbench.scoring.fields.values import Rules
from pytest_ocrbench.scoring.page_breaks import pages_of

_ROOM_FOR_ANSWERS = 2
"""An answer may be so many times as large as the largest gold."""


@dataclass(frozen=True)
class _Answer:
    whole: Record | list[Any]
    """Of the pages that could be read."""
    unread: str = ""
    """The flag that says why it, or a page of it, could not."""
    hint: str = ""


def as_gold(gold: Any) -> Record | list[Any]:
    """Read a record, or its JSON. Raises ValueError, which says what is wrong with it."""
    try:
        text = gold if isinstance(gold, str) else json.dumps(gold)
        record = parse_record(text.strip() or "{}", is_gold=True)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"the gold is no JSON record ({error}). Mend it") from None
    if why := past_a_limit(as_object(record)):
        raise ValueError(f"the gold is too large to compare: {why}. Split it")
    return record


class Fields(Scorer):
    METRICS: ClassVar[Sequence[Metric]] = RECORD_METRICS
    FLAGS = {"invalid_json": BOX_FLAGS["invalid_json"]} | FIELD_FLAGS
    COMPARES_TEXTS = False

    def __init__(
        self,
        schema: Record | str | os.PathLike[str] | None = None,
        ignore_fields: str | Iterable[str] = (),
        field_rules: str = "",
        lists: Collection[str] = (),
        normalize: str | Iterable[str] | None = None,
        equivalences: Mapping[str, str] | None = None,
    ) -> None:
        """At the paths in `lists`, a lone value or object counts as a list of one."""
        self.rules = Rules(normalize, equivalences, ignore_fields, field_rules, lists)
        if isinstance(schema, str | os.PathLike):
            from pytest_ocrbench.scoring.fields.schema import read_schema

            schema = read_schema(Path(schema))
        self._schema = schema

    def prepare(self, prediction: str, gold: Any) -> Compared:
        try:
            wanted = Row(as_object(as_gold(gold)), self.rules)
        except ValueError as error:
            raise InputError(f"{error}.") from None
        answer, given = self.read(prediction)
        leaves = compare(wanted, given, answer.unread)
        return Compared(None, None, parsed=answer, leaves=leaves)

    def between(self, old: str, new: str) -> list[Leaf] | None:
        """Line two answers' leaves up, if either has any. The old one's stand for the gold's."""
        (_, before), (answer, after) = self.read(old), self.read(new)
        leaves = compare(before, after, answer.unread)
        return [
            leaf._replace(fault="") if leaf.gold == leaf.answer else leaf  # The same conflict.
            for leaf in leaves
        ] or None

    def read(self, prediction: str) -> tuple[_Answer, Row]:
        pages, records, hints = pages_of(prediction), [], []
        for number, page in enumerate(pages, 1):
            try:
                records.append(parse_record(page))
            except ValueError as error:
                what = f"The answer to page {number}" if len(pages) > 1 else "The answer"
                hints.append(f"{what} is no JSON record: {error}.")
        objects = list(map(as_object, records))
        why = next(filter(None, (past_a_limit(one, _ROOM_FOR_ANSWERS) for one in objects)), "")
        joined = Joined([] if why else objects, self.rules)
        if why := why or past_a_limit(joined.record, _ROOM_FOR_ANSWERS):
            flag = "invalid_json" if hints else "too_large"
            return _Answer({}, flag, f"The answer was not compared: {why}."), Row({}, self.rules)
        are_lists = {type(record) for record in records} == {list}
        whole = joined.record[ROWS] if are_lists else joined.record
        return _Answer(whole, "invalid_json" * bool(hints), *hints[:1]), joined.row()

    def measure(self, compared: Compared) -> Measured:
        answer: _Answer = compared.parsed
        leaves = compared.leaves or ()
        wrong = [leaf for leaf in leaves if leaf.fault]
        is_exact, right = not (wrong or answer.unread), len(leaves) - len(wrong)
        counts, added = {}, {}
        for name, some in _by_metric(leaves).items():
            counts[name] = sum(not leaf.fault for leaf in some), len(some)
            if extra := sum(leaf.gold is None for leaf in some):
                added[name] = extra
        given, invented = sum(leaf.answer is not None for leaf in leaves), added.get(FIELDS.name, 0)
        counts["field_precision"] = right, given
        counts["not_invented"] = given - invented, given
        counts["field_recall"] = right, sum(leaf.gold is not None for leaf in leaves)
        shares = {n: a / b if b else float(is_exact) for n, (a, b) in counts.items()}

        misfit = "" if answer.unread else self._misfit(answer.whole)
        scores: dict[str, float | None] = {
            **{metric.name: shares.get(metric.name) for metric in RECORD_METRICS},
            "exact_match": float(is_exact),
            "valid_json": float(answer.unread != "invalid_json"),
            "valid_schema": None if self._schema is None else float(not (answer.unread or misfit)),
        }
        by_path: dict[str, Counter[str]] = defaultdict(Counter)
        for leaf in wrong:
            by_path[leaf.path][leaf.fault] += 1
        causes = Counter(leaf.fault for leaf in wrong)
        return Measured(
            scores=scores | shares,
            counts=counts,
            flags=list({*causes, answer.unread} - {"", "misread"}),
            hint=answer.hint or (misfit and f"The answer breaks the schema at {misfit}."),
            causes=causes,
            details=[str(leaf) for leaf in wrong if leaf.fault != answer.unread],
            added=added,
            wrong_fields={path: dict(faults) for path, faults in by_path.items()},
        )

    def _misfit(self, record: Record | list[Any]) -> str:
        if self._schema is None:
            return ""
        from pytest_ocrbench.scoring.fields.schema import misfit  # It is slow to import.

        return misfit(record, self._schema)

    @classmethod
    def draft(cls, gold: Any) -> str:
        return gold if isinstance(gold, str) else json.dumps(gold, ensure_ascii=False, indent=2)


def _by_metric(leaves: Sequence[Leaf]) -> dict[str, Sequence[Leaf]]:
    by_field = defaultdict(list)
    for leaf in leaves:
        by_field[FIELD + leaf.path].append(leaf)
    return {FIELDS.name: leaves, **by_field}
