"""The report of several runs: their ranking, the trends, and every run's answers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.gates.limits import deciding_limit
from pytest_ocrbench.ranking import leaderboard
from pytest_ocrbench.ranking.leaderboard import Board, Ranking
from pytest_ocrbench.ranking.ranks import flips
from pytest_ocrbench.ranking.score_table import ScoreTable
from pytest_ocrbench.records import Judgement, Metric, Part
from pytest_ocrbench.report.explain import best_places
from pytest_ocrbench.report.figures import gates_by_aggregate
from pytest_ocrbench.report.findings import describe_swap
from pytest_ocrbench.report.html.charts import Axis
from pytest_ocrbench.report.html.details import Json, detail
from pytest_ocrbench.report.html.payload import Listed, pack
from pytest_ocrbench.report.html.rendering import render
from pytest_ocrbench.report.html.sample_list import short
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stats.aggregate import worsening

MORE_FOR_TEXTS = 170_000_000
"""Bytes, beyond those of one run's report."""


def write_ranking(ranking: Ranking, path: Path, data: Mapping[str, Path]) -> int:
    """Return how many images could not be read. `data` is as for `pack`."""
    sections = list(map(Section, ranking.boards))
    in_turns = chain(*zip_longest(*(section.by_need_of_room for section in sections)))
    index = {"benchmarks": [section.trends() for section in sections]}
    payload = pack(list(filter(None, in_turns)), index, str(Path.cwd()), data, MORE_FOR_TEXTS)
    context = {"ranking": ranking, "sections": sections, "leaderboard": leaderboard}
    render("ranking", path, payload=payload, **context)
    return payload.unreadable


class Section:
    """What the page has of one benchmark."""

    def __init__(self, board: Board) -> None:
        self.board, self.name, self._table = board, board.name, board.table
        self._labels = [printable(column.ranked.label) for column in self._table.columns]
        self._doubts = {swap.id: describe_swap(swap) for swap in board.swaps}
        self._doubts |= {swap.other: describe_swap(swap) for swap in board.swaps if swap.mutual}
        gaps = [standing.behind for standing in board.standings if standing.behind]
        self.axis = Axis.spanning([0, *(x for g in gaps for x in (g.size, *(g.interval or ())))])

        samples = list(map(self._listed, self._table.columns[0].results))
        samples.sort(key=lambda one: -one.row["spread"])
        self.flipping = [one for one in samples if "flipping" in one.row["shows"]]
        self.flipping.sort(key=lambda one: -one.row["flips"])
        ids = ([one.sample.id for one in some] for some in (samples, self.flipping))
        places = best_places([*ids, list(self._doubts)])
        self.by_need_of_room = sorted(samples, key=lambda one: places[one.sample.id])

    def trends(self) -> Json:
        """Give each metric and slice from run to run. ranking.js draws them."""
        table, metrics = self._table, []
        gates = [gates_by_aggregate(column.gates) for column in table.columns]
        sliding = [(slide.metric, slide.part) for slide in self.board.slides]
        gated = {judgement.gate.metric for column in table.columns for judgement in column.gates}
        for metric in sorted(table.benchmark.metrics, key=lambda one: one != table.metric):
            series = []
            for part in (None, *table.parts):
                one = _series(table, metric, part, [g.get((metric.name, part)) for g in gates])
                one["slides"] = (metric, part) in sliding
                if any(value is not None for value in one["values"]):
                    series.append(one)
            series.sort(key=lambda one: (not one["slides"], -one["worse"]))
            is_flat = all(len(set(one["values"])) == 1 and not any(one["open"]) for one in series)
            is_folded = metric != table.metric and (is_flat or metric.name not in gated)
            if any(any(one["values"]) or metric.name in gated or not is_folded for one in series):
                about = {"name": printable(metric.name), "rising": metric.higher_is_better}
                metrics.append(about | {"folded": is_folded, "series": series})
        return {"name": printable(self.name), "labels": self._labels, "metrics": metrics}

    def _listed(self, name: str) -> Listed:
        results = [column.results[name].scores for column in self._table.columns]
        sample = results[-1].sample
        metric = leading_metric([self._table.metric, *self._table.benchmark.metrics], results[-1])
        scores = [result.scores.get(metric.score) if metric else None for result in results]
        known = [score for score in scores if score is not None] or [0.0]
        within = [result.prediction.error is None and not result.misses for result in results]
        count = flips(scores, within)
        shows = {
            "flipping": count >= 2 and sample.original is None,
            "suspect gold": sample.id in self._doubts,
        }
        row: dict[str, Any] = {
            "metric": metric and metric.score,
            "rising": bool(metric and metric.higher_is_better),
            "scores": [score and round(score, 3) for score in scores],
            "missed": [run for run, is_within in enumerate(within) if not is_within],
            "spread": round(max(known) - min(known), 3),
            "flips": count,
            "shows": [word for word, is_so in shows.items() if is_so],
        }
        return Listed(self.name, sample, row, partial(self._detail, name))

    def _detail(self, name: str) -> Json:
        """Runs that gave the same answer share it."""
        results = [column.results[name].whole() for column in self._table.columns]
        alike = defaultdict(list)
        for run, result in enumerate(results):
            given = result.prediction
            alike[given.text, given.error, given.frame].append(run)
        sample, distinct = results[-1].sample, [results[runs[-1]] for runs in alike.values()]
        found, _ = detail(sample, distinct)
        for answer, runs, result in zip(found["answers"], alike.values(), distinct, strict=True):
            answer.update(runs=runs, flags=result.flags)
        return found | {"labels": self._labels, "doubt": self._doubts.get(sample.id)}


def _series(
    table: ScoreTable, metric: Metric, part: Part, judged: Sequence[Judgement | None]
) -> Json:
    """`judged` has each run's deciding gate on this metric and slice."""
    values = table.values(metric, part)
    known = [value for value in values if value is not None] or [0]
    limits = [
        deciding_limit(gate, metric, value)[1] if gate and value is not None else None
        for gate, value in zip(judged, values, strict=True)
    ]
    return {
        "slice": part and printable("=".join(part)),
        "count": len(table.rows(part)),
        "values": list(map(short, values)),
        "worse": worsening(metric, known[0], known[-1]),
        "limits": list(map(short, limits)),
        "open": [gate.outcome if gate and gate.outcome != "passed" else "" for gate in judged],
    }
