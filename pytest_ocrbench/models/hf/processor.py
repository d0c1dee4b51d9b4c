"""What a model's processor does for us: requests become tensors, and tokens become text.

Puts the size options to an image processor. Its "longest_edge" may be a side or an area.

Loads a checkpoint's processor, from beside the weights or from where it is borrowed.

Writes a request as the text that a processor takes, with the image's place in it.

Spares the processor from preparing one image again for each question about it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from PIL import Image
from transformers import (
    PROCESSOR_MAPPING,
    AutoImageProcessor,
    AutoProcessor,
    AutoTokenizer,
    TrOCRProcessor,
)

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import CLOSING, OPENING, ChatSettings
from pytest_ocrbench.models.geometry import at_size, within_edge
from pytest_ocrbench.models.hf.checkpoint import TEMPLATE, Checkpoint, lacks_processor, shows_images
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.models.hf.sources import CONFIG, Source
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Size

_TAKE_A_SIDE = ("Idefics2", "Idefics3", "SmolVLM", "Pixtral")
_TAKE_AN_AREA = ("Qwen2VL", "PaddleOCRVL", "HunYuanVL", "Glm4v", "Glm46V")
_COUNT_FRAMES = ("Glm4v", "Glm46V")
"""These hold an image for a clip of equal frames, and bound the area of all frames together."""
_AREAS = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}


def _is(images: Any, families: tuple[str, ...]) -> bool:
    return type(images).__name__.startswith(families)


def takes_a_side(images: Any) -> bool:
    """Tell whether it applies `longest_edge` itself. For any other we shrink the image first."""
    return _is(images, _TAKE_A_SIDE) and bool(images.size.get("longest_edge"))


def set_bounds(images: Any, bounds: dict[str, int], options: Options) -> None:
    areas = {option: bounds[option] for option in _AREAS if option in bounds}
    if areas and not _is(images, _TAKE_AN_AREA):
        why = f"this model's {type(images).__name__} has no bounds on the area. Use longest_edge."
        raise options.refuse(next(iter(areas)), why)
    sizes = {_AREAS[option]: area * _frames(images) for option, area in areas.items()}
    if "longest_edge" in bounds and takes_a_side(images):
        sizes["longest_edge"] = bounds["longest_edge"]
    if sizes and images.do_resize is False:
        why = "this model's image processor was saved with do_resize off. Leave the option out."
        raise options.refuse(next(iter(bounds)), why)
    for key, value in sizes.items():
        images.size[key] = value
    if areas:
        least, most = _area_bounds(images)
        if least > most:
            why = f"the model's bounds would be {least} to {most}. Set min_pixels and max_pixels."
            raise options.refuse(next(iter(areas)), why)


def resized(images: Any, size: Size) -> Size | None:
    """Return the size to which it brings an image, if it is one that bounds the area."""
    if not _is(images, _TAKE_AN_AREA):
        return None
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    step = images.patch_size * images.merge_size
    height, width = smart_resize(*size[::-1], step, *_area_bounds(images))
    return width, height


def _frames(images: Any) -> int:
    return int(images.temporal_patch_size) if _is(images, _COUNT_FRAMES) else 1


def _area_bounds(images: Any) -> tuple[int, int]:
    least, most = (images.size[key] // _frames(images) for key in _AREAS.values())
    return least, most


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


def has_template(processor: Any) -> bool:
    return bool(getattr(processor, "chat_template", None))


def prompt_text(model_type: str, processor: Any, request: Request, manner: ChatSettings) -> str:
    if has_template(processor):
        # Passing it a variable that it doesn't use makes transformers warn for every page.
        variables = manner.template_variables if can_switch_thinking(processor) else {}
        chat = _chat(request, manner)
        return str(processor.apply_chat_template(chat, add_generation_prompt=True, **variables))
    text = "\n".join(filter(None, (request.system, request.prompt)))
    if model_type not in _FRAMES or processor.image_token in text:
        return text
    return _FRAMES[model_type](processor, request)


def can_switch_thinking(processor: Any) -> bool:
    return "enable_thinking" in str(getattr(processor, "chat_template", ""))


def _chat(request: Request, manner: ChatSettings) -> list[dict[str, Any]]:
    """Processors' templates expect the system prompt, too, as a list of parts."""
    return [
        {**turn, "content": [{"type": "text", "text": turn["content"]}]}
        if isinstance(turn["content"], str)
        else turn
        for turn in manner.messages(request, {"type": "image"})
    ]


def _deepseek(processor: Any, request: Request) -> str:
    return f"{request.system}{processor.image_token}\n{request.prompt}"


def _got(processor: Any, request: Request) -> str:
    """Its processor writes this frame only around prompts of its own, when given no text."""
    start, end = processor.message_start_token, processor.message_end_token
    system = f"system\n{request.system}" if request.system else processor.system_query
    image = f"{processor.img_start_token}{processor.image_token}{processor.img_end_token}"
    return f"{start}{system}{end}{start}user\n{image}\n{request.prompt}{end}{start}assistant\n"


_FRAMES = {"deepseek_ocr2": _deepseek, "got_ocr2": _got}
"""For the architectures that have no chat template, and yet need the image's place marked."""


class LastImage:
    def __init__(self, processor: Any) -> None:
        self.processor = with_own_image_processor(processor)
        """Use this one in place of the original, from one thread at a time."""
        self._preprocess = self.processor.image_processor.preprocess
        self.processor.image_processor.preprocess = self._recall
        self._showing: str | None = None
        self._kept: dict[str, Any] = {}

    @contextmanager
    def showing(self, name: str) -> Iterator[None]:
        """Within this, the processor's only image is the one of that name."""
        self._showing = name
        try:
            yield
        finally:
            self._showing = None

    def _recall(self, *images: Any, **options: Any) -> Any:
        if self._showing is None:
            return self._preprocess(*images, **options)
        if self._showing not in self._kept:
            self._kept = {self._showing: self._preprocess(*images, **options)}
        return copy.copy(self._kept[self._showing])  # Processors take keys out of it.


def with_own_image_processor(processor: Any) -> Any:
    own = copy.copy(processor)
    own.image_processor = copy.copy(processor.image_processor)
    return own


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
        return resized(self._processor.image_processor, self._shrunk(size))

    def _shrunk(self, size: Size) -> Size:
        """Apply `longest_edge`, unless the image processor does."""
        if takes_a_side(self._processor.image_processor):
            return size
        return within_edge(size, self._settings.chat.image)

    def _prompt(self, request: Request) -> str:
        return prompt_text(self._config.model_type, self._processor, request, self._settings.chat)

    def _decode(self, tokens: Sequence[int]) -> str:
        text: str = self._processor.tokenizer.decode(
            tokens,
            skip_special_tokens=not self._settings.chat.special_tokens,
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
        manner = self._settings.chat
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
