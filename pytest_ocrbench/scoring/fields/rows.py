"""A record as rows of leaves, and the pairing of the gold's rows with the answer's."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from pytest_ocrbench.scoring.fields.values import Field, Rules, Value

_Floats = NDArray[np.float64]

_COMPARED, _OF_THE_KEY = 64, 3
"""Two leaves are alike by what the first characters of their values share, and by their key."""
_A_CHARACTER = 2.0**-23
"""So little that those of the largest gold never outweigh one right leaf."""
_CELLS = 1 << 20


class Row:
    """A record, or an item of one of its lists. Blanks are left out, unless their place counts."""

    __slots__ = ("content", "index", "leaves", "lists")

    def __init__(self, given: Any, rules: Rules, field: Field | None = None, index: int = 0):
        """`field` is that of its list, and `index` its place there."""
        self.index = index
        self.leaves: dict[Field, Value] = {}
        self.lists: dict[Field, list[Row]] = {}
        self._add(given, rules, field)
        leaves = sorted((one.address, value[:3]) for one, value in self.leaves.items())
        lists = sorted(
            (one.address, tuple(row.content for row in _in_order(rows, one)))
            for one, rows in self.lists.items()
        )
        self.content: tuple[Any, ...] = tuple(leaves), tuple(lists)
        """The same for rows that differ only in the order of keys or rows."""

    def _add(self, given: Any, rules: Rules, field: Field | None) -> None:
        if field is None or isinstance(given, dict):
            for key, value in given.items():
                inner = rules.field(field, key)
                if not inner.is_ignored:
                    is_lone = inner.is_a_list and not isinstance(value, list)
                    self._add([value] if is_lone else value, rules, inner)
        elif isinstance(given, list):
            rows = [Row(item, rules, field, index) for index, item in enumerate(given)]
            if filled := [row for row in rows if row.leaves or row.lists]:
                self.lists[field] = rows if field.is_ordered else filled
        elif value := rules.value(field, given):
            self.leaves[field] = value


def _in_order(rows: Sequence[Row], field: Field) -> Sequence[Row]:
    """Where order is free it must not settle a tie either, so the rows are sorted."""
    return rows if field.is_ordered else sorted(rows, key=lambda row: row.content)


def pair_rows(gold: Sequence[Row], answer: Sequence[Row], field: Field) -> dict[Row, Row]:
    """Pair for the most right leaves, and then for the most similar text. The gold's are keys."""
    if field.is_ordered or not (gold and answer) or len(gold) == len(answer) == 1:
        return dict(zip(gold, answer, strict=False))
    # Equal rows can gain nothing from other partners, and most rows of a good answer are equal.
    waiting: dict[Hashable, deque[Row]] = defaultdict(deque)
    for row in _in_order(answer, field):
        waiting[row.content].append(row)
    pairs = {row: waiting[row.content].popleft() for row in gold if waiting.get(row.content)}
    gold = _in_order([row for row in gold if row not in pairs], field)
    answer = [row for rows in waiting.values() for row in rows]
    if gold and answer:
        chosen = zip(*_assign(_merits(gold, answer)), strict=True)
        pairs |= {gold[i]: answer[j] for i, j in chosen}
    return pairs


def _assign(merits: _Floats) -> tuple[Any, Any]:
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(merits, maximize=True)
    return rows, columns


def _merits(gold: Sequence[Row], answer: Sequence[Row]) -> _Floats:
    """Give each pair of rows its right leaves, plus a little for their likeness."""
    merits = np.zeros((len(gold), len(answer)))
    leaves = _shared((row.leaves for row in gold), (row.leaves for row in answer))
    for _, (rows, wanted), (columns, given) in leaves:
        step = max(1, _CELLS // len(given))
        for start in range(0, len(rows), step):
            some = slice(start, start + step)
            merits[np.ix_(rows[some], columns)] += _of_values(wanted[some], given)
    lists = _shared((row.lists for row in gold), (row.lists for row in answer))
    for field, (rows, wanted), (columns, given) in lists:
        merits[np.ix_(rows, columns)] += _of_lists(wanted, given, field)
    return merits


_Column = tuple[list[int], list[Any]]
"""The rows that fill a field, by number, and what they have there."""


def _shared(
    gold: Iterable[Mapping[Field, Any]], answer: Iterable[Mapping[Field, Any]]
) -> Iterator[tuple[Field, _Column, _Column]]:
    """Set the columns of the fields that both sides fill beside each other."""
    wanted, given = _columns(gold), _columns(answer)
    for field in sorted(wanted.keys() & given.keys(), key=lambda one: one.address):
        yield field, wanted[field], given[field]


def _columns(rows: Iterable[Mapping[Field, Any]]) -> dict[Field, _Column]:
    columns: dict[Field, _Column] = defaultdict(lambda: ([], []))
    for number, row in enumerate(rows):
        for field, member in row.items():
            numbers, members = columns[field]
            numbers.append(number)
            members.append(member)
    return columns


def _of_values(gold: Sequence[Value], answer: Sequence[Value]) -> _Floats:
    """Do for all pairs at once what `Value.equals` does for one."""
    codes: dict[Hashable, int] = {"": 0}

    def coded(parts: Iterator[Hashable]) -> NDArray[np.intp]:
        return np.array([codes.setdefault(part, len(codes)) for part in parts])

    keys = [coded((value.kind, value.key) for value in side) for side in (gold, answer)]
    wanted, given = (coded(value.spelling for value in side) for side in (gold, answer))
    spelled_alike = (wanted[:, None] == given) | (wanted[:, None] == 0) | (given == 0)
    texts = ([(one.spelling or one.key)[:_COMPARED] for one in side] for side in (gold, answer))
    alike = cdist(*texts, scorer=Levenshtein.similarity, dtype=np.uint8)
    is_right = np.equal.outer(*keys) & spelled_alike
    merits: _Floats = is_right + _A_CHARACTER * (alike + _OF_THE_KEY).astype(float)
    return merits


def _of_lists(
    gold: Sequence[Sequence[Row]], answer: Sequence[Sequence[Row]], field: Field
) -> _Floats:
    """Give each pair of lists the merit of its best pairing."""
    sides = ([row for rows in side for row in _in_order(rows, field)] for side in (gold, answer))
    inner = _merits(*sides)
    tops, lefts = ([0, *accumulate(map(len, side))] for side in (gold, answer))
    # If each row of either list had its best partner. Below two right leaves, that can be had.
    by_gold = np.add.reduceat(np.maximum.reduceat(inner, lefts[:-1], axis=1), tops[:-1])
    by_answer = np.add.reduceat(np.maximum.reduceat(inner, tops[:-1]), lefts[:-1], axis=1)
    merits: _Floats = np.minimum(by_gold, by_answer)
    for i, j in np.argwhere(merits >= (0 if field.is_ordered else 2)).tolist():
        block = inner[tops[i] : tops[i + 1], lefts[j] : lefts[j + 1]]
        merits[i, j] = block.trace() if field.is_ordered else block[_assign(block)].sum()
    return merits
