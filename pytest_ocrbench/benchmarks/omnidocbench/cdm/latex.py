"""Rewrites an untrusted formula as safe TeX in which each symbol has a colour of its own.

Only the commands listed here reach TeX, and none of them defines a macro, names a file or builds a
command from text. symbols.txt has the math symbols of LaTeX, amsmath, amssymb and upgreek.
"""

from __future__ import annotations

import re
import unicodedata
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files


def _commands(names: str) -> frozenset[str]:
    return frozenset(f"\\{name}" for name in names.split())


SYMBOLS = _commands(
    files(__package__).joinpath("symbols.txt").read_text("ascii") + "{ } | % # & _ $"
)
DELIMITERS = frozenset("()[]<>|/.") | _commands(
    """
    { } | lbrace rbrace langle rangle lceil rceil lfloor rfloor vert Vert lvert rvert lVert rVert
    backslash uparrow downarrow updownarrow Uparrow Downarrow Updownarrow lgroup rgroup
    """
)
SIZES = _commands("left right middle") | {
    f"\\{size}{side}" for size in ("big", "Big", "bigg", "Bigg") for side in ("", "l", "r", "m")
}
SILENT = frozenset(("~", "\\ ")) | _commands(
    """
    , ! ; : quad qquad enspace thinspace displaystyle textstyle scriptstyle scriptscriptstyle
    limits nolimits rm bf it cal sf tt
    """
)
"""They take no argument and draw nothing."""
MARKS = dict.fromkeys(_commands("frac binom"), 2) | dict.fromkeys(
    _commands(
        """
        sqrt xrightarrow xleftarrow hat widehat tilde widetilde bar overline underline underbrace
        overbrace vec dot ddot dddot check breve mathring acute grave overrightarrow overleftarrow
        overleftrightarrow boxed pmod
        """
    ),
    1,
)
"""Symbols themselves, with this many arguments."""
WITH_OPTION = _commands("sqrt xrightarrow xleftarrow")
WRAPPERS = dict.fromkeys(_commands("overset underset stackrel"), 2) | dict.fromkeys(
    _commands(
        """
        mathrm mathbf mathbb mathcal mathfrak mathit mathsf mathtt mathnormal boldsymbol
        operatorname mathop mathbin mathrel
        """
    ),
    1,
)
"""Only their arguments hold symbols, so fonts never matter."""
PHANTOMS = _commands("phantom vphantom hphantom")
REMOVED = dict.fromkeys(_commands("label color textcolor mathcolor colorbox vspace cline"), 1) | (
    dict.fromkeys(_commands("rule setlength"), 2)
)
"""Dropped along with this many arguments."""
OPERATORS = _commands(
    """
    arccos arcsin arctan arg cos cosh cot coth csc deg det dim exp gcd hom inf ker lg lim liminf
    limsup ln log max min Pr sec sin sinh sup tan tanh
    """
)
DOTS = _commands("ldots cdots dots dotsb dotsc dotsi dotsm dotso")
SYNONYMS = {
    synonym: command
    for command, synonyms in {
        r"\frac": "dfrac tfrac cfrac",
        r"\binom": "dbinom tbinom",
        r"\mathrm": "text mbox hbox textrm textup textmd textnormal textsc",
        r"\mathbf": "textbf",
        r"\mathit": "textit emph",
        r"\mathsf": "textsf",
        r"\mathtt": "texttt",
        r"\mathbb": "Bbb",
        r"\boldsymbol": "pmb",
        r"\tilde": "Tilde",
        r"\bar": "Bar",
        r"\vec": "Vec",
        r"\hat": "Hat",
        "\\\\": "cr",
        "[": "lbrack",
        "]": "rbrack",
        "<": "lt",
        ">": "gt",
    }.items()
    for synonym in _commands(synonyms)
}
INFIX = {r"\over": r"\frac", r"\choose": r"\binom"}

