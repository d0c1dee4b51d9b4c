"""Removes what stands around a page of Markdown, or in it, and is no part of its content."""

from __future__ import annotations

import re

_FENCED_PAGE = re.compile(
    r"(`{3,}|~{3,})[ \t]*(markdown|md|html|text|txt|plaintext|)[ \t]*\n", re.I
)
# olmOCR's. Lines with other keys may be a form's fields.
_FRONT_MATTER = re.compile(
    r"\A---\n(?:(?:primary_language|is_[a-z_]+|rotation_correction):[^\n]*+\n){1,30}---(?:\n|\Z)"
)
_HTML_HEAD = re.compile(
    r"\A\s*+(?:<\?xml[^<>]*+>\s*+)?(?:<!doctype[^<>]*+>\s*+)?"
    r"(?:<html[^<>]*+>\s*+)?(?:<head[\s>].*?</head>)?",
    re.IGNORECASE | re.DOTALL,
)
_IMAGE = re.compile(r"!\[[^\[\]\n]{0,1000}+\]\((?:[^()\n]|\([^()\n]*+\))*+\)|<img\s[^<>]*+>")
_PADDING = re.compile(r"(?<=\S) {3,}")
_LONG_RULE = re.compile(r"(?<=[|:])-{4,}")
_RESERVED = re.compile("[\ufdd0\ufdd1]|&#(?:0*6497[67]|[xX]0*[fF][dD][dD][01]);")


def unwrapped(page: str) -> str:
    page = page.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").strip()
    if fenced := _FENCED_PAGE.match(page):
        page = _unfenced(page, fenced)
    page = _HTML_HEAD.sub("", _FRONT_MATTER.sub("", page))
    # Embedded images and padding can be most of a file, and must not count towards its length.
    page = _LONG_RULE.sub("---", _PADDING.sub("  ", _IMAGE.sub("", page)))
    return _RESERVED.sub("\ufffd", page)


def _unfenced(page: str, opening: re.Match[str]) -> str:
    fence, body = opening[1], page[opening.end() :]
    is_named = opening[2].lower() in ("markdown", "md")
    # Only a fence that is said to hold Markdown may have others inside.
    if body.endswith(fence) and (is_named or body.count(fence) == 1):
        return body.removesuffix(fence).strip()
    return page if fence in body else body
