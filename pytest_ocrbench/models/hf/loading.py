"""Loads a model and its processor, set to decode greedily."""

from __future__ import annotations

from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    AutoProcessor,
    GenerationConfig,
    TrOCRProcessor,
)

from pytest_ocrbench.errors import ModelError, OcrbenchError, listed
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.hf import weights
from pytest_ocrbench.models.hf.loop import PROVEN
from pytest_ocrbench.models.hf.placement import choose_devices
from pytest_ocrbench.models.hf.settings import Settings

_REPLICA = "replica_number"
_TOKEN_IDS = ("bos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")


def load(spec: Spec, settings: Settings) -> tuple[Any, Any, list[dict[str, str]]]:
    """Return the model, its processor, and the options of the further replicas to start."""
    folder = weights.local_folder(spec)
    source = {
        "pretrained_model_name_or_path": str(folder or spec.target),
        "revision": None if folder else spec.options.text("revision") or None,
        "trust_remote_code": settings.trust_remote_code,
    }
    number = spec.options.integer(_REPLICA, 0, minimum=0)
    try:
        processor = _load_processor(source)
        size_images(processor, settings, spec)
        devices = choose_devices(settings.devices, lambda: _weight_bytes(source, settings))
        model = _load_model(source, settings, devices[number])
        if model.config.model_type in PROVEN and not processor.chat_template:
            raise ValueError("it has no chat template. Save the processor beside the weights.")
        if folder:
            weights.check_unchanged(spec, folder)
        model.generation_config = greedy(model, processor.tokenizer)
    except OcrbenchError:
        raise
    except Exception as error:  # each part of a checkpoint fails with an error of its own
        raise ModelError(f"{spec.target} can't be loaded: {_explain(error)}") from None
    if devices[number] == "cpu":
        torch.set_num_threads(max(torch.get_num_threads() // devices.count("cpu"), 1))
    others = range(1, len(devices)) if number == 0 else ()
    return model, processor, [{"device": ",".join(devices), _REPLICA: str(n)} for n in others]


def _load_processor(source: dict[str, Any]) -> Any:
    processor = AutoProcessor.from_pretrained(**source)
    if not hasattr(processor, "image_processor"):
        # TrOCR's checkpoints don't name their processor, so only the tokenizer was found.
        if AutoConfig.from_pretrained(**source).model_type == "vision-encoder-decoder":
            return TrOCRProcessor.from_pretrained(**source)
        raise ValueError("it has no image processor. Save the processor beside the weights.")
    return processor


def _load_model(source: dict[str, Any], settings: Settings, device: str) -> Any:
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    model, report = AutoModelForImageTextToText.from_pretrained(
        **source, dtype=_dtype(settings, device), device_map=device, output_loading_info=True
    )
    # transformers fills these at random. An encoder's pooler is never used in generating.
    if missing := sorted(key for key in report["missing_keys"] if ".pooler." not in key):
        raise ValueError(f"it has no weights for {listed(missing, 3)}. Save the whole model.")
    for parameter in model.parameters():
        if parameter.device.type == "cpu":
            # It may be mapped from the file, and would change if a trainer wrote over that.
            parameter.data = parameter.data.clone()
    return model


def _dtype(settings: Settings, device: str) -> Any:
    usual = "float32" if device == "cpu" else "bfloat16"
    return getattr(torch, usual if settings.dtype == "auto" else settings.dtype)


def _weight_bytes(source: dict[str, Any], settings: Settings) -> int:
    config = AutoConfig.from_pretrained(**source)
    with torch.device("meta"):
        shape = AutoModelForImageTextToText.from_config(
            config, trust_remote_code=settings.trust_remote_code
        )
    return int(shape.num_parameters() * _dtype(settings, "cuda").itemsize)


def greedy(model: Any, tokenizer: Any) -> Any:
    """Keep the checkpoint's token ids, and none of its sampling, penalties or beams."""
    shipped = model.generation_config
    ids = {name: getattr(shipped, name, None) for name in _TOKEN_IDS}
    ends = (
        shipped.eos_token_id if isinstance(shipped.eos_token_id, list) else [shipped.eos_token_id]
    )
    # A checkpoint saved without its generation_config.json has only the tokenizer's end token.
    stops = sorted({*ends, tokenizer.eos_token_id} - {None})
    if ids["pad_token_id"] is None and stops:
        ids["pad_token_id"] = stops[0]
    return GenerationConfig(do_sample=False, use_cache=True, eos_token_id=stops or None, **ids)


def counts_pixels(processor: Any) -> bool:
    """Tell whether the processor is Qwen's, whose "edges" are areas."""
    return type(processor.image_processor).__name__.startswith("Qwen2VL")


def size_images(processor: Any, settings: Settings, spec: Spec) -> None:
    size = getattr(processor.image_processor, "size", None) or {}
    if counts_pixels(processor):
        keys = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
    else:
        keys = {"longest_edge": "longest_edge"} if size.get("longest_edge") else {}
    for option, value in settings.image.items():
        if option not in keys:
            takes = " and ".join(keys) or "no size option"
            raise spec.options.refuse(option, f"this model's image processor takes {takes}.")
        size[keys[option]] = value


def _explain(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it has code of its own. To run it, add --ocr-model-option=trust_remote_code=on."
    first_line = str(error).strip().partition("\n")[0][:500]
    return first_line if type(error) is ValueError else f"{type(error).__name__}: {first_line}"
