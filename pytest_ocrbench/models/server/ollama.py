"""Finds out whether Ollama cut a page to fit its context, which its reply doesn't say."""

from __future__ import annotations

from typing import Any

import openai

from pytest_ocrbench.models.server.intake import MARKERS
from pytest_ocrbench.records import Prediction

_STEP = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH"


def context_length(api: openai.OpenAI, url: str, served: str | None) -> int | None:
    """Ask Ollama for the context that it loaded the model with, which /v1 doesn't tell."""
    try:
        loaded: Any = api.get(f"{url.removesuffix('/v1')}/api/ps", cast_to=object)
        lengths = {one["name"].casefold(): one["context_length"] for one in loaded["models"]}
        name = (served or "").casefold()
        return int(lengths.get(name) or lengths[f"{name}:latest"])
    except (openai.APIStatusError, ValueError, LookupError, TypeError, AttributeError):
        return None


def cutting(reply: Prediction, context: int | None, text_tokens: int | None) -> str | None:
    """Complain if Ollama dropped a part of the prompt, before the answer or to make room for it."""
    prompt, answer = reply.prompt_tokens or 0, reply.tokens or 0
    if text_tokens is not None and prompt <= text_tokens + MARKERS:
        return f"Ollama left the image out. {_STEP}, and a model that reads images"
    if context is not None and (prompt >= context - 1 or prompt + answer > context + 1):
        return (
            f"Ollama cut the page to fit its context of {context:,} tokens (the prompt has "
            f"{prompt:,} and the answer {answer:,}). {_STEP}"
        )
    return None
