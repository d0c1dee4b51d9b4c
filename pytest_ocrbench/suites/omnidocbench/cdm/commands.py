"""The only commands that reach TeX. Any other is dropped, and so draws nothing.

None of these defines a macro, names a file or builds a command from text. symbols.txt lists the
math symbols of LaTeX, amsmath, amssymb and upgreek.
"""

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
