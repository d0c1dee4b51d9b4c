"""Idefics3's vision encoder on the CPU, where it takes most of a drafted page's time.

transformers hands it all tiles at once, laid out channel by channel, so that every layer copies
them. One tile at a time, laid out patch by patch, gives the same sums sooner and in less memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch


@contextmanager
def tile_by_tile(model: Any) -> Iterator[None]:
    """Leave any other architecture, or device, as it is."""
    with ExitStack() as undo:
        if model.config.model_type == "idefics3" and model.device.type == "cpu":
            encoder = model.base_model.vision_model.encoder
            if "forward" not in vars(encoder):  # accelerate puts its hooks there
                encoder.forward = partial(_encode, encoder.forward)
                undo.callback(delattr, encoder, "forward")
        yield


def _encode(forward: Any, inputs_embeds: torch.Tensor, attention_mask: torch.Tensor | None) -> Any:
    tiles = inputs_embeds.contiguous().split(1)
    masks = [None] * len(tiles) if attention_mask is None else attention_mask.split(1)
    outputs = [
        forward(inputs_embeds=tile, attention_mask=mask)
        for tile, mask in zip(tiles, masks, strict=True)
    ]
    states = torch.cat([output.last_hidden_state for output in outputs])
    return type(outputs[0])(last_hidden_state=states)
