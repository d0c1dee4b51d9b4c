"""GutenOCR's scoring of text, boxes, and records of text and box."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.records import Metric, Span
from pytest_ocrbench.scoring.base import BOX_FLAGS, DROPPED_BOXES, Compared, Measured, Scorer
from pytest_ocrbench.scoring.box_answers import read_text_answer
from pytest_ocrbench.scoring.boxes import Located, Locator
from pytest_ocrbench.scoring.edits import edit_share, id_edits, word_ids
from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form

TEXTS = ("text", "text2d")
RECORDS = ("lines", "paragraphs", "latex")
_OUTPUTS = (*TEXTS, "box", *RECORDS)
_CJK = re.compile("[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff]")


class Grounded(Scorer):
    METRICS = (
        Metric("cer", False, "character edits over the longer length"),
        Metric("f1", True, "F1 of the boxes at IoU 0.5"),
        Metric("precision", True, "share of the answer's boxes that match"),
        Metric("recall", True, "share of the gold boxes that are matched"),
        Metric("cer_e2e", False, "CER of all records' texts in reading order"),
        Metric("mcer", False, "mean CER of the matched records; 1 with no match"),
        Metric("matched_cer", False, "one CER over the matched records' texts"),
        Metric("wer", False, "word edits over the longer word count"),
        Metric("anls", True, "1 - CER, or 0 from a CER of 0.5"),
        Metric("exact_match", True, "share of answers that equal the gold", yes_or_no=True),
    )
    FLAGS = BOX_FLAGS | DROPPED_BOXES
    USES_BOXES = True

    def __init__(
        self,
        output: str = "text",
        size: Sequence[int] | None = None,
        frame: Sequence[int] | None = None,
    ) -> None:
        if output not in _OUTPUTS:
            raise InputError("grounded: " + unknown("output", str(output), _OUTPUTS))
        self._output = output
        self._locator = Locator(size, frame)

    def prepare(self, prediction: str, gold: Any) -> Compared:
        if isinstance(gold, str) != (self._output in TEXTS):
            raise InputError(
                f'grounded: output="{self._output}" does not go with this gold. A string goes '
                'with "text" or "text2d", a list of boxes with "box", and records with "lines".'
            )
        if self._output == "box":
            return Compared(None, None, self._locator.boxes(prediction, gold))
        if self._output in RECORDS:
            boxes = self._locator.records(prediction, gold)
            return Compared(_joined(boxes.gold), _joined(boxes.answer), boxes)
        normalize = _norm2d if self._output == "text2d" else norm
        return Compared(normalize(gold), normalize(read_text_answer(prediction)))

    def measure(self, compared: Compared) -> Measured:
        gold, answer, boxes = compared.gold or "", compared.answer or "", compared.boxes
        if not isinstance(boxes, Located):
            return Measured(_text_scores(gold, answer))
        scores = boxes.rates()
        if self._output in RECORDS:
            scores["cer_e2e"] = edit_share(gold, answer) if boxes.valid else 1.0
            scores |= _matched_scores(boxes)
        flags, hint = boxes.diagnosis()
        return Measured(scores, flags=flags, hint=hint)


def norm(text: str) -> str:
    # NFKC turns a spacing accent into a space and a mark, and at the start that space stays.
    text = _norm2d(text)
    return " " * text[:1].isspace() + collapse_whitespace(text)


def _norm2d(text: str) -> str:
    return unicode_form("NFKC", text.strip())


def _joined(spans: Iterable[Span]) -> str:
    return norm(" ".join(span.text for span in spans))


def _text_scores(gold: str, answer: str) -> dict[str, float | None]:
    cer = edit_share(gold, answer)
    wanted, found = word_ids(gold.split(), answer.split())
    unspaced = all(" " not in text and _CJK.search(text) for text in (gold, answer))
    return {
        "cer": cer,
        "wer": None if unspaced else id_edits(wanted, found) / max(len(wanted), len(found), 1),
        "anls": 1 - cer if cer < 0.5 else 0.0,
        "exact_match": float(gold == answer),
    }


def _matched_scores(boxes: Located) -> dict[str, float | None]:
    if not boxes.pairs:
        rightly_empty = boxes.valid and not boxes.gold and not boxes.answer
        return {"mcer": float(not rightly_empty), "matched_cer": None}
    gold = [boxes.gold[i] for i, _ in boxes.pairs]
    answer = [boxes.answer[j] for _, j in boxes.pairs]
    each = (edit_share(norm(a.text), norm(b.text)) for a, b in zip(gold, answer, strict=True))
    return {"mcer": fmean(each), "matched_cer": edit_share(_joined(gold), _joined(answer))}
