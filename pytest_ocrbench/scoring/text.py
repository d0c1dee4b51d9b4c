"""The `text` scorer, for the demo and users' own ground truth."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.edits import char_edits, word_edits
from pytest_ocrbench.scoring.normalize import apply_steps, pick_steps


class Text(Scorer):
    METRICS = (
        Metric("cer", False, "character edits over the gold's length", pooled=True, maximum=None),
        Metric("wer", False, "word edits over the gold's words", pooled=True, maximum=None),
        Metric("similarity", True, "1 - edits over the longer length; mean of the samples"),
    )

    def __init__(self, normalize: str | Iterable[str] | None = None) -> None:
        self.steps = pick_steps(normalize, default=("bidi", "nfc", "whitespace"))

    def prepare(self, prediction: str, gold: str) -> Compared:
        return Compared(apply_steps(gold, self.steps), apply_steps(prediction, self.steps))

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.gold or "", compared.answer or ""
        gold_words = gold.split()
        edits, wrong_words = char_edits(gold, answer), word_edits(gold_words, answer.split())
        return Measured(
            scores={
                "cer": edits / max(len(gold), 1),
                "wer": wrong_words / max(len(gold_words), 1),
                "similarity": 1 - edits / max(len(gold), len(answer), 1),
            },
            counts={"cer": (edits, len(gold)), "wer": (wrong_words, len(gold_words))},
        )
