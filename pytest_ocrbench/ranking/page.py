"""Puts the ranking, the trends and every run's answers on one page.

Each sample's scores from run to run, and which samples to look at first.

All runs' answers to one opened sample, as plain JSON.

Each metric and slice from run to run, as plain JSON. The page draws it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pytest_ocrbench.diagnosis.alignment import word_differences
from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.ranking.leaderboard import Board, tell_drift, tell_gap, winners
from pytest_ocrbench.ranking.ranks import flips
from pytest_ocrbench.records import Judgement, Metric, Part, Result, Sample
from pytest_ocrbench.report.explain import best_places
from pytest_ocrbench.report.findings import each_pair_once, tell_agreement, tell_swap
from pytest_ocrbench.report.html.charts import Axis, by_figure
from pytest_ocrbench.report.html.details import (
    answer_json,
    clipped,
    differences_json,
    lengths,
    question_json,
)
from pytest_ocrbench.report.html.payload import Listed, Sources, pack, row_of
from pytest_ocrbench.report.html.rendering import render
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stats.score_table import Contest, Lineup


@dataclass(frozen=True, slots=True)
class History:
    benchmark: str
    place: int
    """Its row in the lineup."""
    sample: Sample
    metric: Metric | None
    scores: Sequence[float | None]
    within_limits: Sequence[bool]
    flips: int
    doubts: Sequence[str]
    """About its ground truth."""

    @property
    def keeps_flipping(self) -> bool:
        return self.flips >= 2 and self.sample.original is None

    @property
    def spread(self) -> float:
        known = [score for score in self.scores if score is not None] or [0.0]
        return max(known) - min(known)

    def row(self) -> dict[str, Any]:
        shows = {"flipping": self.keeps_flipping, "suspect gold": self.doubts}
        return row_of(self.benchmark, self.sample) | {
            "metric": self.metric and self.metric.score,
            "rising": bool(self.metric and self.metric.higher_is_better),
            "scores": [score and round(score, 3) for score in self.scores],
            "missed": [run for run, within in enumerate(self.within_limits) if not within],
            "spread": round(self.spread, 3),
            "flips": self.flips,
            "shows": [word for word, is_so in shows.items() if is_so],
        }


def histories(board: Board) -> list[History]:
    """Those that the page names come first, since they get the room, then the widest spread."""
    lineup = board.lineup
    doubts = {swap.id: [tell_swap(swap)] for swap in board.swaps}
    for name, agreement in board.agreements:
        doubts.setdefault(name, []).append(tell_agreement(agreement))
    metrics = [lineup.metric, *lineup.benchmark.metrics]
    found = []
    for row, packed in enumerate(zip(*(column.results for column in lineup.columns), strict=True)):
        results = [one.scores for one in packed]
        metric, sample = leading_metric(metrics, results[-1]), results[-1].sample
        scores = [result.scores.get(metric.score) if metric else None for result in results]
        within = [result.prediction.error is None and not result.misses for result in results]
        count, its_doubts = flips(scores, within), doubts.get(sample.id, ())
        found.append(History(board.name, row, sample, metric, scores, within, count, its_doubts))

    by_spread = sorted(found, key=lambda history: -history.spread)
    widest, restless = ([one.sample.id for one in some] for some in (by_spread, flipping(found)))
    places = best_places([widest, restless, list(doubts)])
    return sorted(by_spread, key=lambda history: places[history.sample.id])


def flipping(some: Iterable[History]) -> list[History]:
    found = (history for history in some if history.keeps_flipping)
    return sorted(found, key=lambda history: (-history.flips, -history.spread))


MOST_CAREFUL = 5000
"""So many answers are also shown as scored, and marked letter by letter. That takes far longer."""


class Answers:
    def __init__(self) -> None:
        self._careful_left = MOST_CAREFUL

    def detail(self, board: Board, history: History) -> dict[str, Any]:
        """Runs that gave the same answer share it."""
        results = [column.results[history.place].whole() for column in board.lineup.columns]
        alike: dict[object, list[int]] = {}
        for run, result in enumerate(results):
            given = result.prediction
            alike.setdefault((given.text, given.error, given.frame), []).append(run)
        found = question_json(results[-1])
        distinct = [results[runs[0]] for runs in alike.values()]
        if self._careful_left > 0 or found["gold"] is None:
            self._careful_left -= len(distinct)
            answers = _careful(found["gold"], distinct)
        else:
            answers = [_quick(found["gold"], result) for result in distinct]
        for answer, runs in zip(answers, alike.values(), strict=True):
            answer |= {"runs": runs, "flags": results[runs[0]].flags}
        return found | {"answers": answers, "doubts": history.doubts}


def _careful(gold: str | None, results: list[Result]) -> list[dict[str, Any]]:
    answers = [answer_json(result.sample, result)[0] for result in results]
    for answer in answers:
        answer["differences"] = differences_json(gold, answers[0], answer)
    return answers


def _quick(gold: str, result: Result) -> dict[str, Any]:
    text, error = clipped(result.prediction.text), result.prediction.error
    marks = {"raw": lengths(gold, text, word_differences)}
    return {"text": text, "error": error and clipped(error), "differences": marks}


_Gates = Mapping[tuple[str, Part], Sequence[Judgement]]


def trends(lineup: Lineup) -> dict[str, Any]:
    gates = [by_figure(column.gates) for column in lineup.columns]
    metrics = []
    for metric in sorted(lineup.benchmark.metrics, key=lambda one: one != lineup.metric):
        found = (_series(lineup, metric, part, gates) for part in (None, *lineup.parts))
        series = [one for one in found if any(value is not None for value in one["values"])]
        is_gated = any(name == metric.name for some in gates for name, _ in some)
        is_idle = metric.kind == "rate" and not any(any(one["values"]) for one in series)
        if series and (is_gated or not is_idle):
            metrics.append(
                {
                    "name": printable(metric.name),
                    "rising": metric.higher_is_better,
                    "folded": metric.kind == "rate" and not is_gated,
                    "series": series,
                }
            )
    labels = [printable(column.entrant.label) for column in lineup.columns]
    return {"labels": labels, "metrics": metrics}


def _series(lineup: Lineup, metric: Metric, part: Part, gates: Sequence[_Gates]) -> dict[str, Any]:
    judged = [some.get((metric.name, part), ()) for some in gates]
    side = "min" if metric.higher_is_better else "max"
    bounds = ([getattr(judgement.gate, side) for judgement in some] for some in judged)
    return {
        "slice": part and printable("=".join(part)),
        "count": len(lineup.rows(part)),
        "values": [value and float(f"{value:.6g}") for value in lineup.values(metric, part)],
        "limits": [next((b for b in some if b is not None), None) for some in bounds],
        "failed": [n for n, some in enumerate(judged) if any(j.outcome == "failed" for j in some)],
    }


MORE_FOR_TEXTS = 170_000_000
"""Bytes, beyond those of one run's report."""


