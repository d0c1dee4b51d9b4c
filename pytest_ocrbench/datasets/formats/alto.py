"""ALTO, versions 1 to 4."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pytest_ocrbench.datasets.base import Format, Transcript
from pytest_ocrbench.datasets.formats.layout import (
    Block,
    Element,
    Line,
    enclose,
    extent,
    has_tag,
    local_name,
    numbers,
    parse_xml,
    transcript,
    union,
)
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Box
from pytest_ocrbench.scoring.normalize import HYPHENS
from pytest_ocrbench.scoring.unspaced import on_one_line

_MOST_PICTURES = 100


def read(path: Path) -> list[Transcript]:
    root = parse_xml(path)
    image = root.findtext("{*}Description/{*}sourceImageInformation/{*}fileName")
    unit = (root.findtext("{*}Description/{*}MeasurementUnit") or "").strip().lower()
    references = root.findall("{*}ReadingOrder//{*}ElementRef")
    names = dict.fromkeys(name for each in references for name in each.get("REF", "").split())
    order = {name: place for place, name in enumerate(names)}

    pages = []
    for page in root.findall("{*}Layout/{*}Page"):
        blocks = sorted(_chained(page), key=lambda block: _place(block, order))
        size = extent(page.get("WIDTH"), page.get("HEIGHT"))
        found = transcript((_block(block, order) for block in blocks), size, image)
        if size is None and unit not in ("", "pixel"):  # No way to tell their scale.
            found = replace(found, lines=(), paragraphs=())
        pages.append(found)
    if not pages:
        raise InputError(f"{path}: the ALTO has no Page element. Export it again.")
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
    lines = [
        Line(_text(line), _box(line) or union(map(_box, line.iter("{*}String"))))
        for line in elements
    ]
    return Block(lines, _box(block) or union(line.box for line in lines))


def _text(line: Element) -> str:
    """Return the line as printed: a word that is broken at its end stays broken."""
    text = gap = hyphen = ""
    for child in line:
        content = child.get("CONTENT", "").strip()
        if local_name(child) == "String" and content:
            text, gap = text + gap + content, "\n"  # Whether that is a space depends on the script.
            hyphen = "-" if child.get("SUBS_TYPE") == "HypPart1" else ""
        elif local_name(child) == "SP" and text:
            gap = " "
        elif local_name(child) == "HYP":
            # Some writers give a character code, or the invisible soft hyphen.
            hyphen = "-" if content in ("", "\u00ad") or content.isdigit() else content
    text = on_one_line(text)
    return text if not text or text.endswith(tuple(HYPHENS)) else text + hyphen


def _box(element: Element) -> Box | None:
    if sides := numbers(element.get(name) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT")):
        x, y, width, height = sides
        return enclose([x, y, x + width, y + height])
    polygon = element.find("{*}Shape/{*}Polygon")
    if polygon is None:
        return None
    return enclose(numbers(polygon.get("POINTS", "").replace(",", " ").split()))


FORMAT = Format([".alto.xml", ".xml", ".alto"], read, lambda start: has_tag(start, "alto"))
