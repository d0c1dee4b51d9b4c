"""Spares the processor from preparing one image again for each question about it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class LastImage:
    def __init__(self, processor: Any) -> None:
        self.processor = with_own_image_processor(processor)
        """Use this one in place of the original, from one thread at a time."""
        self._preprocess = self.processor.image_processor.preprocess
        self.processor.image_processor.preprocess = self._recall
        self._showing: str | None = None
        self._kept: dict[str, Any] = {}

    @contextmanager
    def showing(self, name: str) -> Iterator[None]:
        """Within this, the processor's only image is the one of that name."""
        self._showing = name
        try:
            yield
        finally:
            self._showing = None

    def _recall(self, *images: Any, **options: Any) -> Any:
        if self._showing is None:
            return self._preprocess(*images, **options)
        if self._showing not in self._kept:
            self._kept = {self._showing: self._preprocess(*images, **options)}
        return copy.copy(self._kept[self._showing])  # Processors take keys out of it.


def with_own_image_processor(processor: Any) -> Any:
    own = copy.copy(processor)
    own.image_processor = copy.copy(processor.image_processor)
    return own
