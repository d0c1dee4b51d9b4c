"""What goes to a chat completions server.

Spreads requests over servers, and keeps them away from one that is down or asked for a pause.
"""

from __future__ import annotations

import base64
import io
import json
import os
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import Manner, messages, token_limit
from pytest_ocrbench.models.geometry import at_size, sent_size, size_bounds, within_edge
from pytest_ocrbench.options import Options

_EXAMPLE = "--ocr-endpoint=http://localhost:8000/v1"
FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0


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


def pause_after(failures: int) -> float:
    return min(FIRST_PAUSE * (1 << min(failures - 1, 10)), _LONGEST_PAUSE)


@dataclass(eq=False)
class Endpoint:
    url: str
    in_flight: int = 0
    last_used: float = 0.0
    resting_until: float = 0.0
    """No request goes to it before then."""
    shunned_until: float = 0.0
    """It is the last choice before then."""
    failures: int = 0
    """Rounds of failure since its last answer."""


class Endpoints:
    def __init__(self, urls: Sequence[str]) -> None:
        self.all = [Endpoint(url) for url in urls]
        self._lock = threading.Lock()

    @contextmanager
    def use(self, tried: Collection[Endpoint]) -> Iterator[Endpoint]:
        """Lend the least busy healthy endpoint, preferring one that this request has not tried."""
        with self._lock:
            now = time.monotonic()
            endpoint = min(
                self.all,
                key=lambda e: (
                    e in tried,
                    # One request at a time finds out whether a failed endpoint is back.
                    bool(e.failures and (e.shunned_until > now or e.in_flight)),
                    max(e.resting_until, now),
                    e.in_flight,
                    e.last_used,
                ),
            )
            endpoint.in_flight += 1
            endpoint.last_used = now
        try:
            while (rest := endpoint.resting_until - time.monotonic()) > 0:
                time.sleep(rest)
            yield endpoint
        finally:
            with self._lock:
                endpoint.in_flight -= 1

    def answered(self, endpoint: Endpoint) -> None:
        with self._lock:
            endpoint.failures = 0

    def failed(self, endpoint: Endpoint, retry_after: float) -> None:
        with self._lock:
            now = time.monotonic()
            endpoint.resting_until = max(endpoint.resting_until, now + retry_after)
            # Requests that were in flight together fail together, and count once.
            if not endpoint.failures or endpoint.shunned_until <= now:
                endpoint.failures += 1
                endpoint.shunned_until = now + max(pause_after(endpoint.failures), retry_after)


KEY_VARIABLE = "OPENAI_API_KEY"
_VARIABLES = "chat_template_kwargs"


def api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
    return key


def extra_body(options: Options) -> dict[str, Any]:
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


def request_body(request: Request, options: Options) -> dict[str, Any]:
    image = at_size(request.image, within_edge(request.image.size, size_bounds(options)))
    image = image.resize(sent_size(request.image.size, options))
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    part, manner = {"type": "image_url", "image_url": {"url": url}}, Manner.read(options)
    body = {
        "messages": messages(request, part, manner.text_first),
        "temperature": 0,
        "max_tokens": token_limit(request),
        "skip_special_tokens": False if options.switch("special_tokens", False) else None,
        **extra_body(options),
    }
    if manner.template_variables:
        theirs = body.setdefault(_VARIABLES, {})
        if isinstance(theirs, dict):
            body[_VARIABLES] = manner.template_variables | theirs
    return {field: value for field, value in body.items() if value is not None}
