"""All that the page shows of one opened sample, as plain JSON.

A sample's boxes for the page: matched, missed and spurious, each kind with room of its own.

A sample's tables for the page: plain texts of parsed cells, with those that differ marked.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any

from pytest_ocrbench.diagnosis.alignment import Difference, differences
from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.models.geometry import GRID, convert_pointers
from pytest_ocrbench.paths import without_home
from pytest_ocrbench.records import BOX_TASKS, Result, Sample, Size, Span
from pytest_ocrbench.report.explain import broken_checks
from pytest_ocrbench.report.failure import missed_limits
from pytest_ocrbench.report.html.sample_list import Entry
from pytest_ocrbench.scoring import BUILT_IN, installed, scorer_for
from pytest_ocrbench.scoring.base import Boxes, Compared, Scorer
from pytest_ocrbench.scoring.tables.differences import Place, TablePair
from pytest_ocrbench.scoring.tables.grid import Table

_MOST_OF_A_KIND = 3000
_LONGEST_TEXT = 200


def boxes_json(boxes: Boxes) -> dict[str, Any]:
    gold_of = {int(answer): boxes.gold[gold] for gold, answer in boxes.pairs}
    found = {int(gold) for gold, _ in boxes.pairs}
    answers = list(enumerate(boxes.answer))
    matched = [(span, _both(gold_of[n], span)) for n, span in answers if n in gold_of]
    missed = [
        (span, f"missed {_text(span)}") for n, span in enumerate(boxes.gold) if n not in found
    ]
    spurious = [(span, f"spurious {_text(span)}") for n, span in answers if n not in gold_of]
    return {"matched": _kind(matched), "missed": _kind(missed), "spurious": _kind(spurious)}


def _kind(titled: Sequence[tuple[Span, str]]) -> dict[str, Any]:
    """A box that is given many times is drawn once, or it would hide what is under it."""
    titles: dict[tuple[float, ...], str] = {}
    for span, title in titled:
        if len(titles) < _MOST_OF_A_KIND:
            titles.setdefault(tuple(span.box), title)
    drawn = [[*map(_coordinate, box), title] for box, title in titles.items()]
    return {"count": len(titled), "drawn": drawn}


def _coordinate(side: float) -> float:
    return round(min(max(side, -1e6), 1e6), 1)


def _both(gold: Span, answer: Span) -> str:
    return f"gold: {_text(gold)}\nanswer: {_text(answer)}" if gold.text else "matched"


def _text(span: Span) -> str:
    return span.text[:_LONGEST_TEXT]


_MOST_TABLES = 20
_MOST_CELLS = 2500
_LONGEST_CELL = 1000


def tables_json(pairs: Sequence[TablePair]) -> list[dict[str, Any]]:
    """Those that differ come first, in case there are too many."""
    numbered = sorted(enumerate(pairs, 1), key=lambda one: one[1].is_same)
    return [
        {
            "number": pair.gold and number,
            "same": pair.is_same,
            "gold": pair.gold and _side(pair.gold, pair.comparison.right_in_gold),
            "answer": pair.answer and _side(pair.answer, pair.comparison.right_in_answer),
        }
        for number, pair in numbered[:_MOST_TABLES]
        if pair.gold or pair.answer
    ]


def _side(table: Table, right: Collection[Place]) -> dict[str, Any]:
    """A cell is its text, its rowspan, its colspan, and 1 if it differs."""
    rows, room = [], _MOST_CELLS
    for row in table.rows:
        if room <= 0:
            break
        rows.append(
            [
                [c.text[:_LONGEST_CELL], c.rowspan, c.colspan, int((c.row, c.column) not in right)]
                for c in row[:room]
            ]
        )
        room -= len(row) + 1
    return {"rows": rows, "more": len(table.rows) - len(rows)}


LONGEST_TEXT = 200_000
_MOST_CHECKS = 200
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")


def detail(entry: Entry) -> dict[str, Any]:
    result, sample = entry.result, entry.result.sample
    found = question_json(result)
    gold = found["gold"]
    new, tables = answer_json(sample, result)
    old = answer_json(sample, entry.before)[0] if entry.before else None
    # A copy without a baseline is set beside its original, unless their boxes lie elsewhere.
    if old is None and entry.original and entry.original.sample.gold == sample.gold:
        old = answer_json(sample, entry.original)[0]
    broken = broken_checks(result, entry.before.broken if entry.before else None, _MOST_CHECKS)
    for answer in filter(None, (new, old)):
        answer["differences"] = differences_json(gold, new, answer)
    return found | {
        "reasons": [_said(text) for text in (*missed_limits(result), result.failure) if text],
        "hint": result.hint,
        "faults": [*broken, *result.details],
        "unit": "check" if gold is None and result.broken else "edit",
        "tables": tables_json(tables),
        "confusions": [
            [describe_text(written), describe_text(read), count]
            for written, read, count in result.confusions[:6]
        ],
        "snapshot": _snapshot(result, new["text"]),
        "new": new,
        "old": old,
        "labels": ["baseline", "new"] if entry.before else ["original", "copy"],
    }


def _snapshot(result: Result, answer: str) -> dict[str, Any] | None:
    if result.snapshot is None or result.snapshot.recorded is None:
        return None
    recorded = clipped(result.snapshot.recorded)
    return {"text": recorded, "differences": lengths(recorded, answer)}


def question_json(result: Result) -> dict[str, Any]:
    sample = result.sample
    size = result.prediction.size or sample.context.get("size")
    return {
        "task": sample.task,
        "gold": _gold(sample),
        "prompt": clipped(sample.prompt),
        "query": sample.query,
        "pointer": size and _pointer(sample, size),
        "size": size,
    }


def _gold(sample: Sample) -> str | None:
    """Write the gold as an answer would be written, if it is a text at all."""
    if sample.task in BOX_TASKS:
        return None
    if isinstance(sample.gold, str) or sample.protocol not in BUILT_IN:
        return clipped(Scorer.draft(sample.gold))
    return clipped(installed(sample.protocol).draft(sample.gold)) or None


def answer_json(sample: Sample, result: Result) -> tuple[dict[str, Any], Sequence[TablePair]]:
    prediction = result.prediction
    found: dict[str, Any] = {
        "text": clipped(prediction.text),
        "markup": prediction.raw and clipped(prediction.raw),
        "error": prediction.error and _said(prediction.error),
        "finish": prediction.finish_reason,
        "tokens": prediction.tokens,
        "scores": {name: round(v, 6) for name, v in result.scores.items() if v is not None},
        "edits": result.causes,
    }
    try:
        compared = _prepared(sample, result)
    except Exception as error:  # A third party's scorer may be absent here, or raise anything.
        return found | {"unprepared": _said(str(error))}, ()
    if compared.gold is not None and compared.answer is not None:
        found["normalised"] = [clipped(compared.gold), clipped(compared.answer)]
    if compared.boxes:
        found["boxes"] = boxes_json(compared.boxes)
    return found, compared.tables


def _prepared(sample: Sample, result: Result) -> Compared:
    if result.compared is not None:
        return Compared(*result.compared)
    return scorer_for(sample, result.prediction).prepare(result.prediction.text, sample.gold)


def differences_json(
    gold: str | None, new: dict[str, Any], answer: dict[str, Any]
) -> dict[str, list[int]]:
    """Line an answer up with the gold in both forms. The scored gold is the new answer's."""
    found = {}
    if gold is not None:
        found["raw"] = lengths(gold, answer["text"])
    if "normalised" in new:
        scored = answer["normalised"][1] if "normalised" in answer else answer["text"]
        found["normalised"] = lengths(new["normalised"][0], scored)
    return found


