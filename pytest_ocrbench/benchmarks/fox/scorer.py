"""The two scorers of Fox, GutenOCR's and its authors', whose numbers are not interchangeable."""

from __future__ import annotations

import html
import json
import re
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import regex
from rapidfuzz import fuzz, process

from pytest_ocrbench import extras
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.bleu import sentence_bleu
from pytest_ocrbench.scoring.edits import edit_share
from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form

_TEXT_KEYS = {"text", "value", "content", "answer", "output"}
_ENTITY = re.compile(r"&(?:[A-Za-z]++|#\d++);")
_TAG = re.compile(
    r"</?(?:p|div|span|br|h[1-6]|ul|ol|li|table|tr|td|em|strong|a|img|code|pre)\b", re.IGNORECASE
)
_UNCLOSED = re.compile(r"<[^<>]*+(?!>)")
_MARKDOWN = re.compile(
    r"(?:!\[\]|\[[^\]]++\])\([^)]++\)|^\s{0,3}(?:#{1,6}|\d++\.|[-*+>])\s", re.MULTILINE
)
# Both parsers search to the end from each opening character. Only a loop passes these limits,
# and it is then scored as it stands.
_MAX_SEARCH = 50_000_000
_MAX_LENGTH = 200_000
_WORD = regex.compile(r"\p{L}++(?:['’-]\p{L}++)*+|\p{N}++(?:[.,]\p{N}++)*+")
_HAN = re.compile("[\u4e00-\u9fa5]")
# jieba takes quadratic time on a run without a break, so a loop is cut every 2,000 characters.
_PIECES = re.compile("([\u4e00-\u9fd5a-zA-Z0-9+#&._%-]{1,2000})")
_SOFT = 0.85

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
        extras.require("benchmarks", "Fox's scorer")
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
        return collapse_whitespace(unicode_form("NFC", _strip_markup(text)))

    return clean(gold), clean(_unwrap_json(prediction))


def _gutenocr(gold: str, answer: str) -> _Scores:
    wanted, found = _WORD.findall(gold), _WORD.findall(answer)
    shared = (Counter(wanted) & Counter(found)).total()
    scores: _Scores = {"ned_char": edit_share(gold, answer)}
    for suffix, matches in (("", shared), ("_soft", soft_matches(wanted, found))):
        scores[f"tok_precision{suffix}"] = _ratio(matches, len(found))
        scores[f"tok_recall{suffix}"] = _ratio(matches, len(wanted))
        scores[f"tok_f1{suffix}"] = _ratio(2 * matches, len(found) + len(wanted))
    scores["tok_ms_jaccard"] = _ratio(shared, len(found) + len(wanted) - shared)
    return scores


def _official(gold: str, answer: str) -> _Scores:
    # The official script swaps the roles of gold and answer, and the published scores have that.
    split = _segment if _HAN.search(gold) or _HAN.search(answer) else str.split
    hypothesis, reference = split(gold), split(answer)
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


def _unwrap_json(answer: str) -> str:
    """Join the strings of an answer that is wholly valid JSON."""
    if not answer.lstrip().startswith(("{", "[")):
        return answer
    try:
        strings = list(_strings(json.loads(answer)))
    except (ValueError, RecursionError):
        return answer
    return " ".join(strings).encode(errors="replace").decode() if strings else answer


def _strip_markup(text: str) -> str:
    """Take HTML or Markdown off a text, as GutenOCR's scorer does."""
    if _ENTITY.search(text) or (">" in text and _TAG.search(text)):
        return _html_text(text) if _affordable(text, len(_UNCLOSED.findall(text))) else text
    if not _affordable(text, sum(map(text.count, "[`\\<>"))):
        return text
    if text.count("`") < 2 and not _MARKDOWN.search(text):
        return text
    import markdown2

    try:
        return _html_text(markdown2.markdown(text))
    except (RecursionError, ValueError, markdown2.MarkdownError):
        return text


def _affordable(text: str, openings: int) -> bool:
    return len(text) <= _MAX_LENGTH and len(text) * openings <= _MAX_SEARCH


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key.lower() in _TEXT_KEYS])


def _html_text(markup: str) -> str:
    from bs4 import BeautifulSoup, ParserRejectedMarkup

    try:
        # It warns of text that looks like a file name or like XML.
        with warnings.catch_warnings(action="ignore"):
            soup = BeautifulSoup(markup, "html.parser")
        for element in soup(["script", "style"]):
            element.decompose()
        return html.unescape(soup.get_text(" "))
    except (ParserRejectedMarkup, ValueError):
        return markup


def soft_matches(gold: Sequence[str], answer: Sequence[str]) -> float:
    """Give each gold token in turn the most similar unused token, and sum the similarities."""
    unused: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, token in enumerate(answer):
        unused[token].append(place)
    choices = list(unused)

    @cache
    def similar(token: str) -> list[tuple[float, str]]:
        found = process.extract(token, choices, scorer=fuzz.ratio, score_cutoff=84, limit=None)
        return [(score / 100, other) for other, score, _ in found if score / 100 >= _SOFT]

    total = 0.0
    for token in gold:
        near = [(1.0, token)] if unused.get(token) else similar(token)
        free = [(score, -unused[other][0], other) for score, other in near if unused[other]]
        if free:
            score, _, other = max(free)
            unused[other].popleft()
            total += score
    return total


def _segment(text: str) -> list[str]:
    return [token for piece in _PIECES.split(text) for token in _segmenter().lcut(piece)]


@cache
def _segmenter() -> Any:
    with warnings.catch_warnings(action="ignore"):
        import jieba

    # Left to itself, jieba logs, and trusts a cache file in the shared temporary folder.
    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
