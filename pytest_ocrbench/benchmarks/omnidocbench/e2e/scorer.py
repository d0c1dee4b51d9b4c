"""The scores of a page, what its pairs say about the causes, and which bugs moved them.

One page, matched: the pairs of text, formulas and tables, and the scores that follow.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.benchmarks.omnidocbench.e2e.matching import (
    Group,
    Item,
    answer_items,
    gold_items,
    match,
)
from pytest_ocrbench.benchmarks.omnidocbench.e2e.pieces import (
    FORMULA,
    FURNITURE,
    TABLE,
    Bug,
    Bugs,
    blocks_of,
    pieces_of,
)
from pytest_ocrbench.benchmarks.omnidocbench.e2e.tables import PairedTables, pair_tables
from pytest_ocrbench.benchmarks.omnidocbench.scorer import formula_as_text
from pytest_ocrbench.diagnosis.causes import diagnose
from pytest_ocrbench.errors import misread, quoted
from pytest_ocrbench.records import EPSILON, Metric
from pytest_ocrbench.scoring.base import PART_FLAGS, Compared, Measured, Scorer
from pytest_ocrbench.scoring.loops import runs_away
from pytest_ocrbench.scoring.markdown.parser import MOST_PARSED, parse
from pytest_ocrbench.scoring.markdown.scorer import table_faults
from pytest_ocrbench.scoring.tables.differences import TablePair
from pytest_ocrbench.scoring.tables.grid import Table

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


LONGEST = 300_000
"""Characters of an answer. The rest is not read."""

TEXT_EDIT = Metric("text_edit", False, "text: edits over the longer lengths; mean of the pages")
_part = partial(Metric, partial=True)
TEDS = _part("table_teds", True, "TEDS of the gold's tables; mean of the pages")
CDM = Metric("formula_cdm", True, "a close variant of CDM; mean of the pages", partial=True)


class WholePage(Scorer):
    METRICS = (
        TEXT_EDIT,
        TEDS,
        Metric("table_teds_structure", True, "TEDS without the cells' text", partial=True),
        _part("formula_edit", False, "formulas: edits over the longer lengths"),
        CDM,
        _part("reading_order_edit", False, "edits of the text blocks' order"),
    )
    FLAGS = {flag: PART_FLAGS[flag] for flag in ("table", "formula")}  # noqa: RUF012

    def __init__(self, cdm: bool = False) -> None:
        self._cdm = cdm

    def prepare(self, prediction: str, gold: Mapping[str, Any]) -> Compared:
        bugs = Bugs()
        page = match_page(prediction[:LONGEST], gold, bugs)
        texts = (" ".join(filter(None, (pair[side] for pair in page.text))) for side in (0, 1))
        tables = [TablePair(_table(wanted), _table(given)) for wanted, given in page.tables.pairs]
        parsed = page, prediction, gold, bugs.met
        return Compared(next(texts), next(texts), parsed=parsed, tables=tables)

    def measure(self, compared: Compared) -> Measured:
        page, answer, gold, met = compared.parsed
        scores = page.scores()
        hints = list(_bugs_at_work(answer[:LONGEST], gold, met, scores))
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
        is_blank = not answer.strip() and any(value is not None for value in scores.values())
        return Measured(
            scores,
            flags=[*causes, *["empty"] * is_blank, *["loop"] * _loops(answer, gold)],
            hint=" ".join(hints),
            causes=causes,
            details=[*table_faults(compared.tables), *_formula_faults(page)],
        )

    @classmethod
    def draft(cls, gold: Any) -> str:
        blocks = blocks_of(gold, Bugs(Bug.CHAINS))
        return "\n\n".join(b.content for b in blocks if b.order or b.category not in FURNITURE)


def _table(html: str) -> Table | None:
    return next(iter(parse(html[:MOST_PARSED]).tables.values()), None)


def _loops(answer: str, gold: Mapping[str, Any]) -> bool:
    """Look at the whole answer, since the pairs leave out whatever matches no gold."""
    page = "\n\n".join(block.content for block in blocks_of(gold, Bugs(Bug.CHAINS)))
    if runs_away(answer, page):
        return True
    parsed = (parse(side[:MOST_PARSED]) for side in (page, answer))
    wanted, given = (" ".join(one.text(one.unrepeated_tables).split()) for one in parsed)
    return "loop" in diagnose(wanted, given, truncated=False).flags


def _is_reordered(page: MatchedPage) -> bool:
    """A missing block costs reading order too, but its cause is the omission."""
    return list(page.orders[1]) != sorted(page.orders[1])


def _formula_faults(page: MatchedPage) -> Iterator[str]:
    for number, (gold, answer) in enumerate(page.formulas, 1):
        if not answer:
            yield f"formula {number}: {quoted(gold)} is missing"
        elif gold != answer:
            yield f"formula {number}: {misread(gold, answer)}"


def _cdm(page: MatchedPage) -> tuple[float | None, list[str]]:
    from pytest_ocrbench.benchmarks.omnidocbench.cdm import cdm

    def bare(latex: str) -> str:
        return re.sub(r"(\\\\)|\\[\[\]]", lambda found: found[1] or "", latex)

    found = [
        cdm(bare(gold), bare(answer)) if answer else (0.0, "") for gold, answer in page.raw_formulas
    ]
    failures = [f"Formula {n}: {why.rstrip('.')}." for n, (_, why) in enumerate(found, 1) if why]
    return fmean(score for score, _ in found) if found else None, failures[:3]


def _bugs_at_work(
    answer: str, gold: Mapping[str, Any], met: set[Bug], scores: Mapping[str, float | None]
) -> Iterator[str]:
    """Score the page again without each bug that it met, and say what that changes."""
    for bug in (bug for bug in Bug if bug in met):
        mended = match_page(answer, gold, Bugs(bug)).scores()
        changes = [
            f"{name} would be {_figure(value)}, not {_figure(scores[name])}"
            for name, value in mended.items()
            if _differ(value, scores[name])
        ]
        if changes:
            yield f"A toolkit bug {bug.value}: without it, {'; '.join(changes)}."


def _differ(a: float | None, b: float | None) -> bool:
    return a != b if a is None or b is None else abs(a - b) > EPSILON


def _figure(score: float | None) -> str:
    return "none" if score is None else f"{score:.4f}"
