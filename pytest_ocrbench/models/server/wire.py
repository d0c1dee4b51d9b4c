"""What goes to a chat completions server."""

from __future__ import annotations

import base64
import io
import json
import os
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import Manner, messages, token_limit
from pytest_ocrbench.models.coordinates import sent_size
from pytest_ocrbench.models.sizing import at_size, size_bounds, within_edge
from pytest_ocrbench.options import Options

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
