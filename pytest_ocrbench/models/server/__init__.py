"""The `openai:` back end: vLLM, SGLang, `transformers serve` and hosted APIs.

Only `client` imports the openai package, which takes a second, and only the host imports `client`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pytest_ocrbench.model_names import is_among
from pytest_ocrbench.models import chat
from pytest_ocrbench.models.base import Identity, Model, Request, Spec
from pytest_ocrbench.models.geometry import frame_of
from pytest_ocrbench.models.server import protocol
from pytest_ocrbench.models.server.quirks import uses_frame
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
        settings = protocol.Settings(spec)
        decoding = settings.chat.decoding
        if settings.extra_body:
            decoding["extra_body"] = json.dumps(settings.extra_body, sort_keys=True)
        # A server can swap its weights under one name, so only the user can vouch for them.
        revision = spec.options.text("revision")
        return Identity(f"{spec.target}@{revision}" if revision else None, decoding)

    @classmethod
    def gave(cls, spec: Spec, stored: Prediction) -> bool:
        return is_among(stored.served, protocol.served_names(spec))

    def __init__(self, spec: Spec) -> None:
        from pytest_ocrbench.models.server.client import Client

        super().__init__(spec)
        self._settings = protocol.Settings(spec)
        self._client = Client(self._settings)
        self.concurrency = _REQUESTS_AN_ENDPOINT * len(self._settings.urls)

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        options = self.spec.options
        for index, request in enumerate(requests):
            has_frame = uses_frame(request.task, options)
            frame = frame_of(options, request.image.size) if has_frame else None
            answer = self._client.ask(protocol.request_body(request, self._settings), frame)
            yield index, _with_opening_tag(answer) if self._settings.chat.thinking else answer


def _with_opening_tag(answer: Prediction) -> Prediction:
    """Reasoning that the template opened lacks its first tag, and both if it was cut off."""
    has_reasoning = chat.CLOSING in answer.text or answer.finish_reason == "length"
    if not has_reasoning or answer.text.lstrip().startswith(chat.OPENING):
        return answer
    return replace(answer, text=f"{chat.OPENING}\n{answer.text}")
