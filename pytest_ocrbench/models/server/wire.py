"""What goes to a chat completions server."""

from __future__ import annotations

import base64
import io
import json
import os
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import messages, pixel_bounds, token_limit
from pytest_ocrbench.models.coordinates import qwen_size
from pytest_ocrbench.options import Options

KEY_VARIABLE = "OPENAI_API_KEY"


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
        raise options.refuse("extra_body", """expected a JSON object, such as '{"top_k": 1}'.""")
    if ours := sorted(extra.keys() & {"model", "messages", "stream", "n"}):
        raise options.refuse("extra_body", f'"{ours[0]}" can\'t be set. Take it out.')
    return extra


def request_body(request: Request, options: Options) -> dict[str, Any]:
    image = request.image
    if bounds := pixel_bounds(options):
        # No request field for this is common to servers. Qwen's processor keeps such a size.
        image = image.resize(qwen_size(image.size, **bounds))
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    body = {
        "messages": messages(request, {"type": "image_url", "image_url": {"url": url}}),
        "temperature": 0,
        "max_tokens": token_limit(request),
        **extra_body(options),
    }
    return {field: value for field, value in body.items() if value is not None}
