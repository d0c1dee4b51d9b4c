"""The ranking of several runs for a terminal.

What the terminal, the CSV and the page all say of several runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from pytest_ocrbench.diagnosis.consensus import Agreement, agreements
from pytest_ocrbench.diagnosis.swaps import Swap, reads_its_image, swaps
from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.limits import number
from pytest_ocrbench.ranking.ranks import Drift, Gap, Lead, Standing, drifts, leads, standings
from pytest_ocrbench.records import EPSILON
from pytest_ocrbench.report.findings import TITLE, swap_lines, tell_agreement
from pytest_ocrbench.report.summary import Table
from pytest_ocrbench.report.terminal import table_lines
from pytest_ocrbench.stats.aggregate import COSTS
from pytest_ocrbench.stats.score_table import Column, Lineup

COLUMNS = (
    *("benchmark", "label", "metric", "value", "rank", "behind", "behind_low", "behind_high"),
    *("verdict", "samples", "errors", "seconds", "tokens", "file"),
)


@dataclass(frozen=True)
class Cost:
    """Means for a sample, where the back end reported them."""

    seconds: float | None
    tokens: float | None
    errors: int


class Board:
    """Works each finding about one benchmark out once, and only if it is asked for."""

    def __init__(self, lineup: Lineup) -> None:
        self.lineup, self.name, self.metric = lineup, lineup.benchmark.name, lineup.metric
        self.count = len(lineup.rows(None))

    @cached_property
    def standings(self) -> list[Standing]:
        return standings(self.lineup)

    @cached_property
    def leads(self) -> list[Lead]:
        return leads(self.lineup)

    @cached_property
    def drifts(self) -> list[Drift]:
        return drifts(self.lineup)

    @cached_property
    def swaps(self) -> list[Swap]:
        """By the answers of the best run."""
        return swaps([one.whole() for one in self.standings[0].column.results])

    @cached_property
    def agreements(self) -> list[tuple[str, Agreement]]:
        """With their samples' ids. The likeliest typos come first."""
        # A rerun of the same model is no second opinion.
        voters = {s.column.entrant.run.model.fingerprint: s.column for s in self.standings}
        swapped, found = {swap.id for swap in self.swaps}, []
        for row in self.lineup.rows(None).tolist() if len(voters) > 1 else ():
            answered = [
                c.results[row] for c in voters.values() if reads_its_image(c.results[row].scores)
            ]
            if len(answered) > 1 and (sample := answered[0].scores.sample).id not in swapped:
                answers = (one.whole().prediction.text for one in answered)
                found += [
                    (sample.id, one) for one in agreements(sample.gold, answers, len(answered))
                ]
        return sorted(found, key=lambda pair: pair[1].priority)

    def cost(self, column: Column) -> Cost:
        results = (column.results[row].scores for row in self.lineup.rows(None).tolist())
        errors = sum(result.prediction.error is not None for result in results)
        seconds, tokens = (self.lineup.value(column, metric, None) for metric in COSTS)
        return Cost(seconds, tokens, errors)

    @property
    def conclusion(self) -> str:
        first = [one for one in self.standings if one.rank == 1]
        labels = listed((one.column.entrant.label for one in first), 8)
        if len(self.standings) == 1:
            return f"Only {labels} can be ranked."
        rest = self.standings[len(first) :]
        near = [one.column.entrant.label for one in rest if one.behind and not one.behind.is_clear]
        if len(first) > 1:
            said = f"No clear winner among {labels}."
        elif near:
            said = f"{labels} is first, but can't be told from {listed(near)}."
        else:
            said = f"{labels} is best."
        if all(one.column.entrant.run.verdict != "pass" for one in first):
            said += f" {'It has not' if len(first) == 1 else 'None of them has'} earned a pass."
        return said

    @property
    def notes(self) -> list[str]:
        close_calls = [
            f"{lower.column.entrant.label} can't be told from {upper.column.entrant.label}, but "
            f"has a lower rank as it is clearly behind {lower.beaten_by.entrant.label}."
            for upper, lower in pairwise(self.standings)
            if lower.beaten_by and lower.beaten_by is not upper.column
        ]
        return [*close_calls, *self.lineup.notes]

    def rows(self) -> Iterator[dict[str, Any]]:
        for standing in self.standings:
            entrant, cost, gap = (
                standing.column.entrant,
                self.cost(standing.column),
                standing.behind,
            )
            values = (
                *(self.name, entrant.label, self.metric.name, standing.value, standing.rank),
                *(gap and gap.size, *((gap and gap.interval) or (None, None))),
                *(entrant.run.verdict, self.count, cost.errors, cost.seconds, cost.tokens),
                entrant.file,
            )
            yield dict(zip(COLUMNS, values, strict=True))


