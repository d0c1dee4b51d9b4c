"""What servers mean by their refusals, each in its own wording, and the next step for each."""

from __future__ import annotations

import re

import openai

from pytest_ocrbench.models.server.wire import KEY_VARIABLE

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
