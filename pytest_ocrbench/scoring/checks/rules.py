"""What a check is, and what makes one invalid.

How a check's text is found in an answer: olmOCR-Bench's normalisation, and near matches.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import msgspec
from fuzzysearch import find_near_matches
from rapidfuzz import fuzz

from pytest_ocrbench.errors import unknown
from pytest_ocrbench.scoring.normalize import unicode_form

_EMPHASIS = (
    (re.compile(r"\*\*(.*?)\*\*"), r"\1"),
    (re.compile(r"__(.*?)__"), r"\1"),
    (re.compile(r"</?[bi]>"), ""),
    (re.compile(r"(\*\*|__)(.*?)\1"), r"\2"),
    (re.compile(r"([*_])(.*?)\1"), r"\2"),
)
_FOLDED = str.maketrans("‘’‚“”„＿‑‒–—−µ", "'''\"\"\"_-----μ")
_STRETCH = 20_000
"""fuzzysearch takes quadratic time in its matches, of which a loop has many."""


def normalised(text: str) -> str:
    text = re.sub(r"<br/?>", " ", text)
    for pattern, kept in _EMPHASIS:
        text = pattern.sub(kept, text)
    return folded(text)


def folded(text: str) -> str:
    return unicode_form("NFC", re.sub(r"\s+", " ", text)).translate(_FOLDED)


def least_ratio(text: str, max_diffs: int) -> float:
    """The official verdicts depend on the rounding of just this expression."""
    return 1.0 - max_diffs / max(1, len(text))


def start_of(text: str, page: str, max_diffs: int, last: bool = False) -> int | None:
    """Return where the first occurrence within `max_diffs` edits starts, or the last."""
    if max_diffs == 0:
        start = page.rfind(text) if last else page.find(text)
        return None if start < 0 else start
    offsets = range(0, len(page), _STRETCH)
    for offset in reversed(offsets) if last else offsets:
        stretch = page[offset : offset + _STRETCH + len(text) + max_diffs]
        if matches := find_near_matches(text, stretch, max_l_dist=max_diffs):
            starts: list[int] = [offset + match.start for match in matches]
            return max(starts) if last else min(starts)
    return None


def nearest(text: str, page: str) -> tuple[str, float]:
    """Return the stretch of the page that is most like the text, and how alike they are."""
    page = page[: 5 * _STRETCH]
    found = fuzz.partial_ratio_alignment(text, page) if len(page) > len(text) else None
    stretch = page[found.dest_start : found.dest_end] if found else page
    return stretch, fuzz.ratio(text, stretch) / 100


RELATIONS = ("up", "down", "left", "right", "top_heading", "left_heading")
LONGEST = 5000

_REQUIRED = {
    "present": ("text",),
    "absent": ("text",),
    "order": ("before", "after"),
    "table": ("cell",),
    "math": ("math",),
    "baseline": (),
}
_WINDOW = ("case_sensitive", "first_n", "last_n")
_OPTIONAL = {
    "present": _WINDOW,
    "absent": _WINDOW,
    "order": (),
    "table": (*RELATIONS, "ignore_markdown_tables"),
    "math": ("ignore_dollar_delimited",),
    "baseline": (
        "max_length",
        "max_length_skips_image_alt_tags",
        "max_repeats",
        "check_disallowed_characters",
    ),
}
_COMMON = ("id", "type", "max_diffs")
_NOT_OF_THE_CHECK = ("pdf", "image", "page", "checked", "url", "note", "comment", "remarks")


@dataclass(frozen=True)
class Check:
    type: str
    id: str = ""
    max_diffs: int = 0
    text: str = ""
    case_sensitive: bool = True
    first_n: int = 0
    last_n: int = 0
    before: str = ""
    after: str = ""
    cell: str = ""
    up: str = ""
    down: str = ""
    left: str = ""
    right: str = ""
    top_heading: str = ""
    left_heading: str = ""
    ignore_markdown_tables: bool = False
    math: str = ""
    ignore_dollar_delimited: bool = False
    max_length: int | None = None
    max_length_skips_image_alt_tags: bool = False
    max_repeats: int = 30
    check_disallowed_characters: bool = True


_TYPES = {field.name: field.type for field in fields(Check)}
_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def as_check(rule: Mapping[str, Any]) -> Check:
    return msgspec.convert(rule, Check)


def checked_rule(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a rule as it is stored, without its page. Raises ValueError with the cause."""
    given = {key: value for key, value in row.items() if value not in (None, "")}
    kind = str(given.get("type", "")).strip().lower()
    if not kind:
        raise ValueError(f'the check has no "type". Give one of {", ".join(_REQUIRED)}.')
    if kind not in _REQUIRED:
        raise ValueError(unknown("type of check", kind, _REQUIRED))
    known = (*_COMMON, *_REQUIRED[kind], *_OPTIONAL[kind])
    if strange := sorted(given.keys() - {*known, *_NOT_OF_THE_CHECK}):
        keys = (*known, *_NOT_OF_THE_CHECK)
        raise ValueError(f"in a check of the type {kind}, {unknown('key', strange[0], keys)}")
    rule = {key: _typed(key, given[key]) for key in known if key in given}
    rule["type"] = kind
    for key in _REQUIRED[kind]:
        text = rule.get(key, "")
        if not (text if key == "math" else normalised(text)).strip():
            raise ValueError(f'a check of the type {kind} needs a text in "{key}". Add one.')
        if kind == "order" and rule.get("max_diffs", 0) > len(normalised(text)) // 2:
            raise ValueError(f'"max_diffs" is over half the length of "{key}". Lower it.')
    return rule


def _typed(key: str, value: Any) -> Any:
    """A spreadsheet has text for numbers and switches, and JSON may have a number for a text."""
    typed = str(value).strip().lower()
    if _TYPES[key] == "bool":
        if typed not in _SWITCHES:
            raise ValueError(f'"{key}" is {value!r:.40}. Write true or false.')
        return _SWITCHES[typed]
    if _TYPES[key] != "str":
        digits = typed.removesuffix(".0")
        if not (digits.isdecimal() and len(digits) < 10):
            raise ValueError(f'"{key}" is {value!r:.40}. Write a whole number, 0 or more.')
        return int(digits)
    if type(value) not in (str, int):
        raise ValueError(f'"{key}" is {value!r:.40}, which is no text. Put it in double quotes.')
    if len(str(value)) > LONGEST:
        raise ValueError(f'"{key}" is over the limit of {LONGEST:,} characters. Shorten it.')
    return str(value)
