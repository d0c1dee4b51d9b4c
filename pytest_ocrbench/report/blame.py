"""The samples behind an aggregate or a failure, worst first, each with its share and causes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pytest_ocrbench.diagnosis.causes import EXPLANATIONS, MISREAD
from pytest_ocrbench.diagnosis.parity import CHANGED, CHANGES, explain_change
from pytest_ocrbench.diagnosis.regression import Shift, explain_shift
from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.gates.collapse import COLLAPSE_FLAGS, Breakage, leading_metric
from pytest_ocrbench.gates.limits import sample_metrics
from pytest_ocrbench.records import BOX_TASKS, BenchmarkRun, Metric, Part, Result, SnapshotMiss
from pytest_ocrbench.scoring.base import PART_FLAGS
from pytest_ocrbench.scoring.fields import FIELD_FLAGS, RECORD, UNREAD, VALID_SCHEMA
from pytest_ocrbench.stats import aggregate
from pytest_ocrbench.stats.aggregate import loss_of, worsening

CAUSES = {
    **EXPLANATIONS,
    **PART_FLAGS,
    **FIELD_FLAGS,
    **CHANGES,
    MISREAD: "Wrong letters or words, with no larger fault behind them.",
    "paragraphs": "Text stands in another block than the gold's, and is wrong in both.",
    "no_answer": "The model failed on the sample, or no answer was stored.",
    "boxes": "Boxes are missed, spurious or out of place.",
    "checks": "A check on the page does not hold.",
    "snapshot": "The answer has other letters or words than its snapshot.",
    "no_snapshot": "The sample has no snapshot, though others have.",
    "schema": "The answer breaks the schema.",
    "your_metric": "A metric of yours judged it, and only that knows why.",
    "other": "No difference in the text explains it.",
}
_OF_THE_WHOLE_PAGE = ("empty", "refusal", "truncated", "loop")
_OF_A_WHOLE_RECORD = ("empty", "refusal", "truncated", "no_answer", *UNREAD)
"""These cost every field alike, so none is to blame."""
_ONLY_CAUSE = {
    **dict.fromkeys(("teds", "teds_structure", "table_teds", "table_teds_structure"), "table"),
    **dict.fromkeys(("formulas", "formula_edit", "formula_cdm"), "formula"),
    "headings": "heading",
}
"""The scores that only one cause can lower, apart from faults of the whole page."""
_BLIND_TO = {
    **dict.fromkeys(("cer", "wer", "similarity", "exact_match"), ("heading",)),
    "text_edit": ("table", "formula", "reading_order"),
    "word_f1": ("heading", "reading_order"),
    "numbers": ("heading", "reading_order", "insertion"),
    "not_invented": (MISREAD, "missing"),
    "field_precision": ("missing",),
    "field_recall": ("invented", "loop"),
}
_LONGEST_MESSAGE = 300
_FILES_AND_NUMBERS = re.compile(
    r"\S*[/\\]\S*|\b[\w-]+\.[a-zA-Z]{3,4}\b|(?<!HTTP )(?<!code: )(?<!\d)\d+"
)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")

Shares = Mapping[str, float]
"""They sum to 1."""
Subject = Literal["error", "regression", "excess", "loss", "change", "parity", "failures"]
"""What is shared out. An excess is over a limit, a loss of copies, a change from snapshots, and
parity the change from the baseline's answers."""


@dataclass(frozen=True, slots=True)
class Culprit:
    result: Result
    share: float
    causes: Shares
    before: Result | None = None
    """The baseline's result or the original's, where it is held against one."""
    shift: Shift | None = None
    """Since then."""
    score_name: str = ""
    score: float | None = None
    old_score: float | None = None

    @property
    def id(self) -> str:
        return self.result.sample.id


class Cause(NamedTuple):
    name: str
    share: float
    samples: int


