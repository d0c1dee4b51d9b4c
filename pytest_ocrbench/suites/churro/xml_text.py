"""The text of CHURRO's HistoricalDocument XML, as each of its two official scorers reads it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import Any
from xml.etree import ElementTree

from pytest_ocrbench.suites.churro.substitution import rule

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
_MOST_REREADS = 20


def strict_text(xml: str) -> str:
    """The current scorer: a document that isn't well formed has no text."""
    if ROOT not in xml:
        return xml
    try:
        root = ElementTree.fromstring(_drop_unread(xml))
    except (ElementTree.ParseError, UnicodeEncodeError):
        return ""
    return _read(root, [_SECTIONS], str.strip, len(xml))


def forgiving_text(xml: str) -> str:
    """The paper's scorer: strange tags are text, and a document that is cut off is read so far."""
    if ROOT not in xml:
        return xml
    from lxml import etree

    data = _drop_unread(_escape_strange(xml)).encode(errors="replace")
    try:
        root = etree.fromstring(data, etree.XMLParser(recover=True, resolve_entities=False))
    except etree.XMLSyntaxError:
        return ""
    if root is None:
        return ""
    order = [(name,) for name in _SECTIONS]
    return _read(root, order, lambda node: _DROP_BREAKS(node).strip(), len(xml))


def _drop_unread(xml: str) -> str:
    for step in _DROP_UNREAD:
        xml = step(xml)
    return xml


def _escape_strange(xml: str) -> str:
    # Each pattern is kept from the text after its last closer, where it could only fail slowly.
    declared, tagged = xml.rfind("?>") + 2 if "?>" in xml else 0, xml.rfind(">") + 1
    parts = _DECLARATION_OR_TAG.split(xml[:declared])
    later = _TAG.split(xml[declared:tagged])
    later[-1] += xml[tagged:]
    return "".join(
        part if index % 2 else escape(part, quote=False)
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
