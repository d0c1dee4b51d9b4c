"""Takes JSON, HTML and Markdown off a text, as GutenOCR's scorer for Fox does."""

from __future__ import annotations

import html
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

_TEXT_KEYS = {"text", "value", "content", "answer", "output"}
_ENTITY = re.compile(r"&(?:[A-Za-z]++|#\d++);")
_TAG = re.compile(
    r"</?(?:p|div|span|br|h[1-6]|ul|ol|li|table|tr|td|em|strong|a|img|code|pre)\b", re.IGNORECASE
)
_UNCLOSED = re.compile(r"<[^<>]*+(?!>)")
_MARKDOWN = re.compile(
    r"(?:!\[\]|\[[^\]]++\])\([^)]++\)|^\s{0,3}(?:#{1,6}|\d++\.|[-*+>])\s", re.MULTILINE
)
# Both parsers search to the end from each opening character. Only a loop passes these limits,
# and it is then scored as it stands.
_MAX_SEARCH = 50_000_000
_MAX_LENGTH = 200_000


def unwrap_json(answer: str) -> str:
    """Join the strings of an answer that is wholly valid JSON."""
    if not answer.lstrip().startswith(("{", "[")):
        return answer
    try:
        strings = list(_strings(json.loads(answer)))
    except (ValueError, RecursionError):
        return answer
    return " ".join(strings).encode(errors="replace").decode() if strings else answer


def strip_markup(text: str) -> str:
    if _ENTITY.search(text) or (">" in text and _TAG.search(text)):
        return _html_text(text) if _affordable(text, len(_UNCLOSED.findall(text))) else text
    if not _affordable(text, sum(map(text.count, "[`\\<>"))):
        return text
    if text.count("`") < 2 and not _MARKDOWN.search(text):
        return text
    import markdown2

    try:
        return _html_text(markdown2.markdown(text))
    except (RecursionError, ValueError, markdown2.MarkdownError):
        return text


def _affordable(text: str, openings: int) -> bool:
    return len(text) <= _MAX_LENGTH and len(text) * openings <= _MAX_SEARCH


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key.lower() in _TEXT_KEYS])


def _html_text(markup: str) -> str:
    from bs4 import BeautifulSoup, ParserRejectedMarkup

    try:
        # It warns of text that looks like a file name or like XML.
        with warnings.catch_warnings(action="ignore"):
            soup = BeautifulSoup(markup, "html.parser")
        for element in soup(["script", "style"]):
            element.decompose()
        return html.unescape(soup.get_text(" "))
    except (ParserRejectedMarkup, ValueError):
        return markup
