"""The OmniDocBench toolkit's normalisation of cropped text and formulas."""

from __future__ import annotations

import re
from functools import lru_cache

# These patterns also match an opening that the line never closes, and that match is left as it is.
# Failing there would search the line again from every later opening, which a loop makes slow.
_DOLLARS = re.compile(r"\$(?P<dollars>.*?)\$")
_INLINE = re.compile(rf"{_DOLLARS.pattern}|\\\((?:(?P<round>.*?)\\\)|.*)")
_DISPLAY = re.compile(r"\\\[(?:(?P<body>.+?)(?<!\\)\\\]|.*)")
_SPACING = [
    re.compile(rf"\\{opening}(?:(?P<closed>.*?\}})|.*)")
    for opening in (r"tag\{", r"hspace\{", r"begin\{", r"end\{", "arraycolsep")
]
_ESCAPED = re.compile(r"\\[\\_&%^]")
_BREAKS = ("\\t", "\\n", "\t", "\n", "/t", "/n")
# Deleted as plain substrings and in this order, so "\rightarrow" becomes "arrow".
_FONTS_AND_SPACES = r"""
    \mathbf \mathrm \mathnormal \mathit \mathbb \mathcal \mathscr \mathfrak \mathsf \mathtt \textbf
    \text \boldmath \boldsymbol \operatorname \bm \symbfit \mathbfcal \symbf \scriptscriptstyle
    \notag \setlength \coloneqq \space \thickspace \thinspace \medspace \nobreakspace \negmedspace
    \quad \qquad \enspace \substackw
"""
_STYLES = (*_FONTS_AND_SPACES.split(), " ", "$$", r"\left", r"\right", r"\displaystyle", r"\text")
_LONGEST_INLINE = 5000


def normalize_text(text: str) -> str:
    """Turn inline formulas into Unicode, and keep only word characters."""
    return _word_characters(_INLINE.sub(_inline_to_unicode, text))


def formula_as_text(latex: str) -> str:
    """Turn a whole formula into Unicode, and keep only word characters."""
    converted = _convert(latex)
    return _word_characters(latex if converted is None else converted)


def _word_characters(text: str) -> str:
    for piece in _BREAKS:
        text = text.replace(piece, "")
    return re.sub(r"\W+", "", text)


def normalize_formula(text: str) -> str:
    """Drop wrappers, fonts and spacing, and lower the case."""
    text = text.strip().strip("$").strip("\n")
    displayed = (match["body"].strip() for match in _DISPLAY.finditer(text) if match["body"])
    text = next(displayed, text)
    for pattern in _SPACING:
        text = pattern.sub(lambda match: "" if match["closed"] else match[0], text)
    text = text.strip(".")
    for piece in _STYLES:
        text = text.replace(piece, "")
    return text.lower()


def _inline_to_unicode(match: re.Match[str]) -> str:
    if match.lastgroup is None:
        return _DOLLARS.sub(_inline_to_unicode, match[0])
    latex = _ESCAPED.sub("", match[match.lastgroup])
    if not re.search(r"[\\^_]", latex) or len(latex) > _LONGEST_INLINE:
        return match[0]
    converted = _convert(latex + " " * latex.endswith("\\"))
    return match[0] if converted is None else converted


@lru_cache(maxsize=1024)  # A loop repeats the same few formulas.
def _convert(latex: str) -> str | None:
    from pylatexenc.latex2text import LatexNodes2Text

    try:
        return str(LatexNodes2Text().latex_to_text(latex)).strip()
    except Exception:  # As in the toolkit, whatever the converter trips over stays as it is.
        return None
