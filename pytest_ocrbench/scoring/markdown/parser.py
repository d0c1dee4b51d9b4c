"""Reads a page of Markdown, with any HTML and LaTeX in it, into a Document or as plain text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, paragraph
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from pytest_ocrbench.scoring.formulas import Formula, formulas_in, script
from pytest_ocrbench.scoring.markdown.lifting import MARK, Lifted, Math, lift
from pytest_ocrbench.scoring.normalize import LINE_END_STEPS, apply_steps
from pytest_ocrbench.scoring.tables.grid import Cell, Table, as_drawn

MOST_PARSED = 100_000
"""Characters of an answer, unless the gold is long too."""

_FENCED_PAGE = re.compile(
    r"(`{3,}|~{3,})[ \t]*(markdown|md|html|text|txt|plaintext|)[ \t]*\n", re.I
)
# olmOCR's. Lines with other keys may be a form's fields.
_FRONT_MATTER = re.compile(
    r"\A---\n(?:(?:primary_language|is_[a-z_]+|rotation_correction):[^\n]*+\n){1,30}---(?:\n|\Z)"
)
_HTML_HEAD = re.compile(
    r"\A\s*+(?:<\?xml[^<>]*+>\s*+)?(?:<!doctype[^<>]*+>\s*+)?"
    r"(?:<html[^<>]*+>\s*+)?(?:<head[\s>].*?</head>)?",
    re.IGNORECASE | re.DOTALL,
)
_IMAGE = re.compile(r"!\[[^\[\]\n]{0,1000}+\]\((?:[^()\n]|\([^()\n]*+\))*+\)|<img\s[^<>]*+>")
_PADDING = re.compile(r"(?<=\S) {3,}")
_LONG_RULE = re.compile(r"(?<=[|:])-{4,}")
_RESERVED = re.compile("[\ufdd0\ufdd1]|&#(?:0*6497[67]|[xX]0*[fF][dD][dD][01]);")

_BAR = re.compile(r"(?<!\\)\|")
_RULE = re.compile(r"[-:|\s]*")

_TAG = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9]*)[\s/>]")
_HEADINGS = {f"h{level}" for level in range(1, 7)}
_BLOCKS = {"p", "div", "ul", "ol", "li", "hr", "pre", "blockquote", "center"}
_BLOCKS |= {"html", "body", "section", "article", "main", "header", "footer", "dl", "dt", "dd"}
_BLOCKS |= {"figure", "figcaption"}
_STYLES = {"a", "b", "i", "u", "em", "strong", "span", "font", "code", "ins", "mark"}
_STYLES |= {"small", "big", "img", "tt", "cite", "abbr"}
_STRUCK = {"s", "del", "strike"}
_SCRIPTS = {"sup": "^", "sub": "_"}
_MARKUP = re.compile(r"[\\`*_~\[<&$\ufdd0]")
_TIMES = re.compile(r"(?<=\d)\*(?=\d)|(?<=[a-zA-Z0-9])\*(?:[a-zA-Z0-9]{1,20}\*)+(?=[a-zA-Z0-9])")
_NO_EMPHASIS = re.compile(rf"_{{2,}}|(?<=\d)\*+(?=\d)|{_TIMES.pattern}")
"""A form's blanks and __init__ are likelier in plain text than bold type, and so is 2**3."""
_SIGN = re.compile(  # ">65 years" is no quotation, and "- 5" no list.
    r"^([ \t]*+(?:[-*+][ \t]++)?)(?=> ?(?:=|\d(?!\d*[.)] ))|[-+] +[\d.,]+%?[ \t]*$)", re.MULTILINE
)
_LINK_TARGET = re.compile(r"^$|^#|^\.{0,2}/|^[a-zA-Z]{2,}:|\.[a-zA-Z]{2}")
_LANGUAGE = re.compile(r"[\w+#-]*")
_BARE_WORDS = re.compile(r"<\w+\s+\w[^=]*>")
_LEFTOVER_BOLD = re.compile(r"(?<![\w*)])\*\*(?=[^\s*])([^*]++)\*\*")
_DOTS = "•◦▪▫‣⁃·∙●■➢►\uf0a7\uf0b7"
"""Before a text these are bullets. By itself, as in a cell, each is content, and so are ○ and □."""
_BULLET = re.compile(rf"^[ \t]*+[{_DOTS}](?=\s*+[^{_DOTS}○□])", re.MULTILINE)
_BOXES = str.maketrans({"☐": "[ ]", "☑": "[x]", "☒": "[x]"})
_DEEPEST = 50

