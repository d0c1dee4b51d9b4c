"""What characters are: their names, their scripts, and what is left without marks or format."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from pytest_ocrbench.scoring.loops import PLACEHOLDER
from pytest_ocrbench.scoring.normalize import strip_marks

_MARKUP = re.compile(
    r"</?[A-Za-z][\w:-]{0,30}(?:\s[\w:-]{1,30}=[^<>]{0,200})? ?/?>|```[a-z0-9]{0,9}"
    rf"|{PLACEHOLDER.pattern}"
    r"|\]\((?:https?:|#)[^()\s]*+\)"  # where a link leads
)
# "12.50" is not "1250", nor "-3" "3".
_IDLE_PUNCTUATION = re.compile(r"[.,:-](?:(?!\d)|(?<!-)(?<!\d.))")
_IDLE = ("Po", "Pi", "Pf", "Pc", "Cf")
_MEANINGFUL = ".,:%‰&/\\@§"
_EAST_ASIAN = ("HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC")


class _Table(dict[int, str | None]):
    """A table for `str.translate` that fills itself."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self.rule = rule

    def __missing__(self, code: int) -> str | None:
        self[code] = self.rule(chr(code)) or None  # An empty string would make it far slower.
        return self[code]


def _unformatted(character: str) -> str:
    kept = []
    for part in unicodedata.normalize("NFKC", character).casefold():
        category = unicodedata.category(part)
        if category == "Pd" or part in "−¬":
            kept.append("-")
        elif part in _MEANINGFUL or not (part.isspace() or part in "`|„‚" or category in _IDLE):
            kept.append(part)
    return unicodedata.normalize("NFD", "".join(kept))


def _bone(character: str) -> str:
    bare = strip_marks(unicodedata.normalize("NFKC", character)).casefold()
    return next((part for part in bare if part.isalnum()), " ")


def _script(character: str) -> str:
    bone = _bone(character)
    name = unicodedata.name(bone, "").partition(" ")[0] if bone.isalpha() else ""
    return "CJK" if name in _EAST_ASIAN else name


_UNMARKED = _Table(strip_marks)
_UNFORMATTED = _Table(_unformatted)
_BONES = _Table(_bone)
_SCRIPTS = _Table(_script)


def without_marks(text: str) -> str:
    return text if text.isascii() else text.translate(_UNMARKED)


def without_format(text: str) -> str:
    """Drop spacing, letter case, markup and the punctuation that is not part of a number."""
    text = _MARKUP.sub("", text) if has_markup(text) else text
    return _IDLE_PUNCTUATION.sub("", text.translate(_UNFORMATTED))


def has_markup(text: str) -> bool:
    return ("<" in text or "`" in text or "](" in text) and _MARKUP.search(text) is not None


def bones(text: str) -> str:
    """Return a text of the same length: bare lower-case letters and digits, all else a space."""
    text = _MARKUP.sub(lambda tag: " " * len(tag[0]), text) if has_markup(text) else text
    return text.translate(_BONES)


def letters(text: str) -> str:
    return bones(text).replace(" ", "")


def letters_by_script(text: str) -> Counter[str]:
    scripts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if script := _SCRIPTS[ord(character)]:
            scripts[script] += count
    return scripts


def describe_character(character: str) -> str:
    """Name a code point: "U+0430 CYRILLIC SMALL LETTER A"."""
    unnamed = {"Cc": "control", "Co": "private use", "Cs": "lone surrogate"}
    name = unicodedata.name(character, "") or unnamed.get(
        unicodedata.category(character), "unassigned"
    )
    return f"U+{ord(character):04X} {name}"


def look_alike(a: str, b: str) -> bool:
    """Tell whether the eye could miss how two short texts differ."""
    scripts = {unicodedata.name(c, "").partition(" ")[0] for c in a + b if c.isalpha()}
    is_lone_sign = len(a + b) == 1 and not scripts
    is_alike = (len(scripts) > 1 or bones(a) == bones(b)) and max(len(a), len(b)) <= 2
    return not (a + b).isascii() and (is_lone_sign or is_alike)


def describe_confusion(gold: str, answer: str, verb: str = "read as") -> str:
    """Characters are named only where they could be mistaken. An accent can be seen."""
    needs_names = look_alike(gold, answer) and without_marks(gold) != without_marks(answer)
    was, now = (describe_text(text, needs_names) for text in (gold, answer))
    if gold and answer:
        return f"{was} {verb} {now}"
    return f"{was} dropped" if gold else f"{now} added"


def describe_text(text: str, with_names: bool = True) -> str:
    """Word one side of a confusion so that no invisible character can hide."""
    if text in ("", " ", "\n", "\t"):
        return {"": "nothing", " ": "a space", "\n": "a line break", "\t": "a tab"}[text]
    if not text.strip(" "):
        return f"{len(text)} spaces"
    if text.isascii() and text.isprintable():
        return f"'{text}'" if '"' in text else f'"{text}"'
    names = " + ".join(map(describe_character, text))
    visible = text.isprintable() and not unicodedata.category(text[0]).startswith("M")
    return f'"{text}"' + f" ({names})" * with_names if visible else names
