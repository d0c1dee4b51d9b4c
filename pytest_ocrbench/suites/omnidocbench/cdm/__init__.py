"""A close variant of CDM (Character Detection Matching, arXiv 2409.03643).

Both formulas are typeset with each symbol in its own colour, and the symbols are then matched by
name and position. This follows the OmniDocBench v1.5 toolkit, with pdflatex and poppler in place
of XeTeX and ImageMagick, and its own tokeniser in place of KaTeX.
"""

from __future__ import annotations

from functools import cache

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.suites.omnidocbench.cdm.drawing import INSTALL, typeset, typeset_remembering
from pytest_ocrbench.suites.omnidocbench.cdm.latex import Unusable, rewrite
from pytest_ocrbench.suites.omnidocbench.cdm.matching import matched_symbols

_KNOWN = r"\frac{\upalpha}{\sqrt{x}}+\left(\mathbb{R}\right)^2"
_KNOWN_SYMBOLS = 9


def cdm(gold: str, prediction: str) -> tuple[float, str]:
    """Return the score, and why it is 0 if a side can't be typeset.

    Raises InputError where the tool chain is missing or broken.
    """
    check_tool_chain()
    _, fenced, rest = prediction.rpartition("```latex")
    sides = {"gold": gold, "answer": rest.partition("```")[0] if fenced else prediction}
    drawings = []
    for side, latex in sides.items():
        try:
            drawings.append(typeset_remembering(rewrite(latex)))
        except Unusable as failure:
            _probe()  # A tool chain that broke during the run is not the formula's fault.
            return 0.0, f"CDM is 0 because the {side} can't be typeset: {failure}"
    wanted, found = drawings
    if not (wanted.tokens and found.tokens):
        return 0.0, "" if wanted.tokens else "CDM is 0 because the gold draws no symbol."
    return round(
        2 * matched_symbols(wanted, found) / (len(wanted.tokens) + len(found.tokens)), 3
    ), ""


@cache
def check_tool_chain() -> None:
    """Typeset a known formula, and raise InputError unless every symbol is found again."""
    _probe()


def _probe() -> None:
    try:
        count = len(typeset(rewrite(_KNOWN)).tokens)
        if count != _KNOWN_SYMBOLS:
            raise Unusable(f"{count} of its {_KNOWN_SYMBOLS} symbols were found")
    except Unusable as failure:
        raise InputError(
            f"CDM's tool chain fails on a known formula ({failure}). It needs LaTeX 2022-06 or "
            f"later and poppler: {INSTALL}"
        ) from None
