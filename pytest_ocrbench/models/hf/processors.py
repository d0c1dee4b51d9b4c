"""Loads a checkpoint's processor, from beside the weights or from where it is borrowed."""

from __future__ import annotations

from typing import Any

from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer, TrOCRProcessor

from pytest_ocrbench.models.hf.checkpoint import Checkpoint, lacks_processor
from pytest_ocrbench.models.hf.sources import Source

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
    own = arguments(checkpoint.named, trust_remote_code)
    if checkpoint.keeps_image_processor:
        processor.image_processor = AutoImageProcessor.from_pretrained(**own)
    if checkpoint.keeps_tokenizer:
        processor.tokenizer = AutoTokenizer.from_pretrained(**own)
        # A tokenizer's template may be for text alone.
        if "image" in str(processor.tokenizer.chat_template):
            processor.chat_template = processor.tokenizer.chat_template
    return processor
