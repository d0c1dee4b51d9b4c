"""What is read from the reply of a chat completions server."""

from __future__ import annotations

import json

from pytest_ocrbench.records import Prediction

# vLLM and SGLang report a request that they dropped midway with status 200.
_UNFINISHED = ("abort", "error", "content_filter")


def read_reply(content: bytes, seconds: float) -> Prediction:
    """Raise ValueError unless this is a finished chat completion."""
    try:
        reply = json.loads(content)
        choice = reply["choices"][0]
        reason = choice.get("finish_reason")
        text = choice["message"].get("content") or choice["message"].get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        tokens = (reply.get("usage") or {}).get("completion_tokens")
        served = reply.get("model")
        if reply.get("error") or choice.get("error") or not (text or reason):
            text = None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        text = None
    if not isinstance(text, str):
        raise ValueError(f"the reply is not a chat completion: {content.decode(errors='replace')}")
    if reason in _UNFINISHED:
        raise ValueError(f'the server did not finish the answer (finish_reason "{reason}")')
    return Prediction(
        text,
        finish_reason=reason if isinstance(reason, str) else None,
        tokens=tokens if isinstance(tokens, int) else None,
        seconds=seconds,
        served=served if isinstance(served, str) else None,
    )
