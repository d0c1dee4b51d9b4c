"""What a protocol is: a way to prepare an answer and its gold, and to measure the two."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from pytest_ocrbench.records import Span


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


@dataclass(frozen=True)
class Measured:
    scores: dict[str, float | None]
    counts: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Numerator and denominator of each score that can be pooled."""
    flags: Sequence[str] = ()
    """Those that only the protocol can see, such as invalid_json."""
    hint: str = ""


C = TypeVar("C", bound=Compared)


class Scorer(ABC, Generic[C]):
    """The constructor's keyword arguments are the context that `score` and `Sample` give."""

    USES_BOXES: ClassVar[bool] = False
    """The constructor also takes `size` and `frame`, as in `Prediction`; either may be None."""

    @abstractmethod
    def prepare(self, prediction: str, gold: Any) -> C: ...

    @abstractmethod
    def measure(self, compared: C) -> Measured: ...
