"""CHURRO-DS's two official scorers: the one that upstream runs now, and the paper's.

Their oddities are kept, since they decide the published scores.
"""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import methodcaller
from typing import Any
from xml.etree import ElementTree

from pytest_ocrbench import extras
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.bleu import sentence_bleu, tokens_13a
from pytest_ocrbench.scoring.edits import edit_share
from pytest_ocrbench.scoring.normalize import collapse_whitespace, unicode_form

Step = Callable[[str], str]

ROOT = "HistoricalDocument"
_SECTIONS = ("Header", "Body", "Footer")
_KNOWN = """
    Above Addition BlockQuotation Body Caption CatchWord DateLine DatedEntry Deletion Description
    Emphasis Figure FolioNumber Footer Formula Gap Header Heading HistoricalDocument Illegible
    Initial InterlinearNote Item Language Line List MarginalNote Metadata MusicalNotation Page
    PageNumber Paragraph PhysicalDescription RecordEntry Script Seal SignatureMark Stamp Table
    TableCell TableRow TranscriptionNote Watermark WritingDirection
"""
_KNOWN_TAG = rf"</?(?:{'|'.join(_KNOWN.split())})\b[^>]*>"
_DECLARATION_OR_TAG = re.compile(rf"(?s)(<\?xml.*?\?>|{_KNOWN_TAG})")
_TAG = re.compile(f"({_KNOWN_TAG})")
_MOST_REREADS = 20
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


def rule(
    pattern: str,
    replacement: str | Callable[[re.Match[str]], str] = "",
    *,
    closer: str = "",
    dead_end: str = "",
) -> Step:
    """Return a function that does what `re.sub` would, with a literal or computed replacement.

    A search that fails after a long scan is tried again from the next character, which is
    quadratic. Two facts about a pattern prevent that, and neither changes the result: every match
    ends with `closer`, so the text after the last one is left out; and where the pattern fails at
    the start of `dead_end`, it fails all through it, so that stretch is stepped over.
    """
    compiled = re.compile(f"{pattern}|(?P<dead_end>{dead_end})" if dead_end else pattern)

    def replace(match: re.Match[str]) -> str:
        if match.lastgroup == "dead_end":
            return match[0]
        return replacement if isinstance(replacement, str) else replacement(match)

    def apply(text: str) -> str:
        head, found, tail = text.rpartition(closer) if closer else (text, "", "")
        return compiled.sub(replace, head + found) + tail

    return apply


def _drop_images(target: str) -> Step:
    return rule(rf"!\[[^\]]*\]\({target}\)", closer=")", dead_end=r"!\[[^\]]*")


def _tidy_lines(text: str) -> str:
    lines = (line.strip().removesuffix("|").removeprefix("|") for line in text.splitlines())
    tidy = (" | ".join(cell.strip() for cell in line.split("|")) for line in lines)
    runs = groupby(tidy, key=bool)
    return "\n".join("\n".join(run) if filled else "" for filled, run in runs).strip()


# A self-closing tag opens a stretch too, so "a<Gap/>b<Gap>c</Gap>d" loses its "b", as upstream.
_DROP_UNREAD = [
    step
    for name in ("Description", "Deletion", "Illegible", "Gap")
    for step in (
        rule(rf"(?s)<{name}\b[^>]*>.*?</{name}>", dead_end=rf"<{name}\b.*"),
        rule(rf"<{name}\b[^>]*/>", dead_end=rf"<{name}\b[^>]*"),
    )
]
_DROP_BREAKS = rule(r"(?i)</?(?:lb|br)\s*/?>")
_DROP_OUTPUT_TAGS = rule(r"(?i)</?output\b[^>]*>", closer=">")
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


class Churro(Scorer):
    METRICS = (
        Metric(
            "similarity",
            True,
            "1 - edits over the longer length; mean of the language x document type clusters",
            across="cluster",
        ),
        Metric("page_similarity", True, "the same, as a mean of the pages", source="similarity"),
        Metric("bleu", True, "BLEU-4 on 13a tokens; mean of the pages"),
        Metric(
            "repetition", False, "share of answers that end in copies of one block", yes_or_no=True
        ),
        Metric(
            "is_empty", False, "share of answers in which the scorer finds no text", yes_or_no=True
        ),
    )

    def __init__(self, language: str = "") -> None:
        extras.require("benchmarks", "CHURRO's scorer")
        self.language = language

    def prepare(self, prediction: str, gold: str) -> Compared:
        answer, hint = current_text(prediction, self.language), ""
        if not answer and ROOT in prediction:
            hint = (
                "The official scorer finds no text in this XML. It reads a document as empty if "
                "it is cut off, stands in a code fence or has a bare &."
            )
        return Compared(current_text(gold, self.language), answer, parsed=hint)

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.gold or "", compared.answer or ""
        return Measured(
            {
                "similarity": 1 - edit_share(gold, answer),
                "bleu": sentence_bleu(tokens_13a(gold), tokens_13a(answer)),
                "repetition": float(ends_in_copies(answer)),
                "is_empty": float(not answer),
            },
            hint=compared.parsed or "",
        )


