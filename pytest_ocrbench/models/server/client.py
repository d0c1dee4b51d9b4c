"""Sends one request until it is answered, and sorts failures: retry, sample's error, or stop."""

from __future__ import annotations

import math
import random
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from pytest_ocrbench.errors import ModelError, unknown
from pytest_ocrbench.models.server.endpoints import Endpoint, Endpoints, pause_after
from pytest_ocrbench.models.server.reply import read_reply
from pytest_ocrbench.models.server.wire import KEY_VARIABLE, api_key
from pytest_ocrbench.records import Prediction

_CONNECT_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 300.0
_LOST_IN_A_ROW = 20  # samples out of retries with no answer between them, before the run stops
_NO_ROOM = re.compile(r"maximum context length|max_(completion_)?tokens'? is too large")
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|not a valid model|server is pinned"
    r"|\bmodel\b.{0,200}(not found|does not exist)",
    re.IGNORECASE,
)
_NO_KEY = re.compile(r"api.key.not.valid|(invalid|incorrect).api.key", re.IGNORECASE)
_IGNORE_THE_NAME = ("sglang", "llamacpp")  # servers that answer to any name, by their `owned_by`


class Client:
    """Shared by all threads. The official client's own retries can't move to another server."""

    def __init__(self, model: str, urls: Sequence[str], timeout: float, retries: int) -> None:
        self._model, self._timeout, self._retries, self._key = model, timeout, retries, api_key()
        self._endpoints = Endpoints(urls)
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
        with ThreadPoolExecutor(len(urls)) as threads:
            list(threads.map(self._check_name, urls))

    def ask(self, body: dict[str, Any]) -> Prediction:
        tried: set[Endpoint] = set()
        rounds, answers_before = 0, self._answers
        while True:
            answers_before_try = self._answers
            with self._endpoints.use(tried) as endpoint:
                if self._fatal:
                    raise ModelError(self._fatal)
                try:
                    return self._send(endpoint, body)
                except openai.APIError as error:
                    why = f"{endpoint.url}: {self._describe(error)}"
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

    def _send(self, endpoint: Endpoint, body: dict[str, Any]) -> Prediction:
        fields = {self._limit_field if k == "max_tokens" else k: v for k, v in body.items()}
        create = self._apis[endpoint.url].chat.completions.with_raw_response.create
        start = time.perf_counter()
        try:
            reply = create(model=self._model, messages=fields.pop("messages"), extra_body=fields)
        except openai.BadRequestError as error:
            if "max_tokens" in fields and "Use 'max_completion_tokens'" in error.response.text:
                self._limit_field = "max_completion_tokens"
                return self._send(endpoint, body)
            if "max_tokens" in body and _NO_ROOM.search(error.response.text):
                # vLLM and SGLang refuse a limit beyond their context. With none, they write to
                # the end of the context, which is less, and report "length" there.
                return self._send(endpoint, {k: v for k, v in body.items() if k != "max_tokens"})
            raise
        self._endpoints.answered(endpoint)
        self._unreachable.discard(endpoint)
        self._answers, self._lost = self._answers + 1, 0
        try:
            return read_reply(reply.content, time.perf_counter() - start)
        except ValueError as error:
            return Prediction(error=f"{endpoint.url}: {self._quote(error)}")

    def _may_retry(self, endpoint: Endpoint, error: openai.APIError, why: str) -> bool:
        wait = 0.0
        if isinstance(error, openai.APIStatusError):
            self._unreachable.discard(endpoint)
            if remedy := self._remedy(error):
                raise self._stop(f"{why}. {remedy}")
            if error.status_code < 500 and error.status_code not in (408, 409, 429):
                return False
            if (wait := _retry_after(error.response.headers)) > _LONGEST_RETRY_AFTER:
                raise self._stop(f"{why}. It asks for a wait of {wait:,.0f} s. Run again then.")
        elif not _waited_for_reply(error):
            self._unreachable.add(endpoint)
        self._endpoints.failed(endpoint, wait)
        return True

    def _remedy(self, error: openai.APIStatusError) -> str | None:
        """Return the next step for a fault that every request would meet."""
        status = error.status_code
        if status in (401, 403) or (status == 400 and _NO_KEY.search(error.response.text)):
            return f"Check the key in {KEY_VARIABLE}{'' if self._key else ', which is not set'}."
        if status in (404, 405) or (status in (400, 422) and _NO_MODEL.search(error.response.text)):
            return (
                f'Check that the server knows the model as "{self._model}", '
                "and that the endpoint is its base URL, which usually ends in /v1."
            )
        if status == 402 or error.code == "insufficient_quota":
            return "Check the account's credit."
        return None

    def _give_up(self, why: str) -> Prediction:
        if len(self._unreachable) == len(self._endpoints.all) or self._lost >= _LOST_IN_A_ROW:
            raise self._stop(f"No endpoint answers. {why}. Check that the server is running.")
        return Prediction(error=why)

    def _stop(self, message: str) -> ModelError:
        self._fatal = message
        return ModelError(message)

    def _check_name(self, url: str) -> None:
        """Other servers refuse a wrong name themselves, and may not list every name they take."""
        try:
            cards = self._apis[url].models.with_raw_response.list(timeout=_CONNECT_SECONDS / 2)
            listing = cards.http_response.json()["data"]
            names = [str(card["id"]) for card in listing if card["owned_by"] in _IGNORE_THE_NAME]
        except (openai.APIError, ValueError, LookupError, TypeError):
            return
        if names and self._model not in names:
            raise ModelError(f"{url}: {unknown('model', self._model, map(self._quote, names))}")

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
        text = str(words).replace(self._key, "[key]") if self._key else str(words)
        return " ".join(text[:400].split()).rstrip(".")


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
