"""What a model's processor does for us: requests become tensors, and tokens become text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import messages
from pytest_ocrbench.models.hf.loading import counts_pixels
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.records import Size


class Processing:
    def __init__(self, config: Any, processor: Any, settings: Settings) -> None:
        self._config, self._processor, self._settings = config, processor, settings
        processor.tokenizer.padding_side = "right" if config.is_encoder_decoder else "left"

    def inputs(self, requests: Sequence[Request]) -> Any:
        processor, images = self._processor, [request.image for request in requests]
        if self._config.model_type == "vision-encoder-decoder":  # takes no prompt
            return processor(images=images, return_tensors="pt")
        padding = len(requests) > 1
        if not getattr(processor, "chat_template", None):
            prompts = ["\n".join(filter(None, (r.system, r.prompt))) for r in requests]
            return processor(images=images, text=prompts, padding=padding, return_tensors="pt")
        chats = [_chat(request) for request in requests]
        texts = processor.apply_chat_template(chats, add_generation_prompt=True)
        start = processor.tokenizer.bos_token
        return processor(
            images=[[image] for image in images],
            text=texts,
            padding=padding,
            add_special_tokens=not (start and texts[0].startswith(start)),
            return_tensors="pt",
        )

    def text(self, tokens: Sequence[int]) -> str:
        """Spell out an answer, given without the token that ended it."""
        text: str = self._processor.tokenizer.decode(
            tokens,
            skip_special_tokens=not self._settings.keep_tags,
            clean_up_tokenization_spaces=False,
        )
        return text

    def tokens(self, text: str) -> list[int]:
        encode = self._processor.tokenizer.encode
        return list(encode(text, add_special_tokens=False, verbose=False))

    def resized(self, size: Size) -> Size | None:
        if not counts_pixels(self._processor):
            return None
        images = self._processor.image_processor
        bounds = images.size["shortest_edge"], images.size["longest_edge"]
        height, width = smart_resize(*size[::-1], images.patch_size * images.merge_size, *bounds)
        return width, height


def _chat(request: Request) -> list[dict[str, Any]]:
    """Processors' templates expect the system prompt, too, as a list of parts."""
    return [
        {**turn, "content": [{"type": "text", "text": turn["content"]}]}
        if isinstance(turn["content"], str)
        else turn
        for turn in messages(request, {"type": "image"})
    ]
