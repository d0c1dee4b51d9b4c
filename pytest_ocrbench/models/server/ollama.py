"""Finds out whether Ollama cut a page to fit its context, which its reply doesn't say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import openai

from pytest_ocrbench.models.server.intake import MARKERS
from pytest_ocrbench.records import Prediction

_STEP = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH"
_USUAL_CONTEXTS = (2048, 4096, 8192, 16384, 32768)


@dataclass(frozen=True)
class Loaded:
    context: int | None = None
    counts_images: bool = True
    """Llama 3.2 Vision attends to an image that is not among the prompt's tokens."""


def loaded_model(api: openai.OpenAI, url: str, served: str | None) -> Loaded:
    """Ask Ollama's own API how it loaded the model, which /v1 doesn't tell."""
    name = (served or "").casefold()
    try:
        listing: Any = api.get(f"{url.removesuffix('/v1')}/api/ps", cast_to=object)
        models = {model["name"].casefold(): model for model in listing["models"]}
        model = models.get(name) or models[f"{name}:latest"]
        families = model.get("details", {}).get("families") or ()
        return Loaded(int(model.get("context_length", 0)) or None, "mllama" not in families)
    except (openai.APIStatusError, ValueError, LookupError, TypeError, AttributeError):
        return Loaded()


def cutting(reply: Prediction, model: Loaded, text_tokens: int | None) -> str | None:
    """Complain if Ollama dropped a part of the prompt, at once or to make room for the answer."""
    prompt, answer = reply.prompt_tokens or 0, reply.tokens or 0
    if model.counts_images and text_tokens is not None and prompt <= text_tokens + MARKERS:
        return f"Ollama left the image out. {_STEP}, and a model that reads images"
    # Without Ollama's word, a prompt that just fills a usual context counts as cut to it.
    context = model.context or next((n for n in _USUAL_CONTEXTS if n - 1 <= prompt <= n), None)
    if context and (prompt >= context - 1 or prompt + answer > context + 1):
        return (
            f"Ollama cut the page to fit its context of {context:,} tokens (the prompt has "
            f"{prompt:,} and the answer {answer:,}). {_STEP}"
        )
    return None