Piece = str | Formula | Table


@dataclass(frozen=True)
class Document:
    pieces: Sequence[Piece]
    headings: Sequence[str]
    blocks: int
    """How many paragraphs, headings, list items and tables it has."""
    latex: Sequence[str]
    """Every formula as it was written, those in tables too."""

    @property
    def tables(self) -> dict[int, Table]:
        """By their place among the pieces."""
        return {at: piece for at, piece in enumerate(self.pieces) if isinstance(piece, Table)}

    @property
    def formulas(self) -> dict[int, Formula]:
        """By their place among the pieces. Those in a table are part of its cells."""
        return {at: piece for at, piece in enumerate(self.pieces) if isinstance(piece, Formula)}

    def text(self, replaced: Mapping[int, str] | None = None) -> str:
        """Return all its text, with other texts for the pieces at these places."""
        others = replaced or {}
        return "".join(others.get(at, _text_of(piece)) for at, piece in enumerate(self.pieces))

    @property
    def unrepeated_tables(self) -> dict[int, str]:
        """For `text` to put in the tables' places."""
        return {at: table.unrepeated_text for at, table in self.tables.items()}


def _text_of(piece: Piece) -> str:
    return piece if isinstance(piece, str) else piece.text


def parse(source: str, most: int | None = None, joins: Sequence[str] = LINE_END_STEPS) -> Document:
    """Of a page with more than `most` characters, the rest is taken for plain text.

    The text keeps its line breaks. A cell or a heading is put on one line, after the steps `joins`.
    """
    source = unwrapped(source)
    lifted: list[Lifted] = []
    builder = _Builder(lifted, joins)
    builder.read(source[:most])
    if most is not None and len(source) > most:
        builder.pieces.append(source[most:])
    latex = [taken.latex for taken in lifted if isinstance(taken, Math)]
    return Document(builder.pieces, builder.headings, builder.blocks, latex)


def plain_text(source: str) -> str:
    """Drop a page's markup and respell nothing, which a plain ground truth would count as errors.

    Lines, list marks and LaTeX stay, and a table has a line for each row.
    """
    source = _content(source)
    builder = _PlainBuilder([], joins=())
    builder.read(source[:MOST_PARSED])
    text = "".join(map(_text_of, builder.pieces)) + source[MOST_PARSED:]
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))


def unwrapped(page: str) -> str:
    """Padding can be most of a file, and must not count towards its length."""
    return _LONG_RULE.sub("---", _PADDING.sub("  ", _content(page)))


def _content(page: str) -> str:
    """Remove what stands around a page, and its images."""
    page = page.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").strip()
    if fenced := _FENCED_PAGE.match(page):
        page = _unfenced(page, fenced)
    page = _HTML_HEAD.sub("", _FRONT_MATTER.sub("", page))
    return _RESERVED.sub("\ufffd", _IMAGE.sub("", page))


def _unfenced(page: str, opening: re.Match[str]) -> str:
    fence, body = opening[1], page[opening.end() :]
    is_named = opening[2].lower() in ("markdown", "md")
    # Only a fence that is said to hold Markdown may have others inside.
    if body.endswith(fence) and (is_named or body.count(fence) == 1):
        return body.removesuffix(fence).strip()
    return page if fence in body else body


@cache
def _markdown(is_plain: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST})
    # Indentation is padding, "[1]: Smith" is a footnote, and HTML may have Markdown right below it.
    parser.disable(["code", "reference", "html_block"])
    parser.block.ruler.before("fence", "pipes", _pipe_table, {"alt": ["paragraph"]})
    parser.block.ruler.before("pipes", "too_deep", _too_deep)
    parser.normalizeLinkText = lambda link: link  # type: ignore[method-assign]
    # What follows the brackets of [Co(NH3)6](SO4)3 is no address.
    parser.validateLink = lambda url: bool(_LINK_TARGET.search(url))  # type: ignore[method-assign]
    if is_plain:  # The page may well have such marks and lines itself.
        parser.disable(["list", "blockquote", "hr", "lheading"])
        parser.inline.ruler.before("emphasis", "no_emphasis", _no_emphasis)
    return parser