@lru_cache(maxsize=4)
def lengths(
    gold: str, answer: str, align: Callable[[str, str], list[Difference]] = differences
) -> list[int]:
    """Return three lengths a difference: the match before it, its gold and its answer.

    They are in JavaScript's units, of which a character beyond U+FFFF has two.
    """
    wide_gold, wide_answer = ([m.start() for m in _TWO_UNITS.finditer(t)] for t in (gold, answer))
    found: list[int] = []
    at = 0
    for i, i_end, j, j_end in align(gold, answer):
        if wide_gold or wide_answer:
            i, i_end = i + bisect_left(wide_gold, i), i_end + bisect_left(wide_gold, i_end)
            j, j_end = j + bisect_left(wide_answer, j), j_end + bisect_left(wide_answer, j_end)
        found += i - at, i_end - i, j_end - j
        at = i_end
    return found


def _pointer(sample: Sample, size: Size) -> tuple[int, ...] | None:
    if sample.pointers is None:
        return None
    return convert_pointers(sample.prompt, GRID if sample.pointers == "0-1000" else size, size)[1]


def clipped(text: str) -> str:
    if len(text) <= LONGEST_TEXT:
        return text
    rest = len(text) - LONGEST_TEXT
    return f"{text[:LONGEST_TEXT]}\n[The report leaves out {rest:,} more characters.]"


def _said(message: str) -> str:
    return clipped(without_home(message))
