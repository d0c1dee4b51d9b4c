"""olmOCR-Bench's math test: does one of an answer's formulas, once rendered, hold the test's?

KaTeX runs in this process, on QuickJS. From its tree follows where a browser would draw each glyph.
"""

from __future__ import annotations

import json
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytest_ocrbench import extras
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, read_text

Node = Mapping[str, Any]

NEEDS_MATH = "olmOCR-Bench's math tests"
LONGEST = 20_000
DEEPEST = 60
_SECONDS = 20
MOST_RENDERED = 100_000
"""Characters of an answer's formulas. Later ones can only match exactly."""
_MOST_STEPS = 200_000
_IN_LINE = 5.0

# The tree is KaTeX's private interface, which is why the extra pins its version.
_RENDER = """
function render(latex) {
  const options = { displayMode: true, throwOnError: true, strict: "ignore" };
  const plain = (node) => ({
    classes: node.classes, style: node.style, text: node.text, width: node.width,
    italic: node.italic, children: node.children && node.children.map(plain),
  });
  try {
    const mathml = katex.renderToString(latex, { ...options, output: "mathml" });
    return JSON.stringify([mathml, plain(katex.__renderToHTMLTree(latex, options))]);
  } catch (error) {
    return "null";
  }
}
"""
_FORMULA = re.compile(r"<semantics>(.*)<annotation", re.DOTALL)
_UNSEEN = re.compile("[\\s\u200a-\u200d\u2060\ufeff]")
_engines = threading.local()  # A QuickJS context belongs to the thread that made it.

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


class Rendered(NamedTuple):
    mathml: str
    glyphs: list[Glyph]


def has_formula(math: str, candidates: Sequence[str]) -> bool:
    if math in candidates:
        return True
    if not candidates or (wanted := render(math)) is None:
        return False
    room = MOST_RENDERED
    for candidate in candidates:
        room -= len(candidate)
        found = render(candidate) if room >= 0 else None
        if found and (wanted.mathml in found.mathml or _maps_onto(wanted.glyphs, found.glyphs)):
            return True
    return False


def checked_engine() -> str:
    """Name the engine, once a right formula has passed by its layout alone and a wrong one not."""
    right, wrong = r"\left(\frac{a}{b}\right)^2", r"(\frac{b}{a})^2"
    if not has_formula(r"\frac{\mathrm a}{b}", [right]) or has_formula(r"\frac{a}{b}", [wrong]):
        raise InputError(
            'KaTeX gives a wrong verdict on a known formula. Install the "math" extra again.'
        )
    return f"KaTeX {_engine().eval('katex.version')}"


def _engine() -> Any:
    if not hasattr(_engines, "context"):
        extras.require("math", NEEDS_MATH)
        import quickjs

        script = distribution("sphinxcontrib-katex").locate_file("sphinxcontrib/katex.min.js")
        context = quickjs.Context()
        context.set_memory_limit(256 * MEGABYTE)
        context.set_max_stack_size(4 * MEGABYTE)
        context.set_time_limit(_SECONDS)
        context.eval("var console = { log() {}, warn() {}, error() {} };")
        context.eval(f"{read_text(Path(str(script)))};\n{_RENDER}")
        _engines.context = context
    return _engines.context


@lru_cache(maxsize=512)
def render(latex: str) -> Rendered | None:
    """Return None for a formula that KaTeX rejects, or that is past the limits."""
    depths = accumulate(1 if brace == "{" else -1 for brace in re.findall(r"(?<!\\)[{}]", latex))
    if len(latex) > LONGEST or max(depths, default=0) > DEEPEST:
        return None
    engine = _engine()
    try:
        output = engine.eval(f"render({json.dumps(latex)})")
    except Exception as error:  # Giving up must not pass for a verdict.
        del _engines.context
        raise InputError(f"KaTeX gave up on a formula: {str(error)[:80]}") from None
    try:
        if (rendered := json.loads(output)) is None:
            return None
        mathml, tree = rendered
        formula = _FORMULA.search(mathml)
        drawn = _box(tree, _EM, 0.0).glyphs
    except RecursionError:  # Nested without braces, as in \left( \left( ...
        return None
    glyphs = [Glyph(one, x, round(y * 64) / 64) for one, x, y in drawn if not _UNSEEN.match(one)]
    return Rendered(_UNSEEN.sub("", formula[1] if formula else mathml), glyphs)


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


class _Layout:
    def __init__(self, glyphs: Sequence[Glyph]) -> None:
        self.characters = [glyph.character for glyph in glyphs]
        self._x, self._y = np.array([g.x for g in glyphs]), np.array([g.y for g in glyphs])
        self.neighbours = cache(self._neighbours)

    def _neighbours(self, glyph: int) -> list[int | None]:
        """Return the glyph above, below, to the left and to the right."""
        across, down = self._x - self._x[glyph], self._y - self._y[glyph]
        found = []
        for along, aside in (-down, across), (down, across), (-across, down), (across, down):
            distances = np.where((along > 0) & (np.abs(aside) <= _IN_LINE), along, np.inf)
            nearest = int(distances.argmin())
            found.append(nearest if distances[nearest] < np.inf else None)
        return found


def _maps_onto(wanted: Sequence[Glyph], found: Sequence[Glyph]) -> bool:
    """Search for a mapping of the test's glyphs that keeps their neighbours, by backtracking."""
    if Counter(g.character for g in wanted) - Counter(g.character for g in found):
        return False
    test, answer = _Layout(wanted), _Layout(found)
    places: dict[str, list[int]] = {}
    for place, character in enumerate(answer.characters):
        places.setdefault(character, []).append(place)

    def fits(glyph: int, image: int) -> bool:
        for ours, theirs in zip(test.neighbours(glyph), answer.neighbours(image), strict=True):
            if ours is None:
                continue
            if theirs is None or test.characters[ours] != answer.characters[theirs]:
                return False
            if ours < glyph and images[ours] != theirs:
                return False
        return True

    images: list[int] = []
    untried: list[Iterator[int]] = []
    for _ in range(_MOST_STEPS):
        glyph = len(images)
        if glyph == len(wanted):
            return True
        if len(untried) == glyph:
            untried.append(iter(places[test.characters[glyph]]))
        image = next(untried[-1], None)
        if image is None and not images:
            return False
        if image is None:
            untried.pop()
            images.pop()
        elif fits(glyph, image) and image not in images:
            images.append(image)
    return False
