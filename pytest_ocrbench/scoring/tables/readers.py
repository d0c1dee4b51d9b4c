"""Cuts HTML tables and LaTeX's tabular into cells, whose text is then read as Markdown.

An HTML parser would swallow "<name>" or "a <b" in a cell, which a page may well have.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pytest_ocrbench.scoring.tables.grid import MOST_COLUMNS, Cell, span_of

_TAG = re.compile(
    r"<(/?)(table|thead|tbody|tfoot|tr|td|th|caption|colgroup|col)(\s[^<>]*|/)?>", re.IGNORECASE
)
_SPAN = re.compile(r"""\b(rowspan|colspan)\s*=\s*\\?["']?\s*(\d{1,9})""", re.IGNORECASE)
_NEXT_PARAGRAPH = re.compile(r"\n[ \t]*\n(?=\s*[^\s<])")

ENVIRONMENTS = r"(?:tabular[*xy]?|longtable)"
_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_OPTION = r"(?:\[[^\[\]]{0,20}\])?"
_BEGIN = rf"\\begin\{{(?:tabular[*xy]\}}\s*{_GROUP}|{ENVIRONMENTS}\}}){_OPTION}\s*(?:{_GROUP})?"
_TOKEN = re.compile(
    rf"(?P<begin>{_BEGIN})|(?P<end>\\end\{{{ENVIRONMENTS}\}})"
    r"|(?P<row>\\\\\*?(?:\[[-\d. ]+[a-z]{2}\])?|\\tabularnewline)"
    rf"|(?P<rule>\\(?:hline|hdashline|(?:top|mid|bottom)rule{_OPTION}|addlinespace{_OPTION}"
    rf"|(?:cline|hhline|rowcolor|cellcolor|cmidrule(?:\([lr]{{1,2}}\))?){_OPTION}{_GROUP}"
    r"|end(?:first)?head|end(?:last)?foot|centering))"
    r"|(?P<open>\{|\\begin\{\w+\})|(?P<close>\}|\\end\{\w+\})|\\.|(?P<cell>&)",
    re.DOTALL,
)
_SPANNING = re.compile(
    rf"\\multi(column|row){_OPTION}\{{\s*(\d{{1,9}})\s*\}}\s*(?:{_GROUP}|\*)\s*\{{(.*)\}}",
    re.DOTALL,
)
_TEXT = re.compile(
    r"(?P<math>\$[^$]*+\$|\\\((?:[^\\]|\\[^()])*+\\\))"
    r"|\\text(?P<script>super|sub)script\{(?P<raised>[^{}]*+)\}"
    r"|(?P<space>\\(?:newline|q?quad|[\\ ,;])|~)"
    r"|(?P<dash>(?<!-)---?(?!-))"
    r"|(?P<style>\\(?:text(?:bf|it|rm|sf|sc|tt)?|emph|underline|mbox|bf|it|bfseries|small"
    rf"|(?:makecell|shortstack|thead){_OPTION})(?![a-zA-Z])|[{{}}])"
    r"|\\."
)


@dataclass
class Written:
    """A table as its source has it."""

    rows: list[list[Cell]] = field(default_factory=list)
    around: list[str] = field(default_factory=list)
    """Its caption, and any other text that is in no cell."""
    end: int = 0
    """Where the page goes on."""


