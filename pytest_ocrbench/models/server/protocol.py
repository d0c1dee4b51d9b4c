"""The chat completions protocol: where a request goes, what it holds, and what its reply says."""

from __future__ import annotations

import base64
import io
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models import secrets_of
from pytest_ocrbench.models.base import Request, Spec
from pytest_ocrbench.models.chat import CLOSING, OPENING, ChatSettings, token_limit
from pytest_ocrbench.models.geometry import at_size, sent_size, within_edge
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Prediction

KEY_VARIABLE = "OPENAI_API_KEY"
_EXAMPLE = "--ocr-endpoint=http://localhost:8000/v1"
# vLLM and SGLang report a request that they dropped midway with status 200.
_UNFINISHED = ("abort", "error", "content_filter")


class Settings(ChatSettings):
    """The options of the `openai:` back end, checked before any request."""

    def __init__(self, spec: Spec) -> None:
        self.options = options = spec.options
        super().__init__(options)
        self.model, self.names = spec.target, served_names(spec)
        self.urls, self.extra_body = base_urls(spec.endpoints), _extra_body(options)
        self.key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        # A request is tried again well before the whole model counts as hung.
        self.timeout = options.number("request_timeout", options.number("timeout", 1800) / 3)
        self.retries = options.integer("retries", 5, minimum=0)
        self._secrets = secrets_of(spec)

    def quote(self, words: object) -> str:
        """Servers echo a wrong key, and their words go into reports."""
        return " ".join(self._secrets.scrub(str(words))[:400].split()).rstrip(".")


def served_names(spec: Spec) -> list[str]:
    """Return the name asked for, and those that are the same weights on the user's word."""
    return [spec.target, *spec.options.names("served_as")]


def base_urls(given: Sequence[str]) -> list[str]:
    if not given:
        raise InputError(f"An openai: model needs its server's address, such as {_EXAMPLE}.")
    return list(dict.fromkeys(map(_base_url, given)))


def _base_url(given: str) -> str:
    if "@" in given or "?" in given:
        raise InputError(
            "--ocr-endpoint: a URL is recorded with the run, so it may hold no password and no "
            "query. Put the key in the environment variable OPENAI_API_KEY."
        )
    try:
        url = urlsplit(given.strip())
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"--ocr-endpoint={given}: expected a URL, such as {_EXAMPLE}.")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return f"{url.scheme}://{url.netloc}{path or '/v1'}"


def _extra_body(options: Options) -> dict[str, Any]:
    try:
        extra = json.loads(options.text("extra_body") or "{}")
    except (ValueError, RecursionError):
        extra = None
    if not isinstance(extra, dict):
        raise options.refuse(
            "extra_body", """expected a JSON object, such as '{"top_k": 1}'.""", may_be_secret=True
        )
    if ours := sorted(extra.keys() & {"model", "messages", "stream", "n"}):
        raise options.refuse(
            "extra_body", f'"{ours[0]}" can\'t be set. Take it out.', may_be_secret=True
        )
    return extra


def request_body(request: Request, settings: Settings) -> dict[str, Any]:
    """A field that is None is to be left out."""
    size = request.image.size
    image = at_size(request.image, within_edge(size, settings.image))
    png = io.BytesIO()
    image.resize(sent_size(size, settings.options)).save(png, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    body = {
        "messages": settings.messages(request, {"type": "image_url", "image_url": {"url": url}}),
        "temperature": 0,
        "max_tokens": token_limit(request),
        "skip_special_tokens": False if settings.special_tokens else None,
        **settings.extra_body,
    }
    variables = body.get("chat_template_kwargs", {})
    if settings.template_variables and isinstance(variables, dict):
        body["chat_template_kwargs"] = settings.template_variables | variables
    return body


def read_reply(content: bytes, seconds: float) -> tuple[Prediction, bool]:
    """Return the answer, and whether Ollama gave it. Raise ValueError unless it is finished."""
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
    return prediction, is_ollamas


def with_opening_tag(answer: Prediction) -> Prediction:
    """Reasoning that the template opened lacks its first tag, and both if it was cut off."""
    has_reasoning = CLOSING in answer.text or answer.finish_reason == "length"
    if not has_reasoning or answer.text.lstrip().startswith(OPENING):
        return answer
    return replace(answer, text=f"{OPENING}\n{answer.text}")


def _text(message: Mapping[str, Any]) -> str | None:
    """Put reasoning that the server split off back before the answer, as a model writes it."""
    answer = message.get("content") or message.get("refusal") or ""
    if isinstance(answer, list):
        answer = "".join(part["text"] for part in answer if part["type"] == "text")
    if not isinstance(answer, str):
        return None
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    # llama.cpp can send it in both places.
    if not reasoning or not isinstance(reasoning, str) or answer.lstrip().startswith(OPENING):
        return answer
    return f"{OPENING}{reasoning}{CLOSING}{answer}"
