"""The `markdown` scorer: a page's text, tables, formulas and headings, and which are wrong."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from rapidfuzz.distance import LCSseq

from pytest_ocrbench.errors import misread, quoted
from pytest_ocrbench.scoring.base import PART_FLAGS, Compared, Measured, Scorer
from pytest_ocrbench.scoring.edits import char_edits, shared_ids, word_ids
from pytest_ocrbench.scoring.formulas import (
    SCRIPT_CHARACTERS,
    Formula,
    FormulaPair,
    formula_faults,
    formula_name,
)
from pytest_ocrbench.scoring.loops import runs_away
from pytest_ocrbench.scoring.markdown import MARKDOWN_METRICS
from pytest_ocrbench.scoring.markdown.documents import parse_pages
from pytest_ocrbench.scoring.markdown.parser import MOST_PARSED, Document, parse
from pytest_ocrbench.scoring.normalize import LINE_END_STEPS
from pytest_ocrbench.scoring.pairing import pair_alike
from pytest_ocrbench.scoring.tables.differences import TablePair
from pytest_ocrbench.scoring.tables.grid import Table
from pytest_ocrbench.scoring.tables.teds import distances
from pytest_ocrbench.scoring.text import Text

_SAME_HEADING = 0.5
_SAME_FORMULA = 0.3
_MOST_OF_A_TABLE = 6
_TABLE_START = 3000
_GOES_ON = "0-9" + "".join(SCRIPT_CHARACTERS)

_LEAST_WEIGHT = 0.2
_LEAST_WEIGHT_OF_TABLES = 0.5
"""Where the gold has any. Few characters stand in a table, but they need its structure."""

_SPACED_SIGN = re.compile(" ?([=<>≤≥±≈×]) ?")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+")


@dataclass(frozen=True)
class _Part:
    """One kind of thing, over a whole page."""

    score: float | None
    """None where neither side has any."""
    size: int
    """How many characters the gold has in them."""
    faults: Sequence[str] = ()
    mended: Mapping[int, str] = field(default_factory=dict)
    """The gold's text for each piece of the answer that was paired, by its place."""
    formulas: Sequence[FormulaPair] = ()


@dataclass(frozen=True)
class _Parsed:
    gold: Document
    answer: Document
    tables: _Tables
    text: Compared
    loops: bool


class Markdown(Scorer):
    METRICS = MARKDOWN_METRICS
    FLAGS = PART_FLAGS

    def __init__(
        self,
        normalize: str | Iterable[str] | None = None,
        equivalences: Mapping[str, str] | None = None,
    ) -> None:
        self._text = Text(normalize, equivalences)

    def prepare(self, prediction: str, gold: str) -> Compared:
        joins = [step for step in LINE_END_STEPS if step in self._text.steps]
        wanted = parse(gold, None, joins)
        given = parse_pages(prediction, wanted, max(MOST_PARSED, 4 * len(gold)), joins)
        text = self._text.prepare(_as_math(given.text()), _as_math(wanted.text()))
        tables = _Tables(self._tables(wanted), self._tables(given))
        parsed = _Parsed(wanted, given, tables, text, runs_away(prediction, gold))
        return Compared(text.gold, text.answer, parsed=parsed, tables=tables.pairs)

    def measure(self, compared: Compared) -> Measured:
        page: _Parsed = compared.parsed
        gold, answer = compared.gold or "", compared.answer or ""
        text = self._text.measure(page.text)
        tables, structure = page.tables.scores()
        found = {
            "table": tables,
            "formula": _score_formulas(page.gold, page.answer),
            "heading": _score_headings(self._headings(page.gold), self._headings(page.answer)),
        }
        losses = _losses(found, len(gold))
        similarity = text.scores["similarity"] or 0.0
        scores = {
            "document": similarity * (1 - sum(losses.values())),
            "cer": text.scores["cer"],
            "teds": tables.score if page.gold.tables else None,
            "teds_structure": structure if page.gold.tables else None,
            "formulas": found["formula"].score if page.gold.formulas else None,
            "headings": found["heading"].score if page.gold.headings else None,
            "reading_order": _in_order(gold, answer) if page.gold.blocks > 1 else None,
        }

        # A part's faults count as the edits that would cost `document` as much.
        worth = similarity * max(len(gold), len(answer))
        causes = {kind: max(1, round(worth * loss)) for kind, loss in losses.items() if loss}
        rest, before = answer, char_edits(gold, answer)
        replaced: dict[int, str] = {}
        for kind, mended in (
            ("table", page.answer.unrepeated_tables | dict(tables.mended)),
            ("formula", found["formula"].mended),
        ):
            if kind in causes and mended:
                replaced |= mended
                rest = self._normalised(page.answer.text(replaced))
                after = char_edits(gold, rest)
                causes[kind] += max(0, before - after)
                before = after
        return Measured(
            scores=scores | {k: v for k, v in text.scores.items() if k not in scores},
            counts=text.counts,
            flags=[*causes, *["loop"] * page.loops],
            causes=causes,
            unexplained=rest,
            details=[fault for part in found.values() for fault in part.faults],
        )

    def for_a_reader(self, compared: Compared) -> Compared:
        page: _Parsed = compared.parsed
        return replace(compared, formulas=_score_formulas(page.gold, page.answer).formulas)

    def _normalised(self, text: str) -> str:
        return self._text.normalised(_as_math(text))

    def _tables(self, page: Document) -> dict[int, Table]:
        return {at: table.with_texts(self._normalised) for at, table in page.tables.items()}

    def _headings(self, page: Document) -> list[str]:
        return list(map(self._normalised, page.headings))


