"""The sentences that the terminal, Markdown and HTML share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_ocrbench.diagnosis.causes import MISREAD, MOST_CONFUSIONS
from pytest_ocrbench.diagnosis.characters import describe_confusion
from pytest_ocrbench.diagnosis.swaps import Swap
from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.limits import number
from pytest_ocrbench.gates.review import JUDGEMENTS
from pytest_ocrbench.records import BenchmarkRun, Judgement, Result, Run
from pytest_ocrbench.report.blame import Blame, Cause, Culprit
from pytest_ocrbench.report.fields import newly_wrong
from pytest_ocrbench.report.figures import Figures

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
    "missing": "values missing from {n} {pages}",
    "invented": "values invented on {n} {pages}",
    "wrong_row": "values in the wrong row on {n} {pages}",
    "wrong_field": "values in the wrong field on {n} {pages}",
    "conflict": "{n} {pages} with conflicting values",
    "schema": "{n} {pages} that break the schema",
    MISREAD: "misread characters on {n} {pages}",
    "other_words": "other letters or words on {n} {pages}",
    "dropped": "text dropped from {n} {pages}",
    "added": "text added to {n} {pages}",
    "paragraphs": "text in the wrong block on {n} {pages}",
    "no_answer": "{n} {pages} without an answer",
    "boxes": "missed or spurious boxes on {n} {pages}",
    "checks": "broken checks on {n} {pages}",
    "snapshot": "other letters or words on {n} {pages}",
    "no_snapshot": "{n} {pages} without a snapshot",
    "your_metric": "{n} {pages} that your own metric marks down",
}
_OWN_FLAG = "{n} {pages} flagged {cause}"
_SUBJECTS = {
    "change": "the change from the snapshots",
    "parity": "the change from the baseline",
    "excess": "what is past the limit",
}
_SMALL_EDITS = (MISREAD, "marks_only", "format_only", "wrong_script")
_WORTH_SAYING = 0.1
FIRST_PAGES = 3
_MOST_CHANGES = 5


class Finding(NamedTuple):
    text: str
    cause: str | None = None
    """The one whose samples it counts."""


def why(blame: Blame) -> list[Finding]:
    """The causes come first, and then what else points to the fault."""
    if blame.subject == "failures":
        first = blame.causes[:3]
        return [Finding(f"{c.name} ({counted(c.samples, blame.noun)})", c.name) for c in first]
    main = [one for one in blame.causes if one.share >= _WORTH_SAYING and one.name != "other"][:3]
    causes = [_cause(blame, cause) for cause in main]
    if blame.subject == "parity":
        commonest = map(Finding, (*_worst_fields(blame), *_confusions(blame)))
        return [*commonest, *causes, *map(Finding, _worst_slice(blame))]
    more = *_box_scale(blame), *_new_checks(blame), *_worst_slice(blame)
    more += () if blame.subject == "change" else tuple(_confusions(blame))
    return [*causes[:1], *map(Finding, _worst_fields(blame)), *causes[1:], *map(Finding, more)]


def subject(blame: Blame) -> str:
    """Name what the shares are of."""
    return _SUBJECTS.get(blame.subject, f"the {blame.subject}")


def score(culprit: Culprit) -> str:
    old, new = culprit.old_score, culprit.score
    if new is None:
        return ""
    if old is None or old == new:
        return f"{culprit.score_name} {number(new)}"
    return f"{culprit.score_name} {number(old, new)} to {number(new, old)}"


def first_pages(blame: Blame) -> str:
    first = blame.culprits[:FIRST_PAGES]
    pages = [one.id if one.score is None else f"{one.id} ({score(one)})" for one in first]
    rest = len(blame.culprits) - len(first)
    return ", ".join(pages) + (f" and {rest:,} more" if rest else "")


def percent(share: float) -> str:
    """Round, but never to "0%" of something or to "100%" of less than all."""
    if 0 < share < 0.005:
        return "<1%"
    return "99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def _cause(blame: Blame, cause: Cause) -> Finding:
    pages = blame.noun + "s" * (cause.samples != 1)
    template = _PHRASES.get(cause.name, _OWN_FLAG)
    phrase = template.format(n=f"{cause.samples:,}", pages=pages, cause=cause.name)
    return Finding(f"{percent(cause.share)} of {subject(blame)} is {phrase}.", cause.name)


def _worst_fields(blame: Blame) -> Iterator[str]:
    if not (worst := blame.fields.most_common(3)):
        return
    path, sentences = worst[0][0], []
    if not (blame.metric and blame.metric.path):
        shares = ", ".join(f"{name} ({percent(share)})" for name, share in worst)
        sentences.append(f"The fields with most of {subject(blame)}: {shares}.")
    wrong = () if blame.subject == "parity" else blame.culprits
    for culprit in (one for one in wrong if path in one.result.wrong_fields):
        if leaf := newly_wrong(culprit.result, culprit.before, path, culprit.causes):
            sentences.append(f"For example, in {culprit.id}, {leaf}.")
            break
    yield from filter(None, [" ".join(sentences)])


def _box_scale(blame: Blame) -> Iterator[str]:
    results = (culprit.result for culprit in blame.culprits)
    hints = Counter(r.hint for r in results if r.hint and "box_scale" in r.flags)
    yield from (f"{hint.rstrip('.')}." for hint, _ in hints.most_common(1))


def _new_checks(blame: Blame) -> Iterator[str]:
    failing = []
    for culprit in blame.culprits:
        new, old = culprit.result, blame.benchmark.baseline.get(culprit.id)
        if old and new.prediction.error is None and blame.subject != "change":
            failing += [f"{name} ({culprit.id})" for name in new.broken if name not in old.broken]
    if failing:
        fail = "fails" if len(failing) == 1 else "fail"
        yield f"{counted(len(failing), 'check')} newly {fail}: {listed(failing, 10)}."


def _worst_slice(blame: Blame) -> Iterator[str]:
    """Name the slice value that holds most of the blame, if its size doesn't explain that."""
    if len(blame.culprits) < 2 or blame.part is not None:
        return
    held: dict[tuple[str, str], float] = defaultdict(float)
    for culprit in blame.culprits:
        for part in filter(None, culprit.result.sample.parts):
            held[part] += culprit.share
    total, group = blame.benchmark.overall.count, blame.benchmark.group
    excess = {part: held[part] - group(part).count / total for part in held if held[part] >= 0.4}
    if max(excess.values(), default=0) >= 0.2:
        part = max(sorted(excess), key=excess.__getitem__)
        yield (
            f"{percent(held[part])} of {subject(blame)} is in {part[0]} {part[1]}, "
            f"which has {group(part).count:,} of the {total:,} {blame.noun}s."
        )