class ChurroPaper(Churro):
    """`tag` names the element that the prompt asked for, which the paper's runner cut out."""

    def __init__(self, language: str = "", tag: str = "") -> None:
        super().__init__(language)
        self.tag = tag

    def prepare(self, prediction: str, gold: str) -> Compared:
        if self.tag and (opener := f"<{self.tag}>") in prediction:
            prediction = prediction.partition(opener)[2].partition(f"</{self.tag}>")[0].strip()
        return Compared(paper_text(gold, self.language), paper_text(prediction, self.language))


def current_text(text: str, language: str) -> str:
    arabic = _arabic(language)
    return _apply(text, (_unwrap, strict_text, *_MARKUP, *arabic, *_FOLD, _DROP_FIGURES, *_FINISH))


def paper_text(text: str, language: str) -> str:
    return _apply(text, (forgiving_text, *_arabic(language), *_FOLD, *_PAPER_MARKUP, *_FINISH))


def _unwrap(text: str) -> str:
    text = text.strip()
    if text.startswith("<output>") and text.endswith("</output>"):
        return text.removeprefix("<output>").removesuffix("</output>").strip()
    return _DROP_OUTPUT_TAGS(text).strip()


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


def strict_text(xml: str) -> str:
    """The current scorer: a document that isn't well formed has no text."""
    if ROOT not in xml:
        return xml
    try:
        root = ElementTree.fromstring(_apply(xml, _DROP_UNREAD))
    except (ElementTree.ParseError, UnicodeEncodeError):
        return ""
    return _read(root, [_SECTIONS], str.strip, len(xml))


def forgiving_text(xml: str) -> str:
    """The paper's scorer: strange tags are text, and a document that is cut off is read so far."""
    if ROOT not in xml:
        return xml
    from lxml import etree

    data = _apply(_escape_strange(xml), _DROP_UNREAD).encode(errors="replace")
    try:
        root = etree.fromstring(data, etree.XMLParser(recover=True, resolve_entities=False))
    except etree.XMLSyntaxError:
        return ""
    if root is None:
        return ""
    order = [(name,) for name in _SECTIONS]
    return _read(root, order, lambda node: _DROP_BREAKS(node).strip(), len(xml))


def _escape_strange(xml: str) -> str:
    # Each pattern is kept from the text after its last closer, where it could only fail slowly.
    declared, tagged = xml.rfind("?>") + 2 if "?>" in xml else 0, xml.rfind(">") + 1
    parts = _DECLARATION_OR_TAG.split(xml[:declared])
    later = _TAG.split(xml[declared:tagged])
    later[-1] += xml[tagged:]
    return "".join(
        part if index % 2 else html.escape(part, quote=False)
        for split in (parts, later)
        for index, part in enumerate(split)
    )


def _read(
    root: Any, order: Iterable[tuple[str, ...]], clean: Callable[[str], str], length: int
) -> str:
    """Join the text nodes of each page's sections, taking the names in `order` in turn.

    Text in nested pages or sections counts once for each, which a loop of start tags would make
    cubic. Reading stops at `_MOST_REREADS` times the document's length.
    """
    budget = _MOST_REREADS * length

    def within(parent: Any, names: tuple[str, ...]) -> Iterator[Any]:
        nonlocal budget
        for element in parent.iter():
            if (budget := budget - 1) < 0:
                return
            if isinstance(element.tag, str) and element.tag.rpartition("}")[2] in names:
                yield element

    pages = []
    for page in within(root, ("Page",)):
        lines: list[str] = []
        for section in (found for names in order for found in within(page, names)):
            nodes = list(section.itertext())
            budget -= sum(map(len, nodes)) + sum(4 for _ in section.iter())
            lines.extend(filter(None, map(clean, nodes)))
        if lines:
            pages.append("\n".join(lines))
    return "\n\n".join(pages)


def ends_in_copies(text: str) -> bool:
    """Tell whether a head of up to 80% of the text is followed only by copies of one block."""
    shortest = len(text) - int(0.8 * len(text))
    backwards = text[:0:-1]
    # The prefix function: borders[n] is the longest proper prefix that the first n letters end in.
    borders, border = [0, 0], 0
    for length, letter in enumerate(backwards[1:], 2):
        while border and letter != backwards[border]:
            border = borders[border]
        if letter == backwards[border]:
            border += 1
            if length >= shortest and length % (length - border) == 0:
                return True
        borders.append(border)
    return False
