"""All that the page shows of one opened sample, as plain JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.models.coordinates import GRID, convert_pointers
from pytest_ocrbench.records import BOX_TASKS, Result, Sample, Size, Span
from pytest_ocrbench.report.html.ranking import Entry
from pytest_ocrbench.scoring import Scorers, scorer_for
from pytest_ocrbench.scoring.base import Scorer

LONGEST_TEXT = 200_000
_MOST_BOXES = 5000


def detail(entry: Entry, scorers: Scorers | None) -> dict[str, Any]:
    result, sample = entry.result, entry.result.sample
    size = result.prediction.size or sample.context.get("size")
    return {
        "task": sample.task,
        "gold": None if sample.task in BOX_TASKS else _clipped(Scorer.draft(sample.gold)),
        "prompt": _clipped(sample.prompt),
        "query": sample.query,
        "pointer": size and _pointer(sample, size),
        "image": sample.image and str(sample.image),
        "size": size,
        "reasons": [_clipped(text) for text in (*result.misses, result.failure) if text],
        "hint": result.hint,
        "confusions": [
            [describe_text(gold), describe_text(answer), count]
            for gold, answer, count in result.confusions[:6]
        ],
        "new": _answer(sample, result, scorers),
        "old": entry.before and _answer(sample, entry.before, scorers),
    }


def _answer(sample: Sample, result: Result, scorers: Scorers | None) -> dict[str, Any]:
    prediction = result.prediction
    found: dict[str, Any] = {
        "text": _clipped(prediction.text),
        "markup": prediction.raw and _clipped(prediction.raw),
        "error": prediction.error and _clipped(prediction.error),
        "finish": prediction.finish_reason,
        "tokens": prediction.tokens,
        "scores": {name: round(v, 6) for name, v in result.scores.items() if v is not None},
        "edits": result.causes,
    }
    try:
        compared = scorer_for(sample, prediction, scorers).prepare(prediction.text, sample.gold)
    except Exception as error:  # A third party's scorer may be absent here, or raise anything.
        return found | {"unprepared": str(error)}
    if compared.gold is not None and compared.answer is not None:
        found["normalised"] = [_clipped(compared.gold), _clipped(compared.answer)]
    if boxes := compared.boxes:
        found["boxes"] = {
            "gold": _spans(boxes.gold),
            "answer": _spans(boxes.answer),
            "counts": [len(boxes.gold), len(boxes.answer)],
            "pairs": [[int(gold), int(answer)] for gold, answer in boxes.pairs],
        }
    return found


def _spans(spans: Sequence[Span]) -> list[list[Any]]:
    return [
        [*(round(min(max(side, -1e6), 1e6), 1) for side in span.box), span.text[:200]]
        for span in spans[:_MOST_BOXES]
    ]


def _pointer(sample: Sample, size: Size) -> tuple[int, ...] | None:
    if sample.pointers is None:
        return None
    return convert_pointers(sample.prompt, GRID if sample.pointers == "0-1000" else size, size)[1]


def _clipped(text: str) -> str:
    if len(text) <= LONGEST_TEXT:
        return text
    rest = len(text) - LONGEST_TEXT
    return f"{text[:LONGEST_TEXT]}\n[The report leaves out {rest:,} more characters.]"
