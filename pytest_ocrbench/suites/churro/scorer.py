"""CHURRO-DS's two official scorers: the one that upstream runs now, and the paper's."""

from __future__ import annotations

from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.bleu import sentence_bleu, tokens_13a
from pytest_ocrbench.scoring.edits import edit_share
from pytest_ocrbench.suites.churro.repetition import ends_in_copies
from pytest_ocrbench.suites.churro.text import current_text, paper_text
from pytest_ocrbench.suites.churro.xml_text import ROOT


class Churro(Scorer):
    METRICS = (
        Metric(
            "similarity",
            True,
            "1 - edits over the longer length; mean of the language x document type clusters",
            across="cluster",
        ),
        Metric("page_similarity", True, "the same, as a mean of the pages", source="similarity"),
        Metric("bleu", True, "BLEU-4 on 13a tokens; mean of the pages"),
        Metric(
            "repetition", False, "share of answers that end in copies of one block", yes_or_no=True
        ),
        Metric(
            "is_empty", False, "share of answers in which the scorer finds no text", yes_or_no=True
        ),
    )

    def __init__(self, language: str = "") -> None:
        self.language = language

    def prepare(self, prediction: str, gold: str) -> Compared:
        answer, hint = current_text(prediction, self.language), ""
        if not answer and ROOT in prediction:
            hint = (
                "The official scorer finds no text in this XML. It reads a document as empty if "
                "it is cut off, stands in a code fence or has a bare &."
            )
        return Compared(current_text(gold, self.language), answer, parsed=hint)

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.gold or "", compared.answer or ""
        return Measured(
            {
                "similarity": 1 - edit_share(gold, answer),
                "bleu": sentence_bleu(tokens_13a(gold), tokens_13a(answer)),
                "repetition": float(ends_in_copies(answer)),
                "is_empty": float(not answer),
            },
            hint=compared.parsed or "",
        )


class ChurroPaper(Churro):
    """`tag` names the element that the prompt asked for, which the paper's runner cut out."""

    def __init__(self, language: str = "", tag: str = "") -> None:
        super().__init__(language)
        self.tag = tag

    def prepare(self, prediction: str, gold: str) -> Compared:
        if self.tag and (opener := f"<{self.tag}>") in prediction:
            prediction = prediction.partition(opener)[2].partition(f"</{self.tag}>")[0].strip()
        return Compared(paper_text(gold, self.language), paper_text(prediction, self.language))
