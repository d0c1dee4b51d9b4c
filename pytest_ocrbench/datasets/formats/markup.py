"""Parses XML and HTML without expanding or fetching entities."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, read_bytes, read_text

MAX_MARKUP_BYTES = 128 * MEGABYTE

Element = Any


def has_tag(start: str, name: str) -> bool:
    return re.search(rf"<(?:[\w.-]+:)?{name}[\s>/]", start) is not None


def local_name(element: Element) -> str:
    name: str = element.tag.rpartition("}")[2].rpartition(":")[2]
    return name


def parse_xml(path: Path) -> Element:
    """libxml2 refuses more than 256 levels of nesting."""
    from lxml import etree

    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(read_bytes(path, MAX_MARKUP_BYTES).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise _malformed(path, error.msg) from None
    declared = root.getroottree().docinfo.internalDTD
    if (declared is not None and declared.entities()) or list(root.iter(etree.Entity)):
        raise _uses_entities(path)
    return root


def parse_html(path: Path, encoding: str = "") -> Element:
    from lxml import etree

    text = read_text(path, MAX_MARKUP_BYTES, encoding)
    if "<!ENTITY" in text:
        raise _uses_entities(path)
    # The HTML parser would make the best of half a file.
    if has_tag(text, "html") and not re.search(r"</(?:\w+:)?html\s*>", text):
        raise _malformed(path, "it ends before </html>")
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(text.encode(errors="replace"), parser)
    except etree.XMLSyntaxError as error:
        raise _malformed(path, error.msg) from None
    for entry in parser.error_log.filter_from_fatals():
        raise _malformed(path, f"{entry.message.strip()}, line {entry.line}")
    if root is None:
        raise _malformed(path, "it is empty")
    return root


def _malformed(path: Path, cause: str) -> InputError:
    if "depth" in cause:
        return InputError(f"{path}: the elements are nested over 256 deep. Export the file again.")
    return InputError(f"{path}: the markup is damaged ({cause}). Mend it, or export it again.")


def _uses_entities(path: Path) -> InputError:
    return InputError(
        f"{path}: the file defines or uses XML entities, which are never expanded. "
        "Write the characters themselves."
    )
