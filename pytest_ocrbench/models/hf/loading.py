"""Loads a model and its processor, set to decode greedily.

Which device each replica of a model runs on.

Puts a PEFT adapter's layers into its base model, which stays the plain transformers class.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForImageTextToText, GenerationConfig

from pytest_ocrbench.errors import InputError, ModelError, OcrbenchError, listed, missing_extra
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.hf import checkpoint as weights
from pytest_ocrbench.models.hf import processor as image_size
from pytest_ocrbench.models.hf.checkpoint import Checkpoint
from pytest_ocrbench.models.hf.decoder import PROVEN
from pytest_ocrbench.models.hf.kernels import spare_odd_layers
from pytest_ocrbench.models.hf.processor import NEXT_STEP, arguments, load_processor
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.models.hf.sources import ADAPTER_CONFIG, Source, weight_files

SHARDED = "auto"
"""The `device_map` that spreads one model over all GPUs."""

_WORKING_BYTES = 3 << 30  # beside the weights: one page's activations, keys and values


def choose_devices(asked: Sequence[str], weight_bytes: Callable[[], int]) -> list[str]:
    """Return a device for each replica: every GPU that has room, else one sharded replica."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cpu", *(f"cuda:{number}" for number in range(gpus))]
    if torch.backends.mps.is_available():
        present.append("mps")
    if gpus and list(asked) in ([], ["cuda"]):
        needed = weight_bytes() + _WORKING_BYTES
        roomy = [f"cuda:{n}" for n in range(gpus) if torch.cuda.mem_get_info(n)[0] >= needed]
        return roomy or [SHARDED]
    for device in asked:
        if device not in present:
            raise ModelError(
                f"--ocr-model-option device={device}: torch {torch.__version__} sees only "
                f"{', '.join(present)} here. Name one of those, or leave the option out."
            )
    return list(asked) or [present[-1]]


_NAME = "default"
_WRAPPERS = ("base_layer", "token_adapter")
_WRONG_BASE = "Check that the base is the model that it was trained on."


def apply_adapter(model: Any, adapter: Source) -> None:
    """Raise ValueError unless every weight of the adapter has found its place, and no other."""
    try:
        import peft
    except ImportError:
        raise missing_extra(f"The adapter {adapter}", "transformers") from None

    where = {"revision": adapter.commit} if adapter.commit else {}
    if adapter.folder and not any(adapter.folder.glob("adapter_model.*")):
        raise ValueError("it has no adapter_model.safetensors. Save the adapter again.")
    if any(weight.is_meta for weight in model.parameters()):
        raise ValueError(
            "its base doesn't fit in the GPUs' memory, and an adapter can't be put into layers "
            "that are offloaded. Name a quantised base, or set device=cpu."
        )
    config = peft.PeftConfig.from_pretrained(adapter.place, **where)
    config.inference_mode = True
    saved = peft.load_peft_weights(adapter.place, device="cpu", **where)
    is_pefts = all(key.startswith("base_model.") for key in saved)  # It renames no other keys.
    _fit_vocabulary(model, saved)
    try:
        wrapper = peft.PeftModel(model, config, _NAME)
        with warnings.catch_warnings(action="ignore"):  # We refuse what it only warns of.
            report = wrapper.load_adapter(
                adapter.place,
                _NAME,
                torch_device="cpu",
                key_mapping=_older_names(model) if is_pefts else None,
                **where,
            )
    except (ValueError, KeyError, RuntimeError) as error:
        if "out of memory" in str(error):
            raise
        why = " ".join(str(error).split())[:300]
        raise ValueError(f"the adapter doesn't fit its base ({why}). {_WRONG_BASE}") from None
    # An adapter's layers do nothing until its weights are in them: the base would answer.
    if strays := [key for key in report.unexpected_keys if not _is_a_copy(key, saved)]:
        raise ValueError(f"its base has no place for {listed(strays, 2)}. {_WRONG_BASE}")
    if missing := report.missing_keys:
        raise ValueError(f"the adapter has no weights for {listed(missing, 2)}. {_WRONG_BASE}")
    embeddings = model.get_input_embeddings()
    if not hasattr(embeddings, "num_embeddings"):  # peft's layer around them doesn't pass it on.
        embeddings.num_embeddings = embeddings.weight.shape[0]
    model.eval()


