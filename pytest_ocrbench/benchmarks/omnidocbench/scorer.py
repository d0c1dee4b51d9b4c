"""OmniDocBench's cropped text, cropped formulas and text-span recall, as the toolkit has them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

from pytest_ocrbench.diagnosis.alignment import differences
from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import BOX_FLAGS, DROPPED_BOXES, Compared, Measured, Scorer
from pytest_ocrbench.scoring.boxes import Located, Locator
from pytest_ocrbench.scoring.edits import char_edits, edit_share
from pytest_ocrbench.scoring.formulas import FormulaPair, tokens_of
from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form

NORMALIZATIONS = ("toolkit", "paper")
CER = Metric("cer", False, "edits over the longer length; mean of the crops")
CDM = Metric("cdm", True, "a close variant of CDM: symbols matched once typeset")
RECALL = Metric("recall", True, "text spans found at IoU 0.5; mean of the pages")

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


def _word_characters(text: str, gap: str = "") -> str:
    for piece in _BREAKS:
        text = text.replace(piece, gap)
    return re.sub(r"\W+", gap, text)


def readable(scored: tuple[str, str], raw: tuple[str, str]) -> tuple[str, str]:
    """Part the words of a gold and an answer again. Spaces cost nothing, so none may differ."""
    gold, answer = map(_spaced, scored, raw)
    pieces: list[str] = []
    at = 0
    for i, i_end, j, j_end in differences(gold, answer):
        if gold[i:i_end].replace(" ", "") == answer[j:j_end].replace(" ", ""):
            pieces += answer[at:j], gold[i:i_end]
            at = j_end
    return gold, "".join(pieces) + answer[at:]


def _spaced(scored: str, raw: str) -> str:
    spaced = _word_characters(_INLINE.sub(_inline_to_unicode, raw), " ").strip()
    return spaced if spaced.replace(" ", "") == scored.replace(" ", "") else scored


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


class CroppedText(Scorer):
    METRICS: ClassVar[Sequence[Metric]] = (CER,)
    _toolkit = staticmethod(normalize_text)

    def __init__(self, normalize: str = "toolkit") -> None:
        if normalize not in NORMALIZATIONS:
            raise InputError("normalize: " + unknown("value", str(normalize), NORMALIZATIONS))
        self._normalization = normalize

    def prepare(self, prediction: str, gold: str) -> Compared:
        return Compared(
            self._normalize(gold), self._normalize(prediction), parsed=(gold, prediction)
        )

    def _normalize(self, text: str) -> str:
        if self._normalization == "paper":
            return collapse_whitespace(unicode_form("NFKC", text))
        return self._toolkit(text) or text

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.gold or "", compared.answer or ""
        edits, longer = char_edits(gold, answer), max(len(gold), len(answer))
        return Measured({"cer": edits / max(longer, 1)}, {"cer": (edits, longer)})

    def for_a_reader(self, compared: Compared) -> Compared:
        if self._normalization == "paper":
            return compared
        return Compared(*readable((compared.gold or "", compared.answer or ""), compared.parsed))


class CroppedFormula(CroppedText):
    METRICS = (CER, CDM)
    _toolkit = staticmethod(normalize_formula)

    def __init__(self, normalize: str = "toolkit", cdm: bool = True) -> None:
        super().__init__(normalize)
        self._cdm = cdm

    def measure(self, compared: Compared) -> Measured:
        edits = super().measure(compared)
        if not self._cdm:
            return edits
        from pytest_ocrbench.benchmarks.omnidocbench.cdm import cdm

        value, failure = cdm(*compared.parsed)
        counts = {**edits.counts, "cdm": (float(value == 1), 1.0)}  # Pooled, this is ExpRate.
        return Measured({**edits.scores, "cdm": value}, counts, hint=failure)

    def for_a_reader(self, compared: Compared) -> Compared:
        gold, answer = map(tokens_of, compared.parsed)
        cost = edit_share(compared.gold or "", compared.answer or "")
        return replace(compared, formulas=[FormulaPair("the formula", gold, answer, cost, "cer")])


class SpanDetection(Scorer):
    """Recall alone: the annotation leaves out real text, so precision would mean nothing."""

    METRICS = (RECALL,)
    FLAGS = BOX_FLAGS | DROPPED_BOXES
    USES_BOXES = True
    COMPARES_TEXTS = False

    def __init__(
        self, size: Sequence[int] | None = None, frame: Sequence[int] | None = None
    ) -> None:
        self._locator = Locator(size, frame)

    def prepare(self, prediction: str, gold: Any) -> Compared:
        return Compared(None, None, self._locator.boxes(prediction, gold))

    def measure(self, compared: Compared) -> Measured:
        boxes = compared.boxes
        assert isinstance(boxes, Located)
        flags, hint = boxes.diagnosis()
        counts = {"recall": (len(boxes.pairs), len(boxes.gold))}
        return Measured({"recall": boxes.rates()["recall"]}, counts, flags, hint)
