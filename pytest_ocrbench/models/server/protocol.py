"""The chat completions protocol: where a request goes, what it holds, and what its reply says."""

from __future__ import annotations

import base64
import io
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models import secrets_of
from pytest_ocrbench.models.base import Request, Spec
from pytest_ocrbench.models.chat import CLOSING, OPENING, ChatSettings, token_limit
from pytest_ocrbench.models.geometry import (
    at_size,
    convert_pointers,
    frame_of,
    sent_size,
    within_edge,
)
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Prediction

KEY_VARIABLE = "OPENAI_API_KEY"
STRUCTURED = "structured_output"
EXAMPLE = "--ocr-endpoint=http://localhost:8000/v1"
# vLLM and SGLang report a request that they dropped midway with status 200.
_UNFINISHED = ("abort", "error")
_ENCODERS: dict[str, dict[str, Any]] = {"png": {"compress_level": 1}, "jpeg": {"quality": 90}}
_SCALES = (0.7, 0.5, 0.35, 0.25)  # Each halves the area.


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
        self.image_format = options.choice("image_format", _ENCODERS, "png")
        self.detail = options.choice("detail", ("low", "high", "original", "auto"), "")
        self.is_structured = options.switch(STRUCTURED, False)
        self.timeout = options.number("request_timeout", options.number("timeout", 1800))
        self.retries = options.integer("retries", 5, minimum=0)
        self._secrets = secrets_of(spec)

    @property
    def decoding(self) -> dict[str, str]:
        ours = {
            "image_format": "" if self.image_format == "png" else self.image_format,
            "detail": self.detail,
            STRUCTURED: "on" * self.is_structured,
            "extra_body": json.dumps(self.extra_body, sort_keys=True) if self.extra_body else "",
        }
        return super().decoding | {key: value for key, value in ours.items() if value}

    def quote(self, words: object) -> str:
        """Servers echo a wrong key, and their words go into reports."""
        return " ".join(self._secrets.scrub(str(words))[:400].split()).rstrip(".")


def served_names(spec: Spec) -> list[str]:
    """Return the name asked for, and those that are the same weights on the user's word."""
    return [spec.target, *spec.options.names("served_as")]


def base_urls(given: Sequence[str]) -> list[str]:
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
        raise InputError(f"--ocr-endpoint={given}: expected a URL, such as {EXAMPLE}.")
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


def renditions(request: Request, settings: Settings) -> Iterator[tuple[Request, str]]:
    """Yield a request and its image's format, and then ever lighter ones to send in its place."""
    for image_format in dict.fromkeys((settings.image_format, "jpeg")):
        yield request, image_format
    options = settings.options
    width, height = sent_size(request.image.size, options)
    frame = frame_of(options, request.image.size, is_served=True)
    for scale in _SCALES:
        size = math.ceil(width * scale), math.ceil(height * scale)
        smaller = replace(request, image=at_size(request.image, size))
        if request.pointer:
            new_frame = frame_of(options, size, is_served=True)
            prompt, pointer = convert_pointers(request.prompt, frame, new_frame)
            smaller = replace(smaller, prompt=prompt, pointer=pointer)
        yield smaller, "jpeg"


def request_body(request: Request, image_format: str, settings: Settings) -> dict[str, Any]:
    """A field that is None is to be left out."""
    size = sent_size(request.image.size, settings.options)
    image = at_size(request.image, within_edge(request.image.size, settings.image))
    image, file = image if size == image.size else image.resize(size), io.BytesIO()
    image.save(file, image_format, **_ENCODERS[image_format])
    link = {"url": f"data:image/{image_format};base64,{base64.b64encode(file.getvalue()).decode()}"}
    if settings.detail:
        link["detail"] = settings.detail
    body = {
        "messages": settings.messages(request, {"type": "image_url", "image_url": link}),
        "temperature": 0,
        "max_tokens": token_limit(request),
        "skip_special_tokens": False if settings.special_tokens else None,
        "response_format": request.schema and _response_format(request.schema),
        **settings.extra_body,
    }
    variables = body.get("chat_template_kwargs", {})
    if settings.template_variables and isinstance(variables, dict):
        body["chat_template_kwargs"] = settings.template_variables | variables
    return body


def _response_format(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Without "strict", under which OpenAI refuses any schema that has an optional field."""
    return {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}}


def read_reply(content: bytes, seconds: float) -> tuple[Prediction, bool]:
    """Return the answer, and whether Ollama gave it. Raise ValueError unless it is finished."""
    try:
        reply = json.loads(content)
        choice = reply["choices"][0]
        reason, message = choice.get("finish_reason"), choice.get("message")
        if Prediction(finish_reason=reason).was_refused:
            message = message or {}
        elif message.get("refusal"):
            reason = "refusal"
        text = _text(message)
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
    if is_ollamas and not reason:  # So it breaks an answer off when a token repeats.
        reason = "repetition"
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
    has_reasoning = CLOSING in answer.text or answer.was_cut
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
