"""What a scorer is: its metrics, a way to prepare an answer and its gold, and to measure them."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pytest_ocrbench.records import Metric, Span

BOX_FLAGS = {
    "invalid_json": "The answer is not the JSON that the task asks for.",
    "box_scale": "The boxes would fit after one rescaling: check the coordinates setting.",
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


class Scorer(ABC):
    """The constructor's keyword arguments are the context that `score` and `Sample` give."""

    METRICS: ClassVar[Sequence[Metric]] = ()
    """All that `measure` can give, the headline first."""
    FLAGS: ClassVar[Mapping[str, str]] = {}
    """The flags that `measure` can give, each with a sentence that explains it."""
    USES_BOXES: ClassVar[bool] = False
    """The constructor also takes `size` and `frame`, as in `Prediction`; either may be None."""

    @abstractmethod
    def prepare(self, prediction: str, gold: Any) -> Compared: ...

    @abstractmethod
    def measure(self, compared: Compared) -> Measured: ...

    @classmethod
    def draft(cls, gold: Any) -> str:
        """Write the gold as a right answer would be written, for drafted decoding."""
        return gold if isinstance(gold, str) else json.dumps(gold, ensure_ascii=False)