def _confusions(blame: Blame) -> Iterator[str]:
    """Of an error, they matter only where small edits are a cause."""
    title, verb, most, least = confusions_title(blame), "read as", 3, 2
    if blame.subject == "parity":
        verb, most, least = "became", _MOST_CHANGES, 1
    elif sum(one.share for one in blame.causes if one.name in _SMALL_EDITS) < _WORTH_SAYING:
        return
    common = [(pair, n) for pair, n in blame.confusions.most_common(most) if n >= least]
    if found := [f"{describe_confusion(*pair, verb)} {times(blame, n)}" for pair, n in common]:
        yield f"{title}: {'; '.join(found)}."


def confusions_title(blame: Blame) -> str:
    usual = "Commonest changes" if blame.subject == "parity" else "Commonest confusions"
    return "Confusions that grew most" if blame.has_shifts else usual


def times(blame: Blame, count: int) -> str:
    """A run keeps only each sample's commonest confusions, but changes are counted afresh."""
    is_cut = any(len(one.result.confusions) >= MOST_CONFUSIONS for one in blame.culprits)
    return f"{count:+,}" if blame.has_shifts else f"×{count:,}" + " or more" * is_cut


def remarks(figures: Figures) -> Iterator[str]:
    """Say what the headline's figure leaves unsaid. A failed review is among the failures."""
    for one in figures.gates:
        if one.gate.metric == JUDGEMENTS and one.outcome == "passed":
            yield f"By the judgements, {one.message}."
    benchmark = figures.benchmark
    name, overall = benchmark.headline.name, benchmark.overall
    compared = sum(r.sample.id in benchmark.baseline for r in benchmark.originals.results)
    if name in overall.changes and compared < overall.count:
        yield (
            f"Changes are of the {compared:,} samples that can be compared with the baseline. "
            f"On all {overall.count:,}, {name} is {overall.estimates[name].value:.3f}."
        )


def pass_rate(benchmark: BenchmarkRun) -> Iterator[str]:
    results = benchmark.originals.results
    if count := sum(result.outcome == "failed" and not result.misses for result in results):
        yield (
            "pass_rate is about the sample limits alone, so it counts as passed "
            f"{counted(count, 'sample')} that failed a snapshot or an assertion."
        )


def describe_swap(swap: Swap) -> str:
    if swap.mutual:
        return f"{swap.id} and {swap.other} may be swapped: each answer matches the other's gold."
    return (
        f"The answer to {swap.id} matches the gold of {swap.other} ({percent(swap.likeness)} "
        f"alike), and not its own ({percent(swap.own_likeness)})."
    )


def suspect_truth(swaps: Sequence[Swap], most: int = 5) -> list[str]:
    lines = list(map(describe_swap, swaps[:most]))
    if rest := len(swaps) - len(lines):
        lines.append(f"{rest:,} more like these are in the HTML report.")
    return [f"Suspect ground truth: {line}" for line in lines]


def outcome_counts(judged: Sequence[Judgement | Result]) -> str:
    counts = Counter(one.outcome for one in judged)
    return ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.items()))


def tally(run: Run) -> str:
    """Count the gates, and the samples beside them that can fail a run whatever the gates say."""
    results = (result for benchmark in run.benchmarks.values() for result in benchmark.results)
    failed = sum(result.outcome in ("failed", "error") for result in results)
    others = f"; samples: {failed:,} failed" * bool(failed)
    return f"gates: {outcome_counts(run.gates)}{others}" + "; the run: failed" * bool(run.faults)


def runtimes(run: Run) -> str:
    """Name the baseline's too if it is another, since that alone can change answers."""
    new, old = run.model.runtime, run.baseline and run.baseline.runtime
    return f"{new} (the baseline's {old})" if new and old and new != old else str(new or "")


def inference_cost(usage: Mapping[str, float]) -> str:
    answers, hits = usage.get("answers", 0), usage.get("cache_hits", 0)
    if not answers and not hits:
        return ""
    parts = [f"{counted(int(answers), 'answer')} from the model", counted(int(hits), "cache hit")]
    if repeated := int(usage.get("repeated", 0)):
        parts.append(counted(repeated, "repeated question"))
    if answers:
        seconds = max(usage["seconds"], 1e-6)
        if usage["loads"]:
            parts.append(counted(int(usage["loads"]), "model load"))
        parts.append(f"{answers / seconds:,.2f} pages/s")
        if usage["tokens"]:
            parts.append(f"{usage['tokens'] / seconds:,.1f} tokens/s")
        if usage["places"]:
            parts.append(f"batches {usage['sent'] / usage['places']:.0%} full")
        if usage["drafted"]:
            parts.append(f"{usage['accepted'] / usage['drafted']:.0%} of draft tokens accepted")
    return ", ".join(parts)
