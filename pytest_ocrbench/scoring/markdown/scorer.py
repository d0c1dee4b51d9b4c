"""The `markdown` scorer, for users' own pages with tables, formulas and headings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rapidfuzz.distance import LCSseq

from pytest_ocrbench.scoring.base import PART_FLAGS, Compared, Measured, Scorer
from pytest_ocrbench.scoring.edits import char_edits, shared_ids, word_ids
from pytest_ocrbench.scoring.markdown import parts
from pytest_ocrbench.scoring.markdown.document import Document
from pytest_ocrbench.scoring.markdown.metrics import MARKDOWN_METRICS
from pytest_ocrbench.scoring.markdown.parser import MOST_PARSED, parse
from pytest_ocrbench.scoring.normalize import LINE_END_STEPS
from pytest_ocrbench.scoring.runaway import runs_away
from pytest_ocrbench.scoring.tables.grid import Table
from pytest_ocrbench.scoring.text import Text

LEAST_WEIGHT = 0.2
LEAST_WEIGHT_OF_TABLES = 0.5
"""Where the gold has any. Few characters stand in a table, but they need its structure."""

_SPACED_SIGN = re.compile(" ?([=<>≤≥±≈×]) ?")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+")


@dataclass(frozen=True)
class _Parsed:
    gold: Document
    answer: Document
    tables: parts.Tables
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
        given = parse(prediction, max(MOST_PARSED, 4 * len(gold)), joins)
        text = self._text.prepare(_as_math(given.text()), _as_math(wanted.text()))
        tables = parts.Tables(self._tables(wanted), self._tables(given))
        parsed = _Parsed(wanted, given, tables, text, runs_away(prediction, gold))
        return Compared(text.gold, text.answer, parsed=parsed, tables=tables.pairs)

    def measure(self, compared: Compared) -> Measured:
        page: _Parsed = compared.parsed
        gold, answer = compared.gold or "", compared.answer or ""
        text = self._text.measure(page.text)
        tables, structure = page.tables.scores()
        found = {
            "table": tables,
            "formula": parts.formulas(page.gold, page.answer),
            "heading": parts.headings(self._headings(page.gold), self._headings(page.answer)),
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

    def _normalised(self, text: str) -> str:
        return self._text.normalised(_as_math(text))

    def _tables(self, page: Document) -> dict[int, Table]:
        return {at: table.with_texts(self._normalised) for at, table in page.tables.items()}

    def _headings(self, page: Document) -> list[str]:
        return list(map(self._normalised, page.headings))


def _as_math(text: str) -> str:
    """Spell signs as a formula's are spelled, since p < 0.05 may be written as either."""
    return _SPACED_SIGN.sub(r"\1", text).replace("−", "-")


def _losses(found: Mapping[str, parts.Part], length: int) -> dict[str, float]:
    """Return what each kind of part takes from a perfect structure.

    The text weighs 1, and each kind that either side has weighs its share of the gold's text.
    """
    weights = {
        kind: min(1.0, max(LEAST_WEIGHT, part.size / max(length, 1)))
        for kind, part in found.items()
        if part.score is not None
    }
    if found["table"].size:
        weights["table"] = max(weights["table"], LEAST_WEIGHT_OF_TABLES)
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
