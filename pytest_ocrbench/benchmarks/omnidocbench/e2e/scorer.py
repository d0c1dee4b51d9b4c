"""The scores of a whole page, from its pairs of text, formulas and tables, and their causes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.benchmarks.omnidocbench.e2e import matching, pieces
from pytest_ocrbench.benchmarks.omnidocbench.e2e.matching import Group, Item
from pytest_ocrbench.benchmarks.omnidocbench.e2e.tables import as_scored, pair_tables, similarity
from pytest_ocrbench.benchmarks.omnidocbench.scorer import formula_as_text, readable
from pytest_ocrbench.diagnosis.causes import diagnose
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import PART_FLAGS, Compared, Measured, Scorer
from pytest_ocrbench.scoring.edits import char_edits
from pytest_ocrbench.scoring.formulas import (
    FormulaPair,
    formula_faults,
    formula_name,
    formulas_in,
    tokens_of,
)
from pytest_ocrbench.scoring.loops import runs_away
from pytest_ocrbench.scoring.markdown.parser import MOST_PARSED, parse
from pytest_ocrbench.scoring.markdown.scorer import table_faults
from pytest_ocrbench.scoring.tables.differences import TablePair

Pair = tuple[str, str]
"""Gold and answer."""

LONGEST = 300_000
"""Characters of an answer. The rest is not read."""

TEXT_EDIT = Metric("text_edit", False, "text: edits over the longer lengths; mean of the pages")
_part = partial(Metric, partial=True)
TEDS = _part("table_teds", True, "TEDS of the gold's tables; mean of the pages")
CDM = _part("formula_cdm", True, "a close variant of CDM; mean of the pages")
_FORMULA_EDIT = "formula_edit"


class MatchedPage(NamedTuple):
    tables: Sequence[Pair]
    orders: tuple[Sequence[float], Sequence[float]]
    """The orders of the gold's text blocks, and the same as the answer has them."""
    groups: Sequence[tuple[Group, Pair, str]]
    """All that was matched, in the gold's order, with its normalised pair and its score's name."""

    @property
    def text(self) -> list[Pair]:
        return [pair for _, pair, score in self.groups if score == TEXT_EDIT.name]

    @property
    def formulas(self) -> list[Pair]:
        return [pair for _, pair, score in self.groups if score == _FORMULA_EDIT]

    @property
    def raw_formulas(self) -> list[Pair]:
        groups = (group for group, _, score in self.groups if score == _FORMULA_EDIT)
        return [(_raw(group.gold), _raw(group.answer)) for group in groups]

    def scores(self) -> dict[str, float | None]:
        tables = [similarity(*pair) for pair in self.tables]
        return {
            "text_edit": _edit_share(self.text),
            "table_teds": fmean(one.teds for one in tables) if tables else None,
            "table_teds_structure": fmean(one.teds_structure for one in tables) if tables else None,
            "formula_edit": _edit_share(self.formulas),
            "reading_order_edit": _edit_share([self.orders] if any(self.orders) else []),
        }


class WholePage(Scorer):
    METRICS = (
        TEXT_EDIT,
        TEDS,
        _part("table_teds_structure", True, "TEDS without the cells' text"),
        _part("formula_edit", False, "formulas: edits over the longer lengths"),
        CDM,
        _part("reading_order_edit", False, "edits of the text blocks' order"),
    )
    FLAGS = {flag: PART_FLAGS[flag] for flag in ("table", "formula")}  # noqa: RUF012

    def __init__(self, cdm: bool = False) -> None:
        self._cdm = cdm

    def prepare(self, prediction: str, gold: Mapping[str, Any]) -> Compared:
        page = match_page(prediction[:LONGEST], gold)
        texts = (" ".join(filter(None, (pair[side] for pair in page.text))) for side in (0, 1))
        tables = [TablePair(*map(as_scored, pair)) for pair in page.tables]
        return Compared(next(texts), next(texts), parsed=(page, prediction, gold), tables=tables)

    def measure(self, compared: Compared) -> Measured:
        page, answer, gold = compared.parsed
        scores, hints = page.scores(), []
        if len(answer) > LONGEST:
            hints.append(f"Only the first {LONGEST:,} characters of the answer were read.")
        if self._cdm:
            scores[CDM.name], failures = _cdm(page)
            hints += failures

        # Each part's loss counts as the edits of the text that would lose as much.
        length = max(len(compared.gold or ""), len(compared.answer or ""), 100)
        losses = {
            "table": 1 - (1.0 if scores[TEDS.name] is None else scores[TEDS.name]),
            "formula": scores["formula_edit"] or 0,
            "reading_order": (scores["reading_order_edit"] or 0) * _is_reordered(page),
        }
        causes = {kind: max(1, round(length * loss)) for kind, loss in losses.items() if loss > 0}
        flags = list(causes)
        # Blocks are compared one by one, so text in a neighbour's block is wrong twice.
        edits = sum(char_edits(*pair) for pair in page.text)
        causes["paragraphs"] = edits - char_edits(compared.gold or "", compared.answer or "")
        is_blank = not answer.strip() and any(value is not None for value in scores.values())
        return Measured(
            scores,
            flags=[*flags, *["empty"] * is_blank, *["loop"] * _loops(answer, gold)],
            hint=" ".join(hints),
            causes=+Counter(causes),
            details=[*table_faults(compared.tables), *formula_faults(_formulas(page, gold))],
        )

    def for_a_reader(self, compared: Compared) -> Compared:
        page, _, gold = compared.parsed
        blocks = [
            readable(pair, (_raw_text(group.gold), _raw_text(group.answer)))
            for group, pair, score in page.groups
            if score == TEXT_EDIT.name
        ]
        wanted, given = ("\n".join(block[side] for block in blocks) for side in (0, 1))
        return replace(compared, gold=wanted, answer=given, formulas=_formulas(page, gold))

    @classmethod
    def draft(cls, gold: Any) -> str:
        body = (b for b in pieces.blocks_of(gold) if b.order or b.category not in pieces.FURNITURE)
        return "\n\n".join(block.content for block in body)


