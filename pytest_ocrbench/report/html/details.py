"""All that a page shows of one opened sample, as plain JSON.

Texts and their marks come in two forms: "raw", and "normalised" as they were scored. Most often
that only makes spaces of line breaks, and then the normalised text is null and the page derives it.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_ocrbench.diagnosis.alignment import Stretch, differences
from pytest_ocrbench.diagnosis.parity import side_by_side
from pytest_ocrbench.diagnosis.regression import as_compared
from pytest_ocrbench.models.geometry import GRID, convert_pointers
from pytest_ocrbench.paths import without_home
from pytest_ocrbench.records import BOX_TASKS, Result, Sample, Size, Span, layout_of
from pytest_ocrbench.report.failure import broken_checks, missed_limits
from pytest_ocrbench.report.html.sample_list import Entry
from pytest_ocrbench.report.rerun import Rerun
from pytest_ocrbench.scoring import BUILT_IN, installed
from pytest_ocrbench.scoring.base import Boxes, Compared, Scorer
from pytest_ocrbench.scoring.fields import FIELD
from pytest_ocrbench.scoring.fields.leaves import Leaf
from pytest_ocrbench.scoring.formulas import FormulaPair
from pytest_ocrbench.scoring.tables.differences import Place, TablePair
from pytest_ocrbench.scoring.tables.grid import Table

LONGEST_TEXT = 200_000
_MOST_CHECKS = 200
_MOST_BOXES = 3000
"""Of each kind."""
_LONGEST_TITLE = 200
_MOST_TABLES = 20
_MOST_CELLS = 2500
_LONGEST_CELL = 1000
_MOST_LEAVES = 3000
_MOST_FORMULAS, _MOST_TOKENS = 200, 2000
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")

Json = dict[str, Any]
Forms = Mapping[str, str]


def run_detail(entry: Entry, rerun: Rerun) -> Json:
    """Describe a sample of one run: its answer, after the one that it is held against."""
    result, sample = entry.result, entry.result.sample
    results, reference = {"answer": result}, None
    if sample.is_unlabelled:
        reference = entry.before
    elif entry.before:
        results = {"baseline": entry.before, "new": result}
    elif entry.original and entry.original.sample.gold == sample.gold:  # Else its boxes have moved.
        results = {"original": entry.original, "copy": result}
    found, compared = detail(sample, list(results.values()), reference)
    for run, (answer, its) in enumerate(zip(found["answers"], results.values(), strict=True)):
        known = ((name, score) for name, score in its.scores.items() if score is not None)
        scores = {name: round(score, 6) for name, score in known if not name.startswith(FIELD)}
        answer.update(runs=[run], scores=scores)
    shift, formulas = entry.shift, _formulas(compared[-1].formulas, compared[:-1])
    typeset = {pair["name"] for pair in formulas}
    details = (line for line in result.details if line.partition(": ")[0] not in typeset)
    unit = "check" if result.broken and "raw" not in found["gold"] else "edit"
    is_a_record = "leaves" in found  # Its table says all that its details do.
    return found | {
        "labels": list(results),
        "reasons": [_message(text) for text in (*missed_limits(result), result.failure) if text],
        "hint": result.hint,
        "faults": [
            *broken_checks(result, entry.before, _MOST_CHECKS),
            *(() if is_a_record else details),
        ],
        "unit": "value" if is_a_record else unit,
        "edits": {} if sample.is_unlabelled else result.causes,
        "shift": [shift.lost, shift.won] if shift and (shift.lost or shift.won) else None,
        "tables": tables_json(compared[-1].tables),
        "formulas": formulas,
        "snapshot": _snapshot(result),
        "markup": result.prediction.raw and _clipped(result.prediction.raw),
        "finish": result.prediction.finish_reason,
        "tokens": result.prediction.tokens,
        "rerun": rerun.option(entry.benchmark, sample.id),
    }


def detail(
    sample: Sample, results: Sequence[Result], reference: Result | None = None
) -> tuple[Json, list[Compared]]:
    """Describe some answers to a sample, and return them as they were compared too.

    The baseline's answer may be the `reference` that they are held against, for want of a gold.
    """
    raw = reference.prediction.text if reference else _gold(sample)
    gold = {} if raw is None else {"raw": _clipped(raw)}
    answers, each = [], []
    for number, result in enumerate(results):
        text = dict.fromkeys(("raw", "normalised"), _clipped(result.prediction.text))
        error = result.prediction.error
        answer: Json = {"number": number, "text": text, "error": error and _message(error)}
        try:
            if reference:
                compared = side_by_side(sample, reference.prediction.text, result.prediction.text)
            else:
                compared = as_compared(replace(result, sample=sample), for_a_reader=True)
        except Exception as fault:  # A third party's scorer may be absent here, or raise anything.
            compared, answer["unprepared"] = Compared(None, None), _message(str(fault))
        if compared.gold is not None and compared.answer is not None:
            gold["normalised"], text["normalised"] = map(_clipped, (compared.gold, compared.answer))
        answers.append(answer | {"boxes": compared.boxes and _boxes(compared.boxes)})
        each.append(compared)
    for answer in answers:
        answer.update(marks=marks(gold, answer["text"]), text=_stored(answer["text"]))

    size = results[-1].prediction.size or sample.context.get("size")
    found: Json = {"task": sample.task, "prompt": _clipped(sample.prompt), "query": sample.query}
    found.update({"reference": "baseline"} if reference else {})
    found.update(size=size, pointer=size and _pointer(sample, size))
    found["layout"] = layout_of(compared.boxes.gold, size) if compared.boxes else sample.layout
    if all(one.leaves is not None for one in each):
        found["leaves"] = _leaves([one.leaves or () for one in each])
    return found | {"gold": _stored(gold), "answers": answers}, each


def _leaves(records: Sequence[Sequence[Leaf]]) -> Json:
    """Line the answers' leaves up by their places. The wrong ones get the room first."""
    rows: dict[str, dict[int, Leaf]] = {}
    for number, leaves in reversed(list(enumerate(records))):
        for leaf in leaves:
            rows.setdefault(leaf.place, {})[number] = leaf
    by_need = sorted(rows, key=lambda place: not any(one.fault for one in rows[place].values()))
    kept, found = set(by_need[:_MOST_LEAVES]), []
    for place, row in (item for item in rows.items() if item[0] in kept):
        gold = next(iter(row.values())).texts[0][:_LONGEST_CELL]
        readings = [_reading(gold, row.get(number)) for number in range(len(records))]
        found.append([place, gold, readings])
    return {"rows": found, "more": len(rows) - len(found)}


