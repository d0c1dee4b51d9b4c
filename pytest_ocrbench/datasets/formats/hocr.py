"""hOCR, as Tesseract, OCRopus, kraken and the Lace editor write it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats import layout
from pytest_ocrbench.datasets.formats.layout import Block, Element, Line, local_name
from pytest_ocrbench.records import Box
from pytest_ocrbench.scoring.normalize import collapse_whitespace
from pytest_ocrbench.scoring.unspaced import join_unspaced_lines

SUFFIXES = (".hocr", ".hocr.html", ".html", ".htm", ".xhtml", ".xml")

_WORDS = {"ocrx_word", "ocr_word"}
_LINES = {"ocr_line", "ocrx_line", "inserted_line"}
# Tesseract gives these to lines. In the specification they hold lines.
_FLOATS = {"ocr_header", "ocr_footer", "ocr_caption", "ocr_textfloat"}
# Editors' controls, and readings that were turned down.
_NOT_TEXT = {"button", "del", "script", "style"}
_ALTERNATIVES = ("lstm_choices", "choice_", "timestep", "symbol_")
_BREAKS = {"br", "div", "p", "tr", "td", "li", "h1", "h2", "h3", "h4", "h5", "h6"}

_BBOX = re.compile(r"(?:^|;)\s*bbox\s+([^;]*)")
_IMAGE = re.compile(r"""(?:^|;)\s*image\s+(?:"([^"]*)"|'([^']*)'|([^;]*))""")


def recognize(start: str) -> bool:
    return re.search(r"\bocr_page\b|ocr-capabilities", start) is not None


def read(path: Path, encoding: str = "") -> list[Transcript]:
    root = layout.parse_html(path, encoding)
    pages = [each for each in root.iter("*") if "ocr_page" in _classes(each)]
    if not pages:
        raise layout.damaged(path, "it has no element of class ocr_page")
    if any("ocr_page" in _classes(outer) for page in pages for outer in page.iterancestors()):
        raise layout.damaged(path, "one ocr_page lies inside another, whose tag is not closed")
    return [_page(page) for page in pages]


def _page(page: Element) -> Transcript:
    blocks = [
        Block([line for _, line in lines], None if paragraph is None else _box(paragraph))
        for paragraph, lines in groupby(_lines(page, None), key=lambda pair: pair[0])
    ]
    box, image = _box(page), _IMAGE.search(page.get("title", ""))
    is_whole = box is not None and box[:2] == (0, 0) and min(box[2:]) >= 1
    size = (round(box[2]), round(box[3])) if box and is_whole else None
    return layout.transcript(blocks, size, image and (image[1] or image[2] or image[3]))


def _lines(parent: Element, paragraph: Element | None) -> Iterator[tuple[Element | None, Line]]:
    """Yield each line with its paragraph. Text outside any line is one without a box."""
    if "ocr_par" in _classes(parent):
        paragraph = parent
    loose = [parent.text or ""]
    for child in parent:
        holds_lines = any(_classes(inner) & _LINES for inner in child.iterdescendants("*"))
        is_line = not holds_lines and _classes(child) & (_LINES | _FLOATS)
        if is_line or holds_lines or local_name(child) in _BREAKS:
            yield paragraph, Line(_one_line("".join(loose)), None)
            loose = []
            if is_line:
                yield paragraph, Line(_one_line(_text(child)), _box(child))
            else:
                yield from _lines(child, paragraph)
        else:
            loose.append(_text(child))
        loose.append(child.tail or "")
    yield paragraph, Line(_one_line("".join(loose)), None)


def _text(element: Element) -> str:
    if local_name(element) in _NOT_TEXT or element.get("id", "").startswith(_ALTERNATIVES):
        return ""
    pieces = [element.text or ""]
    for child in element:
        pieces += ["\n" * (local_name(child) in _BREAKS), _text(child), child.tail or ""]
    text = "".join(pieces)
    if not _classes(element) & _WORDS:
        return text
    if len(element):  # The white space between its characters' elements is only indentation.
        text = "".join(piece.strip() for piece in pieces)
    return text if element.tail else f"{text}\n"


def _one_line(text: str) -> str:
    """Writers put each word's element on a line of its own, whatever the script."""
    return collapse_whitespace(join_unspaced_lines(text))


def _classes(element: Element) -> set[str]:
    return set(element.get("class", "").split())


def _box(element: Element) -> Box | None:
    found = _BBOX.search(element.get("title", ""))
    return layout.polygon_box(found[1]) if found else None
