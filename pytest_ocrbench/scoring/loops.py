"""Finds where an answer repeats itself and its gold doesn't.

Where the two have been aligned, three rounds of text that the gold doesn't account for are a loop.
A model's own markup can't be aligned, so there a loop must be exact, longer, and end the answer.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property

# At the end of a model's own words:
_SHORTEST_TEXT = 100
_SHORTEST_MARKUP = 600
"""A real page may well end in empty cells or a dotted line."""
_SHORTEST_IN_A_CLOSED_TABLE = 5000
"""A converter closes the table that a model never finished."""
_SHORTEST_BLANK = 1000
_EMPTY_LINES = "\n" * 200
_PROBE = 100
_LEAST_TIMES = 8
_MARKUP = re.compile(r"<[^<>]*+>|[-|_.=*…\\\s]")
_CUT_TAG = re.compile(r"<[^<>]{0,30}\Z")
_POSITION = re.compile(r"(?<=<loc_)\d+")
PLACEHOLDER = re.compile(r"!\[[^\[\]]*+\]\([^()\s]*+\)|<!--[^<>]{0,200}-->")
"""What converters to Markdown write for a picture."""

# In an answer that has been aligned:
_GRAM = 8
_SHORTEST = 24
_SHORTEST_COUNTING = 150
_NEARBY = 1000
_REPEATED_RUN = re.compile(rb"\x01(?:\x00{0,12}\x01)*+")
_DIGIT = re.compile(r"\d")
_FILLER = re.compile(" {30,}")
_PADDING = re.compile(r"(?<![^|])[\s:-]{1,1000}+(?![^|])")
_WIDEST_SPAN = 20


def _without_placeholders(text: str) -> str:
    """Shorten each to a tag, so that a page may have dozens but not hundreds in a row."""
    return PLACEHOLDER.sub("<>", text)


def runs_away(answer: str, gold: str = "") -> bool:
    return runaway_end(answer, gold) is not None


def runaway_end(answer: str, gold: str = "", truncated: bool = False) -> str | None:
    """Return some rounds of the loop, which may be of markup or blanks and leave no text."""
    ends_in_blanks = len(answer) - len(answer.rstrip()) >= _SHORTEST_BLANK
    if ends_in_blanks or (_EMPTY_LINES in answer and _EMPTY_LINES not in gold):
        return " "
    answer = _without_placeholders(answer[-40_000:])
    if truncated:  # DocTags may repeat an element further and further down the page.
        answer = _POSITION.sub("", _CUT_TAG.sub("", answer))
    if (tail := _loop_at_the_end(_MARKUP.sub("", answer), _SHORTEST_TEXT)) is not None:
        return None if tail in _MARKUP.sub("", gold) else tail
    markup = "".join(answer.split())
    if markup.endswith("</table>"):
        tail = _loop_at_the_end(markup[:-_PROBE], _SHORTEST_IN_A_CLOSED_TABLE)
    else:
        tail = _loop_at_the_end(markup, _SHORTEST_MARKUP)
    return None if tail is None or tail in "".join(gold.split()) else tail


def _loop_at_the_end(text: str, shortest: int) -> str | None:
    probe = text[-min(_PROBE, shortest // 2) :]
    period = len(text) - len(probe) - text.rfind(probe, 0, len(text) - 1)
    length = max(shortest, _LEAST_TIMES * period)
    tail = text[-length:]
    return tail if len(text) >= length and tail[period:] == tail[:-period] else None


def _grams(text: str) -> list[str]:
    return [text[start : start + _GRAM] for start in range(len(text) - _GRAM + 1)]


class Repeats:
    """The loops of an answer. Both texts are skeletons: letters and digits alone."""

    def __init__(self, gold: str, answer: str) -> None:
        self.gold, self.answer = gold, answer

    @cached_property
    def _surplus(self) -> set[str]:
        """The pieces that the answer has three times, and half as often again as the gold."""
        allowed = Counter(_grams(self.gold))
        counts = Counter(_grams(self.answer))
        return {gram for gram, n in counts.items() if n >= 3 and n > 1.5 * allowed[gram]}

    def within(self, start: int, end: int) -> list[tuple[int, int]]:
        """Return the loops in a stretch of the answer that no passage of the gold accounts for."""
        loops = self._exact(start, end, _SHORTEST)
        looped = sum(stop - first for first, stop in loops)
        if end == len(self.answer) and end - start - looped >= _SHORTEST_COUNTING:
            # "Item 41, item 42, ..." to the very end. Elsewhere that is more likely a table.
            counting = Repeats(_DIGIT.sub("0", self.gold), _DIGIT.sub("0", self.answer))
            for first, stop in counting._exact(start, end, _SHORTEST_COUNTING):
                if end - stop < _SHORTEST:
                    return [*(loop for loop in loops if loop[1] <= first), (first, end)]
        return loops

    def nearby(self, start: int, end: int, gold_at: int) -> list[tuple[int, int]]:
        """The same, judged by the text around the stretch, which in the gold lies at `gold_at`.

        All of a long gold has a common phrase so often that it would account for any loop of it.
        """
        reach = max(2 * (end - start), _NEARBY)
        first = max(start - reach, 0)
        gold = self.gold[max(gold_at - reach, 0) : gold_at + end - start + reach]
        loops = Repeats(gold, self.answer[first : end + reach]).within(start - first, end - first)
        return [(first + loop_start, first + loop_end) for loop_start, loop_end in loops]

    def _exact(self, start: int, end: int, shortest: int) -> list[tuple[int, int]]:
        if end - start < shortest:
            return []
        grams = _grams(self.answer[start:end])
        if len(grams) - len(set(grams)) < shortest // 3:
            return []
        runs = _REPEATED_RUN.finditer(bytes(map(self._surplus.__contains__, grams)))
        return [
            (start + run.start(), start + run.end() + _GRAM - 1)
            for run in runs
            if (size := len(run[0]) + _GRAM - 1) >= shortest
            and 1.9 * len(set(grams[run.start() : run.end()])) <= size
        ]


def is_spanning_cell(repeats: str) -> bool:
    """A pipe table has no spans, so converters repeat such a cell's text in each column."""
    cells = [cell.strip() for cell in repeats.split("|")[1:-1]]
    return 0 < len(cells) <= _WIDEST_SPAN and len(set(cells)) == 1 and bool(cells[0])


def filler_loops(
    gold_bones: str, answer: str, answer_bones: str, truncated: bool
) -> list[tuple[int, int]]:
    """Return runaway dots, rules, spaces or empty cells, which a skeleton doesn't show.

    Dot leaders and a table's rule are long too, so a run must be very long or end the answer.
    """
    allowed = 2 * max(map(len, _FILLER.findall(gold_bones)), default=0)
    loops = []
    for run in _FILLER.finditer(answer_bones):
        filler, is_last = answer[run.start() : run.end()], run.end() == len(answer)
        if is_last and truncated:
            size, enough = len(filler), 30
        else:
            size, enough = _unpadded_size(filler), 120 if is_last else 400
        if size >= allowed + enough:
            loops.append(run.span())
    return loops


def _unpadded_size(filler: str) -> int:
    """Converters pad a pipe table's cells and rule to the widest cell, and mark each picture."""
    return len(_without_placeholders(_PADDING.sub(" ", filler) if "|" in filler else filler))