def _reading(gold: str, leaf: Leaf | None) -> tuple[str, str, list[int]]:
    """A right value has no marks, however it is spelled."""
    text, fault = (leaf.texts[1][:_LONGEST_CELL], leaf.fault) if leaf else ("", "")
    return text, fault, _lengths(differences(gold, text), gold, text) if fault else []


def _is_flattened(text: Forms) -> bool:
    return "raw" in text and text["raw"].replace("\n", " ") == text.get("normalised")


def _stored(text: Forms) -> Mapping[str, str | None]:
    return {**text, "normalised": None} if _is_flattened(text) else text


def _gold(sample: Sample) -> str | None:
    """Write the gold as an answer would be written, if it is a text at all."""
    if sample.task in BOX_TASKS:
        return None
    if isinstance(sample.gold, str) or sample.protocol not in BUILT_IN:
        return Scorer.draft(sample.gold)
    return installed(sample.protocol).draft(sample.gold) or None


def _snapshot(result: Result) -> Json | None:
    if result.snapshot is None or result.snapshot.recorded is None:
        return None
    recorded, answer = _clipped(result.snapshot.recorded), _clipped(result.prediction.text)
    return {"text": recorded, "marks": _lengths(differences(recorded, answer), recorded, answer)}


def marks(gold: Forms, answer: Forms) -> dict[str, list[int]]:
    """Line the texts up in each form that the gold has."""
    found: dict[str, list[int]] = {}
    for form in sorted(gold):
        places = differences(gold[form], answer[form])
        found[form] = _lengths(places, gold[form], answer[form])
        is_flattened = _is_flattened(gold) and _is_flattened(answer)
        if is_flattened and _agree_between(places, gold["raw"], answer["raw"]):
            return found | {"raw": found[form]}  # No line break has moved.
    return found


