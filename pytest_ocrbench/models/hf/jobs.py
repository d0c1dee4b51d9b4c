"""What the two decoders, `loop` and `stock`, take and give: tokens, with no text or images."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Job:
    index: int
    inputs: Mapping[str, Any]
    """The processor's tensors for one prompt."""
    limit: int
    """The most tokens to write."""
    drafts: Sequence[Sequence[int]] | None = None
    """None turns guessing off. With no drafts, the answer is still guessed from itself."""
    image: str | None = None
    """Names the image's pixels. Jobs in a row with the same name share its reading."""

    @cached_property
    def prompt(self) -> list[int]:
        return list(self.inputs["input_ids"][0].tolist())


@dataclass
class Written:
    """An answer's tokens, with the one that ended it."""

    index: int
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False
    """The model ended the answer itself."""
    drafted: int = 0
    accepted: int = 0
    seconds: float = 0.0
    """In the loop: the time to read its prompt, and its share of each pass that it was in."""
    error: str | None = None
