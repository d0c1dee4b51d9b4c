"""Writes presentation MathML as LaTeX."""

from __future__ import annotations

import html
import re

_TAG = re.compile(r"<(/?)(m[a-z]+|semantics)(?:\s[^<>]*?)?(/?)>")
_GIVEN_TEX = re.compile(r'alttext="([^"]*)"|x-tex">([^<]*)')
_TEMPLATES = {
    "msup": "{0}^{1}",
    "msub": "{0}_{1}",
    "msubsup": "{0}_{1}^{2}",
    "mover": "{0}^{1}",
    "munder": "{0}_{1}",
    "munderover": "{0}_{1}^{2}",
    "mfrac": r"\frac{0}{1}",
    "mroot": r"\sqrt[{1}]{0}",
}
_AROUND = {
    "msqrt": (r"\sqrt{", "", "}"),
    "mfenced": ("(", ",", ")"),
    "mtable": (r"\begin{matrix}", r"\\", r"\end{matrix}"),
    "mtr": ("", "&", ""),
}


def as_latex(element: str) -> str:
    """Some converters put plain LaTeX inside <math>, and that stays as it is."""
    if given := _GIVEN_TEX.search(element):
        return html.unescape(given[given.lastindex or 0])
    levels: list[list[str]] = [[]]  # The children so far of each element that is open.
    at = 0
    for tag in _TAG.finditer(element):
        if text := element[at : tag.start()].strip():
            levels[-1].append(html.unescape(text))
        at = tag.end()
        if tag[1] and len(levels) > 1:
            children = levels.pop()
            levels[-1].append(_written(tag[2], children))
        elif not (tag[1] or tag[3]):
            levels.append([])
    return " ".join(child for level in levels for child in level)


def _written(name: str, children: list[str]) -> str:
    template = _TEMPLATES.get(name, "")
    if template and template.count("{") == len(children):
        return template.format(*(f"{{{child}}}" for child in children))
    opening, between, closing = _AROUND.get(name, ("", "", ""))
    return opening + f" {between} ".join(children) + closing
