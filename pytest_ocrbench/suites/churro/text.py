"""CHURRO's two text preparations, oddities included: they decide the published numbers."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import methodcaller

from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form
from pytest_ocrbench.suites.churro.substitution import rule
from pytest_ocrbench.suites.churro.xml_text import forgiving_text, strict_text

Step = Callable[[str], str]

_BLOCKS = "p|div|h[1-6]|ul|ol|table|tr|pre|caption"
_INLINE = "thead|tbody|tfoot|td|th|span|strong|em|b|i|u|sup|sub|code|a|math|chem|small|big"
_INPUT = r"<\s*input\b[^>]*"
_LIGATURES_AND_SIGNS = {
    0xEADA: "st",
    0xEEC5: "ct",
    0xEBA6: "ss",
    0xEBA2: "si",
    0xEBA7: "ssi",
    0xEBA3: "sl",
    0x2019: "'",
    0x00AC: "-",
}

_drop_output_tags = rule(r"(?i)</?output\b[^>]*>", closer=">")


def _unwrap(text: str) -> str:
    text = text.strip()
    if text.startswith("<output>") and text.endswith("</output>"):
        return text.removeprefix("<output>").removesuffix("</output>").strip()
    return _drop_output_tags(text).strip()


def _drop_images(target: str) -> Step:
    return rule(rf"!\[[^\]]*\]\({target}\)", closer=")", dead_end=r"!\[[^\]]*")


def _tidy_lines(text: str) -> str:
    lines = (line.strip().removesuffix("|").removeprefix("|") for line in text.splitlines())
    tidy = (" | ".join(cell.strip() for cell in line.split("|")) for line in lines)
    runs = groupby(tidy, key=bool)
    return "\n".join("\n".join(run) if filled else "" for filled, run in runs).strip()


_MARKUP: tuple[Step, ...] = (
    str.strip,
    _drop_images("[^)]+"),
    rule(r"\[([^\]]+)\]\([^)]+\)", lambda link: link[1], closer=")", dead_end=r"\[[^\]]*"),
    rule(
        rf"""(?i){_INPUT}\bchecked(?:="[^"]*"|='[^']*')?[^>]*>""",
        "[x]",
        closer=">",
        dead_end=_INPUT,
    ),
    rule(f"(?i){_INPUT}>", "[ ]", closer=">"),
    *(rule(rf"(?i)<\s*{name}\s*(?:/\s*)?>", "\n") for name in ("br", "hr")),
    rule(rf"(?i)</\s*(?:{_BLOCKS}|li)\s*>", "\n"),
    rule(r"(?i)</\s*t[dh]\s*>", " | "),
    *(
        rule(rf"(?i)<{start}\b[^>]*>", closer=">")
        for start in (r"\s*li", rf"/?\s*(?:{_BLOCKS}|{_INLINE})", r"\s*img")
    ),
    # Python refuses to read a number of thousands of digits, and eight decide the character.
    rule(r"&#(?=[0-9]{100})0*([0-9]{1,8})[0-9]*", lambda entity: f"&#{entity[1]}"),
    html.unescape,
    rule(r"(?i)</?[a-z][^>]*>", closer=">"),
    rule(r"(?m)^\s{0,3}#{1,6}\s*"),
    rule(r"(?m)^\s*[-+*]\s+", dead_end=r"^\s+"),
    rule(r"(?m)^\s*>\s?", dead_end=r"^\s+"),
    *(methodcaller("replace", mark, "") for mark in ("```", "**", "__", "`")),
    _tidy_lines,
)
_FOLD: tuple[Step, ...] = (
    str.lower,
    rule("[*_`~#]+"),
    rule("[\u2010-\u2015\u2212]", "-"),
)
_DROP_FIGURES = rule(r"\[figure\s+\d+\]")
_FINISH: tuple[Step, ...] = (
    rule("---+"),
    rule(r"(?<!\s)\s+(?=[.,?!;:])"),
    # A word is joined once: "a-\nb-\nc" keeps its second hyphen.
    rule(r"(?<=\w)-[^\S\n]*\n\s*(\w+)(-?)", lambda split: split[1] + split[2]),
    methodcaller("strip", "-"),
    rule(r"(?<=\d)[\u00bc-\u00be\u2150-\u215c\u215e\u2189]", lambda fraction: f" {fraction[0]}"),
    lambda text: unicode_form("NFKC", text),
    rule(f"[{''.join(map(chr, _LIGATURES_AND_SIGNS))}]", lambda c: _LIGATURES_AND_SIGNS[ord(c[0])]),
    rule(r"(?<!\S)~(?=\w)"),
    collapse_whitespace,
)
_PAPER_MARKUP: tuple[Step, ...] = (
    _drop_images("[^)]*"),
    rule(r"(?m)^\s*\[.*\]\s*$", dead_end=r"^\s+"),
    _DROP_FIGURES,
    rule(r"(?m)^>\s+"),
)


def _arabic(language: str) -> list[Step]:
    """Go by the language's name, so that Ottoman Turkish in Arabic script keeps its marks."""
    if language not in ("Arabic", "Persian"):
        return []
    from pyarabic import araby

    return [
        araby.strip_tashkeel,
        araby.strip_harakat,
        araby.strip_lastharaka,
        araby.strip_tatweel,
        araby.normalize_hamza,
    ]


def _apply(text: str, steps: Iterable[Step]) -> str:
    for step in steps:
        text = step(text)
    return text


def current_text(text: str, language: str) -> str:
    arabic = _arabic(language)
    return _apply(text, (_unwrap, strict_text, *_MARKUP, *arabic, *_FOLD, _DROP_FIGURES, *_FINISH))


def paper_text(text: str, language: str) -> str:
    return _apply(text, (forgiving_text, *_arabic(language), *_FOLD, *_PAPER_MARKUP, *_FINISH))
