"""A transformers model and its processor that the caller has loaded, and may be training."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.modeling_utils import unwrap_model

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import digest
from pytest_ocrbench.models.base import Identity, Model, Spec
from pytest_ocrbench.models.hf import Transformers
from pytest_ocrbench.models.hf.checkpoint import needed_options
from pytest_ocrbench.models.hf.decoder import PROVEN
from pytest_ocrbench.models.hf.loading import greedy, size_images
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.models.live import LiveModel, in_eval_mode, weights_mark

_OF_LOADING = ("device", "dtype", "trust_remote_code", "base", "processor")


class LivePair(LiveModel):
    backend = "hf"

    def __init__(self, model: Any, processor: Any) -> None:
        # Without the wrappers of DDP and torch.compile. PEFT's stays, as it holds the adapter.
        self._model, self._processor = unwrap_model(model), processor
        inner = (one for one in self._model.modules() if isinstance(one, PreTrainedModel))
        self._core: Any = next(inner, None)
        has_both_parts = all(hasattr(processor, part) for part in ("tokenizer", "image_processor"))
        if not (self._core and hasattr(self._model, "generate") and has_both_parts):
            raise InputError(
                f"evaluate can't run ({type(model).__name__}, {type(processor).__name__}). Give a "
                "transformers model that can generate, and its processor from AutoProcessor."
            )
        if self._core.config.model_type in PROVEN and not processor.chat_template:
            raise InputError("The processor has no chat template. Load it from the checkpoint.")
        self.name = PurePath(self._core.name_or_path).name or type(self._core).__name__

    def identify(self, spec: Spec) -> Identity:
        for key in _OF_LOADING:
            if key in spec.options:
                raise spec.options.refuse(key, "the model is already loaded. Leave the option out.")
        decoding = Settings.read(spec.options).decoding
        pinned = needed_options(self._core.config.model_type)
        if not (revision := spec.options.text("revision")):
            return Identity(None, decoding, pinned)
        weights, processor = f"{self.name}@{revision}+{weights_mark(self._model)}", self._processor
        asking = digest(
            repr(processor.image_processor), processor.chat_template, len(processor.tokenizer)
        )
        return Identity(weights, decoding, pinned, code=asking)

    @contextmanager
    def borrowed(self, spec: Spec) -> Iterator[Model]:
        core, processor = self._core, copy.deepcopy(self._processor)
        asked = Settings.read(spec.options)
        size_images(processor, asked, spec)
        with ExitStack() as undo:
            undo.callback(torch.cuda.empty_cache)
            undo.enter_context(in_eval_mode(self._model))
            settings = greedy(self._model, processor.tokenizer, asked.stop)
            for holder in {core, self._model}:  # PEFT's wrapper may have settings of its own.
                if "generation_config" in vars(holder):
                    undo.callback(setattr, holder, "generation_config", holder.generation_config)
                    holder.generation_config = settings
            if hasattr(core.base_model, "rope_deltas"):  # Qwen keeps its last positions here.
                undo.callback(setattr, core.base_model, "rope_deltas", core.base_model.rope_deltas)
            attention = core.config.get_text_config()
            undo.callback(
                setattr, attention, "_attn_implementation", attention._attn_implementation
            )
            yield Transformers(spec, (self._model, processor), may_draft=self._is_plain())

    def _is_plain(self) -> bool:
        """Our loop calls the model's parts, so it would bypass what anyone added to the whole."""
        core = self._core
        is_stock = self._model is core and type(core).__module__.startswith("transformers.")
        is_hooked = "forward" in vars(core) or core._forward_hooks or core._forward_pre_hooks
        return is_stock and not is_hooked
