"""How samples add up to a benchmark's aggregates, and what share each has in them.

Every aggregate is a ratio of two sums over the samples, or a mean of such ratios. A plain mean has
denominators of 1, a pooled rate has the scorer's counts, and a mean of clusters scales each
cluster's denominators to a sum of 1. One representation thus serves values, intervals and blame.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_ocrbench.records import FLAGS, BenchmarkRun, Metric, Part, Result

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Shares = dict[str, float]
"""By id. They sum to 1, and samples without a share are left out."""


def rate_of(flag: str) -> Metric:
    about = f"share of samples flagged {flag}"
    return Metric(f"{flag}_rate", False, about, yes_or_no=True, kind="rate")


_PASSING = "share of samples answered within the sample limits"
RATES = (Metric("pass_rate", True, _PASSING, yes_or_no=True, kind="rate"), *map(rate_of, FLAGS))
COSTS = (
    Metric("seconds", False, "the model's time for a sample; mean", kind="cost", maximum=None),
    Metric("tokens", False, "tokens written for a sample; mean", kind="cost", maximum=None),
)
COMMON_METRICS = (*COSTS, *RATES)
"""Those that every benchmark has."""
SAMPLES = Metric("samples", True, "how many samples there are; for limits only", maximum=None)
PAIRED_LOSS = Metric(
    "paired_loss",
    False,
    "how much worse the headline is on degraded copies than on their originals; for limits only",
    kind="user",
    maximum=None,
)


def terms_of(metric: Metric) -> Sequence[Metric]:
    return metric.terms or (metric,)


def loss_of(metric: Metric, score: float) -> float:
    """Turn a score into its distance from a perfect one, or back. An empty answer loses 1."""
    return 1 - score if metric.higher_is_better else score


def worsening(metric: Metric, old: float, new: float) -> float:
    """It is negative where the new value is the better one."""
    return old - new if metric.higher_is_better else new - old


def combine(metric: Metric, ratios: Floats) -> Floats:
    """Make a metric's value from its terms' ratios, which lie along the last axis."""
    if not metric.terms:
        return ratios[..., 0]
    rising = np.array([term.higher_is_better for term in metric.terms])
    combined: Floats = np.where(rising, ratios, 1 - ratios).mean(axis=-1)
    return combined


def totals_by(groups: Rows, values: Floats) -> Floats:
    """Sum the values within each of the groups, which are numbered from 0."""
    return np.asarray(np.bincount(groups, values), float)


def _parts(term: Metric, results: Sequence[Result]) -> NDArray[Any]:
    """Return each sample's numerator and denominator, and 1 if it has the score at all."""
    parts = np.ones((len(results), 3), bool if term.kind == "rate" else float)
    if term.name == "pass_rate":
        parts[:, 0] = [one.prediction.error is None and not one.misses for one in results]
    elif term.kind == "rate":
        flag = term.name.removesuffix("_rate")
        parts[:, 0] = [flag in one.flags for one in results]
    elif results:
        parts[:] = [_score_parts(term, one) for one in results]
    return parts


def _score_parts(term: Metric, result: Result) -> Sequence[float]:
    score = result.scores.get(term.score)
    if score is None or (term.where and not term.covers(result.sample.slices)):
        return 0, 0, 0
    return (*result.counts[term.score], 1) if term.pooled else (score, 1, 1)


