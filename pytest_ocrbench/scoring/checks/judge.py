"""Holds an answer to checks by olmOCR-Bench's rules, and says what is wrong where one breaks.

An answer's tables as olmOCR-Bench reads them, and what stands around each cell.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import fuzz, process

from pytest_ocrbench.errors import listed, quoted
from pytest_ocrbench.scoring.checks.rules import (
    LONGEST,
    RELATIONS,
    Check,
    least_ratio,
    nearest,
    normalised,
    start_of,
)
from pytest_ocrbench.scoring.delimiters import cut_out, delimited
from pytest_ocrbench.scoring.formulas import formulas_in
from pytest_ocrbench.scoring.tables.grid import MOST_COLUMNS, Cell, Table, laid_out, span_of
from pytest_ocrbench.scoring.tables.readers import first_tags, soup_of

MOST_CELLS = 10_000
"""Of all the tables of one syntax on a page. Later ones are not looked at."""
_MOST_TABLES = 200
_MOST_IN_A_CELL = 300
_RULE = re.compile(r"[-:| ]*")


def markdown_tables(answer: str) -> Iterator[Table]:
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


def html_tables(answer: str) -> Iterator[Table]:
    if "<table" not in answer.lower():
        return
    room = MOST_CELLS
    for table in soup_of(first_tags(answer, 3 * MOST_CELLS)).find_all("table", limit=_MOST_TABLES):
        if room <= 0:
            return
        heads = {id(row) for head in table.find_all("thead", limit=9) for row in head("tr")}
        rows = [
            [_cell(one, id(row) in heads) for one in row.find_all(["th", "td"], recursive=False)]
            for row in table.find_all("tr", limit=room)
        ]
        room -= len(rows) + sum(map(len, rows))
        yield laid_out(rows)


def _cell(element: Any, in_head: bool) -> Cell:
    from bs4.element import CData, NavigableString

    # Cells that are never closed hold all that follows them.
    inside = islice(_descendants(element), _MOST_IN_A_CELL)
    texts = (
        "\n" if one.name == "br" else one if type(one) in (NavigableString, CData) else ""
        for one in inside
    )
    spans = (span_of(element.get(name, 1)) for name in ("rowspan", "colspan"))
    return Cell("".join(texts).strip(), next(spans), next(spans), in_head or element.name == "th")


def _descendants(element: Any) -> Iterator[Any]:
    """Beautiful Soup's own first looks for the last one, which is slow where cells nest."""
    levels = [iter(element.contents)]
    while levels:
        if (one := next(levels[-1], None)) is None:
            levels.pop()
        else:
            yield one
            levels.append(iter(one.contents if one.name else ()))


class Grid:
    """A table whose cells, by their number, know their neighbours."""

    def __init__(self, table: Table, spelled: Callable[[str], str] = normalised) -> None:
        table = table.with_texts(cache(spelled))
        self.cells = [cell for cell in table.cells if cell.column < MOST_COLUMNS]
        self._owners = np.full((len(table.rows), min(table.width, MOST_COLUMNS)), -1, np.int32)
        for number, cell in enumerate(self.cells):
            rows, columns = _covered(cell)
            self._owners[rows, columns] = number

    def neighbours(self, number: int, way: str) -> list[int]:
        """Return the nearest cell that way, along each row or column that this one covers."""
        rows, columns = _covered(self.cells[number])
        lines = {
            "up": self._owners[: rows.start, columns][::-1].T,
            "down": self._owners[rows.stop :, columns].T,
            "left": self._owners[rows, : columns.start][:, ::-1],
            "right": self._owners[rows, columns.stop :],
        }[way]
        nearest = (next((int(one) for one in line if one >= 0), None) for line in lines)
        return [one for one in dict.fromkeys(nearest) if one is not None]

    def related(self, number: int, relation: str) -> list[int]:
        if not relation.endswith("_heading"):
            return self.neighbours(number, relation)
        way = _way(relation)
        reached, ends = list(self.neighbours(number, way)), []
        seen = set(reached)
        for one in reached:
            further = self.neighbours(one, way)
            ends += [] if further else [one]
            reached += [other for other in further if other not in seen]
            seen.update(further)
        return [one for one in reached if self.cells[one].is_heading] or ends

    def having(self, numbers: list[int], relation: str, fits: Callable[[str], bool]) -> list[int]:
        """Return those of these cells that have a related one that fits."""
        if len(numbers) > 1 and relation.endswith("_heading"):
            headed = self._headed(_way(relation), fits)
            return [number for number in numbers if headed[number]]
        return [
            number
            for number in numbers
            if any(fits(self.cells[other].text) for other in self.related(number, relation))
        ]

    def _headed(self, way: str, fits: Callable[[str], bool]) -> dict[int, bool]:
        """Do the walks of `related` for all cells at once, since in a loop every cell matches."""
        has_heading, heading_fits, end_fits, is_end = set(), set(), set(), set()
        place = "row" if way == "up" else "column"
        for number in sorted(range(len(self.cells)), key=lambda n: getattr(self.cells[n], place)):
            if not (further := self.neighbours(number, way)):
                is_end.add(number)
            for other in further:
                cell = self.cells[other]
                if cell.is_heading or other in has_heading:
                    has_heading.add(number)
                if (cell.is_heading and fits(cell.text)) or other in heading_fits:
                    heading_fits.add(number)
                if (other in is_end and fits(cell.text)) or other in end_fits:
                    end_fits.add(number)
        return {
            number: number in (heading_fits if number in has_heading else end_fits)
            for number in range(len(self.cells))
        }


def _way(relation: str) -> str:
    return "up" if relation == "top_heading" else "left"


def _covered(cell: Cell) -> tuple[slice, slice]:
    return slice(cell.row, cell.row + cell.rowspan), slice(cell.column, cell.column + cell.colspan)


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
