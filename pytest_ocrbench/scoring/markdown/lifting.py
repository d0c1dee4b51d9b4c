"""Takes formulas and HTML or LaTeX tables out of a page, and leaves a numbered mark for each.

Markdown knows none of them, and would read their stars, bars and backslashes as its own.
"""

from __future__ import annotations

import html
import re
from typing import NamedTuple

from pytest_ocrbench.scoring.delimiters import Closers
from pytest_ocrbench.scoring.formulas import mathml_as_latex
from pytest_ocrbench.scoring.tables.readers import ENVIRONMENTS, Written, read_html, read_latex

MARK = re.compile("\ufdd0(\\d+)\ufdd1")  # Unicode reserves these for a program's own use.

_MATH_ENVIRONMENTS = r"(?:equation|align|aligned|alignat|gather|gathered|multline|eqnarray|array"
_MATH_ENVIRONMENTS += r"|displaymath|math|split|cases|[pbvBV]?matrix)\*?"
_OPENING = re.compile(
    r"(?P<fence>^[ \t]*+(?P<ticks>`{3,}+|~{3,}+)[ \t]*+(?P<language>[^`\s]*+)[^`\n]*+$)"
    r"|(?P<code>(?<!`)(?P<tick>`{1,2})[^`\n]++(?P=tick)(?!`))"
    r"|(?P<comment><!--)"
    r"|(?P<html>(?i:<table)(?:\s[^<>]*+)?>)"
    r"|(?P<mathml><math(?:\s[^<>]*+)?>)"
    rf"|(?P<latex>\\begin\{{{ENVIRONMENTS}\}})"
    rf"|(?P<environment>\\begin\{{{_MATH_ENVIRONMENTS}\}})"
    r"|(?P<float>\\(?:begin|end)\{(?:table\*?|center|itemize)\}(?:\[[!a-zA-Z]+\])?"
    r"|\\(?:centering|small|footnotesize|scriptsize|noindent)\b|\\label\{[^{}]*+\})"
    rf"|(?P<scaled>\\resizebox(?:\{{[^{{}}]*+\}}){{2}}\{{[%\s]*+(?=\\begin\{{{ENVIRONMENTS}))"
    r"|(?P<item>\\item\b)|(?P<style>\\(?:textbf|textit|emph)\{(?P<styled>[^{}]*+)\})"
    r"|(?P<title>\\(?P<level>title|(?:sub)*section|caption)\*?\{(?P<words>(?:[^{}]|\{[^{}]*+\})*+)\})"
    r"|(?P<math>\$\$|\$|\\\[|\\\()|\\[\\$`<]",
    re.MULTILINE,
)
_CLOSINGS = {"$$": "$$", "$": "$", "\\[": "\\]", "\\(": "\\)"}
_LONGEST_INLINE = 2000
_SIGNS_OF_MATH = re.compile(r"\\[a-zA-Z]|[\^=]|(?<!\\)_")
_PROSE = re.compile(r"(?<![\\\w{])[^\W\d_]{2,}\s+[^\W\d_]{2,}|^[\d.,]+[kKmM]?\s*[-–/,]$")
_END_OF_GROUP = re.compile(r"[%\s]*+\}")
_BLANK_LINE = re.compile(r"\n[ \t]*\n")


class Math(NamedTuple):
    latex: str
    delimited: str
    """As a page of plain text would have it."""


Lifted = Math | Written


def lift(source: str, lifted: list[Lifted]) -> str:
    """Add what is taken out to `lifted`. Each mark has the number of its place there."""
    return _Scan(source, lifted).run()


