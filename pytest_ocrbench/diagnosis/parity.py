"""How far an answer is from the baseline's. That needs no gold, nor shows which is right."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pytest_ocrbench.diagnosis.alignment import section_edits
from pytest_ocrbench.diagnosis.causes import MISREAD, Diagnosis, diagnose
from pytest_ocrbench.records import UNLABELLED, Metric, Prediction, Result, Sample
from pytest_ocrbench.scoring.base import Compared
from pytest_ocrbench.scoring.fields import RECORD
from pytest_ocrbench.scoring.normalize import SPACING_STEPS
from pytest_ocrbench.scoring.text import Text

if TYPE_CHECKING:
    from pytest_ocrbench.scoring.fields.leaves import Leaf

CHANGED = Metric(
    "changed",
    False,
    "edits from the baseline's answers, over the longer length",
    pooled=True,
    kind="parity",
)
IDENTICAL = Metric(
    "identical", True, "share of answers that are the baseline's", yes_or_no=True, kind="parity"
)
PARITY = (CHANGED, IDENTICAL)
CHANGES = {
    "other_words": "The answer has other letters or words than the baseline's.",
    "dropped": "The baseline's answer has text that this one lacks.",
    "added": "The answer has text that the baseline's lacks.",
}
_AS_A_CHANGE = {
    MISREAD: "other_words",
    **dict.fromkeys(("omission", "missing"), "dropped"),
    **dict.fromkeys(("insertion", "invented"), "added"),
}
"""Either answer may be the wrong one, so these causes blame neither."""

_TAKE_OUR_OPTIONS = ("text", "markdown-page", RECORD, *UNLABELLED)


def with_parity_metrics(metrics: Sequence[Metric]) -> Sequence[Metric]:
    """A benchmark that has a metric of either name keeps its own."""
    is_taken = {metric.score for metric in metrics} & {metric.name for metric in PARITY}
    return metrics if is_taken else [*metrics, *PARITY]


def with_parity(new: Result, old: Result) -> Result:
    edits, length = distance(new.sample, old.prediction.text, new.prediction.text)
    scores: Mapping[str, float | None] = {
        CHANGED.name: edits / max(length, 1),
        IDENTICAL.name: float(not edits),
    }
    counts = {**new.counts, CHANGED.name: (edits, edits if both_loop(old, new) else length)}
    scores = {**new.scores, **scores}
    is_known = scores == new.scores and counts[CHANGED.name] == tuple(new.counts[CHANGED.name])
    return new if is_known else replace(new, scores=scores, counts=counts)


def both_loop(old: Result, new: Result) -> bool:
    """What such answers share is not on the page. Its length would dilute the others' changes."""
    return "loop" in old.flags and "loop" in new.flags


def without_parity(result: Result) -> Result:
    """Those scores hold against one baseline only."""
    if CHANGED.name not in result.scores:
        return result
    names = [metric.name for metric in PARITY]
    scores = {name: score for name, score in result.scores.items() if name not in names}
    counts = {name: pair for name, pair in result.counts.items() if name not in names}
    return replace(result, scores=scores, counts=counts)


def options_of(sample: Sample) -> dict[str, Any]:
    """Return what the user chose to ignore, as the arguments of the scorer for its form."""
    return dict(sample.context) if sample.protocol in _TAKE_OUR_OPTIONS else {}


def side_by_side(sample: Sample, old: str, new: str) -> Compared:
    """Prepare two answers alike, with the old one in the place of the gold."""
    if sample.form == "json":
        from pytest_ocrbench.scoring.fields.scorer import Fields

        leaves = Fields(**options_of(sample)).between(old, new)
        if leaves is not None:
            return Compared(None, None, leaves=leaves)
        return Compared(old.strip(), new.strip())
    text = Text(**options_of(sample))
    if sample.form != "text" or sample.task == "text2d":  # Their spacing has a meaning.
        text.steps = [step for step in text.steps if step not in SPACING_STEPS]
    return Compared(text.normalised(old).strip(), text.normalised(new).strip())


def distance(sample: Sample, old: str, new: str) -> tuple[int, int]:
    """Return the edits, and the longer length."""
    if (compared := side_by_side(sample, old, new)).leaves is None:
        return _edits(compared.gold or "", compared.answer or "")
    length = sum(max(1, *map(len, leaf.texts)) for leaf in compared.leaves)
    return sum(_edits_of(leaf) for leaf in compared.leaves if leaf.fault), length


def _edits(old: str, new: str) -> tuple[int, int]:
    length = max(len(old), len(new))
    return min(section_edits(old, new), length), length  # Sections may count some too many.


def _edits_of(leaf: Leaf) -> int:
    return max(1, _edits(*leaf.texts)[0])  # true is not "true".


def explain_change(sample: Sample, old: Prediction, new: Prediction) -> Diagnosis:
    """Its causes add up to the edits, and its confusions lead from the old answer to the new."""
    compared = side_by_side(sample, old.text, new.text)
    by_path: dict[str, Counter[str]] = defaultdict(Counter)
    causes: Counter[str] = Counter()
    if compared.leaves is None:
        found = diagnose(compared.gold or "", compared.answer or "", new.was_cut)
        causes.update({_cause(name): edits for name, edits in found.causes.items()})
        return replace(found, causes=causes)
    for leaf in (one for one in compared.leaves if one.fault):
        causes[_cause(leaf.fault)] += _edits_of(leaf)
        by_path[leaf.path][_cause(leaf.fault)] += _edits_of(leaf)
    return Diagnosis(causes=causes, wrong_fields=by_path)


def _cause(fault: str) -> str:
    return _AS_A_CHANGE.get(fault, fault)
