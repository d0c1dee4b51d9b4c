"""Whether the model saw the image at the size that its positions are read in.

Servers resize it without a word, but the tokens that they count give that away.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.coordinates import convention, frame_of
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import BOX_TASKS, Size, Task

_PIXELS_A_TOKEN = 28 * 28
MARKERS = 4
"""The most tokens that a chat template puts around an image."""
LLAMA_CPP_CAP = 4096
_POINTER_TASKS = ("region", "point")


def frame_at_stake(request: Request, options: Options) -> Size | None:
    """Return the size at which the model must see the image, if its positions depend on that."""
    return frame_of(options, request.image.size) if uses_frame(request.task, options) else None


def uses_frame(task: Task, options: Options) -> bool:
    return convention(options) == "resized" and (task in BOX_TASKS or task in _POINTER_TASKS)


def tokens_of(frame: Size) -> int:
    return frame[0] * frame[1] // _PIXELS_A_TOKEN


def without_image(messages: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    *before, last = messages
    texts = [part for part in last["content"] if part["type"] == "text"]
    return [*before, {**last, "content": texts or [{"type": "text", "text": " "}]}]


def resizing(frame: Size, prompt_tokens: int, text_tokens: int | None) -> str | None:
    """Complain if the image took other tokens than `frame` has. Without the count of the text
    alone, only a prompt that is too short shows."""
    expected, taken = tokens_of(frame), prompt_tokens - (text_tokens or 0)
    if taken < expected:
        step = (
            f"Raise the server's bound (llama.cpp: --image-max-tokens {expected}), or give it as "
            "--ocr-model-option=max_pixels=N (llama.cpp's default is "
            f"max_pixels={LLAMA_CPP_CAP * _PIXELS_A_TOKEN})"
        )
    elif text_tokens is not None and taken > expected + MARKERS:
        step = (
            "Give the server's lower bound as --ocr-model-option=min_pixels=N "
            f"({_PIXELS_A_TOKEN} for each of llama.cpp's --image-min-tokens)"
        )
    else:
        return None
    return (
        f"the server resized the image to about {taken:,} tokens, where {frame[0]} x {frame[1]} "
        f"pixels are {expected:,}, so positions in resized coordinates would be wrong. {step}"
    )
