"""OmniDocBench's cropped text, cropped formulas and text-span recall."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.edits import char_edits
from pytest_ocrbench.scoring.located import Located, Locator
from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form
from pytest_ocrbench.suites.omnidocbench.text import normalize_formula, normalize_text

NORMALIZATIONS = ("toolkit", "paper")


@dataclass(frozen=True, kw_only=True)
class _Crop(Compared):
    raw: tuple[str, str]


class CroppedText(Scorer[_Crop]):
    _toolkit = staticmethod(normalize_text)

    def __init__(self, normalize: str = "toolkit") -> None:
        if normalize not in NORMALIZATIONS:
            raise InputError("normalize: " + unknown("value", str(normalize), NORMALIZATIONS))
        self._normalization = normalize

    def prepare(self, prediction: str, gold: str) -> _Crop:
        return _Crop(self._normalize(gold), self._normalize(prediction), raw=(gold, prediction))

    def _normalize(self, text: str) -> str:
        if self._normalization == "paper":
            return collapse_whitespace(unicode_form("NFKC", text))
        return self._toolkit(text) or text

    def measure(self, compared: _Crop) -> Measured:
        gold, answer = compared.gold or "", compared.answer or ""
        edits, longer = char_edits(gold, answer), max(len(gold), len(answer))
        return Measured({"cer": edits / max(longer, 1)}, {"cer": (edits, longer)})


class CroppedFormula(CroppedText):
    _toolkit = staticmethod(normalize_formula)

    def __init__(self, normalize: str = "toolkit", cdm: bool = True) -> None:
        super().__init__(normalize)
        self._cdm = cdm

    def measure(self, compared: _Crop) -> Measured:
        edits = super().measure(compared)
        if not self._cdm:
            return edits
        from pytest_ocrbench.suites.omnidocbench.cdm import cdm

        value, failure = cdm(*compared.raw)
        counts = {**edits.counts, "cdm": (float(value == 1), 1.0)}  # Pooled, this is ExpRate.
        return Measured({**edits.scores, "cdm": value}, counts, hint=failure)


class SpanDetection(Scorer[Compared]):
    """Recall alone: the annotation leaves out real text, so precision would mean nothing."""

    USES_BOXES = True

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