@dataclass(frozen=True, eq=False)
class Blame:
    benchmark: BenchmarkRun
    subject: Subject
    culprits: Sequence[Culprit] = ()
    metric: Metric | None = None
    part: Part = None
    other_shifts: Callable[[], Iterable[Shift]] = tuple
    """Those of the samples that are not to blame."""

    @cached_property
    def has_shifts(self) -> bool:
        return any(culprit.shift for culprit in self.culprits)

    @cached_property
    def ids(self) -> set[str]:
        return {culprit.id for culprit in self.culprits}

    @cached_property
    def causes(self) -> list[Cause]:
        """Each sample's share is spread over its causes. The largest comes first."""
        shares = defaultdict(list)
        for culprit in self.culprits:
            for name, part in culprit.causes.items():
                shares[name].append(culprit.share * part)
        found = (Cause(name, min(sum(some), 1), len(some)) for name, some in shares.items())
        return sorted(found, key=lambda cause: (-round(cause.share, 12), cause.name))

    @cached_property
    def confusions(self) -> Counter[tuple[str, str]]:
        """Count them, or against earlier answers their net change, which may be negative."""
        counts: Counter[tuple[str, str]] = Counter()
        for shift in filter(None, [*(one.shift for one in self.culprits), *self.other_shifts()]):
            counts.update(shift.confusions)
        for culprit in () if self.has_shifts else self.culprits:
            counts.update({(gold, read): n for gold, read, n in culprit.result.confusions})
        return Counter(dict(sorted(counts.items())))  # Sorting settles the order of ties.

    @cached_property
    def fields(self) -> Counter[str]:
        """Each path's share, where the causes are faults of a record's leaves."""
        shares: Counter[Any] = Counter()
        for culprit in self.culprits:
            faults = _faults_by_path(culprit.result, culprit.shift, self.metric).items()
            counts = {path: sum(one.get(c, 0) for c in culprit.causes) for path, one in faults}
            wrong = {path: count for path, count in counts.items() if count}
            if culprit.causes.keys().isdisjoint(_OF_A_WHOLE_RECORD):
                shares.update({path: culprit.share * n for path, n in _as_shares(wrong).items()})
        return shares

    @cached_property
    def noun(self) -> str:
        """A page may give many samples, such as one for each of its tasks."""
        samples = (culprit.result.sample for culprit in self.culprits)
        return "page" if all(one.task in ("text", "text2d") for one in samples) else "sample"


