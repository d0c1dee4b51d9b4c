"""Linear layers for x86 CPUs, with their weights laid out once for oneDNN.

PyTorch's default product lays the weights out anew in every call with more than one token, which
makes a pass over a few guessed tokens cost twice a pass over one. `torch.compile` uses these same
two operators when it freezes a model, but compiling takes minutes.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

_USUAL_TOKENS = 16


def pack_linear_layers(model: Any) -> None:
    """Repack a float32 model on such a CPU in place, and leave any other as it is."""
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
