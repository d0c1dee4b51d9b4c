"""The `hf:` back end: any image-text-to-text model of transformers, from the hub or a folder.

This module, `settings` and `weights` run in pytest's own process, and import no torch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from pytest_ocrbench.errors import ModelError, missing_extra
from pytest_ocrbench.models.base import Identity, Model, Request, Spec
from pytest_ocrbench.models.hf import checkpoint as weights
from pytest_ocrbench.models.hf.settings import OPTIONS, Settings
from pytest_ocrbench.records import Prediction, Size

_LIBRARIES = ("torch", "torchvision", "transformers", "accelerate")
_MISMATCH = (
    "Drafted decoding did not agree with this model's own forward pass ({why}), so its slower "
    "generate gave the answers. Try a newer pytest-ocrbench or an older transformers."
)


class Transformers(Model):
    OPTIONS: ClassVar[Mapping[str, str]] = OPTIONS

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        settings = Settings.read(spec.options)
        if not all(map(find_spec, _LIBRARIES)):
            raise missing_extra(f"The model {spec.target}", "transformers")
        name, pinned = weights.identify(spec, cache)
        return Identity(name, settings.decoding, pinned)

    def __init__(
        self, spec: Spec, loaded: tuple[Any, Any] | None = None, may_draft: bool = True
    ) -> None:
        """`loaded` is a model and its processor that the caller has, ready to decode greedily."""
        super().__init__(spec)
        try:
            from pytest_ocrbench.models.hf.decoder import is_proven
            from pytest_ocrbench.models.hf.kernels import pack_linear_layers
            from pytest_ocrbench.models.hf.loading import load
            from pytest_ocrbench.models.hf.reader import Reader
        except ImportError as error:
            raise ModelError(f"{error}. {missing_extra(spec.target, 'transformers')}") from None

        settings = Settings.read(spec.options)
        if loaded is None:
            borrows = weights.pinned_checkpoint(spec).borrows_tokenizer
            settings = replace(settings, borrows_tokenizer=borrows)
            model, processor, self.replicas = load(spec, settings)
            if is_proven(model.config):
                pack_linear_layers(model)
        else:
            model, processor = loaded
        usual_batch = 16 if model.device.type == "cuda" else 4
        self.batch_size = spec.options.integer("batch_size", usual_batch)
        self._reader = Reader(model, processor, settings, self.batch_size, may_draft)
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
        return self._reader.resized(size)
