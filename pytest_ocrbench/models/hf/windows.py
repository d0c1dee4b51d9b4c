"""Attention in Qwen2.5-VL's vision tower, with one call for all windows of a size.

transformers makes a call for each window, which is some 9,000 calls for a large page. Here its
attention module is told that the image is one window, and `attend` gets the real ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "ocrbench_windows"


@contextmanager
def batched_windows(model: Any) -> Iterator[None]:
    """Leave any other architecture as it is."""
    with ExitStack() as undo:
        if model.config.model_type == "qwen2_5_vl":
            tower = model.base_model.visual
            undo.enter_context(attending_by(tower.config, NAME))
            for block in tower.blocks:
                hook = block.attn.register_forward_pre_hook(_as_one_window, with_kwargs=True)
                undo.enter_context(hook)
        yield


@contextmanager
def attending_by(config: Any, name: str) -> Iterator[None]:
    """Have the modules that hold this config call the attention function of that name."""
    own, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = own


def _as_one_window(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    edges = tuple(kwargs["cu_seqlens"].tolist())
    return args, {**kwargs, "cu_seqlens": torch.tensor([0, edges[-1]]), "edges": edges}


@lru_cache(maxsize=4)
def _by_size(edges: tuple[int, ...], device: torch.device) -> list[torch.Tensor]:
    """Return, for each size of window, the places of its patches as (window, patch)."""
    starts = defaultdict(list)
    for start, end in pairwise(edges):
        starts[end - start].append(start)
    return [
        torch.tensor(own, device=device)[:, None] + torch.arange(size, device=device)
        for size, own in starts.items()
    ]


def attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    scaling: float,
    edges: tuple[int, ...],
    **_: Any,
) -> tuple[torch.Tensor, None]:
    whole = [part[0].transpose(0, 1) for part in (query, key, value)]  # (patch, head, channel)
    mixed = torch.empty_like(whole[0])
    for places in _by_size(edges, query.device):
        queries, keys, values = (part[places].transpose(1, 2) for part in whole)
        windows = scaled_dot_product_attention(queries, keys, values, scale=scaling)
        mixed[places] = windows.transpose(1, 2)
    return mixed.unsqueeze(0), None


AttentionInterface.register(NAME, attend)
