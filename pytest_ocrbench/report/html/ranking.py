"""Each sample's place in the list, and in the accounts that the list can be narrowed to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.records import EPSILON, BenchmarkRun, Metric, Result
from pytest_ocrbench.report.triage.accounts import Account, Culprit
from pytest_ocrbench.report.triage.causes import sample_causes
from pytest_ocrbench.report.triage.stories import Triage, best_places

_URGENCY = {"error": 0, "failed": 1, "xfailed": 2, "passed": 3, "skipped": 4}
_LAST = 10**9


@dataclass(eq=False)
class Entry:
    benchmark: str
    result: Result
    before: Result | None
    original: Result | None
    """Of a degraded copy."""
    metric: Metric | None
    """The first of the benchmark's metrics that this sample has a score for."""
    blamed: dict[str, tuple[int, Culprit]] = field(default_factory=dict)
    """Its place in each account that has it, by the account's key."""
    lead: str | None = None
    """The key of the account that the list shows it with."""

    @property
    def causes(self) -> list[str]:
        """Those of its leading account come first, and its other flags last."""
        keys = sorted(self.blamed, key=lambda key: key != self.lead)
        causes = [cause for key in keys for cause in self.blamed[key][1].causes]
        if self.result.causes or self.result.prediction.error is not None:
            causes += sample_causes(self.result, None)
        return list(dict.fromkeys([*causes, *self.result.flags]))

    @property
    def score(self) -> float | None:
        return self._score_of(self.result)

    @property
    def old_score(self) -> float | None:
        return self._score_of(self.before)

    def _score_of(self, result: Result | None) -> float | None:
        return result.scores.get(self.metric.score) if result and self.metric else None

    @property
    def gain(self) -> float:
        """How much better than the baseline's its score is."""
        return self._gain_over(self.old_score)

    @property
    def loss(self) -> float:
        """How much worse than its original's a copy's score is."""
        return 0.0 - self._gain_over(self._score_of(self.original))

    def _gain_over(self, other: float | None) -> float:
        if self.metric is None or self.score is None or other is None:
            return 0.0
        gain = (self.score - other) * (1 if self.metric.higher_is_better else -1)
        return gain if abs(gain) > EPSILON else 0.0

    def place_in(self, key: str | None) -> int:
        return self.blamed[key][0] if key in self.blamed else _LAST


class Ranking:
    def __init__(self, triage: Triage) -> None:
        self._triage = triage
        self.accounts = dict(_keyed_accounts(triage))
        self.keys = {account: key for key, account in self.accounts.items()}
        self._entries = {name: _entries(one) for name, one in triage.run.benchmarks.items()}
        for key, account in self.accounts.items():
            for place, culprit in enumerate(account.culprits):
                self._entries[account.benchmark.name][culprit.id].blamed[key] = place, culprit
        self._told = {
            failure.id: (number, failure is story.lead)
            for number, story in enumerate(triage.stories)
            for failure in story.failures
            if not failure.waits
        }
        self.worst_first = self._ranked()

    def of(self, benchmark: BenchmarkRun) -> list[Entry]:
        return list(self._entries[benchmark.name].values())

    def by_need_of_room(self) -> list[Entry]:
        """Give each sample its best place in the lists that a reader is likely to open."""
        copies = sorted((e for e in self.worst_first if e.original), key=lambda e: -e.loss)
        blamed = (
            [self._entries[account.benchmark.name][culprit.id] for culprit in account.culprits]
            for account in self.accounts.values()
        )
        places = best_places([self.worst_first, copies, *blamed])
        return sorted(self.worst_first, key=places.__getitem__)

    def _ranked(self) -> list[Entry]:
        orders = {}
        for name, entries in self._entries.items():
            headline = self._triage.headlines[name]
            main, error = self.keys[headline.main], self.keys[headline.error]
            for entry in entries.values():
                turns = {key: self._turn(entry, key) for key in entry.blamed if key in self._told}
                first_told = min(turns, key=turns.__getitem__, default=None)
                entry.lead = first_told if self._told else main
                orders[entry] = (
                    min(turns.values(), default=(True, _LAST, 0)),
                    (entry.place_in(main), entry.place_in(error)),
                    (entry.original is not None, _URGENCY[entry.result.outcome]),
                    entry.result.sample.id,
                )
        return sorted(orders, key=orders.__getitem__)

    def _turn(self, entry: Entry, key: str) -> tuple[bool, int, int]:
        """The stories take turns, so that a long one can't bury the next."""
        story, is_its_lead = self._told[key]
        return not is_its_lead, entry.place_in(key), story


def _keyed_accounts(triage: Triage) -> Iterator[tuple[str, Account]]:
    yield from ((failure.id, failure.account) for failure in triage.failures)
    for name, headline in triage.headlines.items():
        yield f"{name}:regression", headline.regression
        yield f"{name}:error", headline.error


def _entries(benchmark: BenchmarkRun) -> Mapping[str, Entry]:
    metrics = [benchmark.headline, *benchmark.metrics]
    results = {result.sample.id: result for result in benchmark.results}
    return {
        name: Entry(
            benchmark.name,
            result,
            benchmark.baseline.get(name),
            results.get(result.sample.original or ""),
            leading_metric(metrics, result),
        )
        for name, result in results.items()
    }
