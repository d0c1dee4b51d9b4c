"""Named steps of text normalisation, and a user's table of characters that count as the same."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Literal

import regex

from pytest_ocrbench.errors import InputError, OptionError, unknown
from pytest_ocrbench.scoring.unspaced import join_unspaced_lines, split_at_spaces

_BIDI_CONTROLS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_ARABIC_MARKS = re.compile("[\u0640\u064b-\u0652\u0670]")
HYPHENS = "-\u00ac\u00ad\u2010\u2011\u2e17="
"""What transcribers type for the hyphen at a line's end."""
_BROKEN_WORD = re.compile(rf"(?<=[^\s\d]{{2}})[{HYPHENS}][ \t]*+(?:\r\n?|\n)[ \t]*+(?=[^\W\d_])")
# Without these, 12.50 would become 1250, and 10² 102.
_BETWEEN_DIGITS = re.compile(r"(?<=\d)((?:[^\w\s]|[_\u0640])++)(?=\d)")
_RAISED_AFTER_A_DIGIT = re.compile(r"(?<=\d)([²³¹¼½¾⁰⁴-⁹₀-₉⅐-⅞①-⑳]++)")
# Some vowel signs of Indic scripts and Thai take up space, and Thai's even count as letters.
_MARKS = regex.compile(r"[\p{M}\p{Cf}\p{Indic_Syllabic_Category=Vowel_Dependent}\u0640]")
_MANY_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){32,}+")

_LONGEST_CHAIN = 8
_LONGEST_RESULT = 100


def unicode_form(form: Literal["NFC", "NFD", "NFKC"], text: str) -> str:
    """Normalise as unicodedata does, whose sorting takes quadratic time on a loop of marks."""

    def presort(run: re.Match[str]) -> str:
        parts = (unicodedata.normalize("NFKD" if form == "NFKC" else "NFD", c) for c in run[0])
        stretches = groupby("".join(parts), key=lambda c: unicodedata.combining(c) > 0)
        return "".join("".join(sorted(some, key=unicodedata.combining)) for _, some in stretches)

    return text if text.isascii() else unicodedata.normalize(form, _MANY_MARKS.sub(presort, text))


def collapse_whitespace(text: str) -> str:
    return " ".join(split_at_spaces(text))


def strip_marks(text: str) -> str:
    """Remove accents, vowel signs, format characters and tatweel, from composed letters too."""
    return unicode_form("NFC", _MARKS.sub("", unicode_form("NFD", text)))


def _strip_punctuation(text: str) -> str:
    return "".join(c for c in text if not unicodedata.category(c).startswith("P"))


def _join_broken_words(text: str) -> str:
    """Before a capital, the hyphen belongs to the word, as in Anglo-Saxon."""

    def joint(found: re.Match[str]) -> str:
        before, after = text[found.start() - 1], text[found.end()]
        if unicodedata.category(before)[0] not in "LM":
            return found[0]
        return "-" if after.isupper() and not before.isupper() else ""

    return _BROKEN_WORD.sub(joint, text)


def _sparing(kept: re.Pattern[str], step: Callable[[str], str]) -> Callable[[str], str]:
    """Apply a step to all but what the pattern's one group matches."""
    return lambda text: "".join(
        piece if number % 2 else step(piece) for number, piece in enumerate(kept.split(text))
    )


# Steps run in this order, however the user lists them.
STEPS: dict[str, Callable[[str], str]] = {
    "bidi": lambda text: text if text.isascii() else _BIDI_CONTROLS.sub("", text),
    "nfc": lambda text: unicode_form("NFC", text),
    "nfkc": _sparing(_RAISED_AFTER_A_DIGIT, lambda text: unicode_form("NFKC", text)),
    "hyphens": _join_broken_words,
    "case": str.casefold,
    "arabic-marks": _sparing(_BETWEEN_DIGITS, lambda text: _ARABIC_MARKS.sub("", text)),
    "marks": _sparing(_BETWEEN_DIGITS, strip_marks),
    "punctuation": _sparing(_BETWEEN_DIGITS, _strip_punctuation),
    "unspaced": join_unspaced_lines,
    "whitespace": collapse_whitespace,
}
LINE_END_STEPS = ("hyphens", "unspaced")
SPACING_STEPS = ("unspaced", "whitespace")


def pick_steps(normalize: str | Iterable[str] | None, default: Iterable[str] = ()) -> list[str]:
    """Return the default steps plus those named. "none" among the names drops the default."""
    given = normalize.split(",") if isinstance(normalize, str) else normalize or ()
    names = {name.strip().lower().replace("_", "-") for name in given} - {""}
    if strange := sorted(names - {*STEPS, "none"}):
        raise OptionError("normalize: " + unknown("step", strange[0], [*STEPS, "none"]))
    if "none" not in names:
        names.update(default)
    return [name for name in STEPS if name in names]


def apply_steps(text: str, steps: Iterable[str]) -> str:
    for name in steps:
        text = STEPS[name](text)
    return text


def replacer(table: Mapping[str, str]) -> Callable[[str], str]:
    return _replacer(tuple(table.items())) if table else str


@lru_cache(maxsize=8)
def _replacer(pairs: tuple[tuple[str, str], ...]) -> Callable[[str], str]:
    if not all(isinstance(old, str) and isinstance(new, str) and old for old, new in pairs):
        raise InputError('equivalences: expected texts and what they stand for, as in {"ſ": "s"}.')
    typed = {unicode_form("NFC", old): unicode_form("NFC", new) for old, new in pairs}
    typed = {old: new for old, new in typed.items() if old != new}
    if not typed:
        return str
    longer = sorted((old for old in typed if len(old) > 1), key=len, reverse=True)
    single = "".join(re.escape(old) for old in typed if len(old) == 1)
    pattern = re.compile("|".join([*map(re.escape, longer), *[f"[{single}]"] * bool(single)]))
    table = {old: _end_of_chain(old, typed, pattern) for old in typed}
    runs = re.compile(f"(?:{pattern.pattern})++")

    def replaced(run: re.Match[str]) -> str:
        new = pattern.sub(lambda found: table[found[0]], run[0])
        before, after = (run.string[at : at + 1] for at in (run.start() - 1, run.end()))
        joins_digits = not new and before.isdigit() and after.isdigit()
        return run[0] if joins_digits else new

    return lambda text: unicode_form("NFC", runs.sub(replaced, unicode_form("NFC", text)))


def _end_of_chain(old: str, table: Mapping[str, str], pattern: re.Pattern[str]) -> str:
    """If a stands for b, and b for c, then both must become c to be equal."""
    new = table[old]
    for _ in range(_LONGEST_CHAIN):
        if not pattern.search(new):
            return new
        new = pattern.sub(lambda found: table[found[0]], new)[:_LONGEST_RESULT]
    raise InputError(
        f'the equivalences of "{old}" go round in a circle. Replace in one direction only.'
    )
