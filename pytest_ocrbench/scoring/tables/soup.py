"""Beautiful Soup with Python's own parser, as both official scorers read tables."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any


def first_tags(markup: str, most: int) -> str:
    """Cut a runaway table after so many tags."""
    beyond = next(islice(re.finditer("<", markup), most, None), None)
    return markup[: beyond.start()] if beyond else markup


def soup_of(markup: str) -> Any:
    from bs4 import BeautifulSoup

    # The parser raises on a marked section that it doesn't know, such as "<![x".
    return BeautifulSoup(re.sub(r"<!\[(?!CDATA\[)", "&lt;![", markup), "html.parser")
