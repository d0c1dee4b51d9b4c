"""Joins the failures that have the same pages, and puts the worst first.

Puts an account in a few short sentences.

Each thing that failed in a benchmark, with the account of its own pages.
"""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple, TypeVar

from pytest_ocrbench.diagnosis.causes import MISREAD
from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.collapse import COLLAPSED
from pytest_ocrbench.gates.limits import breach, limit_metrics, number, sample_metrics
from pytest_ocrbench.gates.verdict import tallies
from pytest_ocrbench.records import BenchmarkRun, Judgement, Metric, Miss, Result, Run
from pytest_ocrbench.report.blame import (
    BOXES,
    CHECKS,
    NO_ANSWER,
    NO_SNAPSHOT,
    OTHER,
    SNAPSHOT,
    YOUR_METRIC,
    Account,
    Accounts,
    Cause,
    Culprit,
)
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES

_PHRASES = {
    "truncated": "{n} truncated {pages}",
    "loop": "{n} looping {pages}",
    "empty": "{n} {pages} with an empty answer",
    "refusal": "{n} refused {pages}",
    "omission": "text missing from {n} {pages}",
    "insertion": "text added to {n} {pages}",
    "reading_order": "the reading order of {n} {pages}",
    "marks_only": "accents and vowel marks on {n} {pages}",
    "format_only": "spacing, case, punctuation or markup on {n} {pages}",
    "wrong_script": "the wrong script on {n} {pages}",
    "invalid_json": "{n} {pages} with invalid JSON",
    "box_scale": "{n} {pages} with boxes at the wrong scale",
    "table": "the tables of {n} {pages}",
    "formula": "the formulas of {n} {pages}",
    "heading": "the headings of {n} {pages}",
    MISREAD: "misread characters on {n} {pages}",
    NO_ANSWER: "{n} {pages} without an answer",
    BOXES: "missed or spurious boxes on {n} {pages}",
    CHECKS: "broken checks on {n} {pages}",
    SNAPSHOT: "other letters or words on {n} {pages}",
    NO_SNAPSHOT: "{n} {pages} without a snapshot",
    YOUR_METRIC: "{n} {pages} that your own metric marks down",
}
_OWN_FLAG = "{n} {pages} flagged {cause}"
_WORTH_SAYING = 0.1
_FOR_CONFUSIONS = 160
FIRST_PAGES = 3


class Finding(NamedTuple):
    text: str
    cause: str | None = None
    """The one whose samples it counts."""


def findings(account: Account) -> list[Finding]:
    """The causes come first, and then what else points to the fault."""
    if account.subject == "failures":
        return [Finding(_message(account, cause), cause.name) for cause in account.causes[:3]]
    main = [one for one in account.causes if one.share >= _WORTH_SAYING and one.name != OTHER][:3]
    more = (*_hints(account), *_changed_checks(account), *_worst_slice(account), *_swaps(account))
    return [*(Finding(_cause(account, cause), cause.name) for cause in main), *map(Finding, more)]


def subject(account: Account) -> str:
    """Name what the shares are of."""
    words = {"change": "the change from the snapshots", "excess": "what is past the limit"}
    return words.get(account.subject, f"the {account.subject}")


def score(culprit: Culprit) -> str:
    if culprit.score is None:
        return ""
    if culprit.old_score is None or culprit.old_score == culprit.score:
        return f"{culprit.score_name} {number(culprit.score)}"
    old, new = number(culprit.old_score, culprit.score), number(culprit.score, culprit.old_score)
    return f"{culprit.score_name} {old} to {new}"


def first_pages(account: Account, room: int = sys.maxsize) -> str:
    pages = []
    for culprit in account.culprits[:FIRST_PAGES]:
        figure = "" if account.subject == "failures" else score(culprit)
        pages.append(f"{culprit.id} ({figure})" if figure else culprit.id)
    pages = _fitting(pages, room)
    rest = len(account.culprits) - len(pages)
    return ", ".join(pages) + f" and {rest:,} more" * bool(rest)


def _fitting(items: list[str], room: int) -> list[str]:
    """Keep as many as have that many characters together, and the first in any case."""
    ends = accumulate(map(len, items))
    return items[: max(sum(end <= room for end in ends), 1)]


def percent(share: float) -> str:
    """Round, but never to "0%" of something or to "100%" of less than all."""
    if 0 < share < 0.005:
        return "<1%"
    return "99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def broken_checks(result: Result, before: Collection[str] | None, most: int) -> list[str]:
    """Give a line for each, those first that the baseline's answer did not break."""
    is_new = {name: before is not None and name not in before for name in result.broken}
    lines = [
        f"check {name} {'newly fails' if is_new[name] else 'fails'}: {result.broken[name]}"
        for name in sorted(is_new, key=lambda name: not is_new[name])
    ]
    return (
        lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more checks"]
    )


