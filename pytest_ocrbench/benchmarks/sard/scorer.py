"""SARD's recipe: CER, WER and BLEU on the text exactly as it is."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.bleu import bleu_of_ids
from pytest_ocrbench.scoring.edits import char_edits, id_edits, word_ids
from pytest_ocrbench.scoring.normalize import apply_steps, pick_steps


class Sard(Scorer):
    METRICS = (
        Metric(
            "cer", False, "character edits over the gold's length; mean of the pages", maximum=None
        ),
        Metric("wer", False, "word edits over the gold's words; mean of the pages", maximum=None),
        Metric("bleu", True, "sentence BLEU-4 on words; mean of the pages"),
    )

    def __init__(self, normalize: str | Iterable[str] | None = None) -> None:
        self.steps = pick_steps(normalize)

    def prepare(self, prediction: str, gold: str) -> Compared:
        return Compared(apply_steps(gold, self.steps), apply_steps(prediction, self.steps))

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.gold or "", compared.answer or ""
        gold_words, answer_words = word_ids(gold.split(), answer.split())
        if not gold_words:
            raise InputError("sard: the gold has no words, so it has no error rate. Leave it out.")
        edits = char_edits(gold, answer)
        wrong_words = id_edits(gold_words, answer_words)
        return Measured(
            scores={
                "cer": edits / len(gold),
                "wer": wrong_words / len(gold_words),
                "bleu": bleu_of_ids(gold_words, answer_words),
            },
            counts={"cer": (edits, len(gold)), "wer": (wrong_words, len(gold_words))},
        )
