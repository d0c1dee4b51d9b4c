"""Records that models are fine-tuned with: an image, a prompt and the answer to learn.

The caller adds the file and the row to an error.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pytest_ocrbench.datasets.own.cells import unpacked
from pytest_ocrbench.errors import InputError

SYSTEM, QUESTIONS = " system", " questions"
"""Keys for what a record says to the model. No column's name has a space."""

_TURNS = ("messages", "conversations", "conversation")
_PAIRS = (("query", "response"), ("instruction", "output"))
_IMAGES = ("images", "image")
_KEYS = {*_TURNS, *_IMAGES, *sum(_PAIRS, ()), "input", "system", "history"}
_ROLES = {"human": "user", "gpt": "assistant"}
_PLACEHOLDER = re.compile(r"\n?<image>\n?")
_NAMED_IMAGE = re.compile(r"<img>([^<]*+)</img>")
_REASONING = re.compile(r"\A\s*+<think>.*?</think>\s*+", re.DOTALL)


def gold_key(names: Collection[str]) -> str:
    """Name the key that has a record's ground truth, or "" if it is no chat."""
    has_images = any(key in names for key in _IMAGES)
    pairs = (answer for ask, answer in _PAIRS if ask in names and answer in names and has_images)
    key = next((key for key in _TURNS if key in names), None) or next(pairs, "")
    # In a result of ms-swift's `infer`, the assistant is the model that was tried.
    is_a_result = "response" in names and (key in _TURNS or "labels" in names)
    return "labels" if key and is_a_result else key


def as_row(row: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Make a record a row of a table, with the ground truth under `key` and without the turns."""
    objects = row.get("objects")
    if any(objects.values()) if isinstance(objects, dict) else objects:
        raise InputError(
            'its "objects" are boxes to find, and no transcription. Remove the record.'
        )
    if row.get("history"):
        raise InputError('it follows a "history", which is not sent. Keep one question a record.')
    images = _as_list(next((row[key] for key in _IMAGES if row.get(key)), []))
    said: dict[str, list[str]] = {"system": [], "user": [], "assistant": []}
    for role, content in _turns(row):
        if role not in said:
            raise InputError(f'a message has the role "{role}". Use system, user or assistant.')
        text, own_images = _content(content)
        said[role].append(text)
        images = [*images, *(image for image in own_images if image not in images)]
    if not said["user"]:
        raise InputError("it has no message of the user. Add the one that asks for the text.")
    asks_about = [bool(_PLACEHOLDER.search(text)) for text in said["user"]]
    if any(asks_about) and not images:
        raise InputError('it asks about an <image>, but names none. List it in "images".')
    if any(asks_about) and not asks_about[0]:
        raise InputError("its image comes after the first question. Keep one question a record.")
    if len(images) > 1:
        raise InputError(
            f"it has {len(images)} images, but a sample has one. Split the record, or remove it."
        )
    is_rejected = row.get("label") is False  # For preference tuning: an answer not to give.
    answer = said["assistant"][0] if said["assistant"] and not is_rejected else None
    gold = answer if key in _KEYS else row.get(key)
    return {name: value for name, value in row.items() if name not in _KEYS} | {
        "image": next(iter(images), None),
        key: _REASONING.sub("", gold) if isinstance(gold, str) else gold,
        SYSTEM: "\n".join(said["system"]) or str(row.get("system") or ""),
        QUESTIONS: [_PLACEHOLDER.sub("\n", text).strip() for text in said["user"]],
    }


def _as_list(cell: object) -> list[Any]:
    cell = unpacked(cell, "a cell")
    return cell if isinstance(cell, list) else [cell]


def _turns(row: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield each message's role and content."""
    key = next((key for key in _TURNS if row.get(key)), None)
    for turn in _as_list(row[key]) if key else ():
        match turn:
            case {"role": str(role), "content": content} | {"from": str(role), "value": content}:
                role = role.strip().lower()
                yield _ROLES.get(role, role), content
            case {"human": question, "assistant": answer}:
                yield from (("user", question), ("assistant", answer))
            case _:
                raise InputError(f'{str(turn)[:80]} in "{key}" needs a "role" and a "content".')
    for ask, answer in _PAIRS:
        if ask in row and not key:
            yield "user", "\n".join(str(part) for part in (row[ask], row.get("input")) if part)
            if row.get(answer) is not None:
                yield "assistant", row[answer]


def _content(content: object) -> tuple[str, list[str]]:
    """Return a message's text, and the images that it names itself."""
    texts: list[str] = []
    images: list[str] = []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"type": "text", "text": str(text)}:
                images += _NAMED_IMAGE.findall(text)
                texts.append(_NAMED_IMAGE.sub("<image>", text))
            case {"image": str(path)} | {"image_url": str(path) | {"url": str(path)}}:
                images.append(path.removeprefix("file://"))
            case {"type": "image"}:
                pass  # It stands for one of the record's images.
            case _:
                raise InputError(f"a message holds {str(part)[:80]}. Store its text as a string.")
    return "\n".join(texts), images
