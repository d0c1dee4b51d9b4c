"""Tells a model's reasoning, in <think> tags, from the answer that follows it."""

from __future__ import annotations

import re

OPENING, CLOSING = "<think>", "</think>"
# A sentence about the tag sets it off with spaces or quotes. The end of reasoning doesn't.
_MENTIONED = re.compile(rf"(?<=[ \t]){CLOSING}|{CLOSING}[ \t]*+[`,.)]|{CLOSING}[ \t]++\S")
_QUOTED = re.compile(rf"(?<=[\"'“‘]){CLOSING}[\"'”’]")
_OPENING_LINE = re.compile(rf"{OPENING}[ \t]*+\r?\n")


def without_reasoning(words: str, was_cut: bool, gold: str = "") -> str:
    """Return the answer. Tags that the page has itself, as its `gold` shows, are part of it."""
    start = words.lstrip()
    is_opened = start.startswith(OPENING)
    if words.count(CLOSING) > gold.count(CLOSING):
        end = words.index(CLOSING)
        if is_opened or _was_opened_by_the_template(words, end):
            return words[end + len(CLOSING) :].lstrip()
    elif is_opened and not gold.lstrip().startswith(OPENING):
        if CLOSING in words:
            return words.partition(CLOSING)[2].lstrip()
        if was_cut or _OPENING_LINE.match(start):
            return ""
    return words


def _was_opened_by_the_template(words: str, end: int) -> bool:
    is_text = OPENING in words[:end] or _MENTIONED.match(words, end) or _QUOTED.match(words, end)
    return not is_text
