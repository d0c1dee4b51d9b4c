"""What the terminal, the CSV file and the page say of the ranking of several runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from pytest_ocrbench.diagnosis.swaps import Swap, swaps
from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.limits import number
from pytest_ocrbench.paths import shell_command
from pytest_ocrbench.ranking.ranks import Lead, Slide, leads, slides, standings
from pytest_ocrbench.ranking.score_table import RankedRun, ScoreTable
from pytest_ocrbench.records import EPSILON
from pytest_ocrbench.report.findings import suspect_truth
from pytest_ocrbench.report.tables import Table, shortened
from pytest_ocrbench.report.terminal import table_lines
from pytest_ocrbench.stats.aggregate import COSTS

_MOST_SLIDES = 3
COLUMNS = (
    *("benchmark", "label", "metric", "value", "rank", "behind", "behind_low", "behind_high"),
    *("verdict", "samples", "errors", "seconds", "tokens", "file"),
)


class Board:
    """The ranking on one benchmark. What else it shows is worked out only if it is asked for."""

    def __init__(self, table: ScoreTable) -> None:
        self.table, self.name, self.metric = table, table.benchmark.name, table.metric
        self.count = len(table.rows(None))
        self.standings = standings(table)

    @cached_property
    def leads(self) -> list[Lead]:
        return leads(self.table)

    @cached_property
    def slides(self) -> list[Slide]:
        return slides(self.table)

    @property
    def slide_lines(self) -> list[str]:
        firsts = {slide.part: slide for slide in reversed(self.slides)}
        distinct = [slide for slide in self.slides if firsts[slide.part] is slide]
        return list(map(describe_slide, distinct[:_MOST_SLIDES]))

    @cached_property
    def swaps(self) -> list[Swap]:
        """By the answers of the best run."""
        return swaps([one.whole() for one in self.standings[0].column.results.values()])

    def ahead_of(self, run: RankedRun) -> Iterator[RankedRun]:
        """Yield the runs that are clearly better, or that something has been sliding since."""
        if any(one.column.ranked is run and one.rank > 1 for one in self.standings):
            yield self.standings[0].column.ranked
        yield from (slide.runs[0][0].ranked for slide in self.slides)

    @property
    def conclusion(self) -> str:
        first = [one.column.ranked for one in self.standings if one.rank == 1]
        labels, rest = listed((one.label for one in first), 8), self.standings[len(first) :]
        if len(self.standings) == 1:
            return f"Only {labels} can be ranked. {self._may_ship}"
        near = [one.column.ranked.label for one in rest if one.behind and not one.behind.is_clear]
        if len(first) > 1:
            said = f"No clear winner among {labels}."
        elif near:
            said = f"{labels} is first, but can't be told from {listed(near)}."
        else:
            said = f"{labels} is best."
        runs = [one.column.ranked.run for one in self.standings]
        limits = {run.thresholds[1] for run in runs if run.thresholds}
        differ = len(limits) > 1 and any(run.verdict == "pass" for run in runs)
        return f"{said} {self._may_ship}" + " The runs were not held to the same limits." * differ

    @property
    def _may_ship(self) -> str:
        passed = [one for one in self.standings if one.column.ranked.run.verdict == "pass"]
        if not passed:
            return "No run has earned a pass, so none may ship."
        rank = passed[0].rank
        best = [one.column.ranked.label for one in passed if one.rank == rank]
        if rank > 1:
            return f"The best that passed, and may ship: {listed(best, 8)}, at rank {rank}."
        if len(best) < sum(one.rank == 1 for one in self.standings):
            return f"Of these, only {listed(best, 8)} passed, and may ship."
        return f"{'It' if len(best) == 1 else 'All of these'} passed, and may ship."

    @property
    def notes(self) -> list[str]:
        close_calls = [
            f"{lower.column.ranked.label} can't be told from {upper.column.ranked.label}, but "
            f"has a lower rank as it is clearly behind {lower.beaten_by.ranked.label}."
            for upper, lower in pairwise(self.standings)
            if lower.beaten_by and lower.beaten_by is not upper.column
        ]
        return [*close_calls, *self.table.notes]

    def rows(self) -> Iterator[dict[str, Any]]:
        """Give each run's COLUMNS, the best first. Costs are means for a sample."""
        for standing in self.standings:
            column, gap, ranked = standing.column, standing.behind, standing.column.ranked
            results = (column.results[name].scores for name in column.originals)
            errors = sum(result.prediction.error is not None for result in results)
            costs = (self.table.value(column, metric, None) for metric in COSTS)
            place = self.name, ranked.label, self.metric.name, standing.value, standing.rank
            behind = gap and gap.size, *((gap and gap.interval) or (None, None))
            values = *place, *behind, ranked.run.verdict, self.count, errors, *costs, ranked.file
            yield dict(zip(COLUMNS, values, strict=True))


