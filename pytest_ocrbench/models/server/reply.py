"""What is read from the reply of a chat completions server."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_ocrbench.records import Prediction

# vLLM and SGLang report a request that they dropped midway with status 200.
_UNFINISHED = ("abort", "error", "content_filter")


@dataclass(frozen=True)
class Reply:
    prediction: Prediction
    is_ollamas: bool


def read_reply(content: bytes, seconds: float) -> Reply:
    """Raise ValueError unless this is a finished chat completion."""
    try:
        reply = json.loads(content)
        choice = reply["choices"][0]
        reason, text = choice.get("finish_reason"), _text(choice["message"])
        usage = reply.get("usage") or {}
        tokens, prompt_tokens = usage.get("completion_tokens"), usage.get("prompt_tokens")
        served = reply.get("model")
        if reply.get("error") or choice.get("error") or not (text or reason):
            text = None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        text = None
    if text is None:
        raise ValueError(f"the reply is not a chat completion: {content.decode(errors='replace')}")
    if reason in _UNFINISHED:
        raise ValueError(f'the server did not finish the answer (finish_reason "{reason}")')
    is_ollamas = reply.get("system_fingerprint") == "fp_ollama"
    if is_ollamas and not reason:
        raise ValueError(f"Ollama broke the answer off, as it does when a token repeats: {text}")
    prediction = Prediction(
        text,
        finish_reason=reason if isinstance(reason, str) else None,
        tokens=tokens if isinstance(tokens, int) else None,
        # A server that doesn't count may say 0.
        prompt_tokens=prompt_tokens if isinstance(prompt_tokens, int) and prompt_tokens else None,
        seconds=seconds,
        served=served if isinstance(served, str) else None,
    )
    return Reply(prediction, is_ollamas)


def _text(message: Mapping[str, Any]) -> str | None:
    """Put reasoning that the server split off back before the answer, as a model writes it."""
    answer = message.get("content") or message.get("refusal") or ""
    if isinstance(answer, list):
        answer = "".join(part["text"] for part in answer if part["type"] == "text")
    if not isinstance(answer, str):
        return None
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    # llama.cpp can send it in both places.
    if not reasoning or not isinstance(reasoning, str) or answer.lstrip().startswith("<think>"):
        return answer
    return f"<think>{reasoning}</think>{answer}"
