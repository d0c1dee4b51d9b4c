"""The `openai:` back end: vLLM, SGLang, `transformers serve` and hosted APIs.

Only `client` and `endpoint` import the openai package, which is slow, and only the host needs them.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.model_names import is_among
from pytest_ocrbench.models import chat
from pytest_ocrbench.models.base import Backend, Identity, Model, Spec
from pytest_ocrbench.models.server import protocol
from pytest_ocrbench.records import Prediction


class Server(Backend):
    OPTIONS: ClassVar[Mapping[str, str]] = {
        **chat.OPTIONS,
        "extra_body": "a JSON object of further request fields; null takes a field out",
        "image_format": "png, or jpeg, which is smaller and loses a little (png)",
        "detail": "how closely a hosted API looks at the image: low, high, original or auto",
        protocol.STRUCTURED: "on has the server hold answers to the benchmark's schema (off)",
        "request_timeout": "seconds to wait for one reply (timeout, so 1800)",
        "retries": "how often a request is tried again after 429, 5xx or a lost connection (5)",
        "served_as": "other names that the server gives these same weights, with commas between",
    }

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        if not spec.endpoints:
            raise InputError(
                f"An openai: model needs its server's address, such as {protocol.EXAMPLE}."
            )
        decoding = protocol.Settings(spec).decoding
        # A server can swap its weights under one name, so only the user can vouch for them.
        revision = spec.options.text("revision")
        return Identity(f"{spec.target}@{revision}" if revision else None, decoding)

    @classmethod
    def gave(cls, spec: Spec, stored: Prediction) -> bool:
        return is_among(stored.served, protocol.served_names(spec))

    @classmethod
    def load(cls, spec: Spec) -> Model:
        from pytest_ocrbench.models.server.client import Client

        return Client(spec)