def _as_math(text: str) -> str:
    """Spell signs as a formula's are spelled, since p < 0.05 may be written as either."""
    return _SPACED_SIGN.sub(r"\1", text).replace("−", "-")


def _losses(found: Mapping[str, _Part], length: int) -> dict[str, float]:
    """Return what each kind of part takes from a perfect structure.

    The text weighs 1, and each kind that either side has weighs its share of the gold's text.
    """
    weights = {
        kind: min(1.0, max(_LEAST_WEIGHT, part.size / max(length, 1)))
        for kind, part in found.items()
        if part.score is not None
    }
    if found["table"].size:
        weights["table"] = max(weights["table"], _LEAST_WEIGHT_OF_TABLES)
    whole = 1 + sum(weights.values())
    return {
        kind: weight * (1 - (found[kind].score or 0)) / whole for kind, weight in weights.items()
    }


def _in_order(gold: str, answer: str) -> float:
    """Of the words that both have, return the share that are in the same order."""
    wanted, given = word_ids(_WORD.findall(gold.casefold()), _WORD.findall(answer.casefold()))
    if not (shared := shared_ids(wanted, given)):
        return float(gold == answer)
    return LCSseq.similarity(wanted, given) / shared


def _share(credit: float, pairs: int, gold: int, answer: int) -> float | None:
    """Each pair counts once, and so does each thing that was lost or invented."""
    return credit / (gold + answer - pairs) if gold or answer else None


def _score_headings(gold: Sequence[str], answer: Sequence[str]) -> _Part:
    pairs = pair_alike(gold, answer, _SAME_HEADING)
    score = _share(sum(alike for _, _, alike in pairs), len(pairs), len(gold), len(answer))
    faults = list(_heading_faults(gold, answer, pairs))
    return _Part(score, sum(map(len, gold)), faults)


def _heading_faults(
    gold: Sequence[str], answer: Sequence[str], pairs: Sequence[tuple[int, int, float]]
) -> Iterator[str]:
    read_as = {i: answer[j] for i, j, _ in pairs}
    for i, text in enumerate(gold):
        if i not in read_as:
            yield f"heading {i + 1}: {quoted(text)} is missing, or not marked as a heading"
        elif read_as[i] != text:
            yield f"heading {i + 1}: {misread(text, read_as[i])}"
    paired = {j for _, j, _ in pairs}
    for j, text in enumerate(answer):
        if j not in paired:
            yield f"the answer has a heading that the gold lacks: {quoted(text)}"


def _score_formulas(gold: Document, answer: Document) -> _Part:
    """A formula that the other side has as plain text, such as H₂O, counts as being there."""
    if not gold.formulas:  # Such a gold may well have formulas, written as text.
        return _Part(None, 0)
    wanted, places = list(gold.formulas.values()), list(answer.formulas)
    given = list(answer.formulas.values())
    gold_text, answer_text = _without_formulas(gold), _without_formulas(answer)
    given += _as_text(Counter(wanted) - Counter(given), answer_text, gold_text)
    invented = Counter(given) - Counter(wanted)
    wanted += _as_text(invented, gold_text, answer_text)

    pairs = pair_alike([f.tokens for f in wanted], [f.tokens for f in given], _SAME_FORMULA)
    formulas = list(_formula_pairs(wanted, given, pairs))
    return _Part(
        score=_share(sum(alike for _, _, alike in pairs), len(pairs), len(wanted), len(given)),
        size=sum(len(formula.text) for formula in gold.formulas.values()),
        faults=list(formula_faults(formulas)),
        mended={places[j]: wanted[i].text for i, j, _ in pairs if j < len(places)},
        formulas=formulas,
    )


