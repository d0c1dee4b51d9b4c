"""olmOCR-Bench's verdicts: on one test, and on all the tests of a page."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

from rapidfuzz import fuzz

from pytest_ocrbench.benchmarks.olmocr.katex import has_formula
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.checks import Check, as_check, checked_rule, normalised
from pytest_ocrbench.scoring.checks.judge import Broken, Judge, delimited_formulas, start_of
from pytest_ocrbench.scoring.checks.scorer import CHECK_FLAGS, CHECKS, summed_up
from pytest_ocrbench.scoring.checks.tables import MOST_CELLS, Grid
from pytest_ocrbench.scoring.tables.grid import Cell, Table, laid_out

_RULE = re.compile(r"[-:| ]*")


class OfficialJudge(Judge):
    """The official rules, with the wrong answers that they let through."""

    @cached_property
    def content(self) -> str:
        return self.answer

    def spelled(self, text: str) -> str:
        """AB_12_34 is AB1234 in italics."""
        return normalised(text)

    def holds(self, text: str, page: str, check: Check) -> bool:
        """An answer that is a mere fragment of the text has it."""
        return fuzz.partial_ratio(text, page) / 100 >= _least_ratio(text, check.max_diffs)

    def start_of(self, text: str, page: str, check: Check, last: bool = False) -> int | None:
        return start_of(text, page, check.max_diffs, last)

    def least_apart(self, before: str, check: Check) -> int:
        """The two texts of an order may overlap."""
        return 1

    def grids(self, check: Check) -> list[Grid]:
        return self._html_grids + ([] if check.ignore_markdown_tables else self._grids)

    def is_cell(self, text: str, cell: str, max_diffs: int) -> bool:
        return fuzz.ratio(text, cell) / 100 >= max(0.5, _least_ratio(text, max_diffs))

    def formulas(self, check: Check) -> list[str]:
        return delimited_formulas(self.answer, check)

    def has_formula(self, math: str, candidates: list[str]) -> bool:
        """n = 125 passes for n = 12, and k_2 for k^2."""
        return has_formula(math, candidates)

    def ending(self) -> str:
        """A final line break hides a loop."""
        return re.sub(r"\s+", " ", self.answer)

    @cached_property
    def _pages(self) -> list[str]:
        return [normalised(self.answer)]

    @cached_property
    def _grids(self) -> list[Grid]:
        return [Grid(table, normalised) for table in _pipe_tables(self.answer)]


class OneTest(Scorer):
    METRICS = (Metric("passed", True, "share of the tests that pass", yes_or_no=True),)

    def prepare(self, prediction: str, gold: Mapping[str, Any]) -> Compared:
        try:
            return Compared(None, None, parsed=(as_check(checked_rule(gold)), prediction))
        except ValueError as error:
            raise InputError(f"The gold is no test of olmOCR-Bench: {error}") from None

    def measure(self, compared: Compared) -> Measured:
        check, answer = compared.parsed
        broken = OfficialJudge(answer).broken(check)
        return Measured({"passed": float(not broken)}, hint=broken.why if broken else "")


class PageOfTests(Scorer):
    """The gold has the page's tests by category, and each category gets a score of its own."""

    METRICS = (CHECKS,)
    FLAGS = CHECK_FLAGS
    USES_REPEATS = True

    def __init__(self, without_math: Sequence[str] = (), repeats: Sequence[str] = ()) -> None:
        """`without_math` are the categories that have math tests, where those can't be judged."""
        self._without_math, self._repeats = without_math, repeats

    def prepare(self, prediction: str, gold: Mapping[str, Any]) -> Compared:
        return Compared(None, None, parsed=(gold, prediction))

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.parsed
        judges = [OfficialJudge(text) for text in (answer, *self._repeats)]
        verdicts: list[tuple[Check, Broken | None]] = []
        counts = {}
        for category, rules in gold.items():
            is_partial = category in self._without_math
            checks = [as_check(r) for r in rules if not (is_partial and r["type"] == "math")]
            judged = [(check, _by_majority(check, judges)) for check in checks]
            verdicts += judged
            if not is_partial:
                counts[category] = sum(not broken for _, broken in judged), len(judged)
        page = summed_up(verdicts, "".join(judge.answer for judge in judges))
        rates = {category: passed / tests for category, (passed, tests) in counts.items()}
        return replace(page, scores={**page.scores, **rates}, counts={**page.counts, **counts})

    @classmethod
    def draft(cls, gold: Any) -> str:
        return ""


def _by_majority(check: Check, judges: Sequence[Judge]) -> Broken | None:
    broken = [fault for judge in judges if (fault := judge.broken(check))]
    if 2 * len(broken) < len(judges):
        return None
    how_often = f" (in {len(broken)} of {len(judges)} repeats)" if len(judges) > 1 else ""
    return broken[0]._replace(why=broken[0].why + how_often)


def _least_ratio(text: str, max_diffs: int) -> float:
    """The official verdicts depend on the rounding of just this expression."""
    return 1.0 - max_diffs / max(1, len(text))


def _pipe_tables(answer: str) -> Iterator[Table]:
    room = MOST_CELLS
    for is_table, group in groupby(answer.split("\n"), key=lambda line: "|" in line):
        if not is_table or len(lines := list(group)) < 2:
            continue
        rows: list[list[Cell]] = []
        for line in lines:
            if room > 0 and not _RULE.fullmatch(line.strip()):
                texts = [text.strip() for text in line.split("|", room)]
                texts = texts[not texts[0] : len(texts) - (not texts[-1])]
                rows.append([Cell(t, is_heading=not (rows and n)) for n, t in enumerate(texts)])
                room -= len(texts) + 1
        if rows:
            yield laid_out(rows)