ARRAYS = {
    **dict.fromkeys(
        ("aligned", "align", "alignat", "alignedat", "split", "eqnarray"), ("rl", "", "")
    ),
    **dict.fromkeys(
        ("array", "subarray", "matrix", "smallmatrix", "gather", "gathered", "multline"),
        ("c", "", ""),
    ),
    "pmatrix": ("c", "(", ")"),
    "bmatrix": ("c", "[", "]"),
    "Bmatrix": ("c", r"\{", r"\}"),
    "vmatrix": ("c", "|", "|"),
    "Vmatrix": ("c", r"\|", r"\|"),
    "cases": ("l", r"\{", "."),
    "dcases": ("l", r"\{", "."),
    "rcases": ("l", ".", r"\}"),
}
"""Each environment becomes an array, with these columns and delimiters."""

COLOUR_STEP = 15
COLOUR_LEVELS = 18
_MAX_SYMBOLS = 5800
_MAX_LENGTH = 100_000
_MAX_DEPTH = 60
_COLUMNS = 40

_LENGTH = r"\s*+-?\s*+\d{0,3}\.?\d{1,4}\s*+(?:pt|em|ex|mm|cm|in)\s*+"
_TOKEN = re.compile(
    rf"\\(?:begin|end)\s*+\{{[^{{}}]{{0,40}}\}}|\\hspace\*?\s*+\{{[^{{}}]{{0,40}}\}}"
    rf"|\\\\(?:\[{_LENGTH}\])?|\\operatorname\s*+\*|\\[a-zA-Z]+|\\.|%.*|[^\s$]"
)
_HSPACE = re.compile(rf"\\hspace\{{{_LENGTH}\}}", re.ASCII)
_ENVIRONMENT = re.compile(r"\\(begin|end)\{(.*)\}")


class Unusable(Exception):
    """A formula that can't be typeset, which scores 0."""


@dataclass(frozen=True)
class ColouredLatex:
    tex: str
    tokens: tuple[str, ...]
    """The symbols. The k-th, from 1, has the colour whose channels are k's digits in base 18."""


@dataclass(frozen=True)
class _Symbol:
    """Opens a colour, which a later "}" closes."""

    token: str


_Pieces = list[str | _Symbol]