@dataclass(frozen=True)
class Sums:
    """One metric over some samples: a row for each sample, a column for each term."""

    metric: Metric
    above: Floats
    below: Floats
    present: NDArray[np.bool_]
    table: Table
    rows: Rows

    @cached_property
    def results(self) -> list[Result]:
        return [self.table.results[row] for row in self.rows.tolist()]

    @property
    def pages(self) -> Rows:
        """For each sample, a number that stands for its page."""
        return self.table.codes("page")[self.rows]

    @property
    def value(self) -> float:
        return float(combine(self.metric, self._ratios))

    @cached_property
    def _ratios(self) -> Floats:
        """A share of nothing, as of records that are all blank, is what its samples score."""
        if self.metric.pooled and self.metric.higher_is_better and not self.below.any():
            scored = compress(self.results, self.present[:, 0])
            return np.array([np.mean([one.scores[self.metric.score] or 0 for one in scored])])
        ratios: Floats = self.above.sum(axis=0) / self.totals
        return ratios

    def without_runaways(self) -> Sums:
        """Let no sample weigh more than its gold does, or a usual one, whatever its answer adds."""
        added = self.table.added(self.metric.score)[self.rows, None]
        if not added.any():
            return self
        of_gold = self.below - added
        usual = max(of_gold.sum() / max((of_gold > 0).sum(), 1), 1)
        kept = np.minimum(np.maximum(of_gold, usual) / np.maximum(self.below, 1), 1)
        return replace(self, above=self.above * kept, below=self.below * kept)

    @property
    def lost(self) -> Floats:
        """The numerators, turned so that a perfect sample has 0."""
        return np.where(self._rising, self.below - self.above, self.above)

    @property
    def losses(self) -> Floats:
        """Each sample's part of the distance between the aggregate and a perfect one."""
        shares: Floats = (self.lost / self.totals).mean(axis=1)
        return shares

    @property
    def weights(self) -> Floats:
        """Each sample's part of the denominators."""
        shares: Floats = (self.below / self.totals).mean(axis=1)
        return shares

    def drops_since(self, old: Sums) -> Floats:
        """Each sample's part of how much worse the value got, over the old denominators."""
        # Where the answer's length is in the denominator, a longer one dilutes the other samples'
        # errors. That is charged to the longer answer, so that the others don't seem to improve.
        rises = (self.above - old.above - old._ratios * (self.below - old.below)) / old.totals
        drops: Floats = np.where(self._rising, -rises, rises).mean(axis=1)
        return drops

    def growth_since(self, old: Sums) -> float:
        """By what factor the denominators grew. The drops, divided by this, sum to the change."""
        return float(self.totals.sum() / old.totals.sum())

    @cached_property
    def _rising(self) -> NDArray[np.bool_]:
        return np.array([term.higher_is_better for term in terms_of(self.metric)])

    @cached_property
    def totals(self) -> Floats:
        totals = self.below.sum(axis=0)
        return np.where(totals > 0, totals, 1.0)  # Blank pages only: their edits, over 1.