def _formula_pairs(
    gold: Sequence[Formula], answer: Sequence[Formula], pairs: Sequence[tuple[int, int, float]]
) -> Iterator[FormulaPair]:
    worth = 1 / (len(gold) + len(answer) - len(pairs))
    read_as = {i: (answer[j].tokens, alike) for i, j, alike in pairs}
    for i, formula in enumerate(gold):
        tokens, alike = read_as.get(i, ((), 0))
        name = formula_name(i + 1, formula.after)
        yield FormulaPair(name, formula.tokens, tokens, worth * (1 - alike), "formulas")
    paired, name = {j for _, j, _ in pairs}, "the answer has a formula that the gold lacks"
    for j, formula in enumerate(answer):
        if j not in paired:
            yield FormulaPair(name, (), formula.tokens, worth, "formulas")


def _without_formulas(document: Document) -> str:
    text = document.text(dict.fromkeys(document.formulas, "\0"))
    return "".join(text.split()).replace("−", "-")


def _as_text(lacking: Counter[Formula], text: str, own_text: str) -> Iterator[Formula]:
    """Yield the formulas that `text` has more often than the text of their own side."""
    for formula, times in lacking.items():
        if formula.text in text:
            whole = re.compile(rf"(?<![0-9]){re.escape(formula.text)}(?![{_GOES_ON}])")
            surplus = len(whole.findall(text)) - len(whole.findall(own_text))
            yield from [formula] * min(times, surplus)


class _Tables:
    """Pairs tables by their text. Each counts by its size, and one without a partner scores 0."""

    def __init__(self, gold: Mapping[int, Table], answer: Mapping[int, Table]) -> None:
        wanted, given, places = list(gold.values()), list(answer.values()), list(answer)
        found = pair_alike(list(map(_start, wanted)), list(map(_start, given)), least=0)
        partners = {i: j for i, j, _ in found}
        self.pairs = [
            TablePair(table, given[partners[i]] if i in partners else None)
            for i, table in enumerate(wanted)
        ]
        paired = set(partners.values())
        self.pairs += [TablePair(None, table) for j, table in enumerate(given) if j not in paired]
        self._places = [places[partners[i]] if i in partners else -1 for i in range(len(wanted))]

    def scores(self) -> tuple[_Part, float | None]:
        """Return TEDS, and TEDS without the cells' text."""
        nodes, right, rightly_built = 0, 0.0, 0.0
        for pair in self.pairs:
            trees = [table.tree() for table in (pair.gold, pair.answer) if table]
            nodes += (size := max(map(len, trees)) - 1)
            if len(trees) == 2:
                distance, structural = distances(*trees)
                right += max(0.0, size - distance)
                rightly_built += max(0.0, size - structural)
        part = _Part(
            score=right / nodes if nodes else None,
            size=sum(len(pair.gold.text) for pair in self.pairs if pair.gold),
            faults=list(table_faults(self.pairs)),
            mended=dict(self._mended()),
        )
        return part, rightly_built / nodes if nodes else None

    def _mended(self) -> Iterator[tuple[int, str]]:
        """A table that runs away stays as it is, since its cause is a loop or an insertion."""
        for place, pair in zip(self._places, self.pairs, strict=False):
            if pair.gold and pair.answer and len(pair.answer.rows) <= 2 * len(pair.gold.rows) + 5:
                yield place, pair.gold.text


def _start(table: Table) -> str:
    return " ".join(sorted(table.text[:_TABLE_START].split()))


def table_faults(pairs: Sequence[TablePair]) -> Iterator[str]:
    for number, pair in enumerate(pairs, 1):
        if pair.gold and pair.answer:
            if not pair.is_same:
                sentences = pair.comparison.sentences()
                yield from (f"table {number}: {one}" for one in islice(sentences, _MOST_OF_A_TABLE))
                if rest := sum(1 for _ in sentences):
                    yield f"table {number}: and {rest:,} more differences"
        elif pair.gold:
            yield f"table {number}: {_described(pair.gold)} is missing, or not written as a table"
        elif pair.answer:
            yield f"the answer has a table that the gold lacks: {_described(pair.answer)}"


def _described(table: Table) -> str:
    return (
        f"{quoted(' '.join(table.text[:200].split()), most=40)} ({len(table.rows)} × {table.width})"
    )
