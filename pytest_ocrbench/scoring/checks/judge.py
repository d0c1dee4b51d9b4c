"""Holds an answer to checks by olmOCR-Bench's rules, and says what is wrong where one breaks."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

from rapidfuzz import fuzz, process

from pytest_ocrbench.errors import listed, quoted
from pytest_ocrbench.scoring.checks.rules import LONGEST, RELATIONS, Check
from pytest_ocrbench.scoring.checks.tables import Grid, html_tables, markdown_tables
from pytest_ocrbench.scoring.checks.text import least_ratio, nearest, normalised, start_of
from pytest_ocrbench.scoring.delimiters import cut_out, delimited
from pytest_ocrbench.scoring.formulas.typeset import formulas_in

_ONLY_MISREAD = 0.75
_DELIMITERS = (("\\(", "\\)"), ("\\[", "\\]"), ("$$", "$$"), ("$", "$"))
_IMAGE = re.compile(r"!\[(?:.*?\]\(.*?\)|(?P<unclosed>.*))")
_DISALLOWED = re.compile(
    "[\u4e00-\u9fff\u3040-\u30ff\U0001f300-\U0001f64f\U0001f680-\U0001f6ff\U0001f1e0-\U0001f1ff]"
)


class Broken(NamedTuple):
    cause: str
    """A flag, or "misread"."""
    why: str


class Judge:
    """One answer. The methods without an underscore are what a stricter judge replaces."""

    def __init__(self, answer: str) -> None:
        self.answer = answer

    def broken(self, check: Check) -> Broken | None:
        judge: Callable[[Check], Broken | None] = getattr(self, f"_{check.type}")
        return judge(check)

    @cached_property
    def content(self) -> str:
        """The text in which a baseline check looks for a letter."""
        return self.answer

    def pages(self, check: Check) -> list[str]:
        """Return the forms of the answer in any of which a text may be found."""
        return [self._page]

    def spelled(self, text: str) -> str:
        return normalised(text)

    def holds(self, text: str, page: str, check: Check) -> bool:
        return fuzz.partial_ratio(text, page) / 100 >= least_ratio(text, check.max_diffs)

    def start_of(self, text: str, page: str, check: Check, last: bool = False) -> int | None:
        return start_of(text, page, check.max_diffs, last)

    def least_apart(self, before: str, check: Check) -> int:
        """Return how many characters after the start of `before` the other text may start."""
        return 1

    def grids(self, check: Check) -> list[Grid]:
        return self._html_grids + ([] if check.ignore_markdown_tables else self._markdown_grids)

    def formulas(self, check: Check) -> list[str]:
        candidates, rest = [], self.answer
        for opening, closing in _DELIMITERS[: 2 if check.ignore_dollar_delimited else None]:
            found = list(delimited(rest, {opening: closing}, least=1))
            candidates += [one.body.strip() for one in found]
            rest = cut_out(rest, found)
        return list(dict.fromkeys(candidates))

    def is_cell(self, text: str, cell: str, max_diffs: int) -> bool:
        return fuzz.ratio(text, cell) / 100 >= max(0.5, least_ratio(text, max_diffs))

    def has_formula(self, math: str, candidates: list[str]) -> bool:
        return math in candidates

    def ending(self) -> str:
        """Return the text whose end is searched for repeats."""
        return re.sub(r"\s+", " ", self.answer)

    @cached_property
    def _page(self) -> str:
        return normalised(self.answer)

    def _windows(self, check: Check) -> tuple[str, list[str]]:
        """Return the check's text, and the part of each form of the page that it is about."""
        text, pages = self.spelled(check.text), self.pages(check)
        if not check.case_sensitive:
            text, pages = text.lower(), [page.lower() for page in pages]
        if check.first_n or check.last_n:
            first, last = check.first_n, check.last_n
            pages = [page[:first] + (page[-last:] if last else "") for page in pages]
        return text, pages

    def _present(self, check: Check) -> Broken | None:
        text, pages = self._windows(check)
        is_there = any(self.holds(text, page, check) for page in pages)
        return None if is_there else _missing(text, pages[0])

    def _absent(self, check: Check) -> Broken | None:
        text, pages = self._windows(check)
        if not (having := [page for page in pages if self.holds(text, page, check)]):
            return None
        found = nearest(text, having[0])[0]
        there = "it" if found == text else quoted(found)
        return Broken("insertion", f"{quoted(text)} should be absent, but the answer has {there}")

    def _order(self, check: Check) -> Broken | None:
        faults = [self._order_in(page, check) for page in self.pages(check)]
        return faults[0] if all(faults) else None

    def _order_in(self, page: str, check: Check) -> Broken | None:
        before, after = self.spelled(check.before), self.spelled(check.after)
        if (first := self.start_of(before, page, check)) is None:
            return _missing(before, page)
        if (last := self.start_of(after, page, check, last=True)) is None:
            return _missing(after, page)
        if first + self.least_apart(before, check) <= last:
            return None
        return Broken("reading_order", f"{quoted(before)} should come before {quoted(after)}")

    @cached_property
    def _html_grids(self) -> list[Grid]:
        return list(map(Grid, html_tables(self.answer)))

    @cached_property
    def _markdown_grids(self) -> list[Grid]:
        return list(map(Grid, markdown_tables(self.answer)))

    def _table(self, check: Check) -> Broken | None:
        def fitting(wanted: str) -> Callable[[str], bool]:
            text = self.spelled(wanted)
            return cache(lambda cell: self.is_cell(text, cell, check.max_diffs))

        grids = self.grids(check)
        relations = {
            name: fitting(getattr(check, name)) for name in RELATIONS if getattr(check, name)
        }
        is_the_cell, why = fitting(check.cell), ""
        for grid in grids:
            found = [number for number, cell in enumerate(grid.cells) if is_the_cell(cell.text)]
            for name, fits in relations.items():
                if found and not (left := grid.having(found, name, fits)):
                    why = why or _wrong_neighbour(check, name, grid, found[0])
                found = found and left
            if found:
                return None
        if not grids:
            return Broken("table", f"the answer has no table, so no cell {quoted(check.cell)}")
        texts = [cell.text for grid in grids for cell in grid.cells]
        return Broken("table", why or f"no cell is {_with_nearest(check.cell, texts)}")

    def _math(self, check: Check) -> Broken | None:
        candidates = self.formulas(check)
        if self.has_formula(check.math, candidates):
            return None
        if not candidates:
            return Broken(
                "formula", f"the answer marks no formula, so none is {quoted(check.math)}"
            )
        return Broken("formula", f"no formula is {_with_nearest_formula(check.math, candidates)}")

    def _baseline(self, check: Check) -> Broken | None:
        answer = self.answer
        if check.max_length is not None:
            if check.max_length_skips_image_alt_tags:
                answer = _IMAGE.sub(
                    lambda image: "" if image["unclosed"] is None else image[0], answer
                )
            if (letters := sum(map(str.isalnum, answer))) <= check.max_length:
                return None
            why = f"the answer has {letters:,} letters and digits, over {check.max_length:,}"
            return Broken("insertion", why)
        if not any(map(str.isalnum, self.content)):
            return Broken("empty", "the answer has no letter or digit")
        ending, times = self.ending(), check.max_repeats + 1
        for size in range(1, 6):
            if size * times <= len(ending) and ending.endswith(ending[-size:] * times):
                why = (
                    f"the answer ends with {quoted(ending[-size:])} over {check.max_repeats} times"
                )
                return Broken("loop", why)
        if check.check_disallowed_characters and (found := _DISALLOWED.search(answer)):
            there = quoted(answer[found.start() :], most=20)
            return Broken("wrong_script", f"the answer has Chinese, Japanese or an emoji: {there}")
        return None