class Blamer:
    """Shares out blame among the samples of one benchmark."""

    def __init__(self, benchmark: BenchmarkRun) -> None:
        self.benchmark = benchmark
        self.results = {result.sample.id: result for result in benchmark.results}
        self._shares = aggregate.Blame(benchmark)
        self._shifts: dict[tuple[str, str, bool], Shift] = {}
        self._changes: dict[str, Result] = {}
        self._swaps: dict[tuple[str, str, int], tuple[str, str, int]] = {}
        """Each is kept once, however many pages have it."""

    @cached_property
    def headline_error(self) -> Blame:
        return self.error(self.benchmark.headline, None)

    @cached_property
    def headline_regression(self) -> Blame:
        return self.regression(self.benchmark.headline, None)

    @property
    def headline(self) -> Blame:
        """Explains the benchmark where nothing failed."""
        metric = self.benchmark.headline
        change = self.benchmark.overall.changes.get(metric.name)
        is_worse = change and worsening(metric, change.old, change.new) > 0
        if is_worse and self.headline_regression.culprits:
            return self.headline_regression
        return self.headline_error

    def shift(self, old: Result, new: Result, metric: Metric | None = None) -> Shift:
        of_numbers = metric is not None and metric.score == "numbers"
        if (key := (old.sample.id, new.sample.id, of_numbers)) not in self._shifts:
            try:
                self._shifts[key] = explain_shift(old, new, of_numbers)
            except OcrbenchError:  # The scorer needs an extra that this machine lacks.
                self._shifts[key] = Shift()
        return self._shifts[key]

    def error(self, metric: Metric, part: Part) -> Blame:
        return self._in_metric("error", self._shares.error(metric, part), metric, part, {})

    def excess(self, metric: Metric, part: Part, bound: float, is_above: bool) -> Blame:
        shares = self._shares.excess(metric, part, bound, is_above)
        return self._in_metric("excess", shares, metric, part, {})

    def regression(self, metric: Metric, part: Part) -> Blame:
        shares = self._shares.regression(metric, part)
        return self._in_metric("regression", shares, metric, part, self.benchmark.baseline)

    def loss(self, part: Part) -> Blame:
        metric = self.benchmark.headline
        shares = self._shares.loss(metric, part)
        return self._in_metric("loss", shares, metric, part, self._shares.originals)

    def collapses(self, part: Part) -> Blame:
        baseline = self.benchmark.baseline
        results = [result for result in self.benchmark.results if part in result.sample.parts]
        breakage = Breakage.of(self.benchmark.metrics, baseline)
        pages = set(breakage.pages(results, baseline)[0])
        falls = {
            new.sample.id: self._loss_of(new) - self._loss_of(old)
            for new in results
            if new.sample.page_id in pages
            and (old := baseline.get(new.sample.id))
            and breakage.broke(old, new)
        }
        return self._in_metric("regression", _as_shares(falls), None, part, baseline)

    def misses(self, metric: Metric, beyond: Mapping[str, float]) -> Blame:
        """`beyond` says how far each sample is from its own limit."""
        olds = (old for name in beyond if (old := self.benchmark.baseline.get(name)))
        met = {o.sample.id: o for o in olds if all(m.metric != metric.score for m in o.misses)}
        return self._in_metric("excess", _as_shares(beyond), metric, None, met)

    def snapshots(self, misses: Mapping[str, SnapshotMiss]) -> Blame:
        shares = _as_shares({name: miss.distance or 1.0 for name, miss in misses.items()})
        culprits = [
            Culprit(self.results[n], shares[n], _changes(miss), None, None, "change", miss.distance)
            for n, miss in misses.items()
        ]
        return Blame(self.benchmark, "change", self._worst_first(culprits))

    def judged_worse(self, examples: Mapping[str, tuple[float, str]]) -> Blame:
        """Each sample has its loss in one place, and that place in words."""
        shares = _as_shares({name: loss for name, (loss, _) in examples.items()})
        culprits = [Culprit(self.results[n], shares[n], {examples[n][1]: 1.0}) for n in examples]
        return Blame(self.benchmark, "failures", self._worst_first(culprits))

    def messages(self, messages: Mapping[str, str], quotes_matter: bool) -> Blame:
        """Messages that differ only in files and numbers are one cause."""
        firsts: dict[str, str] = {}
        culprits = []
        for name, whole in messages.items():
            message = " ".join(whole.split()[:_LONGEST_MESSAGE])[:_LONGEST_MESSAGE]
            gist = message if quotes_matter else _QUOTED.sub("", message)
            cause = firsts.setdefault(_FILES_AND_NUMBERS.sub("", gist), message or "no message")
            culprits.append(Culprit(self.results[name], 1 / len(messages), {cause: 1.0}))
        return Blame(self.benchmark, "failures", self._worst_first(culprits))

    def _in_metric(
        self,
        subject: Subject,
        shares: Shares,
        metric: Metric | None,
        part: Part,
        earlier: Mapping[str, Result],
    ) -> Blame:
        if metric and metric.kind == "parity":
            changed = [self._changed(name, share) for name, share in shares.items()]
            changed.sort(key=lambda one: (-one.share, -(one.score or 0), one.id))
            return Blame(self.benchmark, "parity", changed, metric, part)
        is_flag_rate = metric is not None and metric.kind == "rate" and metric.name != "pass_rate"
        is_blend = metric is not None and sum(not term.where for term in metric.terms) > 1
        culprits = []
        for name, share in shares.items():
            result, before = self.results[name], earlier.get(name)
            own = self._sample_metric(metric, result)
            shift = self.shift(before, result, metric) if before else None
            causes = sample_causes(result, metric if is_flag_rate or is_blend else own, shift)
            if metric is None and shift and (flags := COLLAPSE_FLAGS.intersection(shift.flags)):
                causes = causes if flags & causes.keys() else {min(flags): 1.0}  # That broke it.
            score = own.score if own else ""
            old = before or self.benchmark.baseline.get(name)
            scores = result.scores.get(score), old.scores.get(score) if old else None
            culprits.append(Culprit(result, share, causes, before, shift, score, *scores))

        def other_shifts() -> Iterable[Shift]:
            olds = ((self.results.get(n), old) for n, old in earlier.items() if n not in shares)
            return (self.shift(o, n, metric) for n, o in olds if n and part in n.sample.parts)

        worst_first = self._worst_first(culprits)
        return Blame(self.benchmark, subject, worst_first, metric, part, other_shifts)

    def _changed(self, name: str, share: float) -> Culprit:
        """Its result has the causes and confusions of the change, in place of the error's."""
        if name not in self._changes:
            new, old = self.results[name], self.benchmark.baseline[name]
            found = explain_change(new.sample, old.prediction, new.prediction)
            causes = found.causes if new.prediction.error is None else {"no_answer": 1}
            swaps = [self._swaps.setdefault(swap, swap) for swap in found.confusions]
            fields = found.wrong_fields
            self._changes[name] = replace(new, causes=causes, confusions=swaps, wrong_fields=fields)
        result = self._changes[name]
        score = result.scores[CHANGED.name]
        return Culprit(result, share, _as_shares(result.causes), None, None, CHANGED.name, score)

    def _sample_metric(self, metric: Metric | None, result: Result) -> Metric | None:
        """A rate has no score for a sample, so the missed or leading one stands for it."""
        if metric and metric.name == "pass_rate" and result.misses:
            return sample_metrics(self.benchmark).get(result.misses[0].metric)
        for term in aggregate.terms_of(metric) if metric else ():
            if result.scores.get(term.score) is not None and term.covers(result.sample.slices):
                return term
        return leading_metric(self.benchmark.metrics, result)

    def _loss_of(self, result: Result) -> float:
        metric = leading_metric(self.benchmark.metrics, result)
        return 0.0 if metric is None else loss_of(metric, result.scores[metric.score] or 0)

    def _worst_first(self, culprits: Sequence[Culprit]) -> list[Culprit]:
        return sorted(culprits, key=lambda c: (-round(c.share, 12), -self._loss_of(c.result), c.id))


