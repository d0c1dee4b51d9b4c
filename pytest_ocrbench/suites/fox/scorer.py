"""The two scorers of Fox, whose numbers are not interchangeable."""

from __future__ import annotations

from collections import Counter

from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.bleu import sentence_bleu
from pytest_ocrbench.scoring.edits import edit_share
from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form
from pytest_ocrbench.suites.fox.markup import strip_markup, unwrap_json
from pytest_ocrbench.suites.fox.tokens import official_tokens, soft_matches, words

_Scores = dict[str, float | None]

GUTENOCR_METRICS = (
    Metric("ned_char", False, "the GutenOCR paper's CER: edits over the longer length"),
    Metric("page_f1", True, "the paper's Page F1", source="tok_f1_soft", where={"task": ("page",)}),
    Metric("tok_f1_soft", True, "F1 of words and numbers, counting near matches"),
    Metric("tok_precision_soft", True, "its precision"),
    Metric("tok_recall_soft", True, "its recall"),
    Metric("tok_f1", True, "F1 of words and numbers, exact matches only"),
    Metric("tok_precision", True, "its precision"),
    Metric("tok_recall", True, "its recall"),
    Metric("tok_ms_jaccard", True, "shared words and numbers over all of them"),
)
OFFICIAL_METRICS = (
    Metric("edit_dist", False, "edits over the longer length, nothing normalised"),
    Metric("f_measure", True, "F1 of the distinct tokens"),
    Metric("precision", True, "share of the gold's distinct tokens found (Fox's naming)"),
    Metric("recall", True, "share of the answer's distinct tokens in the gold (Fox's naming)"),
    Metric("bleu", True, "BLEU-4, with the answer as the reference"),
)


class Fox(Scorer):
    """GutenOCR's scorer. With `both`, the other scorer's metrics are added."""

    METRICS = GUTENOCR_METRICS + OFFICIAL_METRICS

    def __init__(self, both: bool = False) -> None:
        self._both = both

    def prepare(self, prediction: str, gold: str) -> Compared:
        return Compared(*_cleaned(gold, prediction), parsed=(gold, prediction))

    def measure(self, compared: Compared) -> Measured:
        scores = _gutenocr(compared.gold or "", compared.answer or "")
        return Measured(scores | (_official(*compared.parsed) if self._both else {}))


class FoxOfficial(Fox):
    """The Fox authors' scorer, without METEOR. It normalises nothing."""

    METRICS = OFFICIAL_METRICS + GUTENOCR_METRICS

    def prepare(self, prediction: str, gold: str) -> Compared:
        return Compared(gold, prediction, parsed=(gold, prediction))

    def measure(self, compared: Compared) -> Measured:
        scores = _official(*compared.parsed)
        return Measured(scores | (_gutenocr(*_cleaned(*compared.parsed)) if self._both else {}))


def _cleaned(gold: str, prediction: str) -> tuple[str, str]:
    def clean(text: str) -> str:
        return collapse_whitespace(unicode_form("NFC", strip_markup(text)))

    return clean(gold), clean(unwrap_json(prediction))


def _gutenocr(gold: str, answer: str) -> _Scores:
    wanted, found = words(gold), words(answer)
    shared = (Counter(wanted) & Counter(found)).total()
    scores: _Scores = {"ned_char": edit_share(gold, answer)}
    for suffix, matches in (("", shared), ("_soft", soft_matches(wanted, found))):
        scores[f"tok_precision{suffix}"] = _ratio(matches, len(found))
        scores[f"tok_recall{suffix}"] = _ratio(matches, len(wanted))
        scores[f"tok_f1{suffix}"] = _ratio(2 * matches, len(found) + len(wanted))
    scores["tok_ms_jaccard"] = _ratio(shared, len(found) + len(wanted) - shared)
    return scores


def _official(gold: str, answer: str) -> _Scores:
    # The official script swaps the roles of gold and answer, and the published figures have that.
    hypothesis, reference = official_tokens(gold, answer)
    wanted, found = set(hypothesis), set(reference)
    shared = len(wanted & found)
    return {
        "edit_dist": edit_share(gold, answer),
        "f_measure": _ratio(2 * shared, len(wanted) + len(found)),
        "precision": _ratio(shared, len(wanted)),
        "recall": _ratio(shared, len(found)),
        "bleu": sentence_bleu(reference, hypothesis),
    }


def _ratio(above: float, below: float) -> float:
    return above / below if below else 0.0
