"""Scripts that put no spaces between words, such as Chinese, Japanese and Thai."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""For a class of the `regex` module."""

# With their wide punctuation, the long vowel of katakana, and variation selectors.
_OWN = rf"[{UNSPACED}\u3001-\u303f\u3099-\u30ff\uff01-\uff65\uff70\uff9e\uff9f\ufe00-\ufe0f]"
_SHARED = "[“”‘’…—·]"
_BREAK = regex.compile(r"(?<=\S)[ \t]*+[\r\n]\s*+(?=\S)")
_CLOSE = regex.compile(rf"(?!\d\d)(?:{_OWN}{_OWN}|{_OWN}{_SHARED}|{_SHARED}{_OWN})")
_RUN = regex.compile(rf"[{UNSPACED}]+")
_LETTER = regex.compile(rf"[{UNSPACED}]\p{{M}}*+")
_GAP = regex.compile(rf"(?<={_OWN}|{_SHARED})\s++(?=\S)")
_CJK = r"[\p{Han}\u3001-\u30ff\uff01-\uff0f\uff1a-\uff1f“”‘’…]"
_SPACE_IN_CJK = regex.compile(rf"(?<={_CJK})(?<![“”‘’…](?= +[“”‘’…])) ++(?={_CJK})")


def join_unspaced_lines(text: str) -> str:
    """Drop each line break between two such characters. It stands for no space."""

    def unless_close(found: regex.Match[str]) -> str:
        return "" if _CLOSE.match(_around(found)) else found[0]

    return text if text.isascii() else _BREAK.sub(unless_close, text)


def gaps_like(gold: str, answer: str) -> str:
    """A line break may hide a space, so where one side has a break, the other may have a space."""
    if gold.isascii() or not (gaps := _gaps(gold)):
        return answer
    joined = join_unspaced_lines(gold)
    touching = set(map("".join, pairwise(joined)))
    spaced = {around for around, is_break in gaps if not is_break}
    broken = {around for around, is_break in gaps if is_break}
    wanted = dict.fromkeys(spaced - touching, " ") | dict.fromkeys(broken - spaced, "")
    return str(_GAP.sub(lambda gap: wanted.get(_around(gap), gap[0]), answer))


def _gaps(text: str) -> set[tuple[str, bool]]:
    """Give the characters around each gap in such a script, and whether it is a line break."""
    found = ((_around(gap), "\n" in gap[0] or "\r" in gap[0]) for gap in _GAP.finditer(text))
    return {gap for gap in found if _CLOSE.match(gap[0])}


def _around(gap: regex.Match[str]) -> str:
    return str(gap.string[gap.start() - 1] + gap.string[gap.end()])


def close_up(text: str) -> str:
    """Drop the spaces inside Chinese and Japanese, for an engine that cuts any text into words."""
    return text if text.isascii() else str(_SPACE_IN_CJK.sub("", text))


def on_one_line(text: str) -> str:
    """Turn each line break into what it stands for: a space, or nothing."""
    return join_unspaced_lines(text).replace("\n", " ")


def has_no_words(text: str) -> bool:
    """Tell whether most of a text is in such a script, so that `wer` would only repeat `cer`."""
    if text.isascii():
        return False
    return sum(map(len, _RUN.findall(text))) > len("".join(text.split())) / 2


@lru_cache(maxsize=4)  # A page's whitespace, words and numbers each ask for both of its texts.
def split_at_spaces(text: str) -> Sequence[str]:
    return text.split()


def words_of(text: str) -> Sequence[str]:
    """Split at spaces. Each character of such a script counts as a word."""
    return split_at_spaces(text if text.isascii() else _LETTER.sub(r" \g<0> ", text))