class _Scan:
    """Each step returns what to write and where to go on, or None to leave the opening as text."""

    def __init__(self, source: str, lifted: list[Lifted]) -> None:
        self._source, self._lifted = source, lifted
        self._closers = Closers(source)

    def run(self) -> str:
        pieces: list[str] = []
        at = 0
        while opening := _OPENING.search(self._source, at):
            written, end = self._step(opening) or (opening[0], opening.end())
            pieces += self._source[at : opening.start()], written
            at = end
        return "".join(pieces) + self._source[at:]

    def _step(self, opening: re.Match[str]) -> tuple[str, int] | None:
        match opening.lastgroup:
            case "fence":
                return self._fence(opening)
            case "comment":
                end = self._closers.find("-->", opening.end())
                return None if end < 0 else ("", end + len("-->"))
            case "html" | "latex" as syntax:
                read = read_html if syntax == "html" else read_latex
                table = read(self._source, opening.start())
                return f"\n\n{self._mark(table)}\n\n", max(table.end, opening.end())
            case "scaled":
                table = read_latex(self._source, opening.end())
                closing_brace = _END_OF_GROUP.match(self._source, table.end)
                end = closing_brace.end() if closing_brace else table.end
                return f"\n\n{self._mark(table)}\n\n", max(end, opening.end())
            case "item":
                return "\n- ", opening.end()
            case "style":
                return lift(opening["styled"], self._lifted), opening.end()
            case "float":
                return "", opening.end()
            case "title":
                hashes = "" if opening["level"] == "caption" else "# "
                words = " ".join(lift(opening["words"], self._lifted).split())
                return f"\n\n{hashes}{words}\n\n", opening.end()
            case "mathml":
                return self._mathml(opening)
            case "environment":
                closing = opening[0].replace("begin", "end")
                if (end := self._closers.find(closing, opening.end())) > 0:
                    latex = self._source[opening.start() : end]
                    return self._formula(Math(latex, latex + closing), end + len(closing))
            case "math":
                return self._math(opening)
        return None

    def _mark(self, taken: Lifted) -> str:
        self._lifted.append(taken)
        return f"\ufdd0{len(self._lifted) - 1}\ufdd1"

    def _formula(self, math: Math, end: int, alone: bool = True) -> tuple[str, int]:
        return self._mark(math) + " " * (alone and self._source[end : end + 1].isalnum()), end

    def _fence(self, opening: re.Match[str]) -> tuple[str, int]:
        """Code stays for the Markdown parser. A fence around a table or a formula goes."""
        closing = re.compile(rf"^[ \t]*+{opening['ticks']}[`~]*+[ \t]*+$", re.MULTILINE)
        closed = closing.search(self._source, opening.end() + 1)
        last, end = closed.span() if closed else (len(self._source),) * 2
        body, language = self._source[opening.end() : last].strip(), opening["language"].lower()
        is_latex = language in ("latex", "tex")
        is_bare_formula = is_latex and not _OPENING.search(body) and not _BLANK_LINE.search(body)
        if language == "math" or is_bare_formula:
            return self._formula(Math(body, body), end)
        looks_like_markup = body.startswith(("|", "<table", "\\begin{", "$$", "\\["))
        holds_a_table = language == "html" and "<table" in body
        if (
            is_latex
            or holds_a_table
            or language in ("markdown", "md")
            or (not language and (looks_like_markup or not closed))
        ):
            unfenced = body.replace("```", "").replace("~~~", "")  # So that none can nest.
            return f"\n{lift(unfenced, self._lifted)}\n", end
        return self._source[opening.start() : end], end

    def _mathml(self, opening: re.Match[str]) -> tuple[str, int] | None:
        if (end := self._closers.find("</math>", opening.end())) < 0:
            return None
        end += len("</math>")
        latex = mathml_as_latex(self._source[opening.start() : end])
        return self._formula(Math(latex, f"${latex}$"), end, "block" in opening[0])

    def _math(self, opening: re.Match[str]) -> tuple[str, int] | None:
        source, closing = self._source, _CLOSINGS[opening[0]]
        last = self._closers.find(closing, opening.end())
        while last > 0 and closing == "$" and source[last - 1] == "\\":
            last = self._closers.find(closing, last + 1)
        is_inline = opening[0] in ("$", "\\(")
        if last < 0 or (is_inline and last - opening.end() > _LONGEST_INLINE):
            return None
        next_opening = self._closers.find(opening[0], opening.end()) if "\\" in closing else -1
        if 0 < next_opening < last and source[next_opening - 1] != "\\":
            return None
        body, end = source[opening.end() : last], last + len(closing)
        if not body.strip() or self._crosses_cells(opening.start(), body):
            return None
        if _BLANK_LINE.search(body.strip()) and (is_inline or _PROSE.search(body)):
            return None
        if closing == "$" and _is_money(body, source[end : end + 1]):
            return None
        if closing == "\\]" and not self._is_display(opening.start(), body, end):
            return None
        if "\\begin{tabular" in body:
            return lift(body, self._lifted), end
        latex = html.unescape(body) if ";" in body else body
        return self._formula(Math(latex, opening[0] + latex + closing), end, not is_inline)

    def _crosses_cells(self, start: int, body: str) -> bool:
        """Tell the bars of a pipe table from those of |x| and P(a|b)."""
        if "|" not in body:
            return False
        line = self._source[max(0, start - _LONGEST_INLINE) : start].rpartition("\n")[2]
        if not (line.lstrip().startswith("|") or " | " in line):
            return False
        bars = body.replace("\\|", "").count("|")
        if not bars:
            return False
        could_be_math = (bars % 2 == 0 or re.search(r"[({]", body)) and re.search(
            "[a-z]", body, re.I
        )
        return "\n" in body or not could_be_math or (" | " in body and "\\" not in body)

    def _is_display(self, start: int, body: str, end: int) -> bool:
        """Converters also write \\[1\\] for a plain [1]."""
        if _SIGNS_OF_MATH.search(body):
            return True
        is_alone = self._source[start - 1 : start] in "\n" and self._source[end : end + 1] in "\n"
        return not _PROSE.search(body) and (
            body != body.strip() or bool(re.search("[+<>/]", body)) or (is_alone and body.isalpha())
        )


def _is_money(body: str, following: str) -> bool:
    """Tell "$5 or $6" from a formula. This is Pandoc's rule, but $ x^2 $ may be padded."""
    if body in ("<", ">", "-", "+"):
        return False
    if following.isdigit() and not body.startswith(("\\", "^", "_")):
        return True
    if _SIGNS_OF_MATH.search(body):
        return body[0].isdigit() and body[-1].isspace()
    is_an_amount = body[0].isspace() and re.search(r"\d", body) and not re.search("[+<>]", body)
    if is_an_amount or body[0] in ")]":
        return True
    return body[0].isspace() != body[-1].isspace() or _PROSE.search(body) is not None
