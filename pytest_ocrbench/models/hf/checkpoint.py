"""Names weights without loading them: by hub commits, and by the content of folders.

Finds the parts that trainers leave in different places: weights, adapter and processor.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from pytest_ocrbench.errors import InputError, ModelError
from pytest_ocrbench.files import digest
from pytest_ocrbench.models import NOTE
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.hf import sources as folders
from pytest_ocrbench.models.hf.sources import (
    ADAPTER_CONFIG,
    CONFIG,
    Source,
    find,
    folder_of,
    weight_files,
)
from pytest_ocrbench.models.presets import PRESET_REPO
from pytest_ocrbench.options import Options

TEMPLATE = "chat_template.jinja"
_IMAGE_PROCESSOR = ("preprocessor_config.json", "processor_config.json")
_TOKENIZER = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "tokenizer.model")
_LIGHTON_TYPES = {"mistral3", "lighton_ocr"}
"""LightOnOCR has the first on the hub, and the second once transformers has saved it."""
_LAYER_ADAPTERS = ("LORA", "ADALORA", "IA3", "LOHA", "LOKR", "OFT", "VERA", "TRAINABLE_TOKENS")
"""The kinds that do all their work inside the model's layers, without peft's wrapper around it."""
_UNREPEATABLE = ("pissa_niter", "corda", "astra", "lora_ga")
"""Ways to start a LoRA that change the base's weights, by chance or by the training data."""


@dataclass(frozen=True)
class Checkpoint:
    model: Source
    """The whole model, which is the base if there is an adapter."""
    adapter: Source | None = None
    borrowed: Source | None = None
    """Where the processor is, unless beside what the user named."""
    keeps_tokenizer: bool = False
    keeps_image_processor: bool = False
    keeps_template: bool = False
    """A trainer may save a part of the processor. That part replaces the borrowed one's."""
    is_guessed: bool = False
    """We found the borrowed processor; the user did not name it."""

    @property
    def named(self) -> Source:
        return self.adapter or self.model

    @property
    def is_plain(self) -> bool:
        return self.adapter is None and self.borrowed is None

    @property
    def borrows_tokenizer(self) -> bool:
        return self.borrowed is not None and not self.keeps_tokenizer

    @property
    def kept_parts(self) -> list[str]:
        parts = {
            "tokenizer": self.keeps_tokenizer,
            "image processor": self.keeps_image_processor,
            "chat template": self.keeps_template,
        }
        return [part for part, is_kept in parts.items() if is_kept]

    @property
    def note(self) -> str:
        """Say what was taken from elsewhere."""
        sentences = [f"The adapter ran on {self.model}."] if self.adapter else []
        if self.borrowed:
            own = " and ".join(self.kept_parts)
            but = f", with the checkpoint's own {own}" if own else ""
            sentences.append(f"The processor came from {self.borrowed}{but}.")
        return " ".join(sentences)

    def as_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Checkpoint:
        return msgspec.convert(json.loads(text), cls)


def locate(spec: Spec) -> Checkpoint:
    options = spec.options
    named = find(spec.target, options.text("revision") or None, (CONFIG, ADAPTER_CONFIG))
    if named.has(ADAPTER_CONFIG):
        _check_kind(named)
        checkpoint = Checkpoint(_base(named, options), adapter=named)
    elif "base" in options:
        raise options.refuse("base", f"{named} is not an adapter. Leave the option out.")
    else:
        _check_has_config(named)
        checkpoint = Checkpoint(named)
    if "processor" in options:
        given = _given(options, "processor", _IMAGE_PROCESSOR)
        if not _has_processor(given):
            raise options.refuse("processor", "no processor was saved there. Check the path.")
        return replace(checkpoint, borrowed=given)
    return _with_a_processor(checkpoint, options)


def lacks_processor(source: Source) -> bool:
    return source.lacks(*_IMAGE_PROCESSOR) or source.lacks(*_TOKENIZER)


def shows_images(template: object) -> bool:
    """A tokenizer's chat template may be for text alone."""
    return "image" in str(template)


def _has_processor(source: Source) -> bool:
    return source.has(*_IMAGE_PROCESSOR) and source.has(*_TOKENIZER)


def _check_has_config(source: Source) -> None:
    if (folder := source.folder) is None or source.has(CONFIG):
        return
    inner = [*folder.glob(f"*/{CONFIG}"), *folder.glob(f"*/{ADAPTER_CONFIG}")]
    # By length first, so that checkpoint-1000 comes after checkpoint-500.
    last = max((file.parent for file in inner), key=lambda p: (len(p.name), p.name), default=None)
    step = f"Did you mean {last}?" if last else "Name a folder written by save_pretrained."
    raise InputError(f"{folder}: there is no config.json. {step}")


