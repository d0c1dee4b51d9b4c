"""Holds an answer to checks, and says what is wrong where one breaks.

The rules are olmOCR-Bench's, without their ways of passing a wrong answer.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from fuzzysearch import find_near_matches
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.errors import listed, quoted
from pytest_ocrbench.scoring.checks import LONGEST, RELATIONS, Check, folded
from pytest_ocrbench.scoring.checks.tables import Grid, html_tables
from pytest_ocrbench.scoring.delimiters import cut_out, delimited
from pytest_ocrbench.scoring.formulas import RELATIONS as MATH_RELATIONS
from pytest_ocrbench.scoring.formulas import formulas_in
from pytest_ocrbench.scoring.markdown.parser import MOST_PARSED, Document, parse, unwrapped
from pytest_ocrbench.scoring.normalize import LINE_END_STEPS, apply_steps

_STRETCH = 20_000
"""fuzzysearch takes quadratic time in its matches, of which a loop has many."""
_SEPARATORS = MATH_RELATIONS | {",", ";", ":"}
_SIDE_BY_SIDE = re.compile(r"\\q?quad|\\text\s*\{\s*(?:for|and|if|where|with)\b[^{}]*+\}")
_NO_NUMBER_BEFORE = r"(?<!\d)(?<!\d[.,])(?<!(?<![\w)])-)"
_NO_NUMBER_AFTER = r"(?![.,]?\d)"
_ONLY_MISREAD = 0.75
_DELIMITERS = (("\\(", "\\)"), ("\\[", "\\]"), ("$$", "$$"), ("$", "$"))
_IMAGE = re.compile(r"!\[.*?\]\(.*?\)|(?P<unclosed>!\[.*)")
_DISALLOWED = re.compile(
    "[\u4e00-\u9fff\u3040-\u30ff\U0001f300-\U0001f64f\U0001f680-\U0001f6ff\U0001f1e0-\U0001f1ff]"
)


class Broken(NamedTuple):
    cause: str
    """A flag, or "misread"."""
    why: str


class Judge:
    """One answer. olmOCR-Bench's judge replaces how it is read, and what counts as a match."""

    def __init__(self, answer: str) -> None:
        self.answer = answer

    def broken(self, check: Check) -> Broken | None:
        judge: Callable[[Check], Broken | None] = getattr(self, f"_{check.type}")
        return judge(check)

    @cached_property
    def content(self) -> str:
        """The text in which a baseline check looks for a letter."""
        return apply_steps(self._document.text(), LINE_END_STEPS)

    def pages(self, check: Check) -> list[str]:
        """Return the forms of the answer in any of which a text may be found."""
        return self._pages if check.type == "absent" else self._pages[:2]

    def spelled(self, text: str) -> str:
        return folded(text)

    def holds(self, text: str, page: str, check: Check) -> bool:
        return self.start_of(text, page, check) is not None

    def start_of(self, text: str, page: str, check: Check, last: bool = False) -> int | None:
        """A number at either end of the text must be whole: 141.50 has no 41.5 in it."""
        if check.max_diffs or check.type == "absent":
            return start_of(text, page, check.max_diffs, last)
        before, after = _NO_NUMBER_BEFORE * text[0].isdigit(), _NO_NUMBER_AFTER * text[-1].isdigit()
        starts = [found.start() for found in re.finditer(before + re.escape(text) + after, page)]
        return starts[-1 if last else 0] if starts else None

    def least_apart(self, before: str, check: Check) -> int:
        """Return how many characters after the start of `before` the other text may start."""
        return len(before) - check.max_diffs

    def grids(self, check: Check) -> list[Grid]:
        return self._html_grids if check.ignore_markdown_tables else self._grids

    def is_cell(self, text: str, cell: str, max_diffs: int) -> bool:
        return any(
            Levenshtein.distance(spelling, cell, score_cutoff=max_diffs) <= max_diffs
            for spelling in _as_a_cell(text.strip())
        )

    def formulas(self, check: Check) -> list[str]:
        if check.ignore_dollar_delimited:
            return delimited_formulas(self.answer, check)
        return list(dict.fromkeys(self._document.latex))

    def has_formula(self, math: str, candidates: list[str]) -> bool:
        lines, room = [], MOST_PARSED
        for candidate in candidates:
            if (room := room - len(candidate)) >= 0:
                for part in {candidate, *_SIDE_BY_SIDE.split(candidate)}:
                    lines += [line.tokens for line in formulas_in(part)]
        wanted = formulas_in(math)
        return all(any(_is_part(formula.tokens, line) for line in lines) for formula in wanted)

    def ending(self) -> str:
        """Return the text whose end is searched for repeats."""
        return re.sub(r"\s+", " ", self.answer).rstrip()

    @cached_property
    def _document(self) -> Document:
        return parse(self.answer, MOST_PARSED)

    @cached_property
    def _pages(self) -> list[str]:
        """The page as it reads, as it is written, and with its comments and images too."""
        source = unwrapped(self.answer)
        seen = cut_out(source, list(delimited(source, {"<!--": "-->"})))
        return [folded(page).strip() for page in (self.content, seen, self.answer)]

    @cached_property
    def _grids(self) -> list[Grid]:
        return [Grid(table, folded) for table in self._document.tables.values()]

    @cached_property
    def _html_grids(self) -> list[Grid]:
        return [Grid(table, self.spelled) for table in html_tables(self.answer)]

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
        found = _nearest(text, having[0])[0]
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
            why = f"the answer marks no formula, so none is {quoted(check.math)}"
            return Broken("formula", why)
        return Broken("formula", f"no formula is {_with_nearest_formula(check.math, candidates)}")

    def _baseline(self, check: Check) -> Broken | None:
        answer = self.answer
        if check.max_length is not None:
            if check.max_length_skips_image_alt_tags:
                answer = _IMAGE.sub(lambda image: image["unclosed"] or "", answer)
            if (letters := sum(map(str.isalnum, answer))) <= check.max_length:
                return None
            why = f"the answer has {letters:,} letters and digits, over {check.max_length:,}"
            return Broken("insertion", why)
        if not any(map(str.isalnum, self.content)):
            return Broken("empty", "the answer has no letter or digit")
        ending, times = self.ending(), check.max_repeats + 1
        for size in range(1, 6):
            if size * times <= len(ending) and ending.endswith(ending[-size:] * times):
                block = quoted(ending[-size:])
                return Broken("loop", f"the answer ends with {block} over {times - 1} times")
        if check.check_disallowed_characters and (found := _DISALLOWED.search(answer)):
            there = quoted(answer[found.start() :], most=20)
            return Broken("wrong_script", f"the answer has Chinese, Japanese or an emoji: {there}")
        return None


