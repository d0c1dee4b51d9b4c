"""ALTO, versions 1 to 4."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats import layout
from pytest_ocrbench.datasets.formats.layout import Block, Element, Line
from pytest_ocrbench.records import Box
from pytest_ocrbench.scoring.normalize import HYPHENS
from pytest_ocrbench.scoring.unspaced import on_one_line

_MOST_PICTURES = 100


def read(path: Path) -> list[Transcript]:
    root = layout.parse_xml(path)
    image = root.findtext("{*}Description/{*}sourceImageInformation/{*}fileName")
    unit = (root.findtext("{*}Description/{*}MeasurementUnit") or "").strip().lower()
    references = root.findall("{*}ReadingOrder//{*}ElementRef")
    names = dict.fromkeys(name for each in references for name in each.get("REF", "").split())
    order = {name: place for place, name in enumerate(names)}

    pages = []
    for page in root.findall("{*}Layout/{*}Page"):
        blocks = sorted(_chained(page), key=lambda block: _place(block, order))
        size = layout.extent(page.get("WIDTH"), page.get("HEIGHT"))
        found = layout.transcript((_block(block, order) for block in blocks), size, image)
        if size is None and unit not in ("", "pixel"):  # No way to tell their scale.
            found = replace(found, lines=(), paragraphs=())
        pages.append(found)
    if not pages:
        raise layout.damaged(path, "it has no Page element")
    return pages


def _chained(parent: Element) -> list[Element]:
    """List the text blocks in file order, but let each be followed by the one in its IDNEXT."""
    blocks = _text_blocks(parent)
    following = dict(_links(parent))
    followers = set(following.values())
    chains: dict[Element, list[Element]] = {}
    taken: set[Element] = set()
    # A chain starts at a block that follows none, or anywhere if it is a circle.
    for start in [*(block for block in blocks if block not in followers), *blocks]:
        block: Element | None = start
        while block is not None and block not in taken:
            chains.setdefault(start, []).append(block)
            taken.add(block)
            block = following.get(block)
    return [block for start in blocks for block in chains.get(start, ())]


def _links(page: Element) -> Iterator[tuple[Element, Element]]:
    """IDNEXT may lead from or to a composed block, and through a picture."""
    by_id = {each.get("ID"): each for each in reversed(list(page.iterfind(".//*[@ID]")))}
    for each in page.iter("{*}ComposedBlock"):
        if each.find(".//*[@IDNEXT]") is None:
            yield from pairwise(_text_blocks(each))
    for each in page.iterfind(".//*[@IDNEXT]"):
        target = by_id.get(each.get("IDNEXT"))
        for _ in range(_MOST_PICTURES):
            if target is None or _text_blocks(target):
                break
            target = by_id.get(target.get("IDNEXT"))
        if target is not None and _text_blocks(each) and _text_blocks(target):
            yield _text_blocks(each)[-1], _text_blocks(target)[0]


def _text_blocks(element: Element) -> list[Element]:
    return list(element.iter("{*}TextBlock"))


def _place(element: Element, order: dict[str, int]) -> int:
    """ReadingOrder may name a block, its lines, or the composed block around it."""
    related = [element, *element.iter("{*}TextLine"), *element.iterancestors()]
    return next((order[each.get("ID")] for each in related if each.get("ID") in order), len(order))


def _block(block: Element, order: dict[str, int]) -> Block:
    elements = sorted(block.iter("{*}TextLine"), key=lambda e: order.get(e.get("ID"), len(order)))
    return Block([Line(_text(line), _box(line)) for line in elements], _box(block))


def _text(line: Element) -> str:
    """Return the line as printed: a word that is broken at its end stays broken."""
    text = gap = hyphen = ""
    for child in line:
        content = child.get("CONTENT", "").strip()
        if layout.local_name(child) == "String" and content:
            text, gap = text + gap + content, "\n"  # Whether that is a space depends on the script.
            hyphen = "-" if child.get("SUBS_TYPE") == "HypPart1" else ""
        elif layout.local_name(child) == "SP" and text:
            gap = " "
        elif layout.local_name(child) == "HYP":
            # Some writers give a character code, or the invisible soft hyphen.
            hyphen = "-" if content in ("", "\u00ad") or content.isdigit() else content
    text = on_one_line(text)
    return text if not text or text.endswith(tuple(HYPHENS)) else text + hyphen


def _box(element: Element) -> Box | None:
    """A block or line without a place of its own is the box around its parts."""
    if sides := layout.numbers(map(element.get, ("HPOS", "VPOS", "WIDTH", "HEIGHT"))):
        x, y, width, height = sides
        return layout.enclose([x, y, x + width, y + height])
    for polygon in element.iterfind("{*}Shape/{*}Polygon"):
        if box := layout.polygon_box(polygon.get("POINTS", "")):
            return box
    parts = map(_box, element.iterchildren("{*}TextLine", "{*}String"))
    return layout.enclose([side for box in parts if box for side in box])