def tell_gap(gap: Gap) -> str:
    if gap.interval is None:
        return f"{gap.size:.3f} (too few pages to tell)"
    low, high = gap.interval
    return f"{number(gap.size, 0)} [{number(low, 0)}, {number(high, 0)}]"


def winners(lead: Lead) -> str:
    best = lead.order[0][1]
    tied = [column.entrant.label for column, value in lead.order if abs(value - best) < EPSILON]
    if len(tied) == len(lead.order):
        return "all the same"
    return listed(tied, 3) + ("" if lead.is_clear or len(tied) > 1 else " ?")


def tell_drift(drift: Drift) -> str:
    where = " in {} {}".format(*drift.part) if drift.part else ""
    missed = f"No step was over the tolerance of {drift.tolerance:g}."
    if drift.largest_step > drift.tolerance + EPSILON:
        missed = "No regression gate stopped any of them."
    doubt = "" if drift.gap.is_clear else " That could still be noise."
    return (
        f"{drift.metric.name}{where} went from {number(drift.old, drift.new)} at "
        f"{drift.first.entrant.label} to {number(drift.new, drift.old)} at "
        f"{drift.last.entrant.label}, in {counted(drift.steps, 'step')} of at most "
        f"{number(drift.largest_step, drift.tolerance)}. {missed}{doubt}"
    )


_MOST_ROWS = 40
_MOST_LINES = 5


def ranking_lines(boards: Sequence[Board]) -> Iterator[str]:
    for board in boards:
        side = "higher" if board.metric.higher_is_better else "lower"
        size = f"{counted(len(board.standings), 'run')} on {counted(board.count, 'sample')}"
        yield f"{board.name}: {size}, by {board.metric.name} ({side} is better)"
        for table in (_ranks(board), *_slices(board)):
            yield ""
            yield from (text for text, _ in table_lines(table))
        yield ""
        yield from (f"  {line}" for line in (*_suspects(board), *board.notes))
        yield from (f"  {line}" for line in (*left_out_lines(board), board.conclusion))
        yield ""


def left_out_lines(board: Board) -> list[str]:
    return [f"Not comparable: {e.label} ({e.file}): {why}." for e, why in board.lineup.left_out]


def drift_lines(board: Board) -> list[str]:
    return [f"Slow drift: {tell_drift(drift)}" for drift in board.drifts[:_MOST_LINES]]


def _ranks(board: Board) -> Table:
    heads = ["rank", "label", board.metric.name, "behind the first [interval]", "verdict"]
    table = [[*heads, "seconds", "tokens"]]
    for standing in board.standings:
        entrant, cost = standing.column.entrant, board.cost(standing.column)
        errors = f" ({counted(cost.errors, 'error')})" if cost.errors else ""
        table.append(
            [
                str(standing.rank),
                entrant.label,
                f"{standing.value:.3f}",
                tell_gap(standing.behind) if standing.behind else "",
                entrant.run.verdict + errors,
                "-" if cost.seconds is None else f"{cost.seconds:,.2f}",
                "-" if cost.tokens is None else f"{cost.tokens:,.0f}",
            ]
        )
    return table


def _slices(board: Board) -> Iterator[Table]:
    for name in dict.fromkeys(lead.part[0] for lead in board.leads):
        leads = [lead for lead in board.leads if lead.part[0] == name]
        table = [[name, "samples", "first", "figure", "second", "behind by"]]
        for lead in leads[:_MOST_ROWS]:
            (_, best), (second, _) = lead.order[:2]
            figure = f"{lead.metric.name} {best:.3f}"
            cells = [f"{lead.count:,}", winners(lead), figure, second.entrant.label]
            table.append([lead.part[1], *cells, number(lead.gap.size, 0)])
        if rest := len(leads[_MOST_ROWS:]):
            table.append([f"{rest:,} more", *[""] * 5])
        yield table


def _suspects(board: Board) -> Iterator[str]:
    yield from swap_lines(board.swaps)
    for name, place in board.agreements[:_MOST_LINES]:
        yield f"{TITLE}: in {name}, {tell_agreement(place)}"
    if rest := len(board.agreements[_MOST_LINES:]):
        yield (
            f"{TITLE}: `ocrbench report` has {counted(rest, 'more place')} like these. "
            "Checkpoints of one model also share their mistakes."
        )
