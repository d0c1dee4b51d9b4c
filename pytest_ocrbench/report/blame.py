"""The samples behind a figure, worst first, and their causes.

What failed, on which pages and why. The terminal, Markdown and HTML all tell it from here.

What to blame for one sample's score in one metric.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pytest_ocrbench.diagnosis.causes import EXPLANATIONS, MISREAD
from pytest_ocrbench.gates.collapse import Breakage, leading_metric, loss_of
from pytest_ocrbench.gates.limits import sample_metrics
from pytest_ocrbench.records import BOX_TASKS, BenchmarkRun, Metric, Part, Result, SnapshotMiss
from pytest_ocrbench.scoring.base import PART_FLAGS
from pytest_ocrbench.stats.aggregate import Blame, Shares, terms_of

NO_ANSWER = "no_answer"
BOXES = "boxes"
CHECKS = "checks"
SNAPSHOT = "snapshot"
NO_SNAPSHOT = "no_snapshot"
YOUR_METRIC = "your_metric"
OTHER = "other"

CAUSES = {
    **EXPLANATIONS,
    **PART_FLAGS,
    MISREAD: "Wrong letters or words, with no larger fault behind them.",
    NO_ANSWER: "The model failed on the sample, or no answer was stored.",
    BOXES: "Boxes are missed, spurious or out of place.",
    CHECKS: "A check on the page does not hold.",
    SNAPSHOT: "The answer has other letters or words than its snapshot.",
    NO_SNAPSHOT: "The sample has no snapshot, though others have.",
    YOUR_METRIC: "A metric of yours judged it, and only that knows why.",
    OTHER: "No difference in the text explains it.",
}

_OF_ONE_PART = {
    "table": ("teds", "teds_structure", "table_teds", "table_teds_structure"),
    "formula": ("formulas", "formula_edit", "formula_cdm"),
    "heading": ("headings",),
    "reading_order": ("reading_order", "reading_order_edit"),
}
"""The scores that only this cause can lower, apart from faults of the whole page."""
_PART_BY_SCORE = {score: cause for cause, scores in _OF_ONE_PART.items() for score in scores}
_OF_THE_BOXES = ("f1", "precision", "recall")
_OF_THE_WHOLE_PAGE = ("empty", "refusal", "truncated", "loop")
_BLIND_TO = {
    **dict.fromkeys(("cer", "wer", "similarity", "exact_match", "text_edit"), ("heading",)),
    **dict.fromkeys(("numbers", "word_f1"), ("heading", "reading_order")),
}

Split = dict[str, float]
"""Shares that sum to 1, by cause, the largest first."""


def sample_causes(result: Result, metric: Metric | None, before: Result | None = None) -> Split:
    """Split a sample's error in this metric, or what it gained since `before`."""
    if result.prediction.error is not None:
        return {NO_ANSWER: 1.0}
    if metric and metric.kind == "rate":
        return {metric.name.removesuffix("_rate"): 1.0}
    new_flags = [flag for flag in result.flags if not (before and flag in before.flags)]
    if metric and metric.kind == "cost":
        costly = (flag for flag in ("loop", "truncated", "insertion") if flag in new_flags)
        return {next(costly, OTHER): 1.0}
    if "box_scale" in new_flags:
        return {"box_scale": 1.0}

    edits = Counter(result.causes) - Counter(before.causes if before else ())
    score = metric.score if metric else ""
    if (main := max(edits, key=edits.__getitem__, default="")) not in _OF_THE_WHOLE_PAGE:
        if metric and metric.kind == "user":
            return {YOUR_METRIC: 1.0}
        if part := _part_judged(score, result):
            is_unread = part == BOXES and (main == "invalid_json" or not edits)
            return {_without_a_text(result, new_flags) if is_unread else part: 1.0}
        edits = Counter({c: n for c, n in edits.items() if c not in _BLIND_TO.get(score, ())})
    return _split(edits) if edits else {_without_a_text(result, new_flags): 1.0}


def snapshot_causes(miss: SnapshotMiss) -> Split:
    if miss.distance is None:
        return {NO_SNAPSHOT: 1.0}
    # A snapshot may be the wrong one of the two, so other letters are no misreading.
    edits = {SNAPSHOT if cause == MISREAD else cause: n for cause, n in miss.causes.items()}
    return _split(edits) if edits else {SNAPSHOT: 1.0}


