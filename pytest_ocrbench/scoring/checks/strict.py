"""The checks on users' own pages, without the official rules' ways of passing a wrong answer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.scoring.checks.judge import Grid, Judge, html_tables
from pytest_ocrbench.scoring.checks.rules import Check, folded, start_of
from pytest_ocrbench.scoring.delimiters import cut_out, delimited
from pytest_ocrbench.scoring.formulas import RELATIONS, formulas_in
from pytest_ocrbench.scoring.markdown.parser import MOST_PARSED, Document, parse, unwrapped
from pytest_ocrbench.scoring.normalize import LINE_END_STEPS, apply_steps

_SEPARATORS = RELATIONS | {",", ";", ":"}
_SIDE_BY_SIDE = re.compile(r"\\q?quad|\\text\s*\{\s*(?:for|and|if|where|with)\b[^{}]*+\}")
_NO_NUMBER_BEFORE = r"(?<!\d)(?<!\d[.,])(?<!(?<![\w)])-)"
_NO_NUMBER_AFTER = r"(?![.,]?\d)"


class StrictJudge(Judge):
    @cached_property
    def _document(self) -> Document:
        return parse(self.answer, MOST_PARSED)

    @cached_property
    def content(self) -> str:
        return apply_steps(self._document.text(), LINE_END_STEPS)

    @cached_property
    def _pages(self) -> list[str]:
        """The page as it reads, as it is written, and with its comments and images too."""
        source = unwrapped(self.answer)
        seen = cut_out(source, list(delimited(source, {"<!--": "-->"})))
        return [folded(page).strip() for page in (self.content, seen, self.answer)]

    def pages(self, check: Check) -> list[str]:
        return self._pages if check.type == "absent" else self._pages[:2]

    def spelled(self, text: str) -> str:
        """Officially, AB_12_34 is AB1234 in italics."""
        return folded(text)

    def holds(self, text: str, page: str, check: Check) -> bool:
        """Officially, an answer that is a mere fragment of the text has it."""
        return self.start_of(text, page, check) is not None

    def start_of(self, text: str, page: str, check: Check, last: bool = False) -> int | None:
        """Officially, 141.50 has 41.5 in it."""
        if check.max_diffs or check.type == "absent":
            return start_of(text, page, check.max_diffs, last)
        before, after = _NO_NUMBER_BEFORE * text[0].isdigit(), _NO_NUMBER_AFTER * text[-1].isdigit()
        starts = [found.start() for found in re.finditer(before + re.escape(text) + after, page)]
        return starts[-1 if last else 0] if starts else None

    def least_apart(self, before: str, check: Check) -> int:
        """Officially, the two texts of an order may overlap."""
        return len(before) - check.max_diffs

    @cached_property
    def _grids(self) -> list[Grid]:
        return [Grid(table, folded) for table in self._document.tables.values()]

    def grids(self, check: Check) -> list[Grid]:
        if check.ignore_markdown_tables:
            return [Grid(table, folded) for table in html_tables(self.answer)]
        return self._grids

    def is_cell(self, text: str, cell: str, max_diffs: int) -> bool:
        return any(
            Levenshtein.distance(spelling, cell, score_cutoff=max_diffs) <= max_diffs
            for spelling in _as_a_cell(text.strip())
        )

    def formulas(self, check: Check) -> list[str]:
        if check.ignore_dollar_delimited:
            return super().formulas(check)
        return list(dict.fromkeys(self._document.latex))

    def has_formula(self, math: str, candidates: list[str]) -> bool:
        """Officially, n = 125 passes for n = 12, and k_2 for k^2."""
        lines, room = [], MOST_PARSED
        for candidate in candidates:
            if (room := room - len(candidate)) >= 0:
                for part in {candidate, *_SIDE_BY_SIDE.split(candidate)}:
                    lines += [line.tokens for line in formulas_in(part)]
        wanted = formulas_in(math)
        return all(any(_is_part(formula.tokens, line) for line in lines) for formula in wanted)

    def ending(self) -> str:
        """Officially, a final line break hides a loop."""
        return super().ending().rstrip()


@lru_cache(maxsize=64)
def _as_a_cell(text: str) -> tuple[str, ...]:
    """A rule may write a cell's formula in LaTeX."""
    has_formula = "$" in text or "\\(" in text
    return (text, folded(parse(text).text()).strip()) if has_formula else (text,)


def _is_part(part: Sequence[str], line: Sequence[str]) -> bool:
    """Tell whether the line has the part as whole sides of its equations."""
    for start in range(len(line) - len(part) + 1):
        end = start + len(part)
        is_there = line[start : start + 1] == part[:1] and line[start:end] == part
        if is_there and _separates(line, start - 1) and _separates(line, end):
            return True
    return False


def _separates(line: Sequence[str], at: int) -> bool:
    if not 0 <= at < len(line):
        return True
    in_a_number = re.fullmatch(r"\d[,:]\d", "".join(line[max(0, at - 1) : at + 2]))
    return line[at] in _SEPARATORS and not in_a_number