def _check_kind(adapter: Source) -> None:
    settings = adapter.settings(ADAPTER_CONFIG)
    kind = (
        "activated LoRA" if settings.get("alora_invocation_tokens") else settings.get("peft_type")
    )
    if kind is None:
        raise InputError(f"{adapter}: {ADAPTER_CONFIG} has no peft_type. Save it again with peft.")
    if kind not in _LAYER_ADAPTERS:
        raise InputError(
            f"{adapter}: hf: can't run an adapter of the kind {kind}, only "
            f"{', '.join(_LAYER_ADAPTERS)}. Load it with peft, and give it to evaluate() or call "
            "it from a python: model."
        )
    if (start := str(settings.get("init_lora_weights"))).startswith(_UNREPEATABLE):
        raise InputError(
            f"{adapter}: init_lora_weights={start} changed the base in a way that loading can't "
            "repeat. Save it as a plain LoRA with peft's path_initial_model_for_weight_conversion, "
            "or save the merged model."
        )


def _base(adapter: Source, options: Options) -> Source:
    base = _given(options, "base", (CONFIG,)) if "base" in options else _recorded_base(adapter)
    is_beside_it = bool(base.folder and adapter.folder and base.folder.samefile(adapter.folder))
    if base.has(ADAPTER_CONFIG) and not (is_beside_it and weight_files(adapter.folder)):
        raise InputError(
            f"{adapter}: its base {base} holds an adapter too. Name a whole model with "
            "--ocr-model-option=base=FOLDER_OR_REPO."
        )
    if "base" not in options and weight_files(adapter.folder):
        raise InputError(
            f"{adapter} holds a whole model and an adapter. If the adapter is merged into these "
            f"weights, move {ADAPTER_CONFIG} out of the folder. If they are its base, add "
            f"--ocr-model-option=base={adapter}"
        )
    _check_has_config(base)
    return base


def _recorded_base(adapter: Source) -> Source:
    settings = adapter.settings(ADAPTER_CONFIG)
    step = "Name the base with --ocr-model-option=base=FOLDER_OR_REPO."
    if not (name := settings.get("base_model_name_or_path")):
        raise InputError(f"{adapter}: {ADAPTER_CONFIG} names no base model. {step}")
    try:
        return find(str(name), settings.get("revision") or None, (CONFIG,))
    except InputError as error:
        raise InputError(f"{adapter}: its base model can't be found. {error} {step}") from None


def _given(options: Options, key: str, marks: tuple[str, ...]) -> Source:
    """Read FOLDER, REPO or REPO@REVISION."""
    if not (given := options.text(key)):
        raise options.refuse(key, "name a folder or a repository.")
    try:
        target, _, revision = (given, "", "") if folder_of(given) else given.partition("@")
        return find(target, revision or None, marks)
    except InputError as error:
        raise options.refuse(key, str(error)) from None


