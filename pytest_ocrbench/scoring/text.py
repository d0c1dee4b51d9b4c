"""The `text` scorer, for the demo and users' own ground truth."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse
from typing import ClassVar

from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.edits import id_edits, page_edits, shared_ids, word_ids
from pytest_ocrbench.scoring.normalize import apply_steps, pick_steps, replacer
from pytest_ocrbench.scoring.page_breaks import joined_like
from pytest_ocrbench.scoring.unspaced import gaps_like, has_no_words, split_at_spaces, words_of

OF_WORDS = ("wer", "word_f1")
"""The scores that a page of Chinese, Japanese or Thai lacks."""

_SIGNS = str.maketrans("−–－．", "---.")
_NUMBER = re.compile(
    r"""
    (?:(?<![^\W\u3040-\u9fff])(-)[$€£¥₹]?)?  # a minus sign, but not the hyphen of A-3 or 12-26
    (
        (?:(?<![\w.])\.)?                    # the point of .50, but not of No.5 or of dot leaders
        \d+(?:[.,٫٬]\d+)*                    # digits of any script, with their separators
    )
    (?:(?<=[.,]\d\d)(-)(?![\w-]))?           # a till's minus sign, as in 9.50-
    """,
    re.VERBOSE,
)


class Text(Scorer):
    METRICS: ClassVar[Sequence[Metric]] = (
        Metric("cer", False, "character edits over the gold's length", pooled=True, maximum=None),
        Metric("wer", False, "word edits over the gold's words", pooled=True, maximum=None),
        Metric("similarity", True, "1 - edits over the longer length; mean of the samples"),
        Metric("exact_match", True, "share of answers that equal the gold", yes_or_no=True),
        Metric("numbers", True, "share of the gold's numbers found", pooled=True, partial=True),
        Metric("word_f1", True, "F1 of the words, in any order; mean of the samples"),
    )

    def __init__(
        self,
        normalize: str | Iterable[str] | None = None,
        equivalences: Mapping[str, str] | None = None,
    ) -> None:
        self.steps = pick_steps(normalize, default=("bidi", "nfc", "unspaced", "whitespace"))
        self._replace = replacer(equivalences or {})

    def normalised(self, text: str) -> str:
        return apply_steps(self._replace(text), self.steps)

    def prepare(self, prediction: str, gold: str) -> Compared:
        gold, prediction = self._replace(gold), self._replace(prediction)
        prediction = joined_like(gold, prediction)
        if "unspaced" in self.steps:
            prediction = gaps_like(gold, prediction)
        normalised = apply_steps(gold, self.steps), apply_steps(prediction, self.steps)
        return Compared(*normalised, parsed=(gold, prediction))

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.gold or "", compared.answer or ""
        gold_words, answer_words = word_ids(words_of(gold), words_of(answer))
        edits, wrong_words = page_edits(gold, answer), id_edits(gold_words, answer_words)
        all_words = len(gold_words) + len(answer_words)
        counts = {"cer": (edits, len(gold)), "wer": (wrong_words, len(gold_words))}
        scores: dict[str, float | None] = {
            "cer": edits / max(len(gold), 1),
            "wer": wrong_words / max(len(gold_words), 1),
            "similarity": 1 - edits / max(len(gold), len(answer), 1),
            "exact_match": float(not edits),
            "numbers": None,
            "word_f1": 2 * shared_ids(gold_words, answer_words) / all_words if all_words else 1.0,
        }
        if has_no_words(gold):
            scores |= dict.fromkeys(OF_WORDS)
            del counts["wer"]
        # Numbers are read as they were written: a step such as `punctuation` makes -5 5.
        raw_gold, raw_answer = compared.parsed
        if wanted := _numbers(raw_gold):
            found = shared_ids(*word_ids(wanted, _numbers(raw_answer)))
            scores["numbers"], counts["numbers"] = found / len(wanted), (found, len(wanted))
        return Measured(scores, counts)


def _numbers(text: str) -> list[str]:
    # Most words are letters alone, and dropping them first saves the pattern most of its work.
    rest = " ".join(filterfalse(str.isalpha, split_at_spaces(text)))
    if not rest.isascii():
        rest = apply_steps(rest, ["bidi"]).translate(_SIGNS)
    return [(before or after) + digits for before, digits, after in _NUMBER.findall(rest)]
