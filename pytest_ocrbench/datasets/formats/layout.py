"""What the formats with boxes share: safe parsing, geometry, and lines joined into a transcript."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, read_bytes, read_text
from pytest_ocrbench.records import Box, Size, Span

MAX_MARKUP_BYTES = 128 * MEGABYTE
ILLEGIBLE = "###"

_CLASSES = ("0", "1", "text", "word", "line", "textline")
_USES_ENTITIES = (
    "the file defines or uses XML entities, which are never expanded. "
    "Write the characters themselves."
)

Element = Any


class Line(NamedTuple):
    text: str
    box: Box | None


class Block(NamedTuple):
    lines: Sequence[Line]
    box: Box | None = None
    text: str = ""
    """Overrides the text of the lines."""


def has_tag(name: str, text: str) -> bool:
    return re.search(rf"<(?:[\w.-]+:)?{name}[\s>/]", text) is not None


def local_name(element: Element) -> str:
    return str(element.tag.rpartition("}")[2].rpartition(":")[2])


def parse_xml(path: Path) -> Element:
    from lxml import etree

    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    root = _parse(path, read_bytes(path, MAX_MARKUP_BYTES).lstrip(), parser)
    declared = root.getroottree().docinfo.internalDTD
    if (declared is not None and declared.entities()) or list(root.iter(etree.Entity)):
        raise InputError(f"{path}: {_USES_ENTITIES}")
    return root


def parse_html(path: Path, encoding: str = "") -> Element:
    from lxml import etree

    text = read_text(path, MAX_MARKUP_BYTES, encoding)
    if "<!ENTITY" in text:
        raise InputError(f"{path}: {_USES_ENTITIES}")
    # The HTML parser would make the best of half a file.
    if has_tag("html", text) and not re.search(r"</(?:\w+:)?html\s*>", text):
        raise damaged(path, "it ends before </html>")
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    return _parse(path, text.encode(errors="replace"), parser)


def _parse(path: Path, content: bytes, parser: Any) -> Element:
    from lxml import etree

    try:
        root = etree.fromstring(content, parser)
        fatal = parser.error_log.filter_from_fatals()
        faults = [f"{entry.message.strip()}, line {entry.line}" for entry in fatal]
    except etree.XMLSyntaxError as error:
        root, faults = None, [error.msg]
    if faults and "depth" in faults[0]:  # The limit is libxml2's.
        raise damaged(path, "the elements are nested over 256 deep")
    if faults or root is None:
        raise damaged(path, faults[0] if faults else "it is empty")
    return root


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the markup is damaged ({cause}). Mend it, or export it again.")


def numbers(values: Iterable[str | None]) -> list[float]:
    """Return the values as numbers, or none of them if one is missing or no number."""
    try:
        found = [float(value or "") for value in values]
    except ValueError:
        return []
    return found if all(map(math.isfinite, found)) else []


def enclose(points: Sequence[float]) -> Box | None:
    """Return the box around x, y, x, y, ..."""
    if len(points) < 4 or len(points) % 2:
        return None
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def polygon_box(points: str) -> Box | None:
    return enclose(numbers(points.replace(",", " ").split()))


def extent(width: str | None, height: str | None) -> Size | None:
    sides = [round(side) for side in numbers([width, height])]
    return (sides[0], sides[1]) if sides and min(sides) > 0 else None


def are_classes(labels: Iterable[str]) -> bool:
    """Tell a set for detection alone, which gives every box one label such as "text"."""
    written = [label.strip().lower() for label in labels if label.strip() != ILLEGIBLE]
    return len(written) > 1 and len(set(written)) == 1 and written[0] in _CLASSES


def top_down(lines: Sequence[Line]) -> list[Line] | None:
    """Sort the lines by height, unless some stand abreast."""
    boxed = sorted(((box[1] + box[3]) / 2, i, box) for i, (_, box) in enumerate(lines) if box)
    for (_, _, upper), (_, _, lower) in pairwise(boxed):
        shared = min(upper[3], lower[3]) - max(upper[1], lower[1])
        apart = upper[2] < lower[0] or lower[2] < upper[0]
        if shared > (0 if apart else min(upper[3] - upper[1], lower[3] - lower[1]) / 2):
            return None
    return [lines[i] for _, i, _ in boxed] if len(boxed) == len(lines) else None


def in_reading_order(lines: Sequence[Line]) -> Sequence[Line]:
    """One column is read from the top. Where the order is unclear, the list decides."""
    column = top_down(lines) or ()
    boxes = [box for _, box in column if box]
    is_one_column = all(a[0] < b[2] and b[0] < a[2] for a, b in pairwise(boxes))
    return column if column and is_one_column else lines


def transcript(
    blocks: Iterable[Block], size: Size | None = None, image: str | None = None, warning: str = ""
) -> Transcript:
    """Join blocks that are in reading order. Boxes are kept only if all the text has them."""
    lines: list[Line] = []
    paragraphs: list[Line] = []
    has_lines = False
    for block in blocks:
        has_lines |= bool(block.lines)
        written = [Line(line.text.strip(), line.box) for line in block.lines if line.text.strip()]
        if text := block.text.strip() or "\n".join(line.text for line in written):
            lines += written or [Line(text, None if "\n" in text else block.box)]
            paragraphs.append(Line(text, block.box))
    return Transcript(
        text="\n".join(paragraph.text for paragraph in paragraphs) or None,
        lines=_spans(lines),
        paragraphs=() if _are_placeholders(lines) else _spans(paragraphs),
        size=size,
        image=(image or "").strip() or None,
        warning=warning,
        is_layout_only=not (has_lines or paragraphs),
    )


def _are_placeholders(lines: Sequence[Line]) -> bool:
    """Tell whether every line was given the same box, as when a text is imported without layout."""
    return len(lines) > 1 and lines[0].box is not None and len({box for _, box in lines}) == 1


def _spans(lines: Sequence[Line]) -> Sequence[Span]:
    spans = [Span(text, box) for text, box in lines if box]
    return spans if len(spans) == len(lines) and not _are_placeholders(lines) else ()
