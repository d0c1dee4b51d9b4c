"""Answers to whole documents, in which a form feed parts the pages.

No page shows what the gold has at its break: a new paragraph, a space, or the rest of a word. So
any of those is right there.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from pytest_ocrbench.scoring.normalize import HYPHENS

PAGE_BREAK = "\f"
_MOST_BREAKS = 5000
"""Further form feeds are a loop, and stay in the last page."""
_CONTEXT = 20
"""Characters on each side of a break, by which its place in the gold is found."""


def pages_of(answer: str) -> list[str]:
    """Some engines end their last page with a form feed too."""
    pages = answer.split(PAGE_BREAK, _MOST_BREAKS)
    return pages[:-1] if len(pages) > 1 and not pages[-1].strip() else pages


def joined_pages(pages: Sequence[str]) -> str:
    """This undoes `pages_of`."""
    ending = PAGE_BREAK * (len(pages) > 1 and not pages[-1].strip())
    return PAGE_BREAK.join(page.replace(PAGE_BREAK, "\n") for page in pages) + ending


def on_each_page(change: Callable[[str], str], answer: str) -> str:
    pages = pages_of(answer)
    return joined_pages(list(map(change, pages))) if len(pages) > 1 else change(answer)


def joined_like(gold: str, answer: str) -> str:
    """Put at each break what the gold has between the same words, or else a line break."""
    if len(pages := pages_of(answer)) == 1:
        return answer
    pages = [page.lstrip() for page in pages if page.strip()]
    seamed = (_with_seam(page.rstrip(), following, gold) for page, following in pairwise(pages))
    return "".join([*seamed, *pages[-1:]])


def _with_seam(page: str, following: str, gold: str) -> str:
    body = page[:-1] if page[-1] in HYPHENS and page[-2:-1].isalpha() else page
    end, start = _pattern(body[-_CONTEXT:].split()), _pattern(following[:_CONTEXT].split())
    hyphen = f"(?:{re.escape(page[len(body) :])})?"
    seam = re.search(rf"{end}({hyphen}\s*+){start}", gold)
    return body + seam[1] if seam else f"{page}\n"


def _pattern(words: Sequence[str]) -> str:
    return r"\s++".join(map(re.escape, words))
