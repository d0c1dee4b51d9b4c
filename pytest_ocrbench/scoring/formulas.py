r"""Reads LaTeX into one spelling for all formulas that typeset alike.

`\dfrac ab \le x^{2}` and `{a \over b} \leq x^2` both become `\frac{a}{b}≤x²`. Spacing, sizes
and the choice of upright or italic letters are lost. Scripts, accents and alphabets are kept.
"""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.errors import misread, quoted
from pytest_ocrbench.scoring.normalize import unicode_form


def _commands(names: str) -> frozenset[str]:
    return frozenset(f"\\{name}" for name in names.split())


def _meanings(entries: str) -> dict[str, str]:
    return {f"\\{name}": drawn for name, _, drawn in (e.partition("=") for e in entries.split())}


_SILENT = _commands(
    """left right middle big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr bigm Bigm
    displaystyle textstyle scriptstyle scriptscriptstyle limits nolimits nonumber notag , ; : ! >
    quad qquad enspace thinspace medspace thickspace negthinspace space hfill hline allowbreak
    rm it sf tt mathstrut strut boldmath small protect"""
) | {"\\ ", "\\\n", "~", "$"}
_PLAIN = _commands(
    """mathrm mathit mathnormal mathsf mathtt text textrm textit textsf texttt textup
    textnormal emph mbox hbox operatorname operatorname* mathop mathbin mathrel mathord ensuremath
    smash substack"""
)
"""Their argument is drawn in a way that says nothing about the formula."""
_UNSEEN = _commands("label hspace hspace* vspace phantom vphantom hphantom color textcolor cline")
"""Their first argument is not drawn."""
_FUNCTIONS = _commands(
    """sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan exp log ln lg lim liminf
    limsup max min sup inf det dim ker deg gcd hom arg Pr mod"""
)
_ALPHABETS = _meanings(
    """mathbb=DOUBLE-STRUCK Bbb=DOUBLE-STRUCK mathds=DOUBLE-STRUCK mathcal=SCRIPT mathscr=SCRIPT
    mathfrak=FRAKTUR mathbf=BOLD textbf=BOLD boldsymbol=BOLD bm=BOLD pmb=BOLD symbf=BOLD"""
)
_SWITCHES = _meanings("bf=BOLD cal=SCRIPT")
_TWO_ARGUMENTS = _meanings(
    r"""frac=\frac dfrac=\frac tfrac=\frac cfrac=\frac binom=\binom dbinom=\binom tbinom=\binom
    overset=\overset stackrel=\overset underset=\underset"""
)
_INFIX = _meanings(r"over=\frac choose=\binom")
_ACCENTS = _meanings(
    r"""hat=\hat widehat=\hat tilde=\tilde widetilde=\tilde bar=\bar overline=\bar vec=\vec
    overrightarrow=\vec dot=\dot ddot=\ddot check=\check breve=\breve acute=\acute grave=\grave
    underline=\underline overbrace=\overbrace underbrace=\underbrace boxed=\boxed"""
)
_MORE_SYMBOLS = _meanings(
    """ne=≠ gets=← land=∧ lor=∨ neg=¬ iff=⟺ implies=⟹ colon=: lt=< gt=> bot=⊥ S=§ lbrack=[ rbrack=]
    degree=° prime=′ |=‖ lVert=‖ rVert=‖ rvert=| coloneqq=:= dotsb=… dotsc=… bmod=mod {={ }=} %=%
    &=& #=# _=_ $=$ varGamma=Γ varDelta=Δ varTheta=Θ varLambda=Λ varXi=Ξ varPi=Π varSigma=Σ
    varUpsilon=Υ varPhi=Φ varPsi=Ψ varOmega=Ω triangle=△ Re=ℜ Im=ℑ checkmark=✓ Box=□"""
)
_LOOKALIKES = str.maketrans(
    {"−": "-", "–": "-", "∗": "*", "⋅": "·", "∙": "·", "∣": "|", "∥": "‖", "⩽": "≤", "⩾": "≥"}
    | {"µ": "μ", "\u2126": "Ω", "∆": "Δ", "ℏ": "ħ", "'": "′", "″": "′′", "…": "...", "⋯": "..."}
)
_NAMES_OF_OLD = {"FRAKTUR": "BLACK-LETTER"}
_RAISED = dict(zip("0123456789+-=()ni∘′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁿⁱ°′", strict=True))
_LOWERED = dict(zip("0123456789+-=()", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎", strict=True))
SCRIPT_CHARACTERS = frozenset([*_RAISED.values(), *_LOWERED.values()])

_DEEPEST = 60

_TOKEN = re.compile(
    r"\\begin\s*\{(?:array|alignat\*?|alignedat)\}\s*(?:\[\w\])?\{[^{}]*+\}"
    r"|\\(?:begin|end)\s*\{\w+\*?\}"
    r"|\\\\(?:\[[-\d. ]+[a-z]{2}\])?|\\(?:left|right)\s*\."
    r"|\\(?:operatorname|tag|hspace)\*|\\[a-zA-Z]+|\\.|\S",
    re.DOTALL,
)
_TAG = re.compile(r"\\tag\*?\s*\{\(?([^{}()]*+)\)?\}|(?:\\q?quad|\\eqno)\s*\(([\d.]+[a-z]?)\)")
_MATRICES = {"matrix": "", "smallmatrix": "", "pmatrix": "()", "bmatrix": "[]", "Bmatrix": "{}"}
_MATRICES |= {"vmatrix": "||", "Vmatrix": "‖‖", "cases": "{", "dcases": "{"}
_LINES_IN_AN_ARRAY = ("l", "c", "r", "rl", "rcl")
RELATIONS = frozenset("=<>≤≥≈≡∼≠⇒⇔⟹⟺")
_OPERATORS = frozenset("+-×·")
_WIDE_GAP = re.compile(r"(?<=\d)\s*+\\q?quad\s*+(?=\d)")
_RAISED_DIGITS = frozenset("⁰¹²³⁴⁵⁶⁷⁸⁹")
_ONLY_A_NUMBER = re.compile(r"[-+±<>≤≥≈∼$]?[\d.,]*[%°]?")
_PUNCTUATION = frozenset(",;.，；。")
_PRINTED_NUMBER = re.compile(r"\([^()]{1,12}\)")
_DELIMITER = re.compile(r"(\\\\)|\\[\[\]()]")
_ROW, _COLUMN = "\\\\", "\\&"

_MATHML_TAG = re.compile(r"<(/?)(m[a-z]+|semantics)(?:\s[^<>]*?)?(/?)>")
_GIVEN_TEX = re.compile(r'alttext="([^"]*)"|x-tex">([^<]*)')
_MATHML_TEMPLATES = {
    "msup": "{0}^{1}",
    "msub": "{0}_{1}",
    "msubsup": "{0}_{1}^{2}",
    "mover": "{0}^{1}",
    "munder": "{0}_{1}",
    "munderover": "{0}_{1}^{2}",
    "mfrac": r"\frac{0}{1}",
    "mroot": r"\sqrt[{1}]{0}",
}
_MATHML_AROUND = {
    "msqrt": (r"\sqrt{", "", "}"),
    "mfenced": ("(", ",", ")"),
    "mtable": (r"\begin{matrix}", r"\\", r"\end{matrix}"),
    "mtr": ("", "&", ""),
}


class Upright(str):
    """A token that is drawn as it stands, as in a word or a set's brace. No score sees that."""


class Formula(NamedTuple):
    tokens: tuple[str, ...]
    after: str = ""
    """What follows it as text: a final comma or full stop, and its number."""

    @property
    def text(self) -> str:
        return "".join(self.tokens)

    @property
    def is_trivial(self) -> bool:
        """Tell a lone symbol, a number or a footnote's mark, which could as well be text."""
        if len(self.tokens) < 2 or self.tokens[0] in {"^", "_", *SCRIPT_CHARACTERS}:
            return True
        return _ONLY_A_NUMBER.fullmatch(self.text) is not None


class FormulaPair(NamedTuple):
    """A formula of the gold and the answer's for it, as tokens. A lost or invented one has none."""

    name: str
    gold: Sequence[str]
    answer: Sequence[str]
    cost: float
    score: str
    """The one that loses `cost` by it."""

    @property
    def fault(self) -> str:
        gold, answer = "".join(self.gold), "".join(self.answer)
        if gold and answer:
            return "" if gold == answer else misread(gold, answer)
        return f"{quoted(gold)} is missing, or not marked as a formula" if gold else quoted(answer)

    def marked(self, most: int) -> list[list[tuple[str, bool, bool]]]:
        """Give each side's first tokens, and of each whether it differs and is `Upright`."""
        sides = self.gold[:most], self.answer[:most]
        edits = Levenshtein.editops(*sides)
        missed = {edit.src_pos for edit in edits if edit.tag != "insert"}
        wrong = {edit.dest_pos for edit in edits if edit.tag != "delete"}
        return [
            [(str(one), n in odd, isinstance(one, Upright)) for n, one in enumerate(tokens)]
            for tokens, odd in zip(sides, (missed, wrong), strict=True)
        ]


def formula_faults(pairs: Sequence[FormulaPair]) -> Iterator[str]:
    return (f"{pair.name}: {pair.fault}" for pair in pairs if pair.gold != pair.answer)


def formula_name(number: int, beside: str) -> str:
    """Go by the equation's number on the page, if the text `beside` it has one."""
    printed = _PRINTED_NUMBER.search(beside)
    return f"equation {printed[0]}" if printed else f"formula {number}"


def tokens_of(latex: str) -> tuple[str, ...]:
    """Return all lines of a formula, with or without its delimiters, as one."""
    lines = formulas_in(_DELIMITER.sub(lambda found: found[1] or "", latex))
    return tuple(token for line in lines for token in (_ROW, *line.tokens))[1:]


class _TooDeep(Exception):
    pass


@lru_cache(maxsize=1024)
def formulas_in(latex: str) -> tuple[Formula, ...]:
    """Return a formula for each line, so that it doesn't matter how lines are grouped."""
    tagged = _TAG.sub(lambda tag: rf"\tag{{{tag[1] or tag[2] or ''}}}", unicode_form("NFC", latex))
    try:
        tokens = _Reader(_TOKEN.findall(_WIDE_GAP.sub("␣", tagged))).formula()
    except _TooDeep:
        return (Formula(tuple(map(Upright, "".join(latex.split())))),)
    lines: list[list[str]] = []
    for is_break, group in groupby(tokens, key=lambda token: token == _ROW):
        line = [token for token in group if token != _COLUMN and not is_break]
        if line and lines and _goes_on(lines[-1], line):
            lines[-1] += line
        elif line:
            lines.append(line)
    return tuple(map(_formula, lines))


def _goes_on(above: list[str], line: list[str]) -> bool:
    """Tell the rest of a long equation from the next equation, or the next entry of a column."""
    if line[0] in _OPERATORS:
        return RELATIONS.isdisjoint(line) and not RELATIONS.isdisjoint(above)
    return line[0] in RELATIONS


def _formula(line: list[str]) -> Formula:
    tags = [token for token in line if token.startswith(" (")]
    tokens = [token for token in line if not token.startswith(" (")]
    is_punctuated = "".join(tokens[-1:]) in _PUNCTUATION and tokens[-2:] != [".", "."]
    punctuation = tokens.pop() if is_punctuated else ""
    return Formula(tuple(tokens), punctuation + "".join(tags))


class _Reader:
    def __init__(self, tokens: list[str]) -> None:
        self._waiting = tokens[::-1]
        self._depth = 0
        self._has_drawn = False

    def formula(self) -> list[str]:
        drawn = self._until(None)
        while self._waiting:  # A brace or an end that nothing opened.
            self._waiting.pop()
            drawn += self._until(None)
        return drawn

    def _peek(self) -> str:
        return self._waiting[-1] if self._waiting else ""

    def _until(self, closing: str | None) -> list[str]:
        """Read up to the end of the group, which is left for the caller."""
        drawn: list[str] = []
        alphabet, numerator = None, None
        while (token := self._peek()) not in ("", "}", closing) and not token.startswith("\\end"):
            if token in _SWITCHES:
                alphabet = _SWITCHES[self._waiting.pop()]
            elif token in _INFIX and numerator is None:
                numerator, drawn = [_INFIX[self._waiting.pop()], *_braced(drawn)], []
            elif scripts := self._scripts():
                is_second = drawn and _RAISED_DIGITS.issuperset((drawn[-1], scripts[0]))
                drawn += ["^"] * bool(is_second) + _styled(scripts, alphabet)  # As in {x^2}^3.
            else:
                drawn += _styled(self._atom(), alphabet)
        return drawn if numerator is None else numerator + _braced(drawn)

    def _scripts(self) -> list[str]:
        """Read primes and scripts, and give them in one order."""
        found: dict[str, list[str]] = {"_": [], "^": []}
        while (sign := self._peek()) in ("_", "^", "'"):
            self._waiting.pop()
            found["_" if sign == "_" else "^"] += ["′"] if sign == "'" else self._atom()
        return [token for sign, inner in found.items() for token in script(sign, inner)]

    def _atom(self) -> list[str]:
        if self._peek() in ("", "}"):
            return []
        self._depth += 1
        if self._depth > _DEEPEST:
            raise _TooDeep
        drawn = self._draw(self._waiting.pop())
        self._depth -= 1
        self._has_drawn |= bool(drawn)
        return drawn

    def _group(self, closing: str) -> list[str]:
        drawn = self._until(closing)
        if self._peek() == closing:
            self._waiting.pop()
        return drawn

    def _draw(self, token: str) -> list[str]:
        if token == "{":
            return self._group("}")
        if token in _SILENT or re.fullmatch(r"\\(left|right)\s*\.", token):
            return []
        if token.startswith(("\\\\", "&")) or token == "\\cr":
            return [_COLUMN if token == "&" else _ROW]
        if token.startswith("\\begin") and token.endswith("}"):
            return self._environment(token)
        if token in _PLAIN:
            return [Upright(t) if t.isalpha() else t for t in self._atom() if t != _ROW]
        if token in _UNSEEN:
            self._atom()
            return []
        if token in _ALPHABETS:
            return _styled(self._atom(), _ALPHABETS[token])
        if token in _TWO_ARGUMENTS:
            return [_TWO_ARGUMENTS[token], *_braced(self._atom()), *_braced(self._atom())]
        if token in _ACCENTS:
            return [_ACCENTS[token], *_braced(self._atom())]
        if token == "\\sqrt":
            return ["√", *self._index(), *_braced(self._atom())]
        if token == "\\not":
            return list(unicode_form("NFC", "".join(self._atom()) + "\u0338"))
        if token == "\\textcircled":
            return _circled("".join(self._atom()))
        if token == "\\pmod":
            return [*"(mod", *self._atom(), ")"]
        if token == "\\tag":
            return [f" ({''.join(self._atom())})"]
        if (drawn := _drawn_by(token)) is not None:
            is_upright = token in _FUNCTIONS or drawn in ("{", "}", "_", "&", "√")
            return list(map(Upright, drawn) if is_upright else drawn)
        # Nothing is known of this command, so what it seems to hold stays apart.
        return [token, *(_braced(self._atom()) if self._peek() == "{" else ())]

    def _index(self) -> list[str]:
        if self._peek() != "[":
            return []
        self._waiting.pop()
        return ["[", *self._group("]"), "]"]

    def _environment(self, begin: str) -> list[str]:
        name, *columns = re.findall(r"\{([^{}]*)\}", begin)
        is_grid = name in _MATRICES or (
            name == "array" and re.sub(r"[\s|]", "", "".join(columns)) not in _LINES_IN_AN_ARRAY
        )
        holds_lines = not (is_grid or self._has_drawn)
        self._has_drawn |= not holds_lines
        body = self._until(None)
        if self._peek().startswith("\\end"):
            self._waiting.pop()
        while body and body[-1] == _ROW:
            body.pop()
        if holds_lines:
            return body
        is_aligned = name != "array" and not is_grid
        marks = {_ROW: ";", _COLUMN: "" if is_aligned else "&"}
        cells = [mark for token in body if (mark := marks.get(token, token))]
        fences = list(map(Upright, _MATRICES.get(name, "")))
        return [*fences[:1], "\\matrix", *_braced(cells), *fences[1:]]


def _braced(tokens: list[str]) -> list[str]:
    return ["{", *tokens, "}"]


def _styled(tokens: list[str], alphabet: str | None) -> list[str]:
    return [_in_alphabet(token, alphabet) for token in tokens] if alphabet else tokens


@cache
def _symbols() -> dict[str, str]:
    from pylatexenc.latex2text import get_default_latex_context_db

    drawn = {
        f"\\{spec.macroname}": spec.simplify_repl
        for spec in get_default_latex_context_db().iter_macro_specs()
        if isinstance(spec.simplify_repl, str) and len(spec.simplify_repl.strip()) == 1
    }
    return drawn | _MORE_SYMBOLS | {name: name[1:] for name in _FUNCTIONS}


def _drawn_by(token: str) -> str | None:
    """Return the characters of a symbol, or None for a command that is none."""
    drawn = _symbols().get(token) if token.startswith("\\") else token
    return drawn and drawn.translate(_LOOKALIKES)


def _in_alphabet(token: str, alphabet: str) -> str:
    """Return a letter as Unicode's bold, script or other letter. All else stays."""
    if len(token) > 1 or not token.isalpha():
        return token
    name = unicodedata.name(token, "")
    letter = name.partition(" ")[2].replace("LETTER ", "")  # Such as "SMALL ALPHA".
    for styled in (f"MATHEMATICAL {alphabet}", _NAMES_OF_OLD.get(alphabet, alphabet)):
        try:
            return unicodedata.lookup(f"{styled} {letter}")
        except KeyError:
            continue
    return token


def _circled(inner: str) -> list[str]:
    if inner in map(str, range(1, 21)):
        return [chr(ord("①") + int(inner) - 1)]
    return ["\\textcircled", "{", *inner, "}"]


def script(sign: str, tokens: Sequence[str]) -> list[str]:
    """Write a superscript (^) or a subscript (_), in Unicode's characters where it has them all."""
    small = _RAISED if sign == "^" else _LOWERED
    if all(token in small for token in tokens):
        return [small[token] for token in tokens]
    return [sign, *tokens] if len(tokens) == 1 else [sign, "{", *tokens, "}"]


def mathml_as_latex(element: str) -> str:
    """Read presentation MathML. Some converters put plain LaTeX in <math>, and that stays."""
    if given := _GIVEN_TEX.search(element):
        return html.unescape(given[given.lastindex or 0])
    levels: list[list[str]] = [[]]  # The children so far of each element that is open.
    at = 0
    for tag in _MATHML_TAG.finditer(element):
        if text := element[at : tag.start()].strip():
            levels[-1].append(html.unescape(text))
        at = tag.end()
        if tag[1] and len(levels) > 1:
            children = levels.pop()
            levels[-1].append(_as_latex(tag[2], children))
        elif not (tag[1] or tag[3]):
            levels.append([])
    return " ".join(child for level in levels for child in level)


def _as_latex(name: str, children: list[str]) -> str:
    template = _MATHML_TEMPLATES.get(name, "")
    if template and template.count("{") == len(children):
        return template.format(*(f"{{{child}}}" for child in children))
    opening, between, closing = _MATHML_AROUND.get(name, ("", "", ""))
    return opening + f" {between} ".join(children) + closing
