"""The loop's two kinds of forward pass: over one prompt, and over some more tokens of each row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from transformers import BatchFeature

from pytest_ocrbench.models.hf import attention
from pytest_ocrbench.models.hf.memory import Keys, Memory
from pytest_ocrbench.models.hf.tiles import tile_by_tile
from pytest_ocrbench.models.hf.windows import attending_by, batched_windows

# Tokens of padding that cost what a further call of attention does. For CUDA it is an estimate,
# from the time to launch the call's kernels against a 7B model's arithmetic at 4,000 keys.
PADDING_A_CALL = {"cpu": 0, "mps": 256, "cuda": 256}


@dataclass(frozen=True)
class Feed:
    """What one row brings to a pass."""

    keys: Keys
    offset: int
    """Position less length. Qwen gives an image fewer positions than it has tokens."""
    tokens: Sequence[int]
    choices: int
    """After how many of the last tokens the model's choice is wanted."""


class Passes:
    def __init__(self, model: Any) -> None:
        self._model, self._memory = model, Memory()
        self._decoder, self._head = model.get_decoder(), model.get_output_embeddings()

    @contextmanager
    def rewired(self) -> Iterator[None]:
        """The passes work only within this, and the model's own `generate` only outside it."""
        with (
            attending_by(self._decoder.config, attention.NAME),
            batched_windows(self._model),
            tile_by_tile(self._model),
        ):
            try:
                yield
            finally:
                self._memory = Memory()

    def prefill(self, inputs: Mapping[str, Any]) -> tuple[Keys, int, torch.Tensor]:
        """Read one prompt alone. Return its keys, its offset, and the next token's logits."""
        keys, positions = Keys(inputs["input_ids"].shape[1]), []

        def overhear(_: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
            positions.append(kwargs["position_ids"])

        with self._decoder.register_forward_pre_hook(overhear, with_kwargs=True):
            step = attention.Prefill(keys)
            output = self._model(
                **self.placed(inputs), use_cache=False, logits_to_keep=1, step=step
            )
        [given] = positions  # None leaves the decoder to count from 0.
        offset = 0 if given is None else int(given.flatten()[-1]) + 1 - keys.length
        return keys, offset, output.logits[0]

    def advance(self, feeds: Sequence[Feed]) -> torch.Tensor:
        """Return the logits that the feeds want, end to end. No row's length changes."""
        for feed in feeds:
            feed.keys.make_room(len(feed.tokens))
        shelved = sorted(feeds, key=lambda feed: feed.keys.capacity)
        widths = {feed.keys: len(feed.tokens) for feed in shelved}
        ends = dict(zip(widths, accumulate(widths.values()), strict=True))
        tokens: list[int] = []
        positions: list[int] = []
        for feed in shelved:
            tokens += feed.tokens
            first = feed.keys.length + feed.offset
            positions += range(first, first + len(feed.tokens))

        device = self._model.device
        shelves = self._memory.shelve(list(widths))
        hidden = self._decoder(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            use_cache=False,
            step=attention.Advance(shelves, widths, PADDING_A_CALL.get(device.type, 0)),
        ).last_hidden_state
        wanted = [at for f in feeds for at in range(ends[f.keys] - f.choices, ends[f.keys])]
        return self._head(hidden[:, wanted])[0]

    def release(self, keys: Keys) -> None:
        self._memory.release(keys)

    def placed(self, inputs: Mapping[str, Any]) -> Any:
        return BatchFeature(dict(inputs)).to(self._model.device, self._model.dtype)
