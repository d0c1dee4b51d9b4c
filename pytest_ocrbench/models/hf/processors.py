"""Loads a checkpoint's processor, from beside the weights or from where it is borrowed."""

from __future__ import annotations

from typing import Any

from transformers import (
    PROCESSOR_MAPPING,
    AutoImageProcessor,
    AutoProcessor,
    AutoTokenizer,
    TrOCRProcessor,
)

from pytest_ocrbench.models.hf.checkpoint import TEMPLATE, Checkpoint, lacks_processor, shows_images
from pytest_ocrbench.models.hf.sources import CONFIG, Source

NEXT_STEP = (
    "Save the processor beside the weights, or name one with "
    "--ocr-model-option=processor=FOLDER_OR_REPO."
)


def arguments(source: Source, trust_remote_code: bool) -> dict[str, Any]:
    """Return what `from_pretrained` needs to read from there."""
    return {
        "pretrained_model_name_or_path": source.place,
        "revision": source.commit,
        "trust_remote_code": trust_remote_code,
    }


def load_processor(checkpoint: Checkpoint, config: Any, trust_remote_code: bool) -> Any:
    source = checkpoint.borrowed or checkpoint.named
    where = arguments(source, trust_remote_code)
    try:
        # Files that don't name their processor's class leave that to the model's config.
        processor = AutoProcessor.from_pretrained(**where, config=config)
    except Exception as error:
        if lacks_processor(source):
            raise ValueError(f"no processor was found that fits it. {NEXT_STEP}") from None
        if isinstance(error, OSError):
            why = str(error).partition(". ")[0]
            raise ValueError(f"its processor can't be read ({why}). {NEXT_STEP}") from None
        raise
    if not hasattr(processor, "image_processor"):
        # TrOCR's checkpoints don't name their processor, so only the tokenizer was found.
        if config.model_type != "vision-encoder-decoder":
            raise ValueError(f"it has no image processor. {NEXT_STEP}")
        processor = TrOCRProcessor.from_pretrained(**where)
    if checkpoint.is_guessed and not source.has(CONFIG):
        _check_class(processor, config, source)
    own = arguments(checkpoint.named, trust_remote_code)
    if checkpoint.keeps_image_processor:
        processor.image_processor = AutoImageProcessor.from_pretrained(**own)
    if checkpoint.keeps_tokenizer:
        processor.tokenizer = AutoTokenizer.from_pretrained(**own)
        if shows_images(processor.tokenizer.chat_template):
            processor.chat_template = processor.tokenizer.chat_template
    if checkpoint.keeps_template:
        processor.chat_template = checkpoint.named.text(TEMPLATE)
    return processor


def _check_class(processor: Any, config: Any, source: Source) -> None:
    """Judge a processor that has no model's config beside it."""
    usual = PROCESSOR_MAPPING.get(type(config), None)
    if usual and not isinstance(processor, usual):
        raise ValueError(
            f"the processor in {source} is a {type(processor).__name__}, and this architecture's "
            f"is a {usual.__name__}. {NEXT_STEP}"
        )
