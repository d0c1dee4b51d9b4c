"""Judges gates. docs/gates.md has the rule.

Each condition here can only turn from better to worse when a page gets worse, and none looks
beyond the gate's own samples. Keep it so: a standard error that grows with a bad page would let
that page clear the failure.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.collapse import COLLAPSED, Breakage, collapsed_pages
from pytest_ocrbench.gates.limits import breach, limit_metrics, number
from pytest_ocrbench.gates.review import JUDGEMENTS, judge_review
from pytest_ocrbench.records import (
    EPSILON,
    BenchmarkRun,
    Change,
    Gate,
    Judgement,
    Metric,
    Part,
    Result,
)
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.scoring.text import OF_WORDS
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES, Floats, loss_of, worsening
from pytest_ocrbench.stats.estimates import Aggregates
from pytest_ocrbench.stats.paired import LEVEL, is_proven, pages_to_prove

_ONE_IN = 50
"""Among so many pages, one may break though none was mended."""


def assess(
    benchmark: BenchmarkRun, gates: Sequence[Gate], stored: Sequence[Result] = ()
) -> tuple[BenchmarkRun, list[Judgement]]:
    """Work out the aggregates of samples that were held to their limits, and judge the gates.

    `stored` are earlier results of samples that didn't run. They count for the gates only.
    """
    results = sorted(benchmark.results, key=lambda result: result.sample.id)
    aggregates = Aggregates(benchmark.metrics, results, benchmark.baseline)
    benchmark = aggregates.fill(replace(benchmark, results=results))
    judge = Judge(benchmark, stored, None if stored else aggregates)
    return benchmark, [judge.judge(gate) for gate in gates]


class Judge:
    def __init__(
        self,
        benchmark: BenchmarkRun,
        stored: Sequence[Result] = (),
        aggregates: Aggregates | None = None,
    ) -> None:
        self._benchmark, self._results = benchmark, [*benchmark.results, *stored]
        self._aggregates = aggregates or Aggregates(
            benchmark.metrics, self._results, benchmark.baseline
        )
        self._metrics, self._sizes = limit_metrics(benchmark), benchmark.sizes
        ids = {result.sample.id for result in self._results}
        self._reported, self._lost = self._count(ids), self._count(benchmark.lost)
        self._stored = self._count(result.sample.id for result in stored)
        self._paired = self._count(ids & benchmark.baseline.keys())
        self._is_built_in = all(result.sample.protocol in BUILT_IN for result in self._results)

    def judge(self, gate: Gate) -> Judgement:
        part, reported = gate.slice, self._reported[gate.slice]
        context = [f"limit from {gate.origin}"]
        if gate.metric == SAMPLES.name:
            judgement = _limit(gate, self._sizes[part], ". Restore the data")
        elif gate.metric == JUDGEMENTS and (review := self._benchmark.pairing.review):
            return judge_review(gate, review)
        elif lost := self._lost[part]:
            message = f"incomplete: {reported} of {reported + lost} samples reported. Run them all"
            judgement = Judgement(gate, "failed", None, message)
        else:
            judgement = self._collapses(gate) if gate.metric == COLLAPSED else self._aggregate(gate)
            if self._is_partial(gate):
                context.append(f"judged on {reported:,} of {self._sizes[part]:,} samples")
            if stored := self._stored[part]:
                context.append(f"{stored:,} of {reported:,} samples from stored results")
            if gate.tolerance is not None and 0 < self._paired[part] < reported:
                context.append(f"on the {self._paired[part]:,} of {reported:,} samples compared")
        return replace(judgement, message=f"{judgement.message} ({'; '.join(context)})")

    def ids(self, gate: Gate) -> list[str]:
        """List the samples that a gate judges. Against a baseline, those are the ones it has."""
        ids, baseline = self._aggregates.ids(gate.slice), self._benchmark.baseline
        return ids if gate.tolerance is None else [name for name in ids if name in baseline]

    def _count(self, ids: Iterable[str]) -> Counter[Part]:
        benchmark = self._benchmark
        return Counter(part for name in ids for part in benchmark.parts(benchmark.planned[name]))

    def _is_partial(self, gate: Gate) -> bool:
        return self._reported[gate.slice] < self._sizes[gate.slice]

    def _aggregate(self, gate: Gate) -> Judgement:
        metric, detail = self._metrics[gate.metric], ""
        if metric is PAIRED_LOSS:
            value, detail = self._paired_loss(gate)
        else:
            sums = self._aggregates.sums(metric, gate.slice)
            value = None if sums is None else sums.value
        if value is None and self._is_partial(gate):
            message = f"no sample that ran has {gate.metric}"
            return Judgement(gate, "inconclusive", None, message, waits=True)
        if value is None and metric.kind == "parity":
            return Judgement(gate, "inconclusive", None, "the baseline has none of these samples")
        if value is None and metric.path is not None:
            return Judgement(gate, "passed", None, f"no gold and no answer fills {metric.path}")
        if value is None:
            advice = ": a script without spaces has no words to count. Limit cer in its place"
            message = f"no sample has {gate.metric}{advice * (gate.metric in OF_WORDS)}"
            return Judgement(gate, "failed", None, message)
        if gate.accepted:
            return self._accepted(gate, metric)
        if gate.tolerance is not None:
            return self._regression(gate, metric)
        judgement = _limit(gate, value, detail)
        if judgement.outcome == "failed" and self._is_partial(gate):
            # These may be the hard pages. A baseline shows whether the model reads them worse.
            message = f"{judgement.message}, but the other samples could make up for that"
            waits = self._benchmark.compared and metric.kind != "parity"
            return Judgement(gate, "inconclusive", value, message, waits=waits)
        return judgement

    def _paired_loss(self, gate: Gate) -> tuple[float | None, str]:
        assert gate.slice is not None
        losses = (
            self._aggregates.loss(metric, gate.slice[1]) for metric in self._benchmark.metrics
        )
        if (loss := next(filter(None, losses), None)) is None:
            return None, ""
        both = f"{number(loss.old)} on the originals and {number(loss.new)} on their copies"
        return loss.worse, f": {loss.metric.name} is {both}"

    def _accepted(self, gate: Gate, metric: Metric) -> Judgement:
        """The limit was written for the baseline's pages, so it holds for all of them together."""
        compared, cap = self._regression(gate, metric), gate.cap
        pair = self._aggregates.errors(metric, gate.slice)
        own = self._aggregates.own_errors(metric, gate.slice)
        if own is None or (pair is None and (self._benchmark.compared or self._is_partial(gate))):
            return compared
        old, new = pair or (own, own)
        total = new.total_since(old, cap)
        value, is_capped = loss_of(metric, total), new.total(None) > new.total(cap) + EPSILON
        capped = f", with no sample counted as over {cap} wrong" * is_capped
        if pair is None or compared.change is None:
            return _limit(gate, value, capped)
        went = _went(metric, compared.change)
        if self._is_partial(gate):  # A part gets the limit that `accept` would write for it alone.
            whole = self._aggregates.whole(metric, of_the_baseline=True) or old
            is_far = total > old.total(cap) + old.room(cap, whole) + EPSILON
            compared = replace(compared, gate=replace(compared.gate, min=None, max=None))
            if is_far and compared.outcome == "passed":
                message = f"{went}, which is beyond noise: running all samples would settle it"
                return replace(compared, outcome="inconclusive", message=message)
            return compared
        if how := breach(value, gate.min, gate.max):
            message = f"{went}{f'. Capped at {cap} a sample,' if is_capped else ', and'} {how}"
            return replace(compared, outcome="failed", value=value, message=message)
        return replace(compared, value=value)

    def _regression(self, gate: Gate, metric: Metric) -> Judgement:
        pair = self._aggregates.errors(metric, gate.slice)
        if pair is None or (change := self._aggregates.change(metric, gate.slice)) is None:
            message = f"no sample has {gate.metric} in both runs: a new baseline would settle it"
            return Judgement(gate, "inconclusive", None, message, waits=self._is_partial(gate))
        old, new = pair
        cap = gate.cap if gate.accepted else old.cap
        tolerance = gate.tolerance or 0.0
        allowed = f"the tolerance {tolerance:g}"
        if gate.share is not None:
            tolerance = gate.share * old.scale(cap)
            allowed = f"the tolerance of {100 * gate.share:g}%"
            gate = replace(gate, tolerance=float(f"{tolerance:.3g}"))
        moves, level = new.moves_since(old, cap), LEVEL / gate.family
        worse = worsening(metric, change.old, change.new)
        is_past = max(moves.sum(), 0 if gate.accepted else worse) > tolerance + EPSILON
        message = _went(metric, change)

        if is_past and (gate.strict or is_proven(moves, level)):
            rose, fell = (moves > EPSILON).sum(), (moves < -EPSILON).sum()
            message += f": {counted(rose, 'page')} got worse and {fell:,} better, past {allowed}"
            return Judgement(gate, "failed", change.new, message, change)
        # A sample that drops out of a user's metric or a cost would move its mean unseen.
        uneven = (old.sums.present != new.sums.present).any(axis=1)
        if uneven.any() and not (metric.is_fraction and self._is_built_in):
            ids = listed(result.sample.id for result in compress(new.sums.results, uneven))
            advice = "Give every answer a score, and a bad answer a bad one"
            if metric.kind == "cost":
                advice = "Record both with one back end, and with --ocr-no-cache"
            message = f"only one of the two runs has {gate.metric} for {ids}. {advice}"
            return Judgement(gate, "inconclusive", change.new, message, change)
        if is_past and not gate.accepted:
            message += f", past {allowed}, but that could be chance: {_settle(moves, level)}"
            return Judgement(gate, "inconclusive", change.new, message, change)
        message += f", and the pages prove no loss beyond {allowed}"
        return Judgement(gate, "passed", change.new, message, change)

    def _collapses(self, gate: Gate) -> Judgement:
        """Count what the cap hides. Between equal models, a page is as likely to go either way."""
        metrics, baseline = self._benchmark.metrics, self._benchmark.baseline
        results = [r for r in self._results if gate.slice in r.sample.parts]
        results = [result for result in results if result.sample.id in baseline]
        broke, mended = Breakage.of(metrics, baseline).pages(results, baseline)
        message = f"{counted(len(broke), 'page')} broke, against {len(mended):,} mended"
        pages = len({result.sample.page_id for result in results})
        moves, level = np.zeros(pages), LEVEL / gate.family
        moves[: len(broke)], moves[len(broke) : len(broke) + len(mended)] = 1, -1
        if len(broke) > len(mended) and is_proven(moves[moves != 0], level):
            return Judgement(gate, "failed", len(broke), f"{message}: {listed(broke)}")
        if how := breach(collapsed_pages(metrics, results), gate.min, gate.max):
            message += f", and the number of collapsed pages {how}"
            return Judgement(gate, "failed", len(broke), message)
        if len(broke) > max(len(mended) + 2 * math.sqrt(2 * len(mended)), int(pages >= _ONE_IN)):
            message += f": {listed(broke)}. That could be chance: {_settle(moves, level)}"
            return Judgement(gate, "inconclusive", len(broke), message)
        return Judgement(gate, "passed", len(broke), message)


def _limit(gate: Gate, value: float, on_a_miss: str) -> Judgement:
    if how := breach(value, gate.min, gate.max):
        return Judgement(gate, "failed", value, f"{gate.metric} {how}{on_a_miss}")
    return Judgement(gate, "passed", value, f"{gate.metric} {number(value)} is within its limit")


def _went(metric: Metric, change: Change) -> str:
    old, new = number(change.old, change.new), number(change.new, change.old)
    return f"{metric.name} went from {old} to {new}"


def _settle(moves: Floats, level: float) -> str:
    if (needed := pages_to_prove(moves, level)) is None:
        return "a few pages carry it, so look at those"
    return f"about {counted(needed - len(moves), 'more page')} would settle it"
