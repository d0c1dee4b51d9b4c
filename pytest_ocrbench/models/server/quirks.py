"""Finds out whether Ollama cut a page to fit its context, which its reply doesn't say.

Whether the model saw the image at the size that its positions are read in.

Servers resize it without a word, but the tokens that they count give that away.

What servers mean by their refusals, each in its own wording, and the next step for each.

What a server says of itself under /models, and what follows from the program that it is.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import openai

from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.geometry import convention, frame_of
from pytest_ocrbench.models.server.protocol import KEY_VARIABLE
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import BOX_TASKS, Prediction, Size, Task

_PIXELS_A_TOKEN = 28 * 28
MARKERS = 4
"""The most tokens that a chat template puts around an image."""
LLAMA_CPP_CAP = 4096
_POINTER_TASKS = ("region", "point")


def frame_at_stake(request: Request, options: Options) -> Size | None:
    """Return the size at which the model must see the image, if its positions depend on that."""
    return frame_of(options, request.image.size) if uses_frame(request.task, options) else None


def uses_frame(task: Task, options: Options) -> bool:
    return convention(options) == "resized" and (task in BOX_TASKS or task in _POINTER_TASKS)


def tokens_of(frame: Size) -> int:
    return frame[0] * frame[1] // _PIXELS_A_TOKEN


def without_image(messages: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    *before, last = messages
    texts = [part for part in last["content"] if part["type"] == "text"]
    return [*before, {**last, "content": texts or [{"type": "text", "text": " "}]}]


def resizing(frame: Size, prompt_tokens: int, text_tokens: int | None) -> str | None:
    """Complain if the image took other tokens than `frame` has. Without the count of the text
    alone, only a prompt that is too short shows."""
    expected, taken = tokens_of(frame), prompt_tokens - (text_tokens or 0)
    if taken < expected:
        step = (
            f"Raise the server's bound (llama.cpp: --image-max-tokens {expected}), or give it as "
            "--ocr-model-option=max_pixels=N (llama.cpp's default is "
            f"max_pixels={LLAMA_CPP_CAP * _PIXELS_A_TOKEN})"
        )
    elif text_tokens is not None and taken > expected + MARKERS:
        step = (
            "Give the server's lower bound as --ocr-model-option=min_pixels=N "
            f"({_PIXELS_A_TOKEN} for each of llama.cpp's --image-min-tokens)"
        )
    else:
        return None
    return (
        f"the server resized the image to about {taken:,} tokens, where {frame[0]} x {frame[1]} "
        f"pixels are {expected:,}, so positions in resized coordinates would be wrong. {step}"
    )


_BUSY = (408, 409, 429)
_AWAY = (502, 503, 504)
_LIMIT_TOO_HIGH = re.compile(
    r"maximum context length"  # the prompt and the limit together, in vLLM and SGLang
    r"|max_(completion_)?tokens'? is too large"  # the limit alone, in SGLang and OpenAI's API
    r"|max_(completion_)?tokens(=\d+)? cannot be greater than"  # the limit alone, in vLLM
)
_CONTEXT_TOO_SMALL = re.compile(
    r"maximum (context|model) length"  # vLLM
    r"|context length|exceeds the maximum allowed length|prompt is too long"  # SGLang and Ollama
    r"|available context size|context size has been exceeded",  # llama.cpp
    re.IGNORECASE,
)
_NO_IMAGES = re.compile(r"image input is not supported|is not a multimodal model")
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|not a valid model|server is pinned"
    r"|\bmodel\b.{0,200}(not found|does not exist)",
    re.IGNORECASE,
)
_NO_KEY = re.compile(r"api.key.not.valid|(invalid|incorrect).api.key", re.IGNORECASE)
_MORE_CONTEXT = (
    "Start the server with a longer context (vLLM: --max-model-len, SGLang: --context-length, "
    "llama.cpp: --ctx-size, Ollama: OLLAMA_CONTEXT_LENGTH), or send a smaller image"
)


def is_limit_too_high(error: openai.APIStatusError) -> bool:
    return _LIMIT_TOO_HIGH.search(error.response.text) is not None


def is_temporary(error: openai.APIError) -> bool:
    """Tell a server that is busy or away from one that has dealt with the request."""
    return not isinstance(error, openai.APIStatusError) or error.status_code in (*_BUSY, *_AWAY)


def wants_newer_limit(error: openai.APIStatusError) -> bool:
    return "Use 'max_completion_tokens'" in error.response.text


def remedy_for_page(error: openai.APIError) -> str | None:
    """Return the next step for a fault that a smaller page might not meet."""
    if isinstance(error, openai.APIStatusError) and _CONTEXT_TOO_SMALL.search(error.response.text):
        return _MORE_CONTEXT
    return None


def remedy_for_run(error: openai.APIStatusError, model: str, has_key: bool) -> str | None:
    """Return the next step for a fault that every request would meet."""
    status, words = error.status_code, error.response.text
    if status in (401, 403) or (status == 400 and _NO_KEY.search(words)):
        return f"Check the key in {KEY_VARIABLE}{'' if has_key else ', which is not set'}."
    if _NO_IMAGES.search(words):
        return "Serve a model that reads images. llama.cpp needs its projector: --mmproj FILE."
    if status in (404, 405) or (status in (400, 422) and _NO_MODEL.search(words)):
        return (
            f'Check that the server knows the model as "{model}", '
            "and that the endpoint is its base URL, which usually ends in /v1."
        )
    if status == 402 or error.code == "insufficient_quota":
        return "Check the account's credit."
    return None


_SECONDS = 5.0
_ANSWER_TO_ANY_NAME = ("sglang", "llamacpp")
_PENALTY_FIELDS = {
    "vllm": "repetition_penalty",
    "sglang": "repetition_penalty",
    "llamacpp": "repeat_penalty",
}


@dataclass(frozen=True)
class Listing:
    names: Sequence[str] = ()
    """What it serves, if it would answer to any name. Other servers refuse a wrong name
    themselves, and may not list every name that they take."""
    no_penalty: Mapping[str, float] = field(default_factory=dict)
    """Request fields without which it takes a repetition penalty from the checkpoint. Hosted APIs
    refuse fields that they don't know, so these go only to the programs that have them."""
    adapters: Mapping[str, str] = field(default_factory=dict)
    """SGLang's, each with the name that applies it. To its own name, the base answers."""

    def fields_beside(self, users: Collection[str]) -> dict[str, float]:
        """Return what we add to a request that has the user's fields."""
        return {name: value for name, value in self.no_penalty.items() if name not in users}


def read_listing(api: openai.OpenAI) -> Listing | None:
    """Return None if the server can't say just now. One that has no listing gives an empty one."""
    try:
        reply = api.models.with_raw_response.list(timeout=_SECONDS).http_response
        return _from_cards(reply.json()["data"])
    except openai.APIError as error:
        may_recover = is_temporary(error) or getattr(error, "status_code", None) == 500
        return None if may_recover else Listing()
    except (ValueError, LookupError, TypeError, RecursionError):
        return Listing()


def _from_cards(cards: Any) -> Listing:
    names: list[str] = []
    no_penalty, adapters = {}, {}
    for card in cards:
        program = str(card["owned_by"])
        if program in _ANSWER_TO_ANY_NAME:
            names += map(str, (card["id"], *(card.get("aliases") or ())))
        if program in _PENALTY_FIELDS:
            no_penalty[_PENALTY_FIELDS[program]] = 1.0
        if program == "sglang" and card.get("parent"):
            adapters[str(card["id"])] = f"{card['parent']}:{card['id']}"
    return Listing(list(dict.fromkeys([*names, *adapters.values()])), no_penalty, adapters)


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