def _part_judged(score: str, result: Result) -> str | None:
    if result.sample.task in BOX_TASKS:
        return BOXES if score in _OF_THE_BOXES else None
    if score == CHECKS and isinstance(result.sample.gold, str) and result.sample.gold:
        return CHECKS  # Without a transcription, the causes come from the checks already.
    return _PART_BY_SCORE.get(score)


def _without_a_text(result: Result, new_flags: list[str]) -> str:
    flags = (flag for flag in ("loop", "truncated", "invalid_json") if flag in new_flags)
    return next(flags, BOXES if result.sample.task in BOX_TASKS else OTHER)


def _split(edits: Mapping[str, int]) -> Split:
    total = sum(edits.values())
    return {cause: count / total for cause, count in Counter(edits).most_common()}


Subject = Literal["error", "regression", "excess", "loss", "change", "failures"]
"""What is shared out. An excess is over a limit, a loss of copies, a change from snapshots."""

_LONGEST_MESSAGE = 300
_FILES_AND_FIGURES = re.compile(
    r"\S*[/\\]\S*|\b[\w-]+\.[a-zA-Z]{3,4}\b|(?<!HTTP )(?<!code: )(?<!\d)\d+"
)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


@dataclass(frozen=True, slots=True)
class Culprit:
    result: Result
    before: Result | None
    """The baseline's result or the original's, where it is held against one."""
    share: float
    causes: Split
    score_name: str = ""
    score: float | None = None
    old_score: float | None = None

    @property
    def id(self) -> str:
        return self.result.sample.id


@dataclass(frozen=True, slots=True)
class Cause:
    name: str
    share: float
    samples: int


@dataclass(frozen=True, eq=False)
class Account:
    benchmark: BenchmarkRun
    subject: Subject
    culprits: Sequence[Culprit] = ()
    metric: Metric | None = None
    part: Part = None

    @cached_property
    def shares(self) -> Shares:
        return {culprit.id: culprit.share for culprit in self.culprits}

    @cached_property
    def causes(self) -> list[Cause]:
        """Each sample's share is spread over its causes. The largest comes first."""
        totals: dict[str, float] = {}
        samples: Counter[str] = Counter()
        for culprit in self.culprits:
            for name, part in culprit.causes.items():
                totals[name] = totals.get(name, 0) + culprit.share * part
                samples[name] += 1
        found = (Cause(name, min(share, 1), samples[name]) for name, share in totals.items())
        return sorted(found, key=lambda cause: (-round(cause.share, 12), cause.name))

    @cached_property
    def noun(self) -> str:
        """A page may give many samples, such as one for each of its tasks."""
        samples = (culprit.result.sample for culprit in self.culprits)
        return "page" if all(one.task in ("text", "text2d") for one in samples) else "sample"


