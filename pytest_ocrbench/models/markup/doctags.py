"""DocTags, the markup of Docling's models, and OTSL, its tables, which PaddleOCR-VL writes too.

Only the format's own tags go, so that "a < b" or "<name>" on the page stays.
"""

from __future__ import annotations

import html
import re
from dataclasses import dataclass

from pytest_ocrbench.records import Form

CELL = re.compile(r"<([felux]cel|ched|rhed|srow)>")
_BLOCKS = (
    r"doctag|text|title|paragraph|caption|footnote|formula|code|list_item|(?:un)?ordered_list"
    r"|page_(?:header|footer|break)|section_header_level_\d|picture|chart|otsl|nl|form|group"
    r"|inline|checkbox_(?:un)?selected|key_value_region|(?:key|value)_\d{1,9}|references"
    r"|document_index|smiles"
)
# A position opens each element. It is the only tag left by a server that drops special tokens.
_POSITION = re.compile(r"<loc_\d{1,9}>")
_PICTURE_CLASS = re.compile(r"<(?:picture|chart)>(?:<loc_\d{1,9}>){0,4}<[a-z_]{1,30}>")
_LINK_OR_LANGUAGE = re.compile(r"<(?:link_\d{1,9}|_[\w+#]{1,20}_)>")
_CUT_TAG = re.compile(r"(?<=[>\n])<[a-z_0-9]{0,24}\Z|</[a-z_0-9]{0,24}\Z")
_ELEMENT = re.compile(rf"<(/?)({_BLOCKS})>")
_TABLE = re.compile(r"<otsl>(.*?)(?:</otsl>|\Z)", re.DOTALL)
_CAPTION = re.compile(r"<(?:caption|footnote)>.*?(?:</(?:caption|footnote)>|\Z)", re.DOTALL)
_NUMBERED = re.compile(r"\W?\w{1,3}[.)\]]\s")


def doctags(answer: str, form: Form = "text") -> str:
    """Plain text has a line for each element, and for each row of a table."""
    answer = _CUT_TAG.sub("", answer)  # The token limit may fall inside a tag.
    page = _POSITION.sub("\n", _PICTURE_CLASS.sub("\n", _LINK_OR_LANGUAGE.sub("", answer)))
    if form == "text":
        lines = _ELEMENT.sub("\n", CELL.sub(" ", page)).split("\n")
        return "\n".join(line.strip() for line in lines if line.strip())
    blocks = []
    for index, part in enumerate(_TABLE.split(page)):
        if index % 2:
            blocks += _blocks("".join(_CAPTION.findall(part)), form)
            blocks.append(_table(_CAPTION.sub("", part)))
        else:
            blocks += _blocks(part, form)
    return "\n\n".join(filter(None, blocks))


def _blocks(page: str, form: Form) -> list[str]:
    first, *rest = _ELEMENT.split(page)
    blocks = [_paragraphs(first)]
    number, in_line = None, False
    for end, name, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if name.endswith("ordered_list"):
            number = 0 if name == "ordered_list" and not end else None
        elif name == "inline":
            in_line = not end
            blocks.append("")
        if end or not text.strip():
            block = _paragraphs(text)
        elif name == "list_item" and number is not None:
            number += 1
            block = text.strip() if _NUMBERED.match(text.strip()) else f"{number}. {text.strip()}"
        else:
            block = _element(name, text.strip(), form, in_line)
        if in_line:
            blocks[-1] = f"{blocks[-1]} {block}".strip()
        else:
            blocks.append(block)
    return blocks


def _element(name: str, text: str, form: Form, in_line: bool) -> str:
    if name == "title" or name.startswith("section_header"):
        level = 1 if name == "title" else min(int(name[-1]) + 1, 6)
        return f"{'#' * level} {' '.join(text.split())}"
    if name == "formula":
        return f"${text}$" if in_line else f"$${text}$$"
    if name == "code":
        return f"`{text}`" if in_line else f"```\n{text}\n```"
    if name in ("page_header", "page_footer") and form == "markdown-body":
        return ""
    marks = {"list_item": "- ", "checkbox_selected": "- [x] ", "checkbox_unselected": "- [ ] "}
    return marks.get(name, "") + _paragraphs(text)


def _paragraphs(text: str) -> str:
    """Four positions in a row start an element, also where a server has dropped its tag."""
    return re.sub(r"\n{4,}", "\n\n", CELL.sub(" ", text)).strip()


def _table(otsl: str) -> str:
    return as_html("<nl>".join(_ELEMENT.sub(" ", row) for row in otsl.split("<nl>")))


@dataclass
class _Cell:
    tag: str
    text: str
    row: int
    column: int
    rowspan: int = 1
    colspan: int = 1

    def __str__(self) -> str:
        spans = {"rowspan": self.rowspan, "colspan": self.colspan}
        attributes = "".join(f' {name}="{span}"' for name, span in spans.items() if span > 1)
        return f"<{self.tag}{attributes}>{html.escape(self.text, quote=False)}</{self.tag}>"


def as_html(otsl: str) -> str:
    """OTSL has a tag for each place of the grid. Some extend the cell to the left or above."""
    rows: list[list[_Cell]] = []
    above: list[_Cell] = []
    outside: list[str] = []
    for line in otsl.split("<nl>"):
        before, *rest = CELL.split(line.replace("\n", " "))
        outside += before.split()
        row: list[_Cell] = []
        owners: list[_Cell] = []
        for column, (kind, text) in enumerate(zip(rest[::2], rest[1::2], strict=True)):
            if kind in ("lcel", "xcel") and owners:
                cell = owners[-1]
            elif kind in ("ucel", "xcel") and column < len(above):
                cell = above[column]
            else:
                row.append(cell := _Cell("th" if "hed" in kind else "td", "", len(rows), column))
            if text.strip():
                cell.text = f"{cell.text} {text.strip()}".lstrip()
            cell.rowspan = len(rows) - cell.row + 1
            cell.colspan = max(cell.colspan, column - cell.column + 1)
            owners.append(cell)
        if owners:
            rows.append(row)
            above = owners
    written = "".join(f"<tr>{''.join(map(str, row))}</tr>" for row in rows)
    return "\n\n".join(filter(None, [" ".join(outside), written and f"<table>{written}</table>"]))
