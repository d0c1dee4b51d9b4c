"""Works out where a browser would draw each glyph of KaTeX's tree, in pixels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

Node = Mapping[str, Any]

_EM = 29.04  # KaTeX's 1.21 times the benchmark's 24 px.
_SIZES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.44, 1.728, 2.074, 2.488)
_CENTRED = ("mfrac", "op-limits", "accent", "mover", "munder", "x-arrow", "col-align-c")
_ALIGNMENTS = {
    **dict.fromkeys(_CENTRED, 0.5),
    **dict.fromkeys(("msupsub", "sqrt", "col-align-l"), 0.0),
    "col-align-r": 1.0,
}
"""How much of its spare width lies to the left of a stacked row, below a node of this class."""


class Glyph(NamedTuple):
    character: str
    x: float
    y: float
    """Of its centre, and downwards."""


class _Box(NamedTuple):
    glyphs: list[Glyph]
    width: float


def glyphs_of(tree: Node) -> list[Glyph]:
    glyphs = _box(tree, _EM, 0.0).glyphs
    return [glyph._replace(y=round(glyph.y * 64) / 64) for glyph in glyphs]


def _ems(node: Node, name: str) -> float:
    value = str((node.get("style") or {}).get(name) or "")
    return float(value.removesuffix("em")) if value.endswith("em") else 0.0


def _moved(glyphs: list[Glyph], right: float, down: float) -> list[Glyph]:
    if not (right or down):
        return glyphs
    return [Glyph(character, x + right, y + down) for character, x, y in glyphs]


def _scale(classes: list[str]) -> float:
    if "sizing" not in classes:
        return 1.0
    old, new = (
        next((int(c.removeprefix(name)) for c in classes if c.removeprefix(name).isdigit()), 6)
        for name in ("reset-size", "size")
    )
    return _SIZES[new - 1] / _SIZES[old - 1]


def _box(node: Node, em: float, alignment: float) -> _Box:
    classes = node.get("classes") or []
    em *= _scale(classes)
    alignment = next((_ALIGNMENTS[name] for name in classes if name in _ALIGNMENTS), alignment)
    if node.get("text") is not None:
        glyphs, width = _symbol(node, em)
    elif "vlist" in classes:
        glyphs, width = _stacked(node, em, alignment)
    else:
        glyphs, width = _in_a_row(node.get("children") or [], em, alignment)

    width = _ems(node, "width") * em or width
    if "nulldelimiter" in classes:
        width = 0.12 * em
    if {"rlap", "llap", "accent-body"} & set(classes) and "accent-full" not in classes:
        width = 0.0
    before = (_ems(node, "marginLeft") + _ems(node, "paddingLeft")) * em
    glyphs = _moved(glyphs, before + _ems(node, "left") * em, _ems(node, "top") * em)
    return _Box(glyphs, before + width + _ems(node, "marginRight") * em)


def _symbol(node: Node, em: float) -> _Box:
    each = (node.get("width") or 0.5) * em
    glyphs = [Glyph(one, (n + 0.5) * each, -0.3 * em) for n, one in enumerate(node["text"])]
    return _Box(glyphs, len(glyphs) * each + (node.get("italic") or 0) * em)


def _in_a_row(children: list[Node], em: float, alignment: float) -> _Box:
    glyphs: list[Glyph] = []
    width = 0.0
    for child in children:
        box = _box(child, em, alignment)
        glyphs += _moved(box.glyphs, width, 0)
        width += box.width
    return _Box(glyphs, width)


def _stacked(node: Node, em: float, alignment: float) -> _Box:
    """Each row starts with a strut, whose height cancels most of the row's `top`."""
    rows = [row for row in node.get("children") or [] if row.get("children")]
    boxes = [_box(row, em, alignment) for row in rows]
    width = max((box.width for box in boxes), default=0.0)
    glyphs: list[Glyph] = []
    for row, box in zip(rows, boxes, strict=True):
        strut = _ems(row["children"][0], "height") * em
        glyphs += _moved(box.glyphs, (width - box.width) * alignment, strut)
    return _Box(glyphs, width)