def delimited_formulas(answer: str, check: Check) -> list[str]:
    formulas = []
    for opening, closing in _DELIMITERS[: 2 if check.ignore_dollar_delimited else None]:
        found = list(delimited(answer, {opening: closing}, least=1))
        formulas += [one.body.strip() for one in found]
        answer = cut_out(answer, found)
    return list(dict.fromkeys(formulas))


def start_of(text: str, page: str, max_diffs: int, last: bool = False) -> int | None:
    """Return where the first occurrence within `max_diffs` edits starts, or the last."""
    if max_diffs == 0:
        start = page.rfind(text) if last else page.find(text)
        return None if start < 0 else start
    offsets = range(0, len(page), _STRETCH)
    for offset in reversed(offsets) if last else offsets:
        stretch = page[offset : offset + _STRETCH + len(text) + max_diffs]
        if matches := find_near_matches(text, stretch, max_l_dist=max_diffs):
            starts: list[int] = [offset + match.start for match in matches]
            return max(starts) if last else min(starts)
    return None


def _nearest(text: str, page: str) -> tuple[str, float]:
    """Return the stretch of the page that is most like the text, and how alike they are."""
    page = page[: 5 * _STRETCH]
    found = fuzz.partial_ratio_alignment(text, page) if len(page) > len(text) else None
    stretch = page[found.dest_start : found.dest_end] if found else page
    return stretch, fuzz.ratio(text, stretch) / 100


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


def _missing(text: str, page: str) -> Broken:
    found, alike = _nearest(text, page)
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
