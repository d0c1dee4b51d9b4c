"""The `openai:` back end: vLLM, SGLang, `transformers serve` and hosted APIs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.model_names import Names
from pytest_ocrbench.models import chat
from pytest_ocrbench.models.base import Identity, Model, Request, Spec
from pytest_ocrbench.models.chat import CLOSING, OPENING
from pytest_ocrbench.models.geometry import size_bounds
from pytest_ocrbench.models.server.protocol import api_key, base_urls, extra_body, request_body
from pytest_ocrbench.models.server.quirks import frame_at_stake
from pytest_ocrbench.records import Prediction

_REQUESTS_AN_ENDPOINT = 16


class Server(Model):
    OPTIONS: ClassVar[Mapping[str, str]] = {
        **chat.OPTIONS,
        "extra_body": "a JSON object of further request fields; null takes a field out",
        "request_timeout": "seconds to wait for one reply (a third of timeout, so 600)",
        "retries": "how often a request is tried again after 429, 5xx or a time-out (5)",
        "served_as": "other names that the server gives these same weights, with commas between",
    }

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        if not spec.target:
            raise InputError("openai: needs the name that the server knows. Write openai:NAME.")
        base_urls(spec.endpoints)
        api_key()
        _patience(spec)
        decoding = {key: str(value) for key, value in size_bounds(spec.options).items()}
        decoding |= chat.Manner.read(spec.options).decoding
        if spec.options.switch("special_tokens", False):
            decoding["special_tokens"] = "kept"
        if extra := extra_body(spec.options):
            decoding["extra_body"] = json.dumps(extra, sort_keys=True)
        # A server can swap its weights under one name, so only the user can vouch for them.
        revision = spec.options.text("revision")
        return Identity(f"{spec.target}@{revision}" if revision else None, decoding)

    @classmethod
    def gave(cls, spec: Spec, stored: Prediction) -> bool:
        return Names(spec.target, spec.options.names("served_as")).include(stored.served)

    def __init__(self, spec: Spec) -> None:
        from pytest_ocrbench.models.server.client import Client

        super().__init__(spec)
        self._thinks = chat.Manner.read(spec.options).thinking
        urls = base_urls(spec.endpoints)
        self.concurrency = spec.options.integer("concurrency", _REQUESTS_AN_ENDPOINT * len(urls))
        self._client = Client(spec, urls, *_patience(spec))

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        for index, request in enumerate(requests):
            frame = frame_at_stake(request, self.spec.options)
            answer = self._client.ask(request_body(request, self.spec.options), frame)
            yield index, _with_its_opening(answer) if self._thinks else answer


def _with_its_opening(answer: Prediction) -> Prediction:
    """Reasoning that the template opened lacks its first tag, and both if it was cut off."""
    has_reasoning = CLOSING in answer.text or answer.finish_reason == "length"
    if not has_reasoning or answer.text.lstrip().startswith(OPENING):
        return answer
    return replace(answer, text=f"{OPENING}\n{answer.text}")


def _patience(spec: Spec) -> tuple[float, int]:
    """Return the seconds to wait for one reply, and the number of retries."""
    options = spec.options
    # A request is tried again well before the whole model counts as hung.
    seconds = options.number("request_timeout", options.number("timeout", 1800) / 3)
    return seconds, options.integer("retries", 5, minimum=0)
