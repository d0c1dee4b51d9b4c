"""Lines an answer's leaves up with the gold's, and names the fault of each that is wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_ocrbench.errors import misread, quoted
from pytest_ocrbench.scoring.fields.rows import Row, pair_rows
from pytest_ocrbench.scoring.fields.values import Field, Value

_LOOP = 8
"""So many equal rows too many are a loop."""


class Leaf(NamedTuple):
    path: str
    place: str
    """Such as items[2].price, by the gold's rows from 0. The rows that it lacks are +1, +2, ..."""
    gold: Value | None
    answer: Value | None
    fault: str
    """Empty for a right one."""

    @property
    def texts(self) -> tuple[str, str]:
        return self.gold.text if self.gold else "", self.answer.text if self.answer else ""

    def __str__(self) -> str:
        gold, answer = self.texts
        if self.gold and self.answer:
            words = misread(gold, answer)
        else:
            words = f"{quoted(gold)} is missing" if self.gold else f"{quoted(answer)} was added"
        says_more = self.fault not in ("misread", "missing", "invented")
        return f"{self.place}: {words}" + f" ({self.fault.replace('_', ' ')})" * says_more


def compare(gold: Row, answer: Row, unread: str = "") -> list[Leaf]:
    """List the leaves that either fills. `unread` says why the answer, or a page of it, is lost."""
    leaves = list(_leaves(gold, answer, "", 0))
    if unread:
        leaves = [one if one.answer else one._replace(fault=unread) for one in leaves]
    return _with_misplaced(leaves)


def _leaves(
    gold: Row | None, answer: Row | None, start: str, depth: int, extra: str = "invented"
) -> Iterator[Leaf]:
    """`start` is the rows' place, which has `depth` keys of their addresses."""

    def place(field: Field) -> str:
        return ".".join([start] * bool(start) + list(field.address[depth:]))

    wanted, given = (row.leaves if row else {} for row in (gold, answer))
    for field in wanted | given:
        right, read = wanted.get(field), given.get(field)
        yield Leaf(field.path, place(field), right, read, _fault(right, read, extra))
    in_gold, in_answer = (row.lists if row else {} for row in (gold, answer))
    for field in in_gold | in_answer:
        rows, others = in_gold.get(field, []), in_answer.get(field, [])
        pairs, home, below = pair_rows(rows, others, field), place(field), len(field.address)
        for row in rows:
            yield from _leaves(row, pairs.get(row), f"{home}[{row.index}]", below)
        paired = set(pairs.values())
        left = [row for row in others if row not in paired]
        times = Counter(row.content for row in left)
        for number, row in enumerate(left, 1):
            fault = "loop" if times[row.content] >= _LOOP else extra
            yield from _leaves(None, row, f"{home}[+{number}]", below, fault)


def _fault(gold: Value | None, answer: Value | None, extra: str) -> str:
    if answer is None:
        return "missing"
    if answer.kind == "conflict":
        return "conflict"
    if gold is None:
        return extra
    return "" if gold.equals(answer) else "misread"


def _with_misplaced(leaves: Sequence[Leaf]) -> list[Leaf]:
    """Only a value that the gold has in one place shows where it came from. A 1 may be anyone's."""
    golds = [(n, one.gold) for n, one in enumerate(leaves) if one.gold]
    times = Counter(value.key for _, value in golds)
    homes = {v.key: n for n, v in golds if times[v.key] == 1 and v.kind != "boolean"}
    named = list(leaves)
    for number, leaf in enumerate(leaves):
        if leaf.answer is None or leaf.fault not in ("misread", "invented"):
            continue
        home = leaves[at := homes.get(leaf.answer.key, number)]
        is_a_copy = leaf.fault == "invented" and not home.fault
        if at != number and not is_a_copy:
            fault = "wrong_row" if home.path == leaf.path else "wrong_field"
            named[number] = leaf._replace(fault=fault)
            if home.fault == "missing":
                named[at] = home._replace(fault=fault)
    return named
