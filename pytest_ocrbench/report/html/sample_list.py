"""The list of one run's samples: their order, and their rows as run.js reads them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.records import EPSILON, Result
from pytest_ocrbench.report.blame import Blame, Blamer, Culprit, sample_causes
from pytest_ocrbench.report.explain import Failure, Triage, best_places
from pytest_ocrbench.report.findings import subject
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stats.aggregate import worsening

_URGENCY = {"error": 0, "failed": 1, "xfailed": 2, "passed": 3, "skipped": 4}


class Entry:
    """A sample, with its score in the first metric that it has one for."""

    def __init__(self, blamer: Blamer, result: Result) -> None:
        benchmark = blamer.benchmark
        self.benchmark, self.result = benchmark.name, result
        self.before = benchmark.baseline.get(result.sample.id)
        self.original = blamer.results.get(result.sample.original or "")
        self.metric = leading_metric([benchmark.headline, *benchmark.metrics], result)
        if benchmark.unlabelled and self.before:
            self.metric = benchmark.headline
        self.score, self.old_score = self._score_of(result), self._score_of(self.before)
        self.gain = -self._loss_since(self.old_score)
        self.loss = self._loss_since(self._score_of(self.original))
        self.blamed: dict[Blame, tuple[int, Culprit]] = {}
        """Its place in each blame that has it."""
        earlier = None if benchmark.unlabelled else self.before or self.original
        self.shift = blamer.shift(earlier, result) if earlier else None

    @property
    def causes(self) -> Iterable[str]:
        """Those that it is blamed for come first, and its other flags last."""
        causes = [cause for _, culprit in self.blamed.values() for cause in culprit.causes]
        if self.result.causes or self.result.prediction.error is not None:
            causes += sample_causes(self.result, None)
        return dict.fromkeys([*causes, *self.result.flags])

    def _score_of(self, result: Result | None) -> float | None:
        return result.scores.get(self.metric.score) if result and self.metric else None

    def _loss_since(self, old: float | None) -> float:
        if self.metric is None or self.score is None or old is None:
            return 0
        loss = worsening(self.metric, old, self.score)
        return loss if abs(loss) > EPSILON else 0


class SampleList:
    """Rows name blames and lists of causes or fields by number, since those repeat so often."""

    def __init__(self, triage: Triage) -> None:
        self._failures = {failure.blame: failure for failure in triage.failures}
        self.keys = {failure.blame: failure.id for failure in triage.failures}
        """What the address calls each blame."""
        self.entries: dict[str, dict[str, Entry]] = {}
        self._usual: dict[str, Blame] = {}
        """The one that a benchmark's rows show their shares of, where none is chosen."""
        for name, blamer in triage.blamers.items():
            worse = blamer.headline_regression
            self._usual[name] = worse if worse.culprits else blamer.headline_error
            self.keys[blamer.headline_regression] = f"{name}:regression"
            self.keys[blamer.headline_error] = f"{name}:error"
            self.entries[name] = {key: Entry(blamer, one) for key, one in blamer.results.items()}
        self._numbers = {blame: n for n, blame in enumerate(b for b in self.keys if b.culprits)}
        for blame in self._numbers:
            for place, entry in enumerate(self._entries_in(blame)):
                entry.blamed[blame] = place, blame.culprits[place]
        self._ranks: dict[Entry, int] = {}
        self._rank(triage)
        self._cause_lists: dict[tuple[str, ...], int] = {}

    def by_need_of_room(self) -> list[Entry]:
        """Give each sample its best place in the lists that a reader is likely to open."""
        copies = sorted((one for one in self._ranks if one.original), key=lambda one: -one.loss)
        places = best_places([list(self._ranks), copies, *map(self._entries_in, self._numbers)])
        return sorted(places, key=places.__getitem__)

    def row(self, entry: Entry) -> dict[str, Any]:
        row = {
            "rank": self._ranks[entry],
            "outcome": entry.result.outcome,
            "causes": self._causes(entry.causes),
            "metric": entry.metric and entry.metric.score,
            "score": short(entry.score),
            "blamed": {self._numbers[one]: self._standing(entry, one) for one in entry.blamed},
        }
        if entry.original:
            row["loss"] = short(entry.loss)
        elif entry.result.wrong_fields:
            row["fields"] = self._causes(entry.result.wrong_fields)
        if entry.before:
            row.update(old=short(entry.old_score), gain=short(entry.gain), was=entry.before.outcome)
        return row

    def index(self) -> dict[str, Any]:
        """Call it once all rows are made."""
        return {
            "blames": [
                self._described(blame, self._failures.get(blame)) for blame in self._numbers
            ],
            "usual": {printable(name): self._numbers.get(b) for name, b in self._usual.items()},
            "causeLists": [list(map(printable, causes)) for causes in self._cause_lists],
        }

    def _entries_in(self, blame: Blame) -> list[Entry]:
        return [self.entries[blame.benchmark.name][culprit.id] for culprit in blame.culprits]

    def _rank(self, triage: Triage) -> None:
        """The failures' samples come first, then those behind the headlines, then the rest."""
        leads = [group.lead.blame for group in triage.groups if not group.lead.waits]
        others = [one.blame for group in triage.groups for one in group.others if not one.waits]
        errors = [blamer.headline_error for blamer in triage.blamers.values()]
        for blames in (leads, others, self._usual.values(), errors):
            turns = best_places(map(self._entries_in, blames))  # So a long one buries no other.
            for entry in sorted(turns, key=turns.__getitem__):
                self._ranks.setdefault(entry, len(self._ranks))
        every = [entry for some in self.entries.values() for entry in some.values()]
        every.sort(key=lambda e: (bool(e.original), _URGENCY[e.result.outcome], e.result.sample.id))
        for entry in every:
            self._ranks.setdefault(entry, len(self._ranks))

    def _standing(self, entry: Entry, blame: Blame) -> list[Any]:
        """Its place, share and causes; then its metric and scores, if they are not the row's."""
        place, culprit = entry.blamed[blame]
        found: list[Any] = [place, short(culprit.share), self._causes(culprit.causes)]
        rows = entry.metric and entry.metric.score, entry.score, entry.old_score
        if culprit.score_name and (culprit.score_name, culprit.score, culprit.old_score) != rows:
            found += culprit.score_name, short(culprit.score), short(culprit.old_score)
        return found

    def _causes(self, causes: Iterable[str]) -> int:
        return self._cause_lists.setdefault(tuple(causes), len(self._cause_lists))

    def _described(self, blame: Blame, failure: Failure | None) -> dict[str, Any]:
        headline = f"{blame.benchmark.name}: {subject(blame)} in {blame.benchmark.headline.name}"
        return {
            "key": printable(self.keys[blame]),
            "title": printable(failure.id if failure else headline),
            "claim": failure and printable(failure.claim),
            "subject": subject(blame),
            "failed": failure and failure.outcome == "failed",
            "worse": blame.subject in ("regression", "loss"),
            "count": len(blame.culprits),
        }


def short(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.6g}")