def confusions(account: Account) -> list[tuple[str, str, int]]:
    """Add up the samples' commonest swaps, less those of the answers that they are held against."""
    counts: Counter[tuple[str, str]] = Counter()
    for culprit in account.culprits:
        for gold, answer, count in culprit.result.confusions:
            counts[gold, answer] += count
        for gold, answer, count in culprit.before.confusions if culprit.before else ():
            counts[gold, answer] -= count
    return sorted(((*swap, n) for swap, n in counts.items() if n > 0), key=lambda c: (-c[2], c))


def _cause(account: Account, cause: Cause) -> str:
    pages = account.noun + "s" * (cause.samples != 1)
    template = _PHRASES.get(cause.name, _OWN_FLAG)
    phrase = template.format(n=f"{cause.samples:,}", pages=pages, cause=cause.name)
    return f"{percent(cause.share)} of {subject(account)} is {phrase}."


def _message(account: Account, cause: Cause) -> str:
    return f"{cause.name} ({counted(cause.samples, account.noun)})"


def _hints(account: Account) -> Iterator[str]:
    results = (culprit.result for culprit in account.culprits)
    hints = Counter(r.hint for r in results if r.hint and "box_scale" in r.flags)
    yield from (f"{hint.rstrip('.')}." for hint, _ in hints.most_common(1))


def _changed_checks(account: Account) -> Iterator[str]:
    failing = []
    for culprit in account.culprits:
        new, old = culprit.result, account.benchmark.baseline.get(culprit.id)
        if old and new.prediction.error is None and account.subject != "change":
            failing += [f"{name} ({culprit.id})" for name in new.broken if name not in old.broken]
    if failing:
        fail = "fails" if len(failing) == 1 else "fail"
        yield f"{counted(len(failing), 'check')} newly {fail}: {listed(failing, 10)}."


def _worst_slice(account: Account) -> Iterator[str]:
    """Name the slice value that holds most of the blame, if its size doesn't explain that."""
    if len(account.culprits) < 2 or account.part is not None:
        return
    benchmark = account.benchmark
    held: dict[tuple[str, str], float] = {}
    for culprit in account.culprits:
        for part in filter(None, culprit.result.sample.parts):
            held[part] = held.get(part, 0) + culprit.share
    total, sizes = benchmark.overall.count, {part: benchmark.group(part).count for part in held}
    excess = {part: share - sizes[part] / total for part, share in held.items() if share >= 0.4}
    if max(excess.values(), default=0) >= 0.2:
        part = max(sorted(excess), key=excess.__getitem__)
        yield (
            f"{percent(held[part])} of {subject(account)} is in {part[0]} {part[1]}, "
            f"which has {sizes[part]:,} of the {total:,} {account.noun}s."
        )


def _swaps(account: Account) -> Iterator[str]:
    """Confusions matter only where small edits are a cause."""
    small = (MISREAD, "marks_only", "format_only", "wrong_script")
    share = sum(cause.share for cause in account.causes if cause.name in small)
    if share < _WORTH_SAYING or account.subject == "change":
        return
    if swaps := [swap for swap in confusions(account)[:3] if swap[2] > 1]:
        grew = account.subject in ("regression", "loss")
        title = "Confusions that grew most" if grew else "Commonest confusions"
        told = _fitting([_confusion(*swap) for swap in swaps], _FOR_CONFUSIONS)
        yield f"{title}: {'; '.join(told)}."


def _confusion(gold: str, answer: str, count: int) -> str:
    if gold and answer:
        return f"{describe_text(gold)} read as {describe_text(answer)} ×{count:,}"
    return f"{describe_text(gold or answer)} {'dropped' if gold else 'added'} ×{count:,}"


Kind = Literal["error", "gate", "limit", "assertion", "snapshot"]
_URGENCY = {"error": 0, "gate": 1, "limit": 1, "assertion": 2, "snapshot": 3}


@dataclass(frozen=True, eq=False)
class Failure:
    kind: Kind
    id: str
    """A gate's own, or one like it."""
    claim: str
    account: Account
    size: float
    """How far it is past its limit, on the scale of a score from 0 to 1."""
    judgement: Judgement | None = None

    @property
    def outcome(self) -> str:
        return self.judgement.outcome if self.judgement else "failed"

    @property
    def waits(self) -> bool:
        return self.judgement is not None and self.judgement.waits

    @property
    def place(self) -> tuple[bool, bool, int, float, str]:
        """Sorts the worst first. A missing answer comes before all that it drags down."""
        is_open = self.outcome != "failed"
        return is_open, self.waits, _URGENCY[self.kind], -round(self.size, 9), self.id