def sample_causes(result: Result, metric: Metric | None, shift: Shift | None = None) -> Shares:
    """Split a sample's error in this metric, or what the `shift` has added to that."""
    flags = shift.flags if shift else result.flags
    grown = Counter(shift.grown if shift else result.causes)
    if result.sample.protocol == RECORD:
        grown = sum(map(Counter, _faults_by_path(result, shift, metric).values()), Counter())
    edits = dict(grown.most_common())
    if cause := _sole_cause(result, metric, flags, edits):
        return {cause: 1.0}
    unseen = _BLIND_TO.get(metric.score, ()) if metric else ()
    seen = {cause: count for cause, count in edits.items() if cause not in unseen}
    return _as_shares(seen) or {_without_edits(result, flags): 1.0}


def _faults_by_path(
    result: Result, shift: Shift | None, metric: Metric | None
) -> dict[str, Mapping[str, int]]:
    paths = (shift.fields if shift else result.wrong_fields).items()
    return {path: one for path, one in paths if metric is None or metric.path in (None, path)}


def _sole_cause(
    result: Result, metric: Metric | None, flags: Sequence[str], edits: Mapping[str, int]
) -> str | None:
    """Name the cause where the metric is not about the `edits`, whose largest is the first."""
    if result.prediction.error is not None:
        return "no_answer"
    if metric and metric.kind == "rate":
        return metric.name.removesuffix("_rate")
    if metric and metric.kind == "cost":
        return next((flag for flag in ("loop", "truncated", "insertion") if flag in flags), "other")
    if "box_scale" in flags:
        return "box_scale"
    main = next(iter(edits), None)
    if metric is None or main in _OF_THE_WHOLE_PAGE:
        return None
    if metric.kind == "user":
        return "your_metric"
    if metric.score in ("valid_json", VALID_SCHEMA.score):
        return "invalid_json" if "invalid_json" in result.flags else "schema"
    if result.sample.task in BOX_TASKS and metric.score in ("f1", "precision", "recall"):
        return _without_edits(result, flags) if main in (None, "invalid_json") else "boxes"
    if metric.score == "checks" and result.sample.checks and result.sample.gold is not None:
        return "checks"  # Where the checks are all the truth, the edits come from them already.
    if metric.score.startswith("reading_order") and "reading_order" in edits:
        return "reading_order"  # Lost or garbled text costs order too, and then is the cause.
    return _ONLY_CAUSE.get(metric.score)


def _without_edits(result: Result, flags: Sequence[str]) -> str:
    faults = (flag for flag in ("loop", "truncated", "invalid_json") if flag in flags)
    return next(faults, "boxes" if result.sample.task in BOX_TASKS else "other")


def _changes(miss: SnapshotMiss) -> Shares:
    if miss.distance is None:
        return {"no_snapshot": 1.0}
    # A snapshot may be the wrong one of the two, so other letters are no misreading.
    edits = {"snapshot" if cause == MISREAD else cause: n for cause, n in miss.causes.items()}
    return _as_shares(edits) or {"snapshot": 1.0}


def _as_shares(amounts: Mapping[str, float]) -> Shares:
    # A loop can break a page at no cost to its score.
    positive = {name: max(amount, 1e-12) for name, amount in amounts.items()}
    total = sum(positive.values())
    return {name: amount / total for name, amount in positive.items()}
