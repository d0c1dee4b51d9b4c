"""One page, matched: the pairs of text, formulas and tables, and the scores that follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.suites.omnidocbench.e2e.bugs import Bug, Bugs
from pytest_ocrbench.suites.omnidocbench.e2e.gold import FORMULA, TABLE, blocks_of
from pytest_ocrbench.suites.omnidocbench.e2e.items import Item, answer_items, gold_items
from pytest_ocrbench.suites.omnidocbench.e2e.matching import Group, match
from pytest_ocrbench.suites.omnidocbench.e2e.pieces import pieces_of
from pytest_ocrbench.suites.omnidocbench.e2e.tables import PairedTables, pair_tables
from pytest_ocrbench.suites.omnidocbench.text import formula_as_text

Pair = tuple[str, str]
"""Gold and answer."""


@dataclass(frozen=True)
class MatchedPage:
    text: Sequence[Pair]
    formulas: Sequence[Pair]
    """Both normalised, and in the gold's order."""
    raw_formulas: Sequence[Pair]
    tables: PairedTables
    orders: tuple[Sequence[float], Sequence[float]]
    """The orders of the gold's text blocks, and the same as the answer has them."""

    def scores(self) -> dict[str, float | None]:
        tables = self.tables.scores
        return {
            "text_edit": _edit_share(self.text),
            "table_teds": fmean(one.teds for one in tables) if tables else None,
            "table_teds_structure": fmean(one.structure for one in tables) if tables else None,
            "formula_edit": _edit_share(self.formulas),
            "reading_order_edit": _edit_share([self.orders] if any(self.orders) else []),
        }


def match_page(answer: str, gold: Mapping[str, Any], bugs: Bugs) -> MatchedPage:
    blocks, pieces = blocks_of(gold, bugs), pieces_of(answer, bugs)
    tables = pair_tables(
        [block.content for block in blocks if block.category == TABLE], pieces, bugs
    )
    groups, spare = match(gold_items(blocks, bugs), answer_items(pieces, tables.cells, bugs))

    text, formulas, raw_formulas = [], [], []
    for group in sorted(groups, key=lambda group: group.gold[0].place or 0):
        pair = _joined(group.gold), _joined(group.answer)
        is_written_as_text = bool(group.answer) and group.answer[0].kind == "text"
        if not _is_formula(group):
            text.append(pair)
        elif is_written_as_text and bugs.keeps(Bug.FORMULA_AS_TEXT):
            text.append((formula_as_text(_raw(group.gold)), pair[1]))
        else:
            formulas.append(pair)
            raw_formulas.append((_raw(group.gold), _raw(group.answer)))
    if (invented := [item for item in spare if item.kind == "text"]) and not bugs.keeps(
        Bug.FREE_TEXT
    ):
        text.append(("", _joined(invented)))
    orders = _orders([group for group in groups if not _is_formula(group)])
    return MatchedPage(text, formulas, raw_formulas, tables, orders)


def _is_formula(group: Group) -> bool:
    return Counter(item.kind for item in group.gold).most_common(1)[0][0] == FORMULA


def _joined(items: Sequence[Item]) -> str:
    return "".join(item.text for item in items)


def _raw(items: Sequence[Item]) -> str:
    if len(items) < 2:
        return "".join(item.raw for item in items)
    rows = " \\\\ ".join("{" + item.raw.strip("$").strip("\n") + "}" for item in items)
    return f"\\begin{{array}}{{l}} {rows} \\end{{array}}"


def _orders(groups: Sequence[Group]) -> tuple[list[float], list[float]]:
    answered = sorted((g for g in groups if g.answer), key=lambda g: g.answer[0].place or 0)
    return (
        sorted(item.place for group in groups for item in group.gold if item.place),
        [item.place for group in answered for item in group.gold if item.place],
    )


def _edit_share(pairs: Sequence[tuple[Sequence[Any], Sequence[Any]]]) -> float | None:
    if not pairs:
        return None
    edits = sum(Levenshtein.distance(gold, answer) for gold, answer in pairs)
    return edits / max(1, sum(max(len(gold), len(answer)) for gold, answer in pairs))
