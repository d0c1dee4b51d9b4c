"""Runs KaTeX in this process, on QuickJS. Both come with the `math` extra."""

from __future__ import annotations

import json
import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import InputError, missing_extra
from pytest_ocrbench.files import MEGABYTE, read_text
from pytest_ocrbench.suites.olmocr.layout import Glyph, glyphs_of

LONGEST = 20_000
DEEPEST = 60
_SECONDS = 20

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


@dataclass(frozen=True)
class Rendered:
    mathml: str
    glyphs: list[Glyph]


def _script() -> Path | None:
    try:
        return Path(
            str(distribution("sphinxcontrib-katex").locate_file("sphinxcontrib/katex.min.js"))
        )
    except PackageNotFoundError:
        return None


def is_installed() -> bool:
    return _script() is not None and find_spec("quickjs") is not None


def version() -> str:
    return str(_engine().eval("katex.version"))


def _engine() -> Any:
    if not hasattr(_engines, "context"):
        if (script := _script()) is None or not is_installed():
            raise missing_extra("olmOCR-Bench's math test", "math")
        import quickjs

        context = quickjs.Context()
        context.set_memory_limit(256 * MEGABYTE)
        context.set_max_stack_size(4 * MEGABYTE)
        context.set_time_limit(_SECONDS)
        context.eval("var console = { log() {}, warn() {}, error() {} };")
        context.eval(f"{read_text(script)};\n{_RENDER}")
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
        glyphs = [glyph for glyph in glyphs_of(tree) if not _UNSEEN.match(glyph.character)]
    except RecursionError:  # Nested without braces, as in \left( \left( ...
        return None
    return Rendered(_UNSEEN.sub("", formula[1] if formula else mathml), glyphs)
