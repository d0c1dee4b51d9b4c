"""The `hf:` back end: any image-text-to-text model of transformers, from the hub or a folder.

This module, `settings`, `checkpoint` and `sources` run in pytest's process, and import no torch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pytest_ocrbench import extras
from pytest_ocrbench.models.base import Identity, Model, Request, Spec
from pytest_ocrbench.models.hf import checkpoint
from pytest_ocrbench.models.hf.settings import OPTIONS, Settings
from pytest_ocrbench.records import Prediction, Size

_MISMATCH = (
    "Drafted decoding did not agree with this model's own forward pass ({why}), so its slower "
    "generate gave the answers. Try a newer pytest-ocrbench or an older transformers."
)


class Transformers(Model):
    OPTIONS: ClassVar[Mapping[str, str]] = OPTIONS

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        settings = Settings(spec.options)
        extras.require("transformers", f"the model {spec.target}")
        name, pinned = checkpoint.identify(spec, cache)
        return Identity(name, settings.decoding, pinned)

    def __init__(
        self, spec: Spec, loaded: tuple[Any, Any] | None = None, may_use_loop: bool = True
    ) -> None:
        """`loaded` is the caller's own model, set to decode greedily, and its `Processing`."""
        from pytest_ocrbench.models.hf.loading import load
        from pytest_ocrbench.models.hf.reader import Reader

        super().__init__(spec)
        draft = Settings(spec.options).draft
        model, processing, self.replicas = (*loaded, ()) if loaded else load(spec)
        usual_batch = 16 if model.device.type == "cuda" else 4
        self.batch_size = spec.options.integer("batch_size", usual_batch)
        self._reader = Reader(model, processing, self.batch_size, draft, may_use_loop)
        self.wants_drafts = self._reader.drafting
        self.refills = self._reader.loop is not None
        if self._reader.mismatch:
            self.notes = [_MISMATCH.format(why=self._reader.mismatch.rstrip("."))]

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        return self._reader.answer(requests)

    def answer_queue(self, take: Callable[[], Request | None]) -> Iterator[tuple[int, Prediction]]:
        return self._reader.answer_queue(take)

    def filled(self) -> tuple[int, int]:
        loop = self._reader.loop
        return (loop.rows_fed, loop.places_offered) if loop else (0, 0)

    def resized(self, size: Size) -> Size | None:
        return self._reader.processing.sizing.resized(size)
