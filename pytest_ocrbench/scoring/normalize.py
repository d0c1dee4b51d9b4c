"""Named steps of text normalisation, which users pick with `normalize=`."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Literal

from pytest_ocrbench.errors import OptionError, unknown

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no spaces between words, for a class of the `regex` module."""
_BIDI_CONTROLS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_ARABIC_MARKS = re.compile("[\u0640\u064b-\u0652\u0670]")
_MANY_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){32,}+")


def unicode_form(form: Literal["NFC", "NFD", "NFKC"], text: str) -> str:
    """Normalise as unicodedata does, whose sorting takes quadratic time on a loop of marks."""

    def presort(run: re.Match[str]) -> str:
        parts = (unicodedata.normalize("NFKD" if form == "NFKC" else "NFD", c) for c in run[0])
        stretches = groupby("".join(parts), key=lambda c: unicodedata.combining(c) > 0)
        return "".join("".join(sorted(some, key=unicodedata.combining)) for _, some in stretches)

    return text if text.isascii() else unicodedata.normalize(form, _MANY_MARKS.sub(presort, text))


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def strip_marks(text: str) -> str:
    """Remove combining marks, format characters and tatweel, from composed letters too."""
    decomposed = unicode_form("NFD", text).replace("\u0640", "")
    kept = (c for c in decomposed if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return unicode_form("NFC", "".join(kept))


def _strip_punctuation(text: str) -> str:
    return "".join(c for c in text if not unicodedata.category(c).startswith("P"))


# Steps run in this order, however the user lists them.
STEPS: dict[str, Callable[[str], str]] = {
    "bidi": lambda text: text if text.isascii() else _BIDI_CONTROLS.sub("", text),
    "nfc": lambda text: unicode_form("NFC", text),
    "nfkc": lambda text: unicode_form("NFKC", text),
    "case": str.casefold,
    "arabic-marks": lambda text: _ARABIC_MARKS.sub("", text),
    "marks": strip_marks,
    "punctuation": _strip_punctuation,
    "whitespace": collapse_whitespace,
}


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
