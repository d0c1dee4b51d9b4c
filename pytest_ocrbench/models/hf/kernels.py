"""Keeps a model away from kernels that are slow on pages of ever new sizes, or that fail on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch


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