def failures_of(accounts: Accounts, gates: Sequence[Judgement]) -> list[Failure]:
    open_gates = (judgement for judgement in gates if judgement.outcome != "passed")
    found = [*_of_samples(accounts), *(_of_gate(accounts, one) for one in open_gates)]
    return sorted(found, key=lambda failure: failure.place)


def _of_gate(accounts: Accounts, judgement: Judgement) -> Failure:
    account, size = _explained(accounts, judgement)
    return Failure("gate", judgement.gate.id, judgement.message, account, size, judgement)


def _explained(accounts: Accounts, judgement: Judgement) -> tuple[Account, float]:
    gate, value, benchmark = judgement.gate, judgement.value, accounts.benchmark
    nothing = Account(benchmark, "error", part=gate.slice)
    if value is None:  # Its samples are missing, so none is to blame.
        return nothing, 0.0
    if gate.metric == COLLAPSED:
        return accounts.collapses(gate.slice), 0.0  # A figure's gate on the same pages says more.
    metric = limit_metrics(benchmark)[gate.metric]
    if gate.tolerance is not None and metric is not SAMPLES:
        change = judgement.change
        step = 0.0 if change is None else change.new - change.old
        beyond = (-step if metric.higher_is_better else step) - gate.tolerance
        # An accepted limit that is missed with no loss since the baseline was crept up on.
        if beyond > 0 or not (gate.accepted and breach(value, gate.min, gate.max)):
            return accounts.regression(metric, gate.slice), _scaled(beyond, metric, value - step)

    is_above = not metric.higher_is_better
    if gate.max is not None and value > gate.max:
        is_above = True
    elif gate.min is not None and value < gate.min:
        is_above = False
    if (bound := gate.max if is_above else gate.min) is None:
        return nothing, 0.0
    beyond = value - bound if is_above else bound - value
    if metric is PAIRED_LOSS:
        return accounts.loss(gate.slice), beyond
    if metric is SAMPLES:
        return nothing, _scaled(beyond, None, bound)
    if metric.is_fraction and is_above != metric.higher_is_better:
        return accounts.error(metric, gate.slice), beyond
    return accounts.excess(metric, gate.slice, bound, is_above), _scaled(beyond, metric, bound)


def _scaled(beyond: float, metric: Metric | None, bound: float) -> float:
    """A count, a cost or a user's metric has no scale, so its limit serves as one."""
    if metric is not None and metric.is_fraction:
        return beyond
    return min(beyond / max(abs(bound), 1), 1) if math.isfinite(bound) else 1.0


def _of_samples(accounts: Accounts) -> Iterator[Failure]:
    benchmark = accounts.benchmark
    failed = [result for result in benchmark.results if result.outcome == "failed"]

    def failure(kind: Kind, account: Account, words: str) -> Failure:
        count = len(account.culprits)
        claim = f"{counted(count, account.noun)} {words}"
        size = count / len(benchmark.results)
        return Failure(kind, f"{benchmark.name}.{kind}", claim, account, size)

    if errors := [result for result in benchmark.results if result.outcome == "error"]:
        account = accounts.errors(errors)
        yield failure("error", account, "got no usable answer")
    yield from _of_limits(accounts, [result for result in failed if not result.excused])
    if asserted := list(filter(_failed_its_test, failed)):
        account = accounts.assertions(asserted)
        yield failure("assertion", account, "failed an assertion in your own test")
    if changed := [result for result in failed if result.snapshot]:
        advice = "Accept the answers with --snapshot-update"
        yield failure("snapshot", accounts.snapshots(changed), f"failed the snapshot. {advice}")


def _failed_its_test(result: Result) -> bool:
    is_the_snapshots = result.snapshot is not None and result.failure == result.snapshot.message
    return result.test == "failed" and not is_the_snapshots


def _of_limits(accounts: Accounts, failed: Sequence[Result]) -> Iterator[Failure]:
    benchmark = accounts.benchmark
    metrics = sample_metrics(benchmark)
    by_score: dict[str, list[tuple[Result, Miss]]] = {}
    for result in failed:
        for miss in result.misses:
            by_score.setdefault(miss.metric, []).append((result, miss))
    for score, some in by_score.items():
        beyond = {r.sample.id: abs((r.scores[score] or 0) - miss.limit) for r, miss in some}
        account = accounts.misses(metrics[score], beyond)
        bounds = {f"{miss.side} {miss.limit:g}" for _, miss in some}
        limit = f"the sample limit on {score}" + f" ({min(bounds)})" * (len(bounds) == 1)
        claim = f"{counted(len(some), account.noun)} missed {limit}"
        mean = sum(beyond.values()) / len(benchmark.results)
        size = _scaled(mean, metrics[score], some[0][1].limit)
        yield Failure("limit", f"{benchmark.name}.sample.{score}", claim, account, size)


