"""Search and replace that stays linear on a looping answer's open brackets and blank runs."""

from __future__ import annotations

import re
from collections.abc import Callable


def rule(
    pattern: str,
    replacement: str | Callable[[re.Match[str]], str] = "",
    *,
    closer: str = "",
    dead_end: str = "",
) -> Callable[[str], str]:
    """Return a function that does what `re.sub` would, with a literal or computed replacement.

    A search that fails after a long scan is tried again from the next character, which is
    quadratic. Two facts about a pattern prevent that, and neither changes the result: every match
    ends with `closer`, so the text after the last one is left out; and where the pattern fails at
    the start of `dead_end`, it fails all through it, so that stretch is stepped over.
    """
    compiled = re.compile(f"{pattern}|(?P<dead_end>{dead_end})" if dead_end else pattern)

    def replace(match: re.Match[str]) -> str:
        if match.lastgroup == "dead_end":
            return match[0]
        return replacement if isinstance(replacement, str) else replacement(match)

    def apply(text: str) -> str:
        head, found, tail = text.rpartition(closer) if closer else (text, "", "")
        return compiled.sub(replace, head + found) + tail

    return apply