def match_page(answer: str, gold: Mapping[str, Any]) -> MatchedPage:
    blocks, found = pieces.blocks_of(gold, repeats_parts=True), pieces.pieces_of(answer)
    tables, cells = pair_tables([b.content for b in blocks if b.category == pieces.TABLE], found)
    groups = matching.match(matching.gold_items(blocks), matching.answer_items(found, cells))

    matched = []
    for group in sorted(groups, key=lambda group: group.gold[0].place or 0):
        pair = _joined(group.gold), _joined(group.answer)
        if not _is_formula(group):
            matched.append((group, pair, TEXT_EDIT.name))
        elif group.answer and group.answer[0].kind == "text":  # It is then scored as text.
            matched.append((group, (formula_as_text(_raw(group.gold)), pair[1]), TEXT_EDIT.name))
        else:
            matched.append((group, pair, _FORMULA_EDIT))
    orders = _orders([group for group in groups if not _is_formula(group)])
    return MatchedPage(tables, orders, matched)


def _is_formula(group: Group) -> bool:
    return Counter(item.kind for item in group.gold).most_common(1)[0][0] == pieces.FORMULA


def _joined(items: Sequence[Item]) -> str:
    return "".join(item.text for item in items)


def _raw_text(items: Sequence[Item]) -> str:
    return " ".join(item.raw for item in items)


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


def _loops(answer: str, gold: Mapping[str, Any]) -> bool:
    """Look at the whole answer, since the pairs leave out whatever matches no gold."""
    page = "\n\n".join(block.content for block in pieces.blocks_of(gold))
    if runs_away(answer, page):
        return True
    parsed = (parse(side[:MOST_PARSED]) for side in (page, answer))
    wanted, given = (" ".join(one.text(one.unrepeated_tables).split()) for one in parsed)
    return "loop" in diagnose(wanted, given, truncated=False).flags


def _is_reordered(page: MatchedPage) -> bool:
    """A missing block costs reading order too, but its cause is the omission."""
    return list(page.orders[1]) != sorted(page.orders[1])


def _formulas(page: MatchedPage, gold: Mapping[str, Any]) -> list[FormulaPair]:
    """List each of the gold's, also those that the toolkit scores as text."""
    blocks = pieces.blocks_of(gold)
    captions = {b.order: b.content for b in blocks if b.category == "equation_caption"}
    lengths: Counter[str] = Counter()
    for _, pair, score in page.groups:
        lengths[score] += max(map(len, pair))
    found: list[FormulaPair] = []
    for group, pair, score in (one for one in page.groups if _is_formula(one[0])):
        wanted, given = _raw(group.gold), _raw(group.answer)
        caption = captions.get(int(group.gold[-1].place or 0) + 1, "")
        beside = "".join(line.after for line in formulas_in(wanted)) + caption
        name, cost = formula_name(len(found) + 1, beside), char_edits(*pair) / (lengths[score] or 1)
        found.append(FormulaPair(name, tokens_of(wanted), tokens_of(given), cost, score))
    return found


def _cdm(page: MatchedPage) -> tuple[float | None, list[str]]:
    from pytest_ocrbench.benchmarks.omnidocbench.cdm import cdm

    def bare(latex: str) -> str:
        return re.sub(r"(\\\\)|\\[\[\]]", lambda found: found[1] or "", latex)

    found = [
        cdm(bare(gold), bare(answer)) if answer else (0.0, "") for gold, answer in page.raw_formulas
    ]
    failures = [f"Formula {n}: {why.rstrip('.')}." for n, (_, why) in enumerate(found, 1) if why]
    return fmean(score for score, _ in found) if found else None, failures[:3]
