"""The list's rows and the accounts that narrow it, as rows.js reads them.

Each sample's place in the list, and in the accounts that the list can be narrowed to.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.records import EPSILON, BenchmarkRun, Metric, Result
from pytest_ocrbench.report.blame import Account, Culprit, sample_causes
from pytest_ocrbench.report.explain import Triage, best_places, subject
from pytest_ocrbench.report.html.payload import row_of
from pytest_ocrbench.report.plain import printable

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


class Rows:
    """Rows name accounts and lists of causes by number, since they repeat in thousands of them."""

    def __init__(self, triage: Triage, ranking: Ranking) -> None:
        self._ranking = ranking
        self._claims = {failure.id: failure.claim for failure in triage.failures}
        self._failed = {one.id for one in triage.failures if one.outcome == "failed"}
        keys = (key for key, account in ranking.accounts.items() if account.culprits)
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._ranks = {entry: rank for rank, entry in enumerate(ranking.worst_first)}
        self._cause_lists: dict[tuple[str, ...], int] = {}

    def row(self, entry: Entry) -> dict[str, Any]:
        row = row_of(entry.benchmark, entry.result.sample) | {
            "rank": self._ranks[entry],
            "outcome": entry.result.outcome,
            "causes": self._causes(entry.causes),
            "metric": entry.metric and entry.metric.score,
            "score": _short(entry.score),
            "blamed": {self._numbers[key]: self._standing(entry, key) for key in entry.blamed},
            "lead": self._numbers.get(entry.lead or ""),
        }
        if entry.original:
            row["loss"] = _short(entry.loss)
        if entry.before:
            row |= {"old": _short(entry.old_score), "gain": _short(entry.gain)}
            row["was"] = entry.before.outcome
        return row

    def index(self) -> dict[str, Any]:
        """Call it once all rows are made."""
        return {
            "accounts": list(map(self._account, self._numbers)),
            "causeLists": [list(map(printable, causes)) for causes in self._cause_lists],
        }

    def _standing(self, entry: Entry, key: str) -> list[Any]:
        """Its place, share and causes; then its metric and scores, if they are not the row's."""
        place, culprit = entry.blamed[key]
        found: list[Any] = [place, _short(culprit.share, 4), self._causes(culprit.causes)]
        figures = culprit.score_name, culprit.score, culprit.old_score
        if figures != (entry.metric and entry.metric.score, entry.score, entry.old_score):
            found += culprit.score_name, _short(culprit.score), _short(culprit.old_score)
        return found

    def _causes(self, causes: Iterable[str]) -> int:
        return self._cause_lists.setdefault(tuple(causes), len(self._cause_lists))

    def _account(self, key: str) -> dict[str, Any]:
        account = self._ranking.accounts[key]
        benchmark = account.benchmark
        headline = f"{benchmark.name}: {subject(account)} in {benchmark.headline.name}"
        return {
            "key": printable(key),
            "title": printable(key if key in self._claims else headline),
            "claim": printable(self._claims.get(key, "")),
            "subject": subject(account),
            "failed": key in self._failed,
            "count": len(account.culprits),
        }


def _short(figure: float | None, digits: int = 6) -> float | None:
    return None if figure is None else float(f"{figure:.{digits}g}")
