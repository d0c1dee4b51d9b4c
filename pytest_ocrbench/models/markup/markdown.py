"""Answers in Markdown, alone or with what some models put around it.

As plain text a page loses its markup and nothing else: its lines, hyphens and LaTeX stay. The
`markdown` scorer's parser would respell those, which a plain ground truth would count as errors.
"""

from __future__ import annotations

import html
import re
from itertools import groupby

from pytest_ocrbench.models.markup.doctags import CELL, as_html
from pytest_ocrbench.records import Form

# Each body stops at the next opening, so that a loop of openings takes linear time.
_FORMULA = re.compile(
    r"(\$\$(?>(?:[^$]|\$(?!\$))*)\$\$"
    r"|(?<!\\)\$(?![\d.,]*+(?:\s|\*|<))[^$\n]{1,2000}+(?<!\\)\$(?!\d)"
    r"|\\\[(?>(?:(?!\\[\[\]]).)*)\\\]"
    r"|\\\((?>(?:(?!\\[()]).)*)\\\))",
    re.DOTALL,
)
_IMAGE = re.compile(r"!\[[^\[\]]{0,2000}+\]\([^()\n]{0,2000}+\)|<img\s[^<>]*+>")
_HTML_TABLE = re.compile(r"<table(?:\s[^<>]*+)?>(.*?)(?:</table>|\Z)", re.DOTALL)
_ATTRIBUTES = r"(?:\s++[\w-]++=[^<>]*+)?\s*+/?>"
_ROW_END = re.compile(r"</(?:tr|caption)>|(?=<tr[\s>])")
_IN_A_TABLE = re.compile(rf"</?(?:t[rdh]|thead|tbody|tfoot|caption|br|p){_ATTRIBUTES}")
_BREAK = re.compile(rf"</?(?:br|p|div|center){_ATTRIBUTES}")
_STYLE = re.compile(rf"</?(?:b|i|u|em|strong|sup|sub|span){_ATTRIBUTES}")
# A single star may be a product, as in a*b*c, and two underscores a name, as in __init__.
_EMPHASES = (
    re.compile(r"(?<![\w*\\])(\*)(?=[^\s*])([^*\n]++)(?<![\s\\])\1(?![\w*])"),
    re.compile(r"(?<![0-9A-Za-z*\\])(\*{2,3})(?=[^\s*])([^*\n]++)(?<![\s\\])\1(?!\*)"),
    re.compile(r"(?<![\w\\])(_)(?=[^\s_])([^_\n]++)(?<![\s\\])\1(?!\w)"),
)
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|nbsp|#\d{1,5});")
_FORMULAS_PLACE = "\0"
_ESCAPE = re.compile(r"\\([*_#$|\[\]])")
_HEADING = re.compile(r"^#{1,6} ++(?=\S)", re.MULTILINE)
_FENCE = re.compile(r"^```[\w+#-]*+[ \t]*+$", re.MULTILINE)
_DIVIDER = re.compile(r"(?=.*-)[ \t:|-]++")
_BAR = re.compile(r"(?<!\\)\|")

_HEADER_FIELD = r"(?:primary_language|is_rotation_valid|rotation_correction|is_table|is_diagram)"
# The token limit may fall inside the header.
_HEADER = re.compile(
    rf"\A\s*+---[ \t]*+\n(?>(?:{_HEADER_FIELD}:.*+(?:\n|\Z))+)(?:---[ \t]*+(?:\n|\Z)|[\w-]*+\Z)"
)

_BOXES = r"\[\[[\d, \[\]]*+"
_LABEL = re.compile(r"<\|ref\|>[a-z_]{1,30}+(?:<\|/ref\|>|\Z)")
_POSITION = re.compile(rf"<\|det\|>(?:{_BOXES})?(?:<\|/det\|>|\Z)\n?")
_WITHOUT_TAGS = re.compile(r"^[a-z_]{1,30}+\[\[\d{1,4}, ?\d[\d, \[\]]*+$\n?", re.MULTILINE)
_LEFT_OVER = re.compile(r"<\|/?(?:ref|det|grounding)\|>|</?center>|<｜end▁of▁sentence｜>")