def _agree_between(places: Sequence[Stretch], gold: str, answer: str) -> bool:
    i = j = 0
    for gold_start, gold_end, start, end in places:
        if gold[i:gold_start] != answer[j:start]:
            return False
        i, j = gold_end, end
    return gold[i:] == answer[j:]


def _lengths(places: Sequence[Stretch], gold: str, answer: str) -> list[int]:
    """Return three lengths a difference: the match before it, its gold and its answer.

    They are in JavaScript's units, of which a character beyond U+FFFF has two.
    """
    wide_gold, wide_answer = (
        [] if text.isascii() else [wide.start() for wide in _TWO_UNITS.finditer(text)]
        for text in (gold, answer)
    )
    found: list[int] = []
    at = 0
    for i, i_end, j, j_end in places:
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


def _boxes(boxes: Boxes) -> Json:
    gold_of = {int(answer): boxes.gold[gold] for gold, answer in boxes.pairs}
    found = {int(gold) for gold, _ in boxes.pairs}
    answers, golds = list(enumerate(boxes.answer)), list(enumerate(boxes.gold))
    matched = [(span, _both(gold_of[n], span)) for n, span in answers if n in gold_of]
    missed = [(span, f"missed {_title(span)}") for n, span in golds if n not in found]
    spurious = [(span, f"spurious {_title(span)}") for n, span in answers if n not in gold_of]
    return {"matched": _drawn(matched), "missed": _drawn(missed), "spurious": _drawn(spurious)}


def _drawn(titled: Sequence[tuple[Span, str]]) -> Json:
    """A box that is given many times is drawn once, or it would hide what is under it."""
    titles: dict[tuple[float, ...], str] = {}
    for span, title in titled:
        if len(titles) < _MOST_BOXES:
            titles.setdefault(tuple(round(min(max(x, -1e6), 1e6), 1) for x in span.box), title)
    return {"count": len(titled), "drawn": list(titles.items())}


def _both(gold: Span, answer: Span) -> str:
    return f"gold: {_title(gold)}\nanswer: {_title(answer)}" if gold.text else "matched"


def _title(span: Span) -> str:
    return span.text[:_LONGEST_TITLE]


def _formulas(pairs: Sequence[FormulaPair], earlier: Sequence[Compared]) -> list[Json]:
    """Those that differ come first, in case there are too many."""
    olds = {(old.name, old.gold): old.cost for one in earlier for old in one.formulas}
    return [
        {"name": pair.name, "score": pair.score, "cost": pair.cost, "same": not pair.fault}
        | {"was": olds.get((pair.name, pair.gold)), "sides": pair.marked(_MOST_TOKENS)}
        for pair in sorted(pairs, key=lambda pair: not pair.fault)[:_MOST_FORMULAS]
    ]


def tables_json(pairs: Sequence[TablePair]) -> list[Json]:
    """Those that differ come first, in case there are too many."""
    numbered = sorted(enumerate(pairs, 1), key=lambda one: one[1].is_same)
    return [
        {
            "number": pair.gold and number,
            "same": pair.is_same,
            "gold": pair.gold and _cells(pair.gold, pair.comparison.right_in_gold),
            "answer": pair.answer and _cells(pair.answer, pair.comparison.right_in_answer),
        }
        for number, pair in numbered[:_MOST_TABLES]
        if pair.gold or pair.answer
    ]


def _cells(table: Table, right: Collection[Place]) -> Json:
    """A cell is its text, its rowspan, its colspan, and 1 if it differs."""
    rows, room = [], _MOST_CELLS
    for row in table.rows:
        if room <= 0:
            break
        cells = [(cell, int((cell.row, cell.column) not in right)) for cell in row[:room]]
        rows.append([[c.text[:_LONGEST_CELL], c.rowspan, c.colspan, odd] for c, odd in cells])
        room -= len(row) + 1
    return {"rows": rows, "more": len(table.rows) - len(rows)}


def _clipped(text: str) -> str:
    if (rest := len(text) - LONGEST_TEXT) <= 0:
        return text
    return f"{text[:LONGEST_TEXT]}\n[The report leaves out {rest:,} more characters.]"


def _message(text: str) -> str:
    return _clipped(without_home(text))