_MOST = 0.8
"""Of a failure's blame, so much must lie on another's pages for them to be the same pages."""
_LIKE_CAUSES = 0.5
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Story:
    lead: Failure
    """Its pages and causes are told."""
    others: list[Failure]
    """The worst first."""

    @property
    def failures(self) -> list[Failure]:
        return [self.lead, *self.others]

    @property
    def place(self) -> tuple[bool, bool, int, float, str]:
        return min(failure.place for failure in self.failures)


class Headline:
    """The accounts of a benchmark's headline, which explain it where nothing failed."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts, self._benchmark = accounts, accounts.benchmark

    @cached_property
    def error(self) -> Account:
        return self._accounts.error(self._benchmark.headline)

    @cached_property
    def regression(self) -> Account:
        return self._accounts.regression(self._benchmark.headline)

    @property
    def main(self) -> Account:
        metric = self._benchmark.headline
        change = self._benchmark.overall.changes.get(metric.name)
        step = 0.0 if change is None else change.new - change.old
        is_worse = step < 0 if metric.higher_is_better else step > 0
        return self.regression if is_worse and self.regression.culprits else self.error


class Triage:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.headlines: dict[str, Headline] = {}
        stories: list[Story] = []
        for name, benchmark in run.benchmarks.items():
            accounts = Accounts(benchmark)
            self.headlines[name] = Headline(accounts)
            stories += _stories(failures_of(accounts, run.gates_of(benchmark)))
        self.stories = sorted(stories, key=lambda story: story.place)
        self.failures = [failure for story in self.stories for failure in story.failures]

    @property
    def other_reasons(self) -> list[str]:
        """Those against "pass" that no story tells."""
        told = set(tallies(self.run))
        return [reason for reason in self.run.reasons if reason not in told]

    def failures_in(self, benchmark: BenchmarkRun) -> list[Failure]:
        found = (failure for failure in self.failures if failure.account.benchmark is benchmark)
        return sorted(found, key=lambda failure: failure.place)


def best_places(lists: Iterable[Sequence[T]]) -> dict[T, int]:
    """Give each item its best place in any of the lists."""
    places: dict[T, int] = {}
    for items in lists:
        for place, item in enumerate(items):
            places[item] = min(place, places.get(item, place))
    return places


def _stories(failures: Sequence[Failure]) -> Iterator[Story]:
    """`failures` are of one benchmark, the worst first."""
    stories: list[Story] = []
    for failure in failures:
        if story := next((one for one in stories if _have_the_same_pages(one.lead, failure)), None):
            story.others.append(failure)
        else:
            stories.append(Story(failure, []))
    # Where a fault is everywhere, each slice's gate would tell the same again.
    wholes = [story for story in stories if story.lead.account.part is None]
    parts = set()
    for story in stories:
        if whole := next((one for one in wholes if _is_part_of(story.lead, one)), None):
            whole.others.extend(story.failures)
            parts.add(story)
    for story in stories:
        story.others.sort(key=lambda failure: failure.place)
    return (story for story in stories if story not in parts)


def _have_the_same_pages(lead: Failure, other: Failure) -> bool:
    first, second = lead.account, other.account
    if not first.culprits or not second.culprits:
        lack_samples = all(one.judgement and one.judgement.value is None for one in (lead, other))
        return lack_samples and lead.outcome == other.outcome
    if not (_lies_on(first, second) and _lies_on(second, first)):
        return False
    # Nearly every page has some error in any metric, so there the causes must agree too.
    is_of_edits = _is_of_edits(first) and _is_of_edits(second)
    return not is_of_edits or _shared_causes(first, second) >= _LIKE_CAUSES


def _is_part_of(part: Failure, whole: Story) -> bool:
    """Tell whether a slice's gate fails for the same causes as one on all samples."""
    mine = part.account
    if mine.part is None or not mine.culprits or whole.lead.outcome != "failed":
        return False
    return any(
        (theirs.metric, theirs.subject, theirs.part) == (mine.metric, mine.subject, None)
        and _lies_on(mine, whole.lead.account)
        and _shared_causes(mine, theirs) >= _MOST
        for theirs in (failure.account for failure in whole.failures)
    )


def _lies_on(account: Account, other: Account) -> bool:
    elsewhere = 0.0
    for culprit in account.culprits:
        elsewhere += 0 if culprit.id in other.shares else culprit.share
        if elsewhere > 1 - _MOST + 1e-9:
            return False
    return True


def _is_of_edits(account: Account) -> bool:
    is_rate = account.metric is not None and account.metric.kind == "rate"
    return account.subject not in ("failures", "change") and not is_rate


def _shared_causes(first: Account, second: Account) -> float:
    theirs = {cause.name: cause.share for cause in second.causes}
    return sum(min(cause.share, theirs.get(cause.name, 0)) for cause in first.causes)