def read_html(source: str, start: int = 0) -> Written:
    """Read the table that opens at `start`. Tables inside its cells become their text."""
    table = Written(end=len(source))
    depth, at, in_row, in_head = 0, start, False, False
    cell: Cell | None = None
    for tag in _TAG.finditer(source, start):
        is_end, name, between = bool(tag[1]), tag[2].lower(), source[at : tag.start()]
        at = tag.end()
        if name == "table" and not is_end and depth == 1 and cell is None:
            table.end = tag.start() - len(between)  # The first one was never closed.
            return table
        if cell is None:
            table.around.append(between)
        else:
            cell = cell._replace(text=f"{cell.text} {between}")
        if name == "table":
            depth += -1 if is_end else 1
        if depth > 1 or (name == "table" and depth == 1):
            continue
        if cell is not None:
            table.rows[-1].append(cell)
            cell = None
        if depth == 0:
            table.end = at
            return table
        if name in ("td", "th") and not is_end:
            spans = {key.lower(): span_of(value) for key, value in _SPAN.findall(tag[3] or "")}
            is_heading = in_head or name == "th"
            cell = Cell("", spans.get("rowspan", 1), spans.get("colspan", 1), is_heading)
            table.rows += [] if in_row else [[]]
            in_row = True
        elif name not in ("td", "th"):
            in_row = name == "tr" and not is_end
            in_head = in_head if name == "tr" else name == "thead" and not is_end
            table.rows += [[]] if in_row else []

    # The answer was cut off, or forgot the end tag.
    table.end = at
    if cell is not None:
        following = _NEXT_PARAGRAPH.search(source, at)
        table.end = following.start() if following else len(source)
        table.rows[-1].append(cell._replace(text=f"{cell.text} {source[at : table.end]}"))
    return table


def read_latex(source: str, start: int = 0) -> Written:
    """Read the table that opens at `start`. Tables inside its cells become their text."""
    rows: list[list[str]] = [[""]]
    tables, braces, at = 0, 0, start
    for token in _TOKEN.finditer(source, start):
        kind, text = token.lastgroup, token[0]
        rows[-1][-1] += source[at : token.start()]
        at = token.end()
        tables += (kind == "begin") - (kind == "end")
        braces = max(0, braces + (kind == "open") - (kind == "close"))
        is_outermost = tables == 1 and braces == 0
        if tables == 0:
            break
        if kind == "row" and is_outermost:
            rows.append([""])
        elif kind == "cell" and is_outermost:
            rows[-1].append("")
        elif kind in ("begin", "end", "rule"):
            rows[-1][-1] += " "
        else:
            rows[-1][-1] += text
    filled = [row for row in rows if len(row) > 1 or row[0].strip()]
    return Written(_spanned(filled), end=at)


def _spanned(rows: list[list[str]]) -> list[list[Cell]]:
    """Drop the empty cells that LaTeX needs below a multirow."""
    free_from: dict[int, int] = {}
    found = []
    for number, row in enumerate(rows):
        cells, column = [], 0
        for cell in map(_cell, row):
            if cell.text.strip() or free_from.get(column, 0) <= number:
                cells.append(cell)
            if cell.rowspan > 1:
                covered = range(column, min(column + cell.colspan, MOST_COLUMNS))
                free_from |= dict.fromkeys(covered, number + cell.rowspan)
            column += cell.colspan
        found.append(cells)
    return found


def _cell(source: str) -> Cell:
    spans = {"row": 1, "column": 1}
    for _ in spans:
        if spanning := _SPANNING.fullmatch(source.strip()):
            spans[spanning[1]], source = span_of(spanning[2]) or 1, spanning[3]
    return Cell(_TEXT.sub(_as_markdown, source), spans["row"], spans["column"])


def _as_markdown(found: re.Match[str]) -> str:
    if found["script"]:
        tag = found["script"][:3]
        return f"<{tag}>{found['raised']}</{tag}>"
    if found["dash"]:
        return "–" if found["dash"] == "--" else "—"
    # Markdown has the same escapes for % & _ # $ and braces.
    return " " if found["space"] else "" if found["style"] else found[0]


def first_tags(markup: str, most: int) -> str:
    """Cut a runaway table after so many tags."""
    beyond = next(islice(re.finditer("<", markup), most, None), None)
    return markup[: beyond.start()] if beyond else markup


def soup_of(markup: str) -> Any:
    """Beautiful Soup with Python's own parser, as the official scorers read tables."""
    from bs4 import BeautifulSoup

    # The parser raises on a marked section that it doesn't know, such as "<![x".
    return BeautifulSoup(re.sub(r"<!\[(?!CDATA\[)", "&lt;![", markup), "html.parser")
