"""What to blame for a benchmark's error or regression, in figures and in short sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pytest_ocrbench.diagnosis.causes import EXPLANATIONS, MISREAD
from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.records import BOX_TASKS, BenchmarkRun, Result
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stats.blame import error_shares, regression_shares

NO_ANSWER = "no_answer"
BOXES = "boxes"
OTHER = "other"

CAUSES = {
    **EXPLANATIONS,
    MISREAD: "Wrong letters or words, with no larger fault behind them.",
    NO_ANSWER: "The model failed on the sample, or no answer was stored.",
    BOXES: "Boxes are missed, spurious or out of place.",
    OTHER: "The score fell short without a new difference in the text.",
}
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
}
_WORTH_SAYING = 0.1


@dataclass(frozen=True)
class Blame:
    cause: str
    share: float
    samples: int


def sample_causes(result: Result, before: Result | None = None) -> dict[str, float]:
    """Split a sample's error, or what it gained since `before`, into shares, largest first."""
    if result.prediction.error is not None:
        return {NO_ANSWER: 1.0}
    for flag in ("box_scale", "invalid_json"):
        # JSON that could be repaired leaves a text, and that has causes of its own.
        whole = flag == "box_scale" or set(result.causes) <= {"empty"}
        if whole and flag in result.flags and not (before and flag in before.flags):
            return {flag: 1.0}
    edits = Counter(result.causes) - Counter(before.causes if before else ())
    if not edits:
        return {BOXES if result.sample.task in BOX_TASKS else OTHER: 1.0}
    return {cause: count / edits.total() for cause, count in edits.most_common()}


def blame(benchmark: BenchmarkRun, shares: Mapping[str, float], regression: bool) -> list[Blame]:
    """Spread each sample's share over its causes, and add them up. The largest comes first."""
    totals: dict[str, float] = {}
    samples: Counter[str] = Counter()
    for result in benchmark.results:
        if share := shares.get(result.sample.id):
            before = benchmark.baseline[result.sample.id] if regression else None
            for cause, part in sample_causes(result, before).items():
                totals[cause] = totals.get(cause, 0) + share * part
                samples[cause] += 1
    found = (Blame(cause, share, samples[cause]) for cause, share in totals.items())
    return sorted(found, key=lambda one: (-one.share, one.cause))


def regressed(benchmark: BenchmarkRun) -> bool:
    """Tell whether the headline figure is worse than the baseline's."""
    change = benchmark.overall.changes.get(benchmark.headline.name)
    if change is None or change.new == change.old:
        return False
    return (change.new < change.old) == benchmark.headline.higher_is_better


def confusions(benchmark: BenchmarkRun, gained: bool = False) -> list[tuple[str, str, int]]:
    """Add up the samples' commonest swaps; with `gained`, less the baseline's."""
    counts: Counter[tuple[str, str]] = Counter()
    for result in benchmark.originals.results:
        before = benchmark.baseline.get(result.sample.id) if gained else None
        for gold, answer, count in result.confusions if before or not gained else ():
            counts[gold, answer] += count
        for gold, answer, count in before.confusions if before else ():
            counts[gold, answer] -= count
    return sorted(((*swap, n) for swap, n in counts.items() if n > 0), key=lambda c: (-c[2], c))


def percent(share: float) -> str:
    """Round, but never to "0%" of something or to "100%" of less than all."""
    if 0 < share < 0.005:
        return "<1%"
    return "99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def findings(benchmark: BenchmarkRun) -> list[str]:
    """Say in a few printable sentences where the regression, or else the error, comes from."""
    benchmark = benchmark.originals
    if not benchmark.results:
        return []
    worse = regression_shares(benchmark) if benchmark.baseline else {}
    regression = bool(worse) and regressed(benchmark)
    shares = worse if regression else error_shares(benchmark)
    subject = "the regression" if regression else "the error"
    whole_pages = all(r.sample.task in ("text", "text2d") for r in benchmark.results)
    noun = "page" if whole_pages else "sample"

    def tell(one: Blame, subject: str) -> str:
        pages = noun + "s" * (one.samples != 1)
        phrase = _PHRASES[one.cause].format(n=f"{one.samples:,}", pages=pages)
        return f"{percent(one.share)} of {subject} is {phrase}."

    def main_causes(shares: Mapping[str, float], regression: bool) -> list[Blame]:
        causes = blame(benchmark, shares, regression)
        return [one for one in causes if one.share >= _WORTH_SAYING and one.cause in _PHRASES]

    sentences = [tell(one, subject) for one in main_causes(shares, regression)[:3]]
    if worse and not regression:
        sentences += [tell(one, "what got worse") for one in main_causes(worse, True)[:1]]
    hints = Counter(r.hint for r in benchmark.results if r.hint and "box_scale" in r.flags)
    sentences += [f"{hint.rstrip('.')}." for hint, _ in hints.most_common(1)]
    sentences += _changed_checks(benchmark)
    sentences += _worst_slice(benchmark, shares, subject, noun)
    if swaps := [swap for swap in confusions(benchmark, regression)[:3] if swap[2] > 1]:
        title = "Confusions that grew most" if regression else "Commonest confusions"
        sentences.append(f"{title}: {'; '.join(_confusion(*swap) for swap in swaps)}.")
    return [printable(sentence).replace("\n", "\\n") for sentence in sentences]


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


def _changed_checks(benchmark: BenchmarkRun) -> list[str]:
    failing, mended = [], 0
    for new in benchmark.results:
        old = benchmark.baseline.get(new.sample.id)
        if old and new.prediction.error is None:
            failing += [
                f"{name} ({new.sample.id})" for name in new.broken if name not in old.broken
            ]
            mended += len(old.broken.keys() - new.broken.keys())
    if not failing:
        return []
    fail = "fails" if len(failing) == 1 else "fail"
    return [
        f"{counted(len(failing), 'check')} newly {fail}, against {mended:,} mended: "
        f"{listed(failing, 10)}."
    ]


def _confusion(gold: str, answer: str, count: int) -> str:
    if gold and answer:
        return f"{describe_text(gold)} read as {describe_text(answer)} ×{count:,}"
    return f"{describe_text(gold or answer)} {'dropped' if gold else 'added'} ×{count:,}"


def _worst_slice(
    benchmark: BenchmarkRun, shares: Mapping[str, float], subject: str, noun: str
) -> list[str]:
    """Name the slice value that holds most of the blame, if its size doesn't explain that."""
    held: dict[tuple[str, str], float] = {}
    sizes: Counter[tuple[str, str]] = Counter()
    for result in benchmark.results:
        for part in result.sample.slices.items():
            held[part] = held.get(part, 0) + shares.get(result.sample.id, 0)
            sizes[part] += 1
    total = len(benchmark.results)
    excess = {part: share - sizes[part] / total for part, share in held.items() if share >= 0.4}
    if max(excess.values(), default=0) < 0.2:
        return []
    part = max(sorted(excess), key=excess.__getitem__)
    return [
        f"{percent(held[part])} of {subject} is in {part[0]} {part[1]}, "
        f"which has {sizes[part]:,} of the {total:,} {noun}s."
    ]