def _missing(text: str, page: str) -> Broken:
    found, alike = nearest(text, page)
    if found == text:
        around = page[max(0, page.find(text) - 8) : page.find(text) + len(text) + 8]
        return Broken("misread", f"{quoted(text)} is only part of a number: {quoted(around)}")
    why = f"{quoted(text, found)} is missing"
    if found.strip():
        why += f"; the nearest text is {quoted(found, text)}"
    return Broken("misread" if alike >= _ONLY_MISREAD else "omission", why)


def _with_nearest(wanted: str, texts: list[str]) -> str:
    if not (best := process.extractOne(wanted, texts, scorer=fuzz.ratio)):
        return quoted(wanted)
    return f"{quoted(wanted, best[0])}; the nearest is {quoted(best[0], wanted)}"


def _with_nearest_formula(wanted: str, candidates: list[str]) -> str:
    """Spell both alike, so that a brace doesn't hide where they really differ."""
    best = max(candidates, key=lambda candidate: fuzz.ratio(wanted, candidate))
    ours, theirs = ("".join(f.text for f in formulas_in(one)) for one in (wanted, best[:LONGEST]))
    return _with_nearest(wanted, [best]) if ours in theirs else _with_nearest(ours, [theirs])


def _wrong_neighbour(check: Check, relation: str, grid: Grid, number: int) -> str:
    found = listed((quoted(grid.cells[other].text) for other in grid.related(number, relation)), 3)
    wanted = quoted(getattr(check, relation))
    return (
        f"the cell {quoted(check.cell)} should have {relation} {wanted}, but has {found or 'none'}"
    )
