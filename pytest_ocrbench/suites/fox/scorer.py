"""The two scorers of Fox, whose numbers are not interchangeable."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.bleu import sentence_bleu
from pytest_ocrbench.scoring.edits import edit_share
from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form
from pytest_ocrbench.suites.fox.markup import strip_markup, unwrap_json
from pytest_ocrbench.suites.fox.tokens import official_tokens, soft_matches, words

_Scores = dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class _Pair(Compared):
    raw: tuple[str, str]


class Fox(Scorer[_Pair]):
    """GutenOCR's scorer. With `both`, the other scorer's metrics are added."""

    def __init__(self, both: bool = False) -> None:
        self._both = both

    def prepare(self, prediction: str, gold: str) -> _Pair:
        return _Pair(*_cleaned(gold, prediction), raw=(gold, prediction))

    def measure(self, compared: _Pair) -> Measured:
        scores = _gutenocr(compared.gold or "", compared.answer or "")
        return Measured(scores | (_official(*compared.raw) if self._both else {}))


class FoxOfficial(Fox):
    """The Fox authors' scorer, without METEOR. It normalises nothing."""

    def prepare(self, prediction: str, gold: str) -> _Pair:
        return _Pair(gold, prediction, raw=(gold, prediction))

    def measure(self, compared: _Pair) -> Measured:
        scores = _official(*compared.raw)
        return Measured(scores | (_gutenocr(*_cleaned(*compared.raw)) if self._both else {}))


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
