"""Chandra's HTML, with LaTeX in <math> and labelled blocks, as plain text or as Markdown."""

from __future__ import annotations

import html
import re

from pytest_ocrbench.records import Form

_BLOCKS = ("p", "div", "pre", "hr", "ul", "ol", "li", "h1", "h2", "h3", "h4", "h5", "h6")
_TABLE = ("table", "thead", "tbody", "tfoot", "caption", "tr", "td", "th")
_SCRIPTS = ("sup", "sub")
_OTHERS = ("br", "input", "img", "a", "span", "small", "big", "code", "del", "html", "body")
_STYLES = ("b", "i", "u", "strong", "em")
_NAMES = "|".join([*_BLOCKS, *_TABLE, *_SCRIPTS, *_OTHERS, *_STYLES])
# Only these tags go, so that "<name>" on a form stays. The token limit may fall inside one.
_PIECE = re.compile(
    r"<math(?P<display>\s[^<>]*+)?>(?P<latex>.*?)(?:</math>|\Z)"
    rf"|<(?P<end>/?)(?P<name>{_NAMES})"
    r'(?P<attributes>\s(?>(?:[^<>"]++|"[^"<]*+(?:"|\Z))*))?/?(?:>|\Z)',
    re.DOTALL,
)
_FENCE = re.compile(r"\A\s*+```(?:html)?\n|\n```\s*+\Z")
_SPAN = re.compile(r"""(?:row|col)span=["']?\d{1,4}["']?""")
_MARGIN = re.compile(r"""data-label=["']Page-(?:Header|Footer)""")
_START = re.compile(r"""start=["']?(\d{1,9})""")
# "4.", "(b)" or "iv.", but not "Dr." or the initial in "J. Smith".
_NUMBERED = re.compile(
    r"[(\[]?(?:\d{1,3}[.)\]]|[a-zA-Z][)\]]|(?:[a-z]|[ivx]{2,4}|[IVX]{2,4})[.)\]])\s"
)
_WHITE_SPACE = re.compile(r"[ \t\r\n]+")


def chandra(answer: str, form: Form = "text") -> str:
    answer = _FENCE.sub("", answer)
    writer, at = _Writer(form), 0
    for piece in _PIECE.finditer(answer):
        writer.text(answer[at : piece.start()])
        if piece["name"]:
            writer.tag(piece["name"], bool(piece["end"]), piece["attributes"] or "")
        else:
            writer.formula(piece["latex"], "block" in (piece["display"] or ""))
        at = piece.end()
    if at == 0:  # No HTML at all, so its line breaks are meant.
        return answer.strip()
    writer.text(answer[at:])
    return writer.page()


class _Writer:
    def __init__(self, form: Form) -> None:
        self._form, self._is_plain = form, form == "text"
        self._blocks: list[str] = []
        self._pieces: list[str] = []
        """Of the block that is being written."""
        self._mark = ""
        """Of the heading or list item whose text is yet to come."""
        self._numbers: list[int | None] = []
        """For each open list, its next number."""
        self._tables = 0
        self._is_code = False
        self._hidden = 0
        """How many divs are open, from a running header or footer that is left out."""

    def page(self) -> str:
        self._end_block()
        return ("\n" if self._is_plain else "\n\n").join(self._blocks)

    def text(self, text: str) -> None:
        self._write(html.unescape(text if self._is_code else _WHITE_SPACE.sub(" ", text)))

    def formula(self, latex: str, is_alone: bool) -> None:
        latex = html.unescape(latex).strip()
        if is_alone and not self._tables:
            self._end_block()
            self._write(f"$${latex}$$")
            self._end_block()
        else:
            self._write(f"${latex}$")

    def tag(self, name: str, is_end: bool, attributes: str) -> None:
        is_margin = self._form == "markdown-body" and _MARGIN.search(attributes)
        if name == "div" and (self._hidden or is_margin):
            self._hidden += -1 if is_end else 1
        elif self._hidden:
            return
        elif name in _TABLE:
            self._table_tag(name, is_end, attributes)
        elif name == "input":
            if "checkbox" in attributes or "radio" in attributes:
                self._write("☑" if "checked" in attributes else "☐")
            elif value := re.search(r'value="([^"]*+)"', attributes):
                self.text(value[1])
        elif name in _SCRIPTS and not self._is_plain:
            self._pieces.append(f"<{'/' * is_end}{name}>")
        elif self._tables and (name == "br" or name in _BLOCKS):
            self._write(" ")
        elif name == "br":
            self._write("\n")
        elif name in _BLOCKS:
            self._block_tag(name, is_end, attributes)

    def _write(self, text: str) -> None:
        if not self._hidden:
            in_html = self._tables and not self._is_plain
            self._pieces.append(html.escape(text, quote=False) if in_html else text)

    def _table_tag(self, name: str, is_end: bool, attributes: str) -> None:
        if name == "table" and not (is_end or self._tables):
            self._end_block()
        if self._is_plain:
            self._pieces.append(" " if name in ("td", "th") else "\n")
        else:
            opening = " ".join([name, *_SPAN.findall(attributes)])
            self._pieces.append(f"</{name}>" if is_end else f"<{opening}>")
        if name == "table":
            self._tables = max(self._tables + (-1 if is_end else 1), 0)
            if not self._tables:
                self._end_block()

    def _block_tag(self, name: str, is_end: bool, attributes: str) -> None:
        self._end_block()
        if name == "pre":
            self._is_code = not is_end
        elif is_end and name in ("ul", "ol"):
            del self._numbers[-1:]
        elif name in ("ul", "ol"):
            start = _START.search(attributes)
            self._numbers.append(None if name == "ul" else int(start[1]) if start else 1)
        elif name == "li":
            self._mark = "" if is_end else self._next_item()
        elif name[1:].isdigit():
            self._mark = "" if is_end or self._is_plain else f"{'#' * int(name[1])} "

    def _next_item(self) -> str:
        if not self._numbers or (number := self._numbers[-1]) is None:
            return "" if self._is_plain else "- "
        self._numbers[-1] = number + 1
        return f"{number}. "

    def _end_block(self) -> None:
        text, self._pieces = "".join(self._pieces), []
        if not text.strip():
            return
        if self._is_code:
            code = text.strip("\n")
            self._blocks.append(code if self._is_plain else f"```\n{code}\n```")
            return
        lines = filter(None, (" ".join(line.split()) for line in text.split("\n")))
        block = (" " if self._mark.startswith("#") else "\n").join(lines)
        has_its_number = self._mark[:1].isdigit() and _NUMBERED.match(block)
        self._blocks.append(block if has_its_number else self._mark + block)
        self._mark = ""
