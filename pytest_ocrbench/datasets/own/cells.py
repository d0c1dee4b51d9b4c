"""Records that models are fine-tuned with: an image, a prompt and the answer to learn.

What a manifest's cell says: a text, a list of texts, Donut's record, or boxes with their texts.

The caller adds the file and the row to an error.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats.layout import (
    ILLEGIBLE,
    Line,
    enclose,
    in_reading_order,
    numbers,
)
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import parse_json
from pytest_ocrbench.records import Span
from pytest_ocrbench.scoring.normalize import collapse_whitespace

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_STRINGS = re.compile(rf"\s*\[(?:\s*+(?:{_STRING}),?)++\s*\]\s*")
"""A list as JSON, pandas or NumPy writes it."""
_WRAPPER = re.compile(
    r"""\s*(\{.*?["']gt_parses?["']|\[\s*\{.*?["']transcription["'])\s*:""", re.DOTALL
)
_UNTYPED = ("TEMPORARY", "待识别")
"""What PPOCRLabel puts in a new box."""


def words(cell: object) -> str:
    """Spell a cell so that two which say the same are equal."""
    parts = cell if isinstance(cell, list) else [cell or ""]
    return collapse_whitespace(" ".join(map(str, parts)))


def kind_of(column: Iterable[object]) -> Literal["boxes", "lists", "texts"]:
    """Where some cells hold boxes, all must. Where some hold lists, [] is one too."""
    typed = [cell for cell in column if isinstance(cell, str) and cell.lstrip().startswith("[")]
    if any(map(_WRAPPER.match, typed)):
        return "boxes"
    return "lists" if any(map(_STRINGS.fullmatch, typed)) else "texts"


def transcript(cell: Any, column: str, kind: str) -> Transcript:
    if isinstance(cell, str) and (kind == "boxes" or _WRAPPER.match(cell)):
        cell = parse_json(cell, f'"{column}"')
    elif kind == "lists" and isinstance(cell, str) and (cell == "[]" or _STRINGS.fullmatch(cell)):
        with suppress(ValueError, SyntaxError):
            cell = [_string(one) for one in re.findall(_STRING, cell)]
    match cell:
        case {"gt_parse": {"text_sequence": str(text)}}:
            return Transcript(text)
        case {"gt_parse": _} | {"gt_parses": _}:
            raise InputError(f'"{column}" has fields, but no "text_sequence". Give the text.')
        case [*texts] if all(isinstance(text, str) for text in texts):
            return Transcript("\n".join(texts) if texts else None)
        case [*boxes]:
            lines = list(map(_paddle_line, boxes))
            if any(line.text in _UNTYPED for line in lines):
                return Transcript(None)
            return of_lines([line for line in lines if line.text.strip() not in ("", ILLEGIBLE)])
    return Transcript(plain(cell, column))


def of_lines(spans: Sequence[Span]) -> Transcript:
    lines = [Line(span.text, span.box) for span in spans]
    spans = [Span(text, box) for text, box in in_reading_order(lines) if box]
    return Transcript("\n".join(span.text for span in spans) or None, spans)


def plain(value: object, column: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if value != value:  # pandas writes NaN for an empty cell.
        return None
    raise InputError(f'"{column}" holds a {type(value).__name__}, not text. Store it as a string.')


def unpacked(cell: object, place: str) -> Any:
    """A CSV file holds a list as JSON."""
    is_json = isinstance(cell, str) and cell.lstrip().startswith("[")
    return parse_json(str(cell), place) if is_json else cell


def spans(cell: object, column: str) -> Sequence[Span]:
    value = unpacked(cell, f'"{column}"')
    if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
        # The datasets library stores a list of records as a record of lists.
        value = [dict(zip(value, each, strict=True)) for each in zip_longest(*value.values())]
    if not isinstance(value, list) or all(isinstance(each, str) for each in value):
        return ()  # A count of lines, say.
    return [_span(each, column) for each in value]


def _string(literal: str) -> Any:
    with suppress(ValueError):
        return json.loads(literal)
    return ast.literal_eval(literal)


def _span(record: object, column: str) -> Span:
    match record:
        case {"text": str(text), "bbox": [_, _, _, _] as sides}:
            corners = numbers(map(str, sides))
            if (box := enclose(corners)) and list(box) == corners:
                return Span(text, box)
    raise InputError(
        f'each of "{column}" must be {{"text": "...", "bbox": [x1, y1, x2, y2]}}, with x1 <= x2 '
        f"and y1 <= y2, but one is {str(record)[:80]}."
    )


def _paddle_line(record: object) -> Span:
    match record:
        case {"transcription": str(text), "points": [*points]}:
            sides = (side for point in points if isinstance(point, list) for side in point)
            if box := enclose(numbers(map(str, sides))):
                return Span(text, box)
    raise InputError(
        f'each box must have a "transcription" and "points", but one is {str(record)[:80]}.'
    )


_TURNS = ("messages", "conversations", "conversation")
_PAIRS = (("query", "response"), ("instruction", "output"))
_IMAGES = ("images", "image")
_KEYS = {*_TURNS, *_IMAGES, *sum(_PAIRS, ()), "input", "system", "history"}
CHAT = " chat"
"""The key of a row's `Chat`. No column's name has a space."""
_ROLES = {"human": "user", "gpt": "assistant"}
_PLACEHOLDER = re.compile(r"\n?<image>\n?")
_NAMED_IMAGE = re.compile(r"<img>([^<]*+)</img>")
_REASONING = re.compile(r"\A\s*+<think>.*?</think>\s*+", re.DOTALL)


class Chat(NamedTuple):
    image: Any
    system: str
    prompt: str
    answer: str | None
    goes_on: bool
    """It has more exchanges than this first one."""


def gold_key(names: Collection[str]) -> str | None:
    """Name the key that has a record's ground truth, or None if it is no chat."""
    has_images = any(key in names for key in _IMAGES)
    pairs = (answer for ask, answer in _PAIRS if ask in names and answer in names and has_images)
    key = next((key for key in _TURNS if key in names), None) or next(pairs, None)
    # In a result of ms-swift's `infer`, the assistant is the model that was tried.
    is_a_result = "response" in names and (key in _TURNS or "labels" in names)
    return "labels" if key and is_a_result else key


def as_row(record: Mapping[str, Any], chat: Chat, key: str) -> dict[str, Any]:
    """Make it a row of a table, with the ground truth under `key` and without the turns."""
    row = {name: value for name, value in record.items() if name not in _KEYS}
    gold = chat.answer if key in _KEYS else row.get(key)
    gold = _REASONING.sub("", gold) if isinstance(gold, str) else gold
    return row | {"image": chat.image, key: gold, CHAT: chat}


def read_chat(row: Mapping[str, Any]) -> Chat:
    """The caller adds the place to an error."""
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
    answers = [] if is_rejected else said["assistant"]
    return Chat(
        image=next(iter(images), None),
        system="\n".join(said["system"]) or str(row.get("system") or ""),
        prompt=_PLACEHOLDER.sub("\n", said["user"][0]).strip(),
        answer=next(iter(answers), None),
        goes_on=len(said["user"]) > 1,
    )


def _as_list(cell: object) -> list[Any]:
    cell = unpacked(cell, "a cell")
    return cell if isinstance(cell, list) else [cell]


def _turns(row: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    if key := next((key for key in _TURNS if row.get(key)), None):
        for turn in _as_list(row[key]):
            yield from _turn(turn, key)
        return
    for ask, answer in _PAIRS:
        if ask in row:
            yield "user", "\n".join(str(part) for part in (row[ask], row.get("input")) if part)
            if row.get(answer) is not None:
                yield "assistant", row[answer]


def _turn(turn: object, key: str) -> Iterator[tuple[str, object]]:
    match turn:
        case {"role": str(role), "content": content} | {"from": str(role), "value": content}:
            role = role.strip().lower()
            yield _ROLES.get(role, role), content
        case {"human": question, "assistant": answer}:
            yield from (("user", question), ("assistant", answer))
        case _:
            raise InputError(
                f'each of "{key}" must have a "role" and a "content", but one is {str(turn)[:80]}.'
            )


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