class Table:
    """Results as arrays, from which any subset's aggregates follow quickly."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = results
        self.originals: Rows = np.flatnonzero([r.sample.original is None for r in results])
        self._parts: dict[str, NDArray[Any]] = {}
        self._codes: dict[str, Rows] = {}
        self._added: dict[str, Floats] = {}

    def added(self, score: str) -> Floats:
        if score not in self._added:
            self._added[score] = np.array([one.added.get(score, 0) for one in self.results], float)
        return self._added[score]

    def codes(self, name: str) -> Rows:
        """Number the samples by their value of a slice, or by their "page"."""
        if name not in self._codes:
            seen: dict[str | None, int] = {}
            samples = (result.sample for result in self.results)
            values = (s.page_id if name == "page" else s.slices.get(name) for s in samples)
            self._codes[name] = np.array([seen.setdefault(v, len(seen)) for v in values], np.intp)
        return self._codes[name]

    @cached_property
    def slices(self) -> dict[str, dict[str, Rows]]:
        found: dict[str, dict[str, list[int]]] = {}
        for row, result in enumerate(self.results):
            for name in result.sample.slices:
                found.setdefault(name, {})
            for name, value in filter(None, result.sample.parts):
                found[name].setdefault(value, []).append(row)
        return {
            name: {value: np.array(rows, np.intp) for value, rows in sorted(values.items())}
            for name, values in found.items()
        }

    def rows(self, part: Part) -> Rows:
        if part is None:
            return self.originals
        return self.slices.get(part[0], {}).get(part[1], self.originals[:0])

    def sums(self, metric: Metric, rows: Rows) -> Sums | None:
        """Return None where some term has no sample."""
        parts = np.stack([self._weighted(term, rows) for term in terms_of(metric)], axis=-1)
        present = parts[:, 2] > 0
        if not present.any(axis=0).all():
            return None
        return Sums(metric, parts[:, 0], parts[:, 1], present, self, rows)

    def _weighted(self, term: Metric, rows: Rows) -> Floats:
        key = repr(term)
        if key not in self._parts:
            self._parts[key] = _parts(term, self.results)
        parts: Floats = self._parts[key][rows].astype(float, copy=False)
        if term.across is not None and len(rows):
            _, groups = np.unique(self.codes(term.across)[rows], return_inverse=True)
            totals = np.bincount(groups, parts[:, 1])[groups]
            parts[:, :2] /= np.where(totals > 0, totals, np.inf)[:, None]
        return parts


class Pairs:
    """A table's results beside the earlier ones that they are held against, where there are any."""

    def __init__(self, table: Table, earlier: Mapping[str, Result]) -> None:
        self._new = table
        self._old = Table([earlier.get(result.sample.id, result) for result in table.results])
        self._exists = np.array([result.sample.id in earlier for result in table.results], bool)

    def sums(self, metric: Metric, part: Part) -> tuple[Sums, Sums] | None:
        """Return the earlier sums and the table's own, over the samples that have both."""
        rows = self._new.rows(part)
        if not len(rows := rows[self._exists[rows]]):
            return None
        old, new = self._old.sums(metric, rows), self._new.sums(metric, rows)
        return None if old is None or new is None else (old, new)


def originals_of(results: Sequence[Result]) -> dict[str, Result]:
    """Find the original's result for the id of each degraded copy."""
    by_id = {result.sample.id: result for result in results}
    copies = ((result.sample.id, result.sample.original) for result in results)
    return {name: by_id[original] for name, original in copies if original in by_id}


class Blame:
    def __init__(self, benchmark: BenchmarkRun) -> None:
        self._table = Table(benchmark.results)
        self.originals = originals_of(benchmark.results)
        self._since_the_baseline = Pairs(self._table, benchmark.baseline)
        self._since_the_originals = Pairs(self._table, self.originals)

    def error(self, metric: Metric, part: Part = None) -> Shares:
        """Share out the distance from a perfect score, which only a fraction has."""
        sums = self._table.sums(metric, self._table.rows(part))
        return {} if sums is None else _shares(sums, sums.losses)

    def excess(self, metric: Metric, part: Part, bound: float, is_above: bool) -> Shares:
        """Share out how far the samples lie beyond a limit."""
        if (sums := self._table.sums(metric, self._table.rows(part))) is None or metric.terms:
            return {}
        beyond = (sums.above - bound * sums.below)[:, 0]
        return _shares(sums, beyond if is_above else -beyond)

    def regression(self, metric: Metric, part: Part = None) -> Shares:
        """Share out what got worse. Samples that got better don't offset it."""
        pair = self._since_the_baseline.sums(metric, part)
        return _shares(pair[1], pair[1].drops_since(pair[0])) if pair else {}

    def loss(self, metric: Metric, part: Part) -> Shares:
        """Share out what degraded copies lost against their originals."""
        pair = self._since_the_originals.sums(metric, part)
        return _shares(pair[1], pair[1].drops_since(pair[0])) if pair else {}


def _shares(sums: Sums, amounts: Floats) -> Shares:
    guilty = amounts > 1e-15
    names = (result.sample.id for result in compress(sums.results, guilty))
    return dict(zip(names, (amounts[guilty] / amounts[guilty].sum()).tolist(), strict=True))