class _Section:
    def __init__(self, board: Board) -> None:
        self.board, self.name = board, board.name
        self.histories = histories(board)
        self.flipping = flipping(self.histories)
        self.swaps = each_pair_once(board.swaps)
        gaps = [standing.behind for standing in board.standings if standing.behind]
        self.axis = Axis.spanning(
            [0, *(end for g in gaps for end in (g.size, *(g.interval or ())))]
        )


def write_contest(
    contest: Contest, boards: Sequence[Board], path: Path, data: Mapping[str, Path] | None = None
) -> int:
    """Return how many images could not be read. `data` is as for `Sources`."""
    sections = list(map(_Section, boards))
    placed: list[tuple[int, Board, History]] = [
        (place, section.board, history)
        for section in sections
        for place, history in enumerate(section.histories)
    ]
    placed.sort(key=lambda one: one[0])
    answers = Answers()
    listed = (
        Listed(board.name, history.sample, history.row(), partial(answers.detail, board, history))
        for _, board, history in placed
    )
    index = {"benchmarks": [{"name": printable(b.name), **trends(b.lineup)} for b in boards]}
    payload = pack(listed, len(placed), index, Sources(str(Path.cwd()), data or {}), MORE_FOR_TEXTS)
    render(
        "contest/report.html",
        ["contest/answers.js", "contest/rows.js", "contest/trends.js"],
        path,
        contest=contest,
        sections=sections,
        payload=payload,
        tell_agreement=tell_agreement,
        tell_drift=tell_drift,
        tell_gap=tell_gap,
        winners=winners,
    )
    return payload.unreadable
