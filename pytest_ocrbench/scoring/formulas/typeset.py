"""Reads LaTeX into one spelling for all formulas that typeset alike.

`\\dfrac ab \\le x^{2}` and `{a \\over b} \\leq x^2` both become `\\frac{a}{b}≤x²`. Spacing, sizes
and the choice of upright or italic letters are lost. Scripts, accents and alphabets are kept.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from pytest_ocrbench.scoring.formulas import symbols
from pytest_ocrbench.scoring.normalize import unicode_form

DEEPEST = 60
Tokens = tuple[str, ...]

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
_ROW, _COLUMN = "\\\\", "\\&"


class Formula(NamedTuple):
    tokens: Tokens
    after: str = ""
    """What follows it as text: a final comma or full stop, and its number."""

    @property
    def text(self) -> str:
        return "".join(self.tokens)

    @property
    def is_trivial(self) -> bool:
        """Tell a lone symbol, a number or a footnote's mark, which could as well be text."""
        if len(self.tokens) < 2 or self.tokens[0] in {"^", "_", *symbols.SCRIPT_CHARACTERS}:
            return True
        return _ONLY_A_NUMBER.fullmatch(self.text) is not None


class _TooDeep(Exception):
    pass


@lru_cache(maxsize=1024)
def formulas_in(latex: str) -> tuple[Formula, ...]:
    """Return a formula for each line, so that it doesn't matter how lines are grouped."""
    tagged = _TAG.sub(lambda tag: rf"\tag{{{tag[1] or tag[2] or ''}}}", unicode_form("NFC", latex))
    try:
        tokens = _Reader(_TOKEN.findall(_WIDE_GAP.sub("␣", tagged))).formula()
    except _TooDeep:
        return (Formula(tuple("".join(latex.split()))),)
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
            if token in symbols.SWITCHES:
                alphabet = symbols.SWITCHES[self._waiting.pop()]
            elif token in symbols.INFIX and numerator is None:
                numerator, drawn = [symbols.INFIX[self._waiting.pop()], *_braced(drawn)], []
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
        return [token for sign, inner in found.items() for token in symbols.script(sign, inner)]

    def _atom(self) -> list[str]:
        if self._peek() in ("", "}"):
            return []
        self._depth += 1
        if self._depth > DEEPEST:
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
        if token in symbols.SILENT or re.fullmatch(r"\\(left|right)\s*\.", token):
            return []
        if token.startswith(("\\\\", "&")) or token == "\\cr":
            return [_COLUMN if token == "&" else _ROW]
        if token.startswith("\\begin") and token.endswith("}"):
            return self._environment(token)
        if token in symbols.PLAIN:
            return [one for one in self._atom() if one != _ROW]
        if token in symbols.UNSEEN:
            self._atom()
            return []
        if token in symbols.ALPHABETS:
            return _styled(self._atom(), symbols.ALPHABETS[token])
        if token in symbols.TWO_ARGUMENTS:
            return [symbols.TWO_ARGUMENTS[token], *_braced(self._atom()), *_braced(self._atom())]
        if token in symbols.ACCENTS:
            return [symbols.ACCENTS[token], *_braced(self._atom())]
        if token == "\\sqrt":
            return ["√", *self._index(), *_braced(self._atom())]
        if token == "\\not":
            return list(unicode_form("NFC", "".join(self._atom()) + "\u0338"))
        if token == "\\textcircled":
            return symbols.circled("".join(self._atom()))
        if token == "\\pmod":
            return [*"(mod", *self._atom(), ")"]
        if token == "\\tag":
            return [f" ({''.join(self._atom())})"]
        if (drawn := symbols.drawn_by(token)) is not None:
            return list(drawn)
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
        fences = _MATRICES.get(name, "")
        return [*fences[:1], "\\matrix", *_braced(cells), *fences[1:]]


def _braced(tokens: list[str]) -> list[str]:
    return ["{", *tokens, "}"]


def _styled(tokens: list[str], alphabet: str | None) -> list[str]:
    return [symbols.in_alphabet(token, alphabet) for token in tokens] if alphabet else tokens