def rewrite(latex: str) -> ColouredLatex:
    if len(latex) > _MAX_LENGTH:
        raise Unusable(f"it is longer than {_MAX_LENGTH:,} characters")
    tokens = (_tidy(token) for token in _TOKEN.findall(" ".join(latex.split())) if token[0] != "%")
    symbols: list[str] = []
    tex = []
    for piece in _Parser(tokens).formula():
        if isinstance(piece, _Symbol):
            symbols.append(piece.token)
            digits = (len(symbols) // COLOUR_LEVELS**i % COLOUR_LEVELS for i in (2, 1, 0))
            piece = rf"\mathcolor[RGB]{{{','.join(str(COLOUR_STEP * d) for d in digits)}}}{{"
        tex.append(piece)
    if len(symbols) > _MAX_SYMBOLS:
        raise Unusable(f"it has more than {_MAX_SYMBOLS:,} symbols")
    return ColouredLatex("\n".join(tex), tuple(symbols))


def _tidy(token: str) -> str:
    if token.startswith("\\\\"):
        return "\\\\"
    if token.startswith((r"\begin", r"\end", r"\hspace", r"\operatorname")):
        return re.sub(r"[\s*]", "", token)
    return SYNONYMS.get(token, token)


def _symbol(token: str, tex: Iterable[str | _Symbol] = ()) -> _Pieces:
    return [_Symbol(token), *(tex or [token]), "}"]


def _sized(size: str, delimiter: str) -> _Pieces:
    return [f"{size}."] if delimiter == "." else _symbol(size + delimiter)


def _between(left: str, inside: _Pieces, right: str) -> _Pieces:
    return [*_sized(r"\left", left), *inside, *_sized(r"\right", right)] if left else inside


class _Parser:
    """Braces every argument, so that wrapping a symbol in a colour never takes it apart."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = deque(tokens)
        self._depth = 0

    def formula(self) -> _Pieces:
        return self._until("")[0]

    def _until(self, closer: str, in_array: bool = False) -> tuple[_Pieces, bool]:
        """Read up to `closer`, and say whether it came. Other closers are dropped, as by TeX."""
        done: _Pieces = []
        cell: _Pieces = []
        while self._tokens:
            token = self._tokens.popleft()
            if token == closer:
                return done + cell, True
            if in_array and token in ("&", "\\\\"):
                done += [*cell, token, "{}"]
                cell = []
            elif token in INFIX:
                below, closed = self._nested(closer, in_array)
                mark = INFIX[token]
                return done + _symbol(mark, [mark, "{", *cell, "}{", *below, "}"]), closed
            else:
                cell += self._atom(token)
        return done + cell, False

    def _nested(self, closer: str, in_array: bool = False) -> tuple[_Pieces, bool]:
        self._descend()
        inside = self._until(closer, in_array)
        self._depth -= 1
        return inside

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Unusable(f"it is nested more than {_MAX_DEPTH} deep")

    def _take(self, among: Iterable[str]) -> str:
        return self._tokens.popleft() if self._tokens and self._tokens[0] in among else ""

    def _arguments(self, count: int = 1) -> _Pieces:
        pieces: _Pieces = []
        for _ in range(count):
            if self._take(["{"]):
                inside, closed = self._nested("}")
                if not closed:
                    raise Unusable("an argument's braces are not closed")
            elif not self._tokens or self._tokens[0] in ("}", "&", "\\\\"):
                inside = []
            else:
                self._descend()
                inside = self._atom(self._tokens.popleft())
                self._depth -= 1
            pieces += ["{", *inside, "}"]
        return pieces

    def _option(self) -> _Pieces:
        return ["[{", *self._nested("]")[0], "}]"] if self._take(["["]) else []

    def _atom(self, token: str) -> _Pieces:
        if token == "{":
            return ["{", *self._nested("}")[0], "}"]
        if token in ("^", "_"):
            return [token, *self._arguments()]
        if token == "\\\\":
            return [r"\,"]
        if token in SILENT or _HSPACE.fullmatch(token):
            return [f"{token}{{}}" if token == "\\ " else token]
        if token in MARKS:
            option = self._option() if token in WITH_OPTION else []
            return _symbol(token, [token, *option, *self._arguments(MARKS[token])])
        if token in WRAPPERS:
            return [token, *self._arguments(WRAPPERS[token])]
        if token in PHANTOMS:
            hidden = self._arguments()
            return [token, *("{" if isinstance(piece, _Symbol) else piece for piece in hidden)]
        if token in REMOVED:
            self._option()
            self._arguments(REMOVED[token])
            return []
        if environment := _ENVIRONMENT.fullmatch(token):
            return self._array(environment[2]) if environment[1] == "begin" else []
        return self._symbols(token)

    def _symbols(self, token: str) -> _Pieces:
        if token in SIZES:
            return _sized(token, self._take(DELIMITERS) or ".")
        if token in OPERATORS:
            return [r"\operatorname{", *(piece for c in token[1:] for piece in _symbol(c)), "}"]
        if token in DOTS:
            return _symbol(".") * 3
        if token == r"\not":
            return _symbol(token + self._take(SYMBOLS | set("=<>")))
        if token in SYMBOLS or ("!" <= token <= "~" and len(token) == 1):
            return [] if token in ("}", "&", "#", "\\") else _symbol(token)
        if len(token) == 1 and unicodedata.east_asian_width(token) in ("W", "F"):
            # pdflatex has no CJK glyphs. The name and the place are what is matched, not the shape.
            return _symbol(token, [r"\rule{1em}{0.7em}"])
        return []

    def _array(self, name: str) -> _Pieces:
        if name not in ARRAYS:
            return []
        repeated, left, right = ARRAYS[name]
        columns = ""
        if name in ("array", "subarray", "alignat", "alignedat"):
            self._option()
            given = (piece.token for piece in self._arguments() if isinstance(piece, _Symbol))
            columns = "".join(letter for letter in given if letter in ("l", "c", "r"))
        inside, _ = self._nested(rf"\end{{{name}}}", in_array=True)
        while inside[-2:] == ["\\\\", "{}"]:
            del inside[-2:]
        opening = rf"\begin{{array}}{{{columns}*{{{_COLUMNS}}}{{{repeated}}}}}"
        return _between(left, [opening, *inside, r"\end{array}"], right)
