"""Writes a request as the text that a processor takes, with the image's place in it."""

from __future__ import annotations

from typing import Any

from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import Manner, messages


def has_template(processor: Any) -> bool:
    return bool(getattr(processor, "chat_template", None))


def prompt_text(model_type: str, processor: Any, request: Request, manner: Manner) -> str:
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


def _chat(request: Request, manner: Manner) -> list[dict[str, Any]]:
    """Processors' templates expect the system prompt, too, as a list of parts."""
    return [
        {**turn, "content": [{"type": "text", "text": turn["content"]}]}
        if isinstance(turn["content"], str)
        else turn
        for turn in messages(request, {"type": "image"}, manner.text_first)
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
