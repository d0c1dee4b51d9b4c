"""What a scorer is: its metrics, a way to prepare an answer and its gold, and to measure them.

A third party's scorer is held to what it declares, so that a slip in it can't pass for a score.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.records import FLAGS, Metric, Span
from pytest_ocrbench.scoring.user_metrics import as_score, check_name

if TYPE_CHECKING:
    from pytest_ocrbench.scoring.fields.leaves import Leaf
    from pytest_ocrbench.scoring.formulas import FormulaPair
    from pytest_ocrbench.scoring.tables.differences import TablePair

BOX_FLAGS = {
    "invalid_json": "The answer is not the JSON that the task asks for.",
    "box_scale": "The boxes would fit after one rescaling: check the coordinates setting.",
}
DROPPED_BOXES = {
    "dropped_boxes": "Boxes are malformed, off the image or without area, and no score counts them."
}
PART_FLAGS = {
    "table": "A table is missing or invented, or its cells differ.",
    "formula": "A formula is missing or invented, or differs from the gold's.",
    "heading": "A heading is missing, invented or misread.",
}


@dataclass(frozen=True)
class Boxes:
    """Boxes in image pixels, and which of them were matched."""

    gold: Sequence[Span]
    answer: Sequence[Span]
    pairs: Sequence[tuple[int, int]]
    """Indices into `gold` and `answer`."""


@dataclass(frozen=True)
class Compared:
    """Gold and answer as the metrics see them. The causes and the reports work from this too."""

    gold: str | None
    answer: str | None
    """Both are None for a task without text."""
    boxes: Boxes | None = None
    parsed: Any = None
    """Whatever else the scorer's `measure` needs."""
    tables: Sequence[TablePair] = ()
    """For the report to show side by side. Only the built-in scorers give any."""
    leaves: Sequence[Leaf] | None = None
    """Likewise, for a record."""
    formulas: Sequence[FormulaPair] = ()
    """Likewise, from `Scorer.for_a_reader`."""

    def __post_init__(self) -> None:
        if not (isinstance(self.gold, str | None) and isinstance(self.answer, str | None)):
            raise TypeError("a Compared holds two texts. Put anything else in its `parsed`")


@dataclass(frozen=True)
class Measured:
    scores: dict[str, float | None]
    counts: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Numerator and denominator of each score that can be pooled."""
    flags: Sequence[str] = ()
    """Those that only the scorer can see, such as invalid_json."""
    hint: str = ""

    # The rest is read from the built-in scorers only.
    causes: Mapping[str, int] = field(default_factory=dict)
    """Faults that a comparison of the texts can't name, each weighed in edits."""
    unexplained: str | None = None
    """The answer with those faults mended, for that comparison."""
    details: Sequence[str] = ()
    broken: Mapping[str, str] = field(default_factory=dict)
    added: Mapping[str, int] = field(default_factory=dict)
    wrong_fields: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """These four as in `Result`."""


class Scorer(ABC):
    """The constructor's keyword arguments are the context that `score` and `Sample` give."""

    METRICS: ClassVar[Sequence[Metric]] = ()
    """All that `measure` can give, the headline first."""
    FLAGS: ClassVar[Mapping[str, str]] = {}
    """The flags that `measure` can give, each with a sentence that explains it."""
    USES_BOXES: ClassVar[bool] = False
    """The constructor also takes `size` and `frame`, as in `Prediction`; either may be None."""
    USES_REPEATS: ClassVar[bool] = False
    """The constructor also takes `repeats`, as in `Prediction`."""
    COMPARES_TEXTS: ClassVar[bool] = True
    """`prepare` may give two texts, in which faults such as an omission are found."""

    @abstractmethod
    def prepare(self, prediction: str, gold: Any) -> Compared: ...

    @abstractmethod
    def measure(self, compared: Compared) -> Measured: ...

    def for_a_reader(self, compared: Compared) -> Compared:
        """Add what only a report needs. The texts must differ in the same letters as before."""
        return compared

    @classmethod
    def draft(cls, gold: Any) -> str:
        """Write the gold as a right answer would be written, for drafted decoding."""
        return gold if isinstance(gold, str) else json.dumps(gold, ensure_ascii=False)


class WithoutGold(Scorer):
    """Has nothing to compare, so its METRICS come from elsewhere."""

    def prepare(self, prediction: str, gold: Any) -> Compared:
        return Compared(None, None)

    def measure(self, compared: Compared) -> Measured:
        return Measured({})

    @classmethod
    def draft(cls, gold: Any) -> str:
        return ""


def check_scorer(name: str, kind: Any, taken: Collection[str]) -> None:
    """`taken` are the names of the metrics that every benchmark has."""
    what = f'The scorer "{name}"'
    if not (isinstance(kind, type) and issubclass(kind, Scorer)):
        raise InputError(f"{what} must be a subclass of pytest_ocrbench.Scorer, not {kind!r:.80}.")
    metrics = kind.METRICS if isinstance(kind.METRICS, list | tuple) else ()
    if not metrics or not all(isinstance(metric, Metric) for metric in metrics):
        raise InputError(f'{what} needs a list such as METRICS = [Metric("fields", True)].')
    if not isinstance(kind.FLAGS, dict):
        raise InputError(f'{what} needs its FLAGS as a dict, such as {{"no_total": "Why."}}.')
    names = list(taken)
    for flag in kind.FLAGS.keys() - FLAGS:
        check_name(flag, ["pass"], f"{what}: a flag")
        names.append(f"{flag}_rate")
    for metric in metrics:
        check_name(metric.name, names, f"{what}: a metric")
        names.append(metric.name)
        if not (isinstance(metric.higher_is_better, bool) and isinstance(metric.about, str)):
            raise InputError(
                f"{what}: write Metric(name: str, higher_is_better: bool, about: str)."
            )
        if metric.maximum != 1 and (metric.higher_is_better or metric.maximum is not None):
            raise InputError(
                f"{what}: {metric.name} must be a fraction, from 0 to 1. An error rate that can "
                "pass 1 has maximum=None. For another scale, write a @metric."
            )


def as_declared(scorer: Scorer, measured: Measured) -> Measured:
    """Return the measures as plain floats, one for each metric. Raises ValueError."""
    metrics = {metric.score: metric for metric in scorer.METRICS}
    if strange := sorted(measured.scores.keys() - metrics.keys()):
        raise ValueError(f"METRICS has no such score: {unknown('metric', strange[0], metrics)}")
    if strange := sorted(set(measured.flags) - {*scorer.FLAGS, *FLAGS}):
        raise ValueError(f"FLAGS has no such flag: {unknown('flag', strange[0], scorer.FLAGS)}")
    if absent := [name for name in metrics if name not in measured.scores]:
        raise ValueError(f"it gave no {absent[0]}. Give a bad answer a bad score")
    scores = {name: as_score(measured.scores[name]) for name in metrics}
    if scores[headline := scorer.METRICS[0].score] is None:
        raise ValueError(f"{headline} is the headline, so it can't be None")
    counts = {}
    for metric in scorer.METRICS:
        if (score := scores[metric.score]) is None:
            continue
        if not 0 <= score <= (metric.maximum or score):
            raise ValueError(f"{metric.score} is {score:g}, but must be a fraction, from 0 to 1")
        if metric.pooled:
            if metric.score not in measured.counts:
                raise ValueError(f"{metric.name} is pooled, so it needs counts: (part, whole)")
            part, whole = (as_score(count) or 0.0 for count in measured.counts[metric.score])
            counts[metric.score] = part, whole
    return Measured(scores, counts, measured.flags, str(measured.hint))