@dataclass(frozen=True)
class Ranking:
    runs: Sequence[RankedRun]
    """The oldest first."""
    boards: Sequence[Board]
    notes: Sequence[str]

    @property
    def next_step(self) -> tuple[str, str]:
        """Return a sentence and its command."""
        newest = self.runs[-1]
        if newest.run.verdict != "pass":
            words = f"The newest, {newest.label}, has not passed. Its own report says why."
            return words, shell_command(["ocrbench", "report", newest.file, "-o", "why.html"])
        if better := next((one for board in self.boards for one in board.ahead_of(newest)), None):
            words = (
                f"The newest, {newest.label}, passed, but see what it lost since {better.label}."
            )
            return words, shell_command(["ocrbench", "compare", better.file, newest.file, "-v"])
        words = f"The newest, {newest.label}, passed. If it ships, make it the baseline."
        return words, shell_command(["ocrbench", "accept", newest.file])


def describe_gap(row: Mapping[str, Any]) -> str:
    if row["behind_low"] is None:
        return "" if row["behind"] is None else f"{row['behind']:.3f} (too few pages to tell)"
    size, low, high = (number(row[key], 0) for key in ("behind", "behind_low", "behind_high"))
    return f"{size} [{low}, {high}]"


def describe_costs(row: Mapping[str, Any]) -> tuple[str, str]:
    seconds = "-" if row["seconds"] is None else f"{row['seconds']:,.2f}"
    return seconds, "-" if row["tokens"] is None else f"{row['tokens']:,.0f}"


def winners(lead: Lead) -> str:
    best = lead.order[0][1]
    tied = [column.ranked.label for column, value in lead.order if abs(value - best) < EPSILON]
    if len(tied) == len(lead.order):
        return "all the same"
    return listed(tied, 3) + ("" if lead.is_clear or len(tied) > 1 else " ?")


def describe_slide(slide: Slide) -> str:
    (first, old), *_, (last, new) = slide.runs
    where, steps = " ".join(slide.part or ["The whole set"]), len(slide.runs) - 1
    rise = f", with {slide.rise:.0%} more error" if math.isfinite(slide.rise) else ""
    return (
        f"{where} has been sliding since {first.ranked.label}: {slide.metric.name} went from "
        f"{number(old, new)} to {number(new, old)} at {last.ranked.label}{rise}. It got worse in "
        f"{slide.worse_steps} of {steps} steps."
    )


def left_out_lines(board: Board) -> list[str]:
    return [f"Not comparable: {e.label} ({e.file}): {why}." for e, why in board.table.left_out]


def ranking_lines(ranking: Ranking) -> Iterator[str]:
    for board in ranking.boards:
        side = "higher" if board.metric.higher_is_better else "lower"
        size = f"{counted(len(board.standings), 'run')} on {counted(board.count, 'sample')}"
        yield from (f"{board.name}: {size}, by {board.metric.name} ({side} is better)", "")
        for table in (_rank_table(board), *_slice_tables(board)):
            yield from (*table_lines(table), "")
        remarks = *suspect_truth(board.swaps), *board.notes, *left_out_lines(board)
        yield from (f"  {remark}" for remark in (*remarks, board.conclusion))
        yield ""
    yield from ranking.notes


def _rank_table(board: Board) -> Table:
    heads = ["rank", "label", board.metric.name, "behind the first [interval]", "verdict"]
    table = [[*heads, "seconds", "tokens"]]
    for row in board.rows():
        errors = f" ({counted(row['errors'], 'error')})" if row["errors"] else ""
        place = [str(row["rank"]), row["label"], f"{row['value']:.3f}", describe_gap(row)]
        table.append([*place, row["verdict"] + errors, *describe_costs(row)])
    return table


def _slice_tables(board: Board) -> Iterator[Table]:
    for name, some in groupby(board.leads, key=lambda lead: lead.title[0]):
        table = [[name, "samples", "first", "value", "second", "behind by"]]
        for lead in some:
            (_, best), (second, _) = lead.order[:2]
            first = [
                lead.title[1],
                f"{lead.count:,}",
                winners(lead),
                f"{lead.metric.name} {best:.3f}" if lead.part else f"{best:.3f}",
            ]
            table.append([*first, second.ranked.label, number(lead.gap.size, 0)])
        yield shortened(table)
