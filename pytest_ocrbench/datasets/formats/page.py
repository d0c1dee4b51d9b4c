"""PAGE-XML, from the schema of 2010 to that of 2019, with the tables of Transkribus."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats import layout
from pytest_ocrbench.datasets.formats.layout import Block, Element, Line, numbers
from pytest_ocrbench.datasets.formats.text import unix_lines
from pytest_ocrbench.records import Box
from pytest_ocrbench.scoring.unspaced import on_one_line

LEVELS = ("line", "region")

_CUSTOM_INDEX = re.compile(r"readingOrder\s*\{\s*index:\s*(\d+)")
_STALE = (
    "a region's text differs from that of its lines, and {} (--ocr-option=text_level={} chooses)"
)
_USED_LINES = _STALE.format("the lines were used", "region")
_USED_REGION = _STALE.format("the region was used", "line")


def read(path: Path, level: str = "") -> list[Transcript]:
    """Without one of `LEVELS`, the lines count wherever they are whole and their order is known."""
    page = layout.parse_xml(path).find("{*}Page")
    if page is None:
        raise layout.damaged(path, "it has no Page element")
    blocks = [_block(region, level) for region in _regions(page)]
    doubts = {doubt for _, doubt in blocks}
    warning = _USED_REGION if _USED_REGION in doubts else max(doubts, default="")
    size = layout.extent(page.get("imageWidth"), page.get("imageHeight"))
    return [layout.transcript((b for b, _ in blocks), size, page.get("imageFilename"), warning)]


def _regions(page: Element) -> Iterator[Element]:
    """Yield the regions of ReadingOrder, then those that it leaves out."""
    listed = dict.fromkeys(_listed(page))

    def with_unlisted_parts(region: Element) -> Iterator[Element]:
        yield region
        for part in _parts(region):
            if part not in listed:
                yield from with_unlisted_parts(part)

    for region in [*listed, *(part for part in _parts(page) if part not in listed)]:
        yield from with_unlisted_parts(region)


def _listed(page: Element) -> Iterator[Element]:
    """Regions that share an id take its references in turn, and the last takes all the rest."""
    by_id: dict[str, deque[Element]] = defaultdict(deque)
    for region in filter(_is_region, page.iter("{*}*")):
        by_id[region.get("id")].append(region)
    references = [name for order in page.findall("{*}ReadingOrder") for name in _references(order)]
    left = Counter(references)
    for name in references:
        left[name] -= 1
        if not left[name]:
            yield from by_id[name]
        elif by_id[name]:
            yield by_id[name].popleft()


def _is_region(element: Element) -> bool:
    return layout.local_name(element).endswith(("Region", "TableCell"))


def _references(group: Element) -> Iterator[str]:
    for member in sorted(group, key=_index):
        if name := member.get("regionRef"):
            yield name
        yield from _references(member)


def _parts(parent: Element) -> list[Element]:
    parts = [child for child in parent if _is_region(child)]
    return sorted(parts, key=_cell if all(map(_cell, parts)) else _index)


def _cell(region: Element) -> list[float]:
    role = region.find("{*}Roles/{*}TableCellRole")
    if role is not None:
        return numbers([role.get("rowIndex"), role.get("columnIndex")])
    return numbers([region.get("row"), region.get("col")])


def _index(element: Element) -> float:
    custom = _CUSTOM_INDEX.search(element.get("custom", ""))
    return (numbers([element.get("index") or (custom and custom[1])]) or [math.inf])[0]


def _block(region: Element, level: str) -> tuple[Block, str]:
    """Return a doubt too, if the region's text and its lines disagree."""
    # A region's own text repeats that of the regions inside it.
    nested = any(_reading(inner) for part in _parts(region) for inner in part.iter("{*}*"))
    text = "" if nested else _reading(region)
    lines, is_ordered = _lines(region, text)
    written = [line.text for line in lines if line.text]
    of_region = Block(_as_in(text, lines) or lines, _box(region), text)
    of_lines = "\n".join(written)
    if not (text and written) or text.split() == of_lines.split():
        return of_region, ""
    is_alike = _letters(text) == _letters(of_lines)
    is_trusted = is_alike or (is_ordered and not _lack_some(lines, text))
    if level == "line" or (not level and is_trusted):
        reads_alike = on_one_line(text).split() == on_one_line(of_lines).split()
        return Block(lines, _box(region)), "" if reads_alike else _USED_LINES
    has_same_letters = Counter(_letters(text)) == Counter(_letters(of_lines))
    return of_region, "" if is_alike or (has_same_letters and not is_ordered) else _USED_REGION


def _letters(text: str) -> str:
    return "".join(text.split())


def _lack_some(lines: list[Line], text: str) -> bool:
    """Tell whether only a part of a region's text was ever typed into its lines."""
    written = [line.text for line in lines if line.text]
    rows = [row for row in text.split("\n") if row.strip()]
    share = len(_letters("".join(written))) / len(_letters(text))
    fills_empty_lines = len(rows) > len(written) or (len(rows) == 1 and share < 1)
    return share < 0.5 or (len(written) < len(lines) and fills_empty_lines)


def _lines(region: Element, text: str) -> tuple[list[Line], bool]:
    """Return a region's lines, and whether their order is known."""
    elements = region.findall("{*}TextLine")
    indices = set(map(_index, elements))
    is_indexed = math.inf not in indices and len(indices) == len(elements)
    ordered = sorted(elements, key=_index) if math.inf not in indices else elements
    lines = [Line(_line_text(line), _box(line)) for line in ordered]
    agrees_with_text = text and text.split() == " ".join(line.text for line in lines).split()
    if is_indexed or agrees_with_text or len(lines) == 1:
        return lines, True
    column = layout.top_down(lines) if _reads_downwards(region) else None
    known = column or _as_in(text, lines)
    return known or lines, bool(known)


def _reading(element: Element) -> str:
    """Return the main one of an element's readings, which is that with the lowest index."""
    for reading in sorted(element.findall("{*}TextEquiv"), key=_index)[:1]:
        text = reading.findtext("{*}Unicode") or reading.findtext("{*}PlainText") or ""
        return unix_lines(text).strip()
    return ""


def _line_text(line: Element) -> str:
    if text := _reading(line):
        return text
    words = (
        _reading(word) or "".join(map(_reading, word.findall("{*}Glyph")))
        for word in sorted(line.findall("{*}Word"), key=_index)
    )
    return on_one_line("\n".join(filter(None, words)))


def _box(element: Element) -> Box | None:
    coords = element.find("{*}Coords")
    if coords is None:
        return None
    of_2010 = " ".join(f"{point.get('x')},{point.get('y')}" for point in coords)
    return layout.polygon_box(coords.get("points") or of_2010)


def _reads_downwards(region: Element) -> bool:
    turns = numbers([region.get("orientation", "0"), region.get("readingOrientation", "0")])
    upright = all(min(turn % 360, -turn % 360) < 45 for turn in turns)
    return upright and region.get("textLineOrder", "top-to-bottom") == "top-to-bottom"


def _as_in(text: str, lines: list[Line]) -> list[Line] | None:
    """Order the lines as the region's text has them, if it has them all."""
    places: dict[str, list[int]] = {}
    for place, row in reversed(list(enumerate(text.split("\n")))):
        places.setdefault(row.strip(), []).append(place)
    try:
        placed = {places[line.text].pop(): line for line in lines if line.text}
    except LookupError:
        return None
    return [placed[place] for place in sorted(placed)]
