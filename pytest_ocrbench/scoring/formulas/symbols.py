"""What LaTeX's commands draw, and the characters that stand for raised or styled ones."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from functools import cache


def _commands(names: str) -> frozenset[str]:
    return frozenset(f"\\{name}" for name in names.split())


def _meanings(entries: str) -> dict[str, str]:
    return {f"\\{name}": drawn for name, _, drawn in (e.partition("=") for e in entries.split())}


SILENT = _commands(
    """left right middle big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr bigm Bigm
    displaystyle textstyle scriptstyle scriptscriptstyle limits nolimits nonumber notag , ; : ! >
    quad qquad enspace thinspace medspace thickspace negthinspace space hfill hline allowbreak
    rm it sf tt mathstrut strut boldmath small protect"""
) | {"\\ ", "\\\n", "~", "$"}
PLAIN = _commands(
    """mathrm mathit mathnormal mathsf mathtt text textrm textit textsf texttt textup
    textnormal emph mbox hbox operatorname operatorname* mathop mathbin mathrel mathord ensuremath
    smash substack"""
)
"""Their argument is drawn in a way that says nothing about the formula."""
UNSEEN = _commands("label hspace hspace* vspace phantom vphantom hphantom color textcolor cline")
"""Their first argument is not drawn."""
FUNCTIONS = _commands(
    """sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan exp log ln lg lim liminf
    limsup max min sup inf det dim ker deg gcd hom arg Pr mod"""
)
ALPHABETS = _meanings(
    """mathbb=DOUBLE-STRUCK Bbb=DOUBLE-STRUCK mathds=DOUBLE-STRUCK mathcal=SCRIPT mathscr=SCRIPT
    mathfrak=FRAKTUR mathbf=BOLD textbf=BOLD boldsymbol=BOLD bm=BOLD pmb=BOLD symbf=BOLD"""
)
SWITCHES = _meanings("bf=BOLD cal=SCRIPT")
TWO_ARGUMENTS = _meanings(
    r"""frac=\frac dfrac=\frac tfrac=\frac cfrac=\frac binom=\binom dbinom=\binom tbinom=\binom
    overset=\overset stackrel=\overset underset=\underset"""
)
INFIX = _meanings(r"over=\frac choose=\binom")
ACCENTS = _meanings(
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


@cache
def _symbols() -> dict[str, str]:
    from pylatexenc.latex2text import get_default_latex_context_db

    drawn = {
        f"\\{spec.macroname}": spec.simplify_repl
        for spec in get_default_latex_context_db().iter_macro_specs()
        if isinstance(spec.simplify_repl, str) and len(spec.simplify_repl.strip()) == 1
    }
    return drawn | _MORE_SYMBOLS | {name: name[1:] for name in FUNCTIONS}


def drawn_by(token: str) -> str | None:
    """Return the characters of a symbol, or None for a command that is none."""
    drawn = _symbols().get(token) if token.startswith("\\") else token
    return drawn and drawn.translate(_LOOKALIKES)


def in_alphabet(token: str, alphabet: str) -> str:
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


def circled(inner: str) -> list[str]:
    if inner in map(str, range(1, 21)):
        return [chr(ord("①") + int(inner) - 1)]
    return ["\\textcircled", "{", *inner, "}"]


def script(sign: str, tokens: Sequence[str]) -> list[str]:
    """Write a superscript (^) or a subscript (_), in Unicode's characters where it has them all."""
    small = _RAISED if sign == "^" else _LOWERED
    if all(token in small for token in tokens):
        return [small[token] for token in tokens]
    return [sign, *tokens] if len(tokens) == 1 else [sign, "{", *tokens, "}"]