def _older_names(model: Any) -> dict[str, str]:
    """Return how transformers has renamed the model's parts, as patterns and their replacements."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    return {
        rule.source_patterns[0]: rule.target_patterns[0]
        for rule in get_model_conversion_mapping(model, add_legacy=False)
        if type(rule) is WeightRenaming and not getattr(rule, "scope_prefix", None)
    }


def _is_a_copy(key: str, saved: Mapping[str, Any]) -> bool:
    """peft may save a wholly trained embedding twice, and reads only one of the two."""
    return ".modules_to_save." in key and key.replace(".modules_to_save.", ".") in saved


def _fit_vocabulary(model: Any, saved: Mapping[str, Any]) -> None:
    """Training may have added tokens, and peft then saves the embeddings with the adapter."""
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    names = {path.rpartition(".")[2] for path, layer in model.named_modules() if layer in ends}
    rows = {}
    for key, weight in saved.items():
        *path, kind = (part for part in key.split(".") if part not in _WRAPPERS)
        if kind == "weight" and path and path[-1] in names:
            rows[path[-1]] = weight.shape[0]
    wanted, present = max(rows.values(), default=0), ends[0].weight.shape[0]
    if wanted in (0, present):
        return
    is_tied = ends[0].weight is ends[1].weight
    if wanted > present and not is_tied and (unsaved := names - rows.keys()):
        raise ValueError(
            f"the adapter adds tokens but has no {listed(unsaved)} for them, which would be "
            "random. Save it with save_embedding_layers=True."
        )
    model.resize_token_embeddings(wanted, mean_resizing=False)


_REPLICA = "replica_number"
_TOKEN_IDS = ("bos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")
_STAY_PACKED = ("bitsandbytes", "gptq", "awq")
"""Ways to quantise whose weights are as small in memory as on disk. Others may be unpacked."""
_TURN_ENDS = {"got_ocr2": ["<|im_end|>"]}
"""Tokens with which an architecture ends its answer, although its checkpoints don't say so."""


