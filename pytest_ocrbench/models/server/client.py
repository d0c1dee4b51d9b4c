"""Sends one request until it is answered, and sorts failures: retry, sample's error, or stop.

What is read from the reply of a chat completions server.
"""

from __future__ import annotations

import json
import math
import random
import shlex
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from pytest_ocrbench.errors import ModelError, unknown
from pytest_ocrbench.model_names import Names
from pytest_ocrbench.models import secrets_of
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.server import quirks as intake
from pytest_ocrbench.models.server import quirks as ollama
from pytest_ocrbench.models.server import quirks as refusals
from pytest_ocrbench.models.server.protocol import (
    Endpoint,
    Endpoints,
    api_key,
    extra_body,
    pause_after,
)
from pytest_ocrbench.models.server.quirks import Listing, read_listing
from pytest_ocrbench.records import Prediction, Size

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


_CONNECT_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 300.0
_LOST_IN_A_ROW = 20  # samples out of retries with no answer between them, before the run stops


class Client:
    """Shared by all threads. The official client's own retries can't move to another server."""

    def __init__(self, spec: Spec, urls: Sequence[str], timeout: float, retries: int) -> None:
        self._names, self._users_fields = (
            Names(spec.target, spec.options.names("served_as")),
            extra_body(spec.options),
        )
        self._timeout, self._retries, self._key = timeout, retries, api_key()
        self._endpoints, self._secrets = Endpoints(urls), secrets_of(spec)
        self._apis = {
            url: openai.OpenAI(
                base_url=url,
                api_key=self._key or "none",
                max_retries=0,
                timeout=openai.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            )
            for url in urls
        }
        self._limit_field = "max_tokens"
        self._answers = self._lost = 0
        self._unreachable: set[Endpoint] = set()
        self._fatal: str | None = None
        self._listings = dict.fromkeys(self._endpoints.all, Listing())
        self._listed: set[Endpoint] = set()
        """Those whose listing is newer than their last failure."""
        self._text_counts: dict[tuple[str, str], int | None] = {}
        with ThreadPoolExecutor(len(urls)) as threads:
            list(threads.map(self._list, self._endpoints.all))

    def ask(self, body: dict[str, Any], frame: Size | None = None) -> Prediction:
        """With a `frame`, the answer counts only if the model saw the image at that size."""
        tried: set[Endpoint] = set()
        rounds, answers_before = 0, self._answers
        while True:
            answers_before_try = self._answers
            with self._endpoints.use(tried) as endpoint:
                if self._fatal:
                    raise ModelError(self._fatal)
                try:
                    return self._answer(endpoint, body, frame)
                except openai.APIError as error:
                    why = f"{endpoint.url}: {self._describe(error)}"
                    if step := refusals.remedy_for_page(error):
                        why += f". {step}"
                    if not self._may_retry(endpoint, error, why):
                        return Prediction(error=why)
                    throttled = isinstance(error, openai.RateLimitError)
            tried.add(endpoint)
            if any(not other.failures for other in self._endpoints.all if other not in tried):
                continue
            tried.clear()
            if rounds < self._retries:
                time.sleep(random.uniform(0.75, 1) * pause_after(rounds + 1))
            # Under a rate limit that lets other requests through, this one's turn will come.
            if throttled and self._answers > answers_before_try:
                continue
            rounds += 1
            if rounds > self._retries:
                if self._answers == answers_before:
                    self._lost += 1
                return self._give_up(f"{why} (try {rounds} of {rounds})")

    def _answer(self, endpoint: Endpoint, body: dict[str, Any], frame: Size | None) -> Prediction:
        try:
            reply = self._send_as_listed(endpoint, body)
        except ValueError as error:
            answer = Prediction(error=f"{endpoint.url}: {self._quote(error)}")
        else:
            flaw = self._flaw(endpoint, body, reply, frame)
            answer = Prediction(error=f"{endpoint.url}: {flaw}") if flaw else reply.prediction
        self._endpoints.answered(endpoint)
        self._unreachable.discard(endpoint)
        self._answers, self._lost = self._answers + 1, 0
        return answer

    def _send_as_listed(self, endpoint: Endpoint, body: dict[str, Any]) -> Reply:
        is_listed = endpoint in self._listed or self._list(endpoint)
        listing = self._listings[endpoint]
        reply = self._send(endpoint, {**listing.fields_beside(self._users_fields), **body})
        if not is_listed:
            self._wait_for_listing(endpoint)
            if self._listings[endpoint] != listing:
                return self._send_as_listed(endpoint, body)
        return reply

    def _wait_for_listing(self, endpoint: Endpoint) -> None:
        """A server that answers pages and still gives none is behind a proxy that hides it."""
        for retry in range(self._retries + 1):
            time.sleep(pause_after(retry) if retry else 0)
            if endpoint in self._listed or self._list(endpoint):
                return
        self._listed.add(endpoint)

    def _send(self, endpoint: Endpoint, body: dict[str, Any]) -> Reply:
        fields = {self._limit_field if k == "max_tokens" else k: v for k, v in body.items()}
        create = self._apis[endpoint.url].chat.completions.with_raw_response.create
        asked, start = self._names.asked, time.perf_counter()
        try:
            response = create(model=asked, messages=fields.pop("messages"), extra_body=fields)
        except openai.BadRequestError as error:
            if "max_tokens" in fields and refusals.wants_newer_limit(error):
                self._limit_field = "max_completion_tokens"
                return self._send(endpoint, body)
            if "max_tokens" in body and refusals.is_limit_too_high(error):
                # vLLM and SGLang refuse a limit beyond their context. With none, they write to
                # the end of the context, which is less, and report "length" there.
                return self._send(endpoint, {k: v for k, v in body.items() if k != "max_tokens"})
            raise
        reply = read_reply(response.content, time.perf_counter() - start)
        if not self._names.include(reply.prediction.served):
            served = self._quote(reply.prediction.served)
            raise self._stop(
                f'{endpoint.url}: "{served}" answered in place of "{asked}". Check what the server '
                "has loaded, and any fallback of a gateway. Only if both names mean the same "
                f"weights, add --ocr-model-option={shlex.quote(f'served_as={served}')}"
            )
        return reply

    def _flaw(
        self, endpoint: Endpoint, body: dict[str, Any], reply: Reply, frame: Size | None
    ) -> str | None:
        """Say how the page that the model got differs from the one that was sent, if it does."""
        prompt_tokens = reply.prediction.prompt_tokens
        if prompt_tokens is None or not (frame or reply.is_ollamas):
            return None
        text_tokens = self._text_tokens(endpoint, body)
        if reply.is_ollamas:
            api, served = self._apis[endpoint.url], reply.prediction.served
            model = ollama.loaded_model(api, endpoint.url, served)
            if cut := ollama.cutting(reply.prediction, model, text_tokens):
                return cut
        return intake.resizing(frame, prompt_tokens, text_tokens) if frame else None

    def _text_tokens(self, endpoint: Endpoint, body: dict[str, Any]) -> int | None:
        """Have the server count a prompt without its image, once for each wording."""
        messages = intake.without_image(body["messages"])
        key = endpoint.url, json.dumps(messages)
        if key not in self._text_counts:
            try:
                reply = self._send(endpoint, {**body, "messages": messages, "max_tokens": 1})
                self._text_counts[key] = reply.prediction.prompt_tokens
            except (openai.APIStatusError, ValueError) as error:
                if isinstance(error, openai.APIError) and refusals.is_temporary(error):
                    raise
                self._text_counts[key] = None
        return self._text_counts[key]

    def _may_retry(self, endpoint: Endpoint, error: openai.APIError, why: str) -> bool:
        wait = 0.0
        if isinstance(error, openai.APIStatusError):
            self._unreachable.discard(endpoint)
            if remedy := refusals.remedy_for_run(error, self._names.asked, bool(self._key)):
                raise self._stop(f"{why}. {remedy}")
            if error.status_code < 500 and not refusals.is_temporary(error):
                return False
            if (wait := _retry_after(error.response.headers)) > _LONGEST_RETRY_AFTER:
                raise self._stop(f"{why}. It asks for a wait of {wait:,.0f} s. Run again then.")
        elif not _waited_for_reply(error):
            self._unreachable.add(endpoint)
        if not isinstance(error, openai.RateLimitError):
            self._listed.discard(endpoint)  # It may come back with another model.
        self._endpoints.failed(endpoint, wait)
        return True

    def _give_up(self, why: str) -> Prediction:
        if len(self._unreachable) == len(self._endpoints.all) or self._lost >= _LOST_IN_A_ROW:
            raise self._stop(f"No endpoint answers. {why}. Check that the server is running.")
        return Prediction(error=why)

    def _stop(self, message: str) -> ModelError:
        self._fatal = message
        return ModelError(message)

    def _list(self, endpoint: Endpoint) -> bool:
        """Read the endpoint's listing, stop at a wrong name, and return whether it gave one."""
        if (listing := read_listing(self._apis[endpoint.url])) is None:
            return False
        in_full = listing.adapters.get(self._names.asked)
        if in_full and self._users_fields.get("lora_path") != self._names.asked:
            raise self._stop(
                f'{endpoint.url}: SGLang answers the name "{self._names.asked}" with the base '
                f'model. To apply the adapter, ask for "{self._quote(in_full)}".'
            )
        if listing.names and not any(map(self._names.include, listing.names)):
            complaint = unknown("model", self._names.asked, map(self._quote, listing.names))
            raise self._stop(f"{endpoint.url}: {complaint}")
        self._listings[endpoint] = listing
        self._listed.add(endpoint)
        return True

    def _describe(self, error: openai.APIError) -> str:
        if isinstance(error, openai.APIStatusError):
            body = error.body
            words = (body.get("message") or body.get("detail")) if isinstance(body, dict) else None
            return f"HTTP {error.status_code}: {self._quote(words or body or 'no message')}"
        if _waited_for_reply(error):
            return f"timed out after {self._timeout:g} s (the model option request_timeout)"
        return f"no connection ({self._quote(error.__cause__ or error)})"

    def _quote(self, words: object) -> str:
        """Servers echo a wrong key, and these words go into reports."""
        return " ".join(self._secrets.scrub(str(words))[:400].split()).rstrip(".")


def _waited_for_reply(error: openai.APIError) -> bool:
    connecting = type(error.__cause__).__name__ == "ConnectTimeout"
    return isinstance(error, openai.APITimeoutError) and not connecting


def _retry_after(headers: Mapping[str, str]) -> float:
    """Read the header as seconds or as a date. Anything else asks for no wait."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return seconds if math.isfinite(seconds := float(value)) else 0.0
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0.0
