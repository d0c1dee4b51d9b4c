"""Keeps a model away from kernels that are slow on pages of ever new sizes, or that fail on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_WINDOWS = "ocrbench_windows"
_USUAL_TOKENS = 16


@contextmanager
def quick_kernels(model: Any) -> Iterator[None]:
    cuda = torch.backends.cuda
    with ExitStack() as undo:
        # cuDNN's attention builds a plan for each new shape, and nearly every pass has one.
        undo.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        for layer in model.modules():
            if type(layer) is torch.nn.Conv3d:
                layer._conv_forward = partial(_embed_patches, layer)
                undo.callback(delattr, layer, "_conv_forward")
        yield


def spare_odd_layers(model: Any) -> None:
    """On a CPU with AVX-512 BF16, bitsandbytes repacks 4-bit layers, and raises on some widths."""
    for layer in model.modules():
        if getattr(layer, "support_avx512bf16_for_cpu", False):
            block = layer.weight.quant_state.blocksize
            fits = layer.out_features % 32 == 0 and layer.in_features % block == 0
            layer.support_avx512bf16_for_cpu = fits


def _embed_patches(
    layer: Any, patches: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """A convolution whose kernel is as large as its input is a matrix product."""
    if patches.shape[1:] != weight.shape[1:] or layer.padding not in ((0, 0, 0), "valid"):
        return torch.nn.Conv3d._conv_forward(layer, patches, weight, bias)
    embedded = torch.nn.functional.linear(patches.flatten(1), weight.flatten(1), bias)
    return embedded[:, :, None, None, None]


def pack_linear_layers(model: Any) -> None:
    """Lay a float32 model's weights out once for oneDNN, if it is on an x86 CPU.

    PyTorch's default product does so anew in every call with more than one token, which makes a
    pass over a few guessed tokens cost twice a pass over one. `torch.compile` uses these same two
    operators when it freezes a model, but compiling takes minutes.
    """
    operators = torch.ops.mkldnn
    if not (
        all(p.device.type == "cpu" and p.dtype == torch.float32 for p in model.parameters())
        # DoRA computes with the weights themselves.
        and not any(getattr(c, "use_dora", 0) for c in getattr(model, "peft_config", {}).values())
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(operators, "_reorder_linear_weight")
        and hasattr(operators, "_linear_pointwise")
    ):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and not layer.weight.is_mkldnn:
            packed = operators._reorder_linear_weight(layer.weight.detach(), _USUAL_TOKENS)
            del layer.weight
            layer.weight = packed
            layer.forward = partial(_multiply, packed, layer.bias)


def _multiply(weight: torch.Tensor, bias: torch.Tensor | None, x: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@contextmanager
def quick_vision(model: Any) -> Iterator[None]:
    """Speed up the vision towers of Qwen2.5-VL, and of Idefics3 on the CPU."""
    with ExitStack() as undo:
        if model.config.model_type == "qwen2_5_vl":
            tower = model.base_model.visual
            undo.enter_context(attending_by(tower.config, _WINDOWS))
            for block in tower.blocks:
                hook = block.attn.register_forward_pre_hook(_as_one_window, with_kwargs=True)
                undo.enter_context(hook)
        if model.config.model_type == "idefics3" and model.device.type == "cpu":
            encoder = model.base_model.vision_model.encoder
            if "forward" not in vars(encoder):  # accelerate puts its hooks there
                encoder.forward = partial(_encode, encoder.forward)
                undo.callback(delattr, encoder, "forward")
        yield


def _encode(forward: Any, inputs_embeds: torch.Tensor, attention_mask: torch.Tensor | None) -> Any:
    """Encode one tile at a time, laid out patch by patch: the same sums, sooner and in less memory.

    transformers gives all tiles at once, laid out by channel, so that every layer copies them.
    """
    tiles = inputs_embeds.contiguous().split(1)
    masks = [None] * len(tiles) if attention_mask is None else attention_mask.split(1)
    outputs = [
        forward(inputs_embeds=tile, attention_mask=mask)
        for tile, mask in zip(tiles, masks, strict=True)
    ]
    states = torch.cat([output.last_hidden_state for output in outputs])
    return type(outputs[0])(last_hidden_state=states)


@contextmanager
def attending_by(config: Any, name: str) -> Iterator[None]:
    """Have the modules that hold this config call the attention function of that name."""
    own, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = own


def _as_one_window(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Spare a call for each window, some 9,000 for a large page. `attend` gets the real ones."""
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


AttentionInterface.register(_WINDOWS, attend)