class Accounts:
    """Draws up the accounts of one benchmark."""

    def __init__(self, benchmark: BenchmarkRun) -> None:
        self.benchmark = benchmark
        self._blame = Blame(benchmark)
        self._results = {result.sample.id: result for result in benchmark.results}

    def error(self, metric: Metric, part: Part = None) -> Account:
        return self._account("error", self._blame.error(metric, part), metric, part, {})

    def excess(self, metric: Metric, part: Part, bound: float, is_above: bool) -> Account:
        shares = self._blame.excess(metric, part, bound, is_above)
        return self._account("excess", shares, metric, part, {})

    def regression(self, metric: Metric, part: Part = None) -> Account:
        shares = self._blame.regression(metric, part)
        return self._account("regression", shares, metric, part, self.benchmark.baseline)

    def loss(self, part: Part) -> Account:
        metric = self.benchmark.headline
        shares = self._blame.loss(metric, part)
        return self._account("loss", shares, metric, part, self._blame.originals)

    def collapses(self, part: Part) -> Account:
        metrics, baseline = self.benchmark.metrics, self.benchmark.baseline
        results = [r for r in self.benchmark.results if part in r.sample.parts]
        breakage = Breakage.of(metrics, baseline)
        pages = set(breakage.pages(results, baseline)[0])
        falls = {
            new.sample.id: self._loss_of(new) - self._loss_of(old)
            for new in results
            if new.sample.page_id in pages
            and (old := baseline.get(new.sample.id))
            and breakage.broke(old, new)
        }
        return self._account("regression", _as_shares(falls), None, part, baseline)

    def misses(self, metric: Metric, beyond: Mapping[str, float]) -> Account:
        """`beyond` says how far each sample is from its own limit."""
        return self._account("excess", _as_shares(beyond), metric, None, {})

    def snapshots(self, results: Sequence[Result]) -> Account:
        misses = {result.sample.id: miss for result in results if (miss := result.snapshot)}
        distances = {name: miss.distance or 1.0 for name, miss in misses.items()}
        culprits = [
            Culprit(
                result=self._results[name],
                before=None,
                share=share,
                causes=snapshot_causes(misses[name]),
                score_name="change",
                score=misses[name].distance,
            )
            for name, share in _as_shares(distances).items()
        ]
        return Account(self.benchmark, "change", self._worst_first(culprits))

    def errors(self, results: Sequence[Result]) -> Account:
        """What an error quotes is often its cause, such as a server's own words."""
        messages = [result.prediction.error or "" for result in results]
        return self._messages(results, messages, lambda message: message)

    def assertions(self, results: Sequence[Result]) -> Account:
        """What an assertion quotes is the page's own text."""
        messages = [result.failure.partition("\n")[0] for result in results]
        return self._messages(results, messages, lambda message: _QUOTED.sub("", message))

    def _messages(
        self, results: Sequence[Result], messages: Sequence[str], gist: Callable[[str], str]
    ) -> Account:
        """Messages whose gist differs only in files and figures are one cause."""
        firsts: dict[str, str] = {}
        culprits = []
        for result, whole in zip(results, messages, strict=True):
            message = " ".join(whole.split()[:_LONGEST_MESSAGE])[:_LONGEST_MESSAGE]
            key = _FILES_AND_FIGURES.sub("", gist(message))
            first = firsts.setdefault(key, message or "no message")
            culprits.append(self._culprit(result, None, 1 / len(results), None, {first: 1.0}))
        return Account(self.benchmark, "failures", self._worst_first(culprits))

    def _account(
        self,
        subject: Subject,
        shares: Shares,
        metric: Metric | None,
        part: Part,
        earlier: Mapping[str, Result],
    ) -> Account:
        culprits = [
            self._culprit(self._results[name], earlier.get(name), share, metric)
            for name, share in shares.items()
        ]
        return Account(self.benchmark, subject, self._worst_first(culprits), metric, part)

    def _culprit(
        self,
        result: Result,
        before: Result | None,
        share: float,
        metric: Metric | None,
        causes: Split | None = None,
    ) -> Culprit:
        if metric is not None and metric.name == "pass_rate":
            metric = self._missed_metric(result)
        own = self._scored_term(metric, result)
        is_rate = metric is not None and metric.kind == "rate"
        causes = causes or sample_causes(result, metric if is_rate else own, before)
        if own is None:
            return Culprit(result, before, share, causes)
        old = before or self.benchmark.baseline.get(result.sample.id)
        score, old_score = result.scores[own.score], old.scores.get(own.score) if old else None
        return Culprit(result, before, share, causes, own.score, score, old_score)

    def _missed_metric(self, result: Result) -> Metric | None:
        scores = (miss.metric for miss in result.misses)
        return sample_metrics(self.benchmark).get(next(scores, ""))

    def _scored_term(self, metric: Metric | None, result: Result) -> Metric | None:
        """A rate has no score for a sample, so there its leading one is shown."""
        for term in terms_of(metric) if metric else ():
            if result.scores.get(term.score) is not None and term.covers(result.sample.slices):
                return term
        return leading_metric(self.benchmark.metrics, result)

    def _loss_of(self, result: Result) -> float:
        metric = leading_metric(self.benchmark.metrics, result)
        return 0.0 if metric is None else loss_of(metric, result.scores[metric.score] or 0)

    def _worst_first(self, culprits: Sequence[Culprit]) -> list[Culprit]:
        return sorted(culprits, key=lambda c: (-round(c.share, 12), -self._loss_of(c.result), c.id))


def _as_shares(amounts: Mapping[str, float]) -> Shares:
    # A loop can break a page at no cost to its score.
    positive = {name: max(amount, 1e-12) for name, amount in amounts.items()}
    total = sum(positive.values())
    return {name: amount / total for name, amount in positive.items()}