_NANONETS_TAG = re.compile(r"</?(?:page_number|watermark|signature)>")
_ESCAPED_TAG = re.compile(r"&lt;(/?(?:page_number|watermark|signature|img))&gt;")
_DESCRIPTION = re.compile(r"<img>(?:(?>(?:(?!</?img>).)*)</img>|[^\n]*+)", re.DOTALL)
_PAGE_NUMBER = re.compile(r"<page_number>[^<>\n]*+</page_number>")


def markdown(answer: str, form: Form = "text") -> str:
    if form != "text":
        return answer
    page = _HEADING.sub("", _IMAGE.sub("", answer).replace(_FORMULAS_PLACE, "\ufffd"))
    page = _HTML_TABLE.sub(lambda table: _rows(table[1]), page)
    parts = _FORMULA.split(_FENCE.sub("", _without_pipes(page)))
    # Emphasis may run across a formula. Tags go first, as one might swallow a formula's place.
    prose = _FORMULAS_PLACE.join(map(_without_tags, parts[::2]))
    parts[::2] = _unstyled(prose).split(_FORMULAS_PLACE)
    lines = map(str.strip, "".join(parts).split("\n"))
    return "\n".join(filter(None, lines))


def olmocr(answer: str, form: Form = "text") -> str:
    """Markdown below a YAML header that gives the page's language and rotation."""
    return markdown(_HEADER.sub("", answer).strip(), form)


def deepseek(answer: str, form: Form = "text") -> str:
    """Markdown with a label and a box above each block, even where a server dropped their tags."""
    page = _WITHOUT_TAGS.sub("", _POSITION.sub("", _LABEL.sub("", answer)))
    return markdown(_LEFT_OVER.sub("", page).strip(), form)


def nanonets(answer: str, form: Form = "text") -> str:
    """Markdown with tags around page numbers, watermarks, signatures and what a picture shows."""
    page = _DESCRIPTION.sub("", _ESCAPED_TAG.sub(r"<\1>", answer))
    if form == "markdown-body":
        page = _PAGE_NUMBER.sub("", page)
    return markdown(_NANONETS_TAG.sub("", page).strip(), form)


def otsl(answer: str, form: Form = "text") -> str:
    """One table in OTSL, or else a text that is left as it is."""
    if not CELL.search(answer):
        return answer
    return markdown(as_html(answer), form)


def _rows(table: str) -> str:
    rows = (" ".join(_IN_A_TABLE.sub(" ", row).split()) for row in _ROW_END.split(table))
    return "\n".join(["", *map(html.unescape, rows), ""])


def _without_pipes(page: str) -> str:
    """Lines with bars are a table only if one of them is the divider below its header."""
    lines: list[str] = []
    for has_bars, run in groupby(page.split("\n"), lambda line: "|" in line):
        block = list(run)
        divider = next(filter(_DIVIDER.fullmatch, block), None) if has_bars else None
        if divider is None:
            lines += block
            continue
        block.remove(divider)
        rows = (row for row in block if not _is_a_rule(row))
        lines += (" ".join(_BAR.sub(" ", row).split()) for row in rows)
    return "\n".join(lines)


def _is_a_rule(row: str) -> bool:
    """Further down, a single dash in each cell is the table's text."""
    return "--" in row and _DIVIDER.fullmatch(row) is not None


def _without_tags(text: str) -> str:
    return _STYLE.sub("", _BREAK.sub("\n", text))


def _unstyled(text: str) -> str:
    for emphasis in _EMPHASES:
        text = emphasis.sub(r"\2", text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _ESCAPE.sub(r"\1", text))
