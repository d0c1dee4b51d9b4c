"""What a model's processor does for us: requests become tensors, and tokens become text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from PIL import Image

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.hf import image_size
from pytest_ocrbench.models.hf.processors import NEXT_STEP
from pytest_ocrbench.models.hf.prompting import can_switch_thinking, has_template, prompt_text
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.models.reasoning import CLOSING, OPENING
from pytest_ocrbench.models.sizing import at_size, within_edge
from pytest_ocrbench.records import Size


class Processing:
    def __init__(self, config: Any, processor: Any, settings: Settings) -> None:
        self._config, self._processor, self._settings = config, processor, settings
        processor.tokenizer.padding_side = "right" if config.is_encoder_decoder else "left"
        known = processor.tokenizer.get_vocab()
        self._thinking_tags = {known[tag]: tag for tag in (OPENING, CLOSING) if tag in known}
        self._spelled = frozenset(known.values()) if settings.borrows_tokenizer else None
        self._opening = self._template_opening()
        self._check_manner()

    def inputs(self, requests: Sequence[Request]) -> Any:
        processor = self._processor
        images = [at_size(r.image, self._shrunk(r.image.size)) for r in requests]
        if self._config.model_type == "vision-encoder-decoder":  # takes no prompt
            return processor(images=images, return_tensors="pt")
        texts, padding = list(map(self._prompt, requests)), len(requests) > 1
        if not has_template(processor):
            return processor(images=images, text=texts, padding=padding, return_tensors="pt")
        start = processor.tokenizer.bos_token
        return processor(
            images=[[image] for image in images],
            text=texts,
            padding=padding,
            add_special_tokens=not (start and texts[0].startswith(start)),
            return_tensors="pt",
        )

    def text(self, tokens: Sequence[int]) -> str:
        """Spell out an answer, given without the token that ended it.

        The tags around reasoning always stay, and one that the template wrote is put in front.
        """
        pieces = [self._opening]
        for is_tag, run in groupby(tokens, self._thinking_tags.__contains__):
            some = list(run)
            pieces += [self._thinking_tags[tag] for tag in some] if is_tag else [self._decode(some)]
        return "".join(pieces)

    def unspelled(self, tokens: Sequence[int]) -> str | None:
        """Complain of a token that a borrowed tokenizer would drop from the answer."""
        if self._spelled is None or not (strange := set(tokens) - self._spelled):
            return None
        return (
            f"the borrowed tokenizer lacks token {min(strange)}, which the model wrote. {NEXT_STEP}"
        )

    def tokens(self, text: str) -> list[int]:
        encode = self._processor.tokenizer.encode
        written = text.removeprefix(self._opening)
        return list(encode(written, add_special_tokens=False, verbose=False))

    def resized(self, size: Size) -> Size | None:
        return image_size.resized(self._processor.image_processor, self._shrunk(size))

    def _shrunk(self, size: Size) -> Size:
        """Apply `longest_edge`, unless the image processor does."""
        if image_size.takes_a_side(self._processor.image_processor):
            return size
        return within_edge(size, self._settings.image)

    def _prompt(self, request: Request) -> str:
        return prompt_text(self._config.model_type, self._processor, request, self._settings.manner)

    def _decode(self, tokens: Sequence[int]) -> str:
        text: str = self._processor.tokenizer.decode(
            tokens,
            skip_special_tokens=not self._settings.keep_tags,
            clean_up_tokenization_spaces=False,
        )
        return text

    def _template_opening(self) -> str:
        """Return the opening tag, if the chat template starts each answer inside its reasoning."""
        if OPENING not in str(getattr(self._processor, "chat_template", "")):
            return ""
        prompt = self._prompt(Request(Image.new("RGB", (1, 1)), "Read."))
        return f"{OPENING}\n" if prompt.rstrip().endswith(OPENING) else ""

    def _check_manner(self) -> None:
        manner = self._settings.manner
        if manner.text_first and not has_template(self._processor):
            raise InputError(
                "--ocr-model-option text_first: the model has no chat template to put the parts "
                "in order. Leave the option out."
            )
        is_as_asked = manner.thinking in (None, bool(self._opening))
        if not (is_as_asked or can_switch_thinking(self._processor)):
            raise InputError(
                "--ocr-model-option thinking: the model's chat template has no enable_thinking "
                "to switch. Leave the option out."
            )
