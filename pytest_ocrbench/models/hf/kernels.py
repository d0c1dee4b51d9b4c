"""Keeps any model away from two of torch's kernels that are slow on pages of ever new sizes."""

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


def _embed_patches(
    layer: Any, patches: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """A convolution whose kernel is as large as its input is a matrix product."""
    if patches.shape[1:] != weight.shape[1:] or layer.padding not in ((0, 0, 0), "valid"):
        return torch.nn.Conv3d._conv_forward(layer, patches, weight, bias)
    embedded = torch.nn.functional.linear(patches.flatten(1), weight.flatten(1), bias)
    return embedded[:, :, None, None, None]