def _with_a_processor(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """If none is found, loading says so: stored answers may be all that is needed."""
    named = checkpoint.named
    # With the hub out of reach, a whole model must keep the name that it has online.
    is_complete = _has_processor(named) if checkpoint.adapter else not lacks_processor(named)
    if is_complete:
        return checkpoint
    config, keeps_tokenizer = checkpoint.model.settings(CONFIG), named.has(*_TOKENIZER)
    for lender in filter(_has_processor, _lenders(checkpoint, options)):
        if _fits(lender.settings(CONFIG), config, keeps_tokenizer):
            return replace(
                checkpoint,
                borrowed=lender,
                is_guessed=True,
                keeps_tokenizer=keeps_tokenizer,
                keeps_image_processor=named.has(*_IMAGE_PROCESSOR),
                keeps_template=shows_images(named.text(TEMPLATE)),
            )
    return checkpoint


def _lenders(checkpoint: Checkpoint, options: Options) -> Iterator[Source]:
    """Yield the parent folder, the base and the preset's repository, each only when asked for."""
    # The base may be a Trainer's checkpoint too, whose processor is in its own parent.
    for source in dict.fromkeys([checkpoint.named, checkpoint.model]):
        if source != checkpoint.named:
            yield source
        if source.folder:
            yield Source(str(source.folder.resolve().parent))
    # transformers 4 recorded what a model was trained from.
    if trained_from := checkpoint.model.settings(CONFIG).get("_name_or_path"):
        with suppress(InputError):
            yield find(str(trained_from), None, (CONFIG,))
    if repo := options.text(PRESET_REPO):
        try:
            yield find(repo, None, (CONFIG,))
        except InputError as error:
            raise InputError(
                f"{checkpoint.named} has no processor, and the preset's can't be had. {error} "
                "Or name one with --ocr-model-option=processor=FOLDER_OR_REPO."
            ) from None


def _fits(lenders: dict[str, Any], ours: dict[str, Any], keeps_tokenizer: bool) -> bool:
    """Judge a processor by the config of the model that it lies beside, if there is one."""
    if "model_type" not in lenders:
        return True
    types = {lenders["model_type"], ours.get("model_type")}
    is_alike = len(types) == 1 or types == _LIGHTON_TYPES
    # Tokens that were added in training would drop out of the answers.
    return is_alike and (keeps_tokenizer or _vocabulary(lenders) >= _vocabulary(ours))


def _vocabulary(config: dict[str, Any]) -> int:
    match config:
        case {"text_config": {"vocab_size": int(size)}} | {"vocab_size": int(size)}:
            return size
    return 0


_STAMP = "folder_stamp"
_PARTS = "checkpoint_parts"


def identify(spec: Spec, cache: Path | None) -> tuple[str, dict[str, str]]:
    """Return the weights' name, and the options that hold the host to those weights."""
    if not spec.target:
        raise InputError("hf: needs a model. Write hf:OWNER/NAME or hf:./FOLDER.")
    try:
        checkpoint = locate(spec)
        files = _files(checkpoint)
        pinned = {_STAMP: _stamp(files)} if files else {}
        name = " ".join(
            f"{role}sha256:{folders.content_of(files[role], cache)}"
            if source.folder
            else f"{role}{source.place}@{source.commit}"
            for role, source in _parts(checkpoint).items()
        )
    except OSError as error:
        raise InputError(
            f"{error.filename or spec.target}: can't be read ({error.strerror}). "
            "Check that the checkpoint is whole."
        ) from None
    if checkpoint.kept_parts:
        name += " in part"
    model_type = checkpoint.model.settings(CONFIG).get("model_type")
    pinned |= needed_options(model_type)
    if checkpoint.named.commit:
        pinned["revision"] = checkpoint.named.commit
    if not checkpoint.is_plain:
        pinned |= {_PARTS: checkpoint.as_json(), NOTE: checkpoint.note}
    return name, pinned


def needed_options(model_type: object) -> dict[str, str]:
    """Return the options without which an architecture answers wrongly.

    transformers gives HunyuanOCR each image's number in the batch as one of its positions, so an
    answer would depend on the page's place there.
    """
    return {"batch_size": "1"} if model_type == "hunyuan_vl" else {}


def pinned_checkpoint(spec: Spec) -> Checkpoint:
    """Return the parts that `identify` named. The host must not find others in their place."""
    if _PARTS in spec.options:
        return Checkpoint.from_json(spec.options.text(_PARTS))
    if (folder := folder_of(spec.target)) is None:
        return Checkpoint(Source(spec.target, spec.options.text("revision") or "main"))
    return Checkpoint(Source(str(folder))) if _STAMP in spec.options else locate(spec)


def check_unchanged(spec: Spec, folder: Path | str) -> None:
    """After loading: a trainer may have saved since `identify`, under which answers are stored."""
    if _STAMP not in spec.options:
        return
    checkpoint = pinned_checkpoint(spec)
    if spec.options.text(_STAMP) != _stamp(_files(checkpoint)):
        what = folder if checkpoint.is_plain else f"{folder}, its base or its processor"
        raise ModelError(
            f"{what} changed while the run was starting. Run again once it is fully written."
        )


def _parts(checkpoint: Checkpoint) -> dict[str, Source]:
    """By what stands before each in the name."""
    parts = {
        "": checkpoint.model,
        "adapter=": checkpoint.adapter,
        "processor=": checkpoint.borrowed,
    }
    return {role: source for role, source in parts.items() if source}


def _files(checkpoint: Checkpoint) -> dict[str, folders.Files]:
    return {
        role: (folders.processor_files if role == "processor=" else folders.loaded_files)(folder)
        for role, source in _parts(checkpoint).items()
        if (folder := source.folder)
    }


def _stamp(files: dict[str, folders.Files]) -> str:
    return digest({role: folders.stamp_of(some) for role, some in files.items()})
