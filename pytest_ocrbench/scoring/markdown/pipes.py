"""A rule for markdown-it that reads pipe tables without losing any of their text.

GitHub's rule drops the cells that the header has no column for, refuses a table whose rule line
has another width, and takes the paragraph right below a table for a row.
"""

from __future__ import annotations

import re

from markdown_it.rules_block import StateBlock

_BAR = re.compile(r"(?<!\\)\|")
_RULE = re.compile(r"[-:|\s]*")


def pipe_table(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    def line(number: int) -> str:
        if number >= last:
            return ""
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    has_rule = _is_rule(line(first + 1)) and _BAR.search(line(first))
    is_framed = all(_is_framed(line(number)) for number in (first, first + 1))
    if not (has_rule or is_framed):
        return False
    if silent:
        return True
    end = first + 2
    while _BAR.search(line(end)):
        end += 1
    # Some converters draw a rule below every row. A row of shorter dashes is content.
    rules = {n for n in range(first, end) if _is_rule(line(n)) and "---" in line(n)}
    rules |= {first + 1} if has_rule else set()
    rows = [_cells(line(number)) for number in range(first, end) if number not in rules]
    state.push("pipe_table", "table", 0).meta = {"rows": rows}
    state.line = end
    return True


def _is_rule(line: str) -> bool:
    return "|" in line and "-" in line and _RULE.fullmatch(line) is not None


def _is_framed(line: str) -> bool:
    return line.startswith("|") and line.endswith("|") and line.count("|") > 2


def _cells(line: str) -> list[str]:
    cells = _BAR.split(line)
    return cells[not cells[0] : len(cells) - (not cells[-1])]