def load(spec: Spec, settings: Settings) -> tuple[Any, Any, list[dict[str, str]]]:
    """Return the model, its processor, and the options of the further replicas to start."""
    checkpoint = weights.pinned_checkpoint(spec)
    number = spec.options.integer(_REPLICA, 0, minimum=0)
    try:
        with _without_adapter(checkpoint.model) as whole:
            source = arguments(whole, settings.trust_remote_code)
            processor = load_processor(checkpoint, _config(source), settings.trust_remote_code)
            size_images(processor, settings, spec)
            devices = choose_devices(settings.devices, lambda: _weight_bytes(source, settings))
            model = _load_model(source, settings, devices[number])
        if checkpoint.adapter:
            _adapt(model, checkpoint, processor.tokenizer)
        if model.config.model_type in PROVEN and not processor.chat_template:
            raise ValueError(f"it has no chat template. {NEXT_STEP}")
        weights.check_unchanged(spec, spec.target)
        model.generation_config = greedy(model, processor.tokenizer, settings.stop)
    except OcrbenchError:
        raise
    except Exception as error:  # each part of a checkpoint fails with an error of its own
        raise ModelError(f"{spec.target} can't be loaded: {_explain(error)}") from None
    if devices[number] == "cpu":
        torch.set_num_threads(max(torch.get_num_threads() // devices.count("cpu"), 1))
    others = range(1, len(devices)) if number == 0 else ()
    return model, processor, [{"device": ",".join(devices), _REPLICA: str(n)} for n in others]


@contextmanager
def _without_adapter(source: Source) -> Iterator[Source]:
    """Hide an adapter that lies beside the weights, which transformers would apply unchecked."""
    if not (source.folder and source.has(ADAPTER_CONFIG)):
        yield source
        return
    with TemporaryDirectory(prefix="ocrbench-base-") as links:
        for path in source.folder.iterdir():
            if path.name != ADAPTER_CONFIG:
                Path(links, path.name).symlink_to(path.absolute())
        yield Source(links)


def _config(source: dict[str, Any]) -> Any:
    config = AutoConfig.from_pretrained(**source)
    # LightOnOCR's checkpoints give the type mistral3, whose class has other names for the weights.
    is_lighton = any(name.lower().startswith("lightonocr") for name in config.architectures or ())
    if is_lighton and config.model_type == "mistral3":
        values = {key: value for key, value in config.to_dict().items() if key != "model_type"}
        values["image_token_id"] = config.image_token_id
        return transformers.LightOnOcrConfig.from_dict(values)
    return config


def _load_model(source: dict[str, Any], settings: Settings, device: str) -> Any:
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    config = _config(source)
    as_saved = settings.dtype == "auto" and _quantisation(config)
    model, report = AutoModelForImageTextToText.from_pretrained(
        **source,
        config=config,
        dtype="auto" if as_saved else _dtype(settings, device),
        device_map=device,
        output_loading_info=True,
    )
    if getattr(model, "peft_config", None):
        raise ValueError("it holds an adapter that the hub did not show at first. Run again.")
    # transformers fills these at random. An encoder's pooler is never used in generating.
    if missing := sorted(key for key in report["missing_keys"] if ".pooler." not in key):
        raise ValueError(f"it has no weights for {listed(missing, 3)}. Save the whole model.")
    # Given another dtype, transformers leaves some of these layers as they were saved.
    is_mixed = not as_saved and _quantisation(config) == "bitsandbytes"
    for parameter in model.parameters():
        if is_mixed and type(parameter) is torch.nn.Parameter and parameter.is_floating_point():
            parameter.data = parameter.data.to(_dtype(settings, device))
        if parameter.device.type == "cpu":
            # It may be mapped from the file, and would change if a trainer wrote over that.
            parameter.data = parameter.data.clone()
    if device == "cpu":
        spare_odd_layers(model)
    return model


def _adapt(model: Any, checkpoint: Checkpoint, tokenizer: Any) -> None:
    assert checkpoint.adapter is not None
    known = model.get_input_embeddings().num_embeddings
    apply_adapter(model, checkpoint.adapter)
    has_new_tokens = model.get_input_embeddings().num_embeddings > known >= len(tokenizer)
    if has_new_tokens and checkpoint.is_guessed and checkpoint.borrows_tokenizer:
        raise ValueError(
            f"it adds tokens that the tokenizer of {checkpoint.borrowed} can't spell. {NEXT_STEP}"
        )


def _quantisation(config: Any) -> str | None:
    for part in (config, config.get_text_config()):
        if found := getattr(part, "quantization_config", None):
            return str(found.get("quant_method", "bitsandbytes"))
    return None


def _dtype(settings: Settings, device: str) -> Any:
    usual = "float32" if device == "cpu" else "bfloat16"
    return getattr(torch, usual if settings.dtype == "auto" else settings.dtype)


def _weight_bytes(source: dict[str, Any], settings: Settings) -> int:
    config = _config(source)
    if _quantisation(config) in _STAY_PACKED:
        place, commit = source["pretrained_model_name_or_path"], source.get("revision")
        if commit:
            place = snapshot_download(place, revision=commit, allow_patterns="model*.safetensors")
        if files := weight_files(Path(place)):
            return sum(file.stat().st_size for file in files)
    with torch.device("meta"):
        shape = AutoModelForImageTextToText.from_config(
            config, trust_remote_code=settings.trust_remote_code
        )
    return int(shape.num_parameters() * _dtype(settings, "cuda").itemsize)


def greedy(model: Any, tokenizer: Any, stop: Sequence[str] = ()) -> Any:
    """Keep the checkpoint's token ids, and none of its sampling, penalties or beams."""
    shipped = model.generation_config
    ids = {name: getattr(shipped, name, None) for name in _TOKEN_IDS}
    ends = (
        shipped.eos_token_id if isinstance(shipped.eos_token_id, list) else [shipped.eos_token_id]
    )
    more = [*stop, *_TURN_ENDS.get(model.config.model_type, ())]
    if strange := [token for token in more if token not in tokenizer.get_vocab()]:
        raise InputError(
            f"The tokenizer has no token {strange[0]} to stop at. Check the options stop and "
            "processor."
        )
    # A checkpoint saved without its generation_config.json has only the tokenizer's end token.
    stops = sorted({*ends, tokenizer.eos_token_id, *tokenizer.convert_tokens_to_ids(more)} - {None})
    if ids["pad_token_id"] is None and stops:
        ids["pad_token_id"] = stops[0]
    return GenerationConfig(do_sample=False, use_cache=True, eos_token_id=stops or None, **ids)


def size_images(processor: Any, settings: Settings, spec: Spec) -> None:
    image_size.set_bounds(processor.image_processor, dict(settings.chat.image), spec.options)


def _explain(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it has code of its own. To run it, add --ocr-model-option=trust_remote_code=on."
    first_line = str(error).strip().partition("\n")[0][:500]
    return first_line if type(error) is ValueError else f"{type(error).__name__}: {first_line}"