def _no_emphasis(state: StateInline, silent: bool) -> bool:
    if found := _NO_EMPHASIS.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return found is not None


def _too_deep(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    """markdown-it drops what is nested past its limit, so that becomes a paragraph before."""
    return state.level >= _DEEPEST - 5 and paragraph(state, first, last, silent)


def _pipe_table(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    """A rule for markdown-it that loses none of a table's text.

    GitHub's rule drops the cells that the header has no column for, refuses a table whose rule
    line has another width, and takes the paragraph right below a table for a row.
    """

    def line(number: int) -> str:
        if number >= last:
            return ""
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    has_rule = _is_rule(line(first + 1)) and _BAR.search(line(first))
    is_framed = all(_is_framed(line(number)) for number in (first, first + 1))
    if not (has_rule or is_framed):
        return False
    if silent:
        return True
    end = first + 2
    while _BAR.search(line(end)):
        end += 1
    # Some converters draw a rule below every row. A row of shorter dashes is content.
    rules = {n for n in range(first, end) if _is_rule(line(n)) and "---" in line(n)}
    rules |= {first + 1} if has_rule else set()
    rows = [_cells(line(number)) for number in range(first, end) if number not in rules]
    state.push("pipe_table", "table", 0).meta = {"rows": rows}
    state.line = end
    return True


def _is_rule(line: str) -> bool:
    return "|" in line and "-" in line and _RULE.fullmatch(line) is not None


def _is_framed(line: str) -> bool:
    return line.startswith("|") and line.endswith("|") and line.count("|") > 2


def _cells(line: str) -> list[str]:
    cells = _BAR.split(line)
    return cells[not cells[0] : len(cells) - (not cells[-1])]


class _Builder:
    """Gives one spelling to all ways of writing the same page."""

    _IS_PLAIN = False

    def __init__(self, lifted: list[Lifted], joins: Sequence[str]) -> None:
        self._lifted, self._joins = lifted, joins
        self.pieces: list[Piece] = []
        self.headings: list[str] = []
        self.blocks = 0
        self._text: list[str] = []
        """Of the block that is being read, with the marks of what was lifted."""
        self._in_heading = False
        self._number = ""
        """Of the list item whose text is yet to come."""
        self._counters: list[int | None] = []
        """For each open HTML list, its next number."""
        self._script: tuple[str, int] | None = None
        """The sign of the open sup or sub, and where in `_text` it began."""

    def read(self, source: str) -> None:
        source = self._prepared(source)
        signed = source if self._IS_PLAIN else _SIGN.sub(r"\1\\", source)
        for token in _markdown(self._IS_PLAIN).parse(signed):
            if token.type == "inline":
                self._inline(token.children or ())
                continue
            self._end_block()
            if token.type.startswith("heading"):
                self._in_heading = token.nesting > 0
            elif token.type == "list_item_open" and token.info:
                self._number += f"{token.info}. "
            elif token.type == "fence":
                self._code(token)
            elif token.type == "pipe_table":
                self._add_block([self.table([list(map(Cell, r)) for r in token.meta["rows"]])])
            elif token.type == "list_item_close" and self._number:
                self._add_block([""])
        self._end_block()

    def table(self, rows: Sequence[Sequence[Cell]]) -> Piece:
        read = cache(self._cell_text)
        table = as_drawn([[cell._replace(text=read(cell.text)) for cell in row] for row in rows])
        return table if table.cells else ""

    def _prepared(self, source: str) -> str:
        return _TIMES.sub(lambda times: times[0].replace("*", r"\*"), lift(source, self._lifted))

    def _tidied(self, text: str) -> str:
        """Drop what Markdown left of bold type and bullets."""
        return _BULLET.sub("", _LEFTOVER_BOLD.sub(r"\1", text)).translate(_BOXES)

    def _code(self, fence: Token) -> None:
        self._add_block([MARK.sub("", fence.content)])

    def _cell_text(self, source: str) -> str:
        if _MARKUP.search(source):
            inner = type(self)(self._lifted, self._joins)
            (token,) = _markdown(self._IS_PLAIN).parseInline(self._prepared(source.strip()))
            inner._inline(token.children or ())
            inner._end_block()
            source = "".join(map(_text_of, inner.pieces))
        return self._on_one_line(self._tidied(source))

    def _on_one_line(self, text: str) -> str:
        return " ".join((apply_steps(text, self._joins) if "\n" in text else text).split())

    def _inline(self, tokens: Sequence[Token]) -> None:
        for token in tokens:
            if token.type in ("text", "text_special", "code_inline"):
                self._text.append(token.content)
            elif token.type.endswith("break"):
                self._text.append("\n")
            elif token.type == "html_inline":
                self._tag(token.content)

    def _tag(self, tag: str) -> None:
        found = None if _BARE_WORDS.fullmatch(tag) else _TAG.match(tag)  # As in 0<p and q>1.
        is_end, name = (bool(found[1]), found[2].lower()) if found else (False, "")
        if name == "br":
            self._text.append("\n")
        elif name in _SCRIPTS:
            self._end_script()
            self._script = None if is_end else (_SCRIPTS[name], len(self._text))
        elif name in _HEADINGS:
            self._end_block()
            self._in_heading = not is_end
        elif name in _BLOCKS:
            self._end_block()
            self._count(name, is_end, tag)
        elif name in _STRUCK:
            self._text.append("~~")
        elif name not in _STYLES:
            self._text.append(tag)  # Such as <name> on a form.

    def _count(self, name: str, is_end: bool, tag: str) -> None:
        """Number the items of an HTML list as a browser does."""
        if name in ("ol", "ul") and is_end:
            del self._counters[-1:]
        elif name in ("ol", "ul"):
            start = re.search(r"start=[\"']?(\d{1,9})", tag)
            self._counters.append(None if name == "ul" else int(start[1]) if start else 1)
        elif name == "li" and not is_end and self._counters and self._counters[-1] is not None:
            self._number = f"{self._counters[-1]}. "
            self._counters[-1] += 1

    def _end_script(self) -> None:
        if self._script is not None:
            (sign, start), self._script = self._script, None
            inner = "".join("".join(self._text[start:]).split()).replace("−", "-")
            self._text[start:] = script(sign, inner)

    def _end_block(self) -> None:
        self._end_script()
        text, self._text = self._tidied("".join(self._text)), []
        pieces: list[Piece] = []
        for index, part in enumerate(MARK.split(text)):
            pieces += self._put_back(int(part)) if index % 2 else [part]
        if any(not isinstance(piece, str) or piece.strip() for piece in pieces):
            self._add_block(pieces)

    def _put_back(self, number: int) -> list[Piece]:
        lifted = self._lifted[number]
        if isinstance(lifted, Math):
            return self._formulas(lifted)
        return [self._cell_text(" ".join(lifted.around)), "\n", self.table(lifted.rows)]

    def _formulas(self, math: Math) -> list[Piece]:
        pieces: list[Piece] = []
        for formula in formulas_in(math.latex):
            pieces += formula.text if formula.is_trivial else formula, formula.after, "\n"
        return pieces[:-1]

    def _add_block(self, pieces: Sequence[Piece]) -> None:
        pieces, self._number = [self._number, *pieces], ""
        if self._in_heading:
            self.headings.append(self._on_one_line("".join(map(_text_of, pieces))))
        self.pieces += [*pieces, "\n\n"]
        self.blocks += 1


class _PlainBuilder(_Builder):
    _IS_PLAIN = True

    def _prepared(self, source: str) -> str:
        return lift(source, self._lifted)

    def _tidied(self, text: str) -> str:
        return _LEFTOVER_BOLD.sub(r"\1", text)

    def _code(self, fence: Token) -> None:
        if not _LANGUAGE.fullmatch(fence.info.rstrip()):  # As in "~~~ The End ~~~".
            self._text += fence.markup, fence.info, "\n"
        self._text.append(fence.content)

    def _tag(self, tag: str) -> None:
        if MARK.search(tag):  # As in a<b x=$y$ and c>d.
            self._text.append(tag)
        else:
            super()._tag(tag)
            self._script = None

    def _formulas(self, math: Math) -> list[Piece]:
        return [math.delimited]
