"""Finds where an answer repeats itself and its gold doesn't.

`Repeats` is the one search. In an aligned answer, three rounds of a few letters are a loop. Markup
repeats by nature, and may have no gold, so there a loop takes more rounds and must end the answer.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property

# At the end of a model's own words:
_SHORTEST_TEXT = 100
_SHORTEST_MARKUP = 600
"""A real page may well end in empty cells or a dotted line."""
_SHORTEST_IN_A_CLOSED_TABLE = 5000
"""A converter closes the table that a model never finished."""
_SHORTEST_BLANK = _SHORTEST_INSIDE = 1000
_WINDOW = 40_000
_EMPTY_LINES = "\n" * 200
_LONG_GRAM = 100
_ROUNDS_AT_THE_END = 8
_TAG = re.compile(r"<[^<>]*+>")
_RULES_AND_LEADERS = str.maketrans(dict.fromkeys("-|_.=*…\\"))
_CUT_TAG = re.compile(r"<[^<>]{0,30}\Z")
_POSITION = re.compile(r"(?<=<loc_)\d+")
PLACEHOLDER = re.compile(r"!\[[^\[\]]*+\]\([^()\s]*+\)|<!--[^<>]{0,200}-->")
"""What converters to Markdown write for a picture."""

# In an answer that has been aligned:
_GRAM = 8
_PHRASE = 32
"""Letters, or about seven words."""
_SHORTEST = 24
_SHORTEST_COUNTING = 150
_NEARBY = 1000
_REPEATED_RUN = re.compile(rb"\x01(?:\x00{0,12}\x01)*+")
_DIGIT = re.compile(r"\d")
_FILLER = re.compile(" {30,}")
_PADDING = re.compile(r"(?<![^|])[\s:-]{1,1000}+(?![^|])")
_WIDEST_SPAN = 20


class Repeats:
    """Finds runs of grams, or short pieces of text, that the gold doesn't account for."""

    def __init__(self, gold: str, answer: str, gram: int = _GRAM, rounds: float = 1.9) -> None:
        """A run must be `rounds` times as long as the number of its different grams."""
        self.gold, self.answer, self._gram, self._rounds = gold, answer, gram, rounds

    def search(self, start: int, end: int, shortest: int) -> list[tuple[int, int]]:
        grams = self._grams(self.answer[start:end])
        if end - start < shortest or len(grams) - len(set(grams)) < shortest // 3:
            return []
        runs = _REPEATED_RUN.finditer(bytes(map(self._surplus.__contains__, grams)))
        return [
            (start + run.start(), start + run.start() + size)
            for run in runs
            if (size := len(run[0]) + self._gram - 1) >= shortest
            and self._rounds * len(set(grams[run.start() : run.end()])) <= size
        ]

    def within(self, start: int, end: int) -> list[tuple[int, int]]:
        """Return the loops in a stretch of the answer. Both texts are letters and digits alone."""
        loops = self.search(start, end, _SHORTEST)
        looped = sum(stop - first for first, stop in loops)
        if end == len(self.answer) and end - start - looped >= _SHORTEST_COUNTING:
            # "Item 41, item 42, ..." to the very end. Elsewhere that is more likely a table.
            counting = Repeats(_DIGIT.sub("0", self.gold), _DIGIT.sub("0", self.answer))
            for first, stop in counting.search(start, end, _SHORTEST_COUNTING):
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

    @cached_property
    def _surplus(self) -> set[str]:
        """The grams that the answer has three times, and half as often again as the gold."""
        allowed, counts = Counter(self._grams(self.gold)), Counter(self._grams(self.answer))
        return {gram for gram, n in counts.items() if n >= 3 and n > 1.5 * allowed[gram]}

    def _grams(self, text: str) -> list[str]:
        return [text[start : start + self._gram] for start in range(len(text) - self._gram + 1)]


def recites(text: str) -> bool:
    """Tell whether any long phrase recurs. In a long text of few words, all short ones do."""
    size = min(len(text) // 20, _PHRASE)
    phrases = [text[start : start + size] for start in range(len(text) - size + 1)]
    return len(set(phrases)) < len(phrases)


def runs_away(answer: str, gold: str = "") -> bool:
    return runaway_end(answer, gold) is not None


def loops_anywhere(answer: str) -> bool:
    """Without a gold, a loop that the model came out of has to be longer than one at the end."""
    if len(answer) < _SHORTEST_INSIDE:
        return False
    text = _bare(_unspaced(answer))
    windows = (text[start : start + _WINDOW] for start in range(0, len(text), _WINDOW))
    repeats = (Repeats("", one, _LONG_GRAM, _ROUNDS_AT_THE_END) for one in windows)
    return any(one.search(0, _WINDOW, _SHORTEST_INSIDE) for one in repeats)


def runaway_end(answer: str, gold: str = "", truncated: bool = False) -> str | None:
    """Return the loop that ends a model's words. It may be of markup or blanks, without text."""
    ends_in_blanks = len(answer) - len(answer.rstrip()) >= _SHORTEST_BLANK
    if ends_in_blanks or (_EMPTY_LINES in answer and _EMPTY_LINES not in gold):
        return " "
    answer = _without_placeholders(answer[-_WINDOW:])
    if truncated:  # DocTags may repeat an element further and further down the page.
        answer = _POSITION.sub("", _CUT_TAG.sub("", answer))
    markup = _unspaced(answer)
    if loop := _at_the_end(_bare(markup), _SHORTEST_TEXT, lambda: _bare(_unspaced(gold))):
        return loop
    shortest = _SHORTEST_MARKUP
    if markup.endswith("</table>"):
        markup, shortest = markup[:-_LONG_GRAM], _SHORTEST_IN_A_CLOSED_TABLE
    return _at_the_end(markup, shortest, lambda: _unspaced(_without_placeholders(gold)))


def _at_the_end(text: str, shortest: int, gold: Callable[[], str]) -> str | None:
    """Grams are long here, so that rows which are only alike are no loop."""
    gram = min(_LONG_GRAM, shortest // 2)
    if text[-gram:] not in text[:-1]:  # Nearly every answer is done with here.
        return None
    loops = Repeats(gold(), text, gram, _ROUNDS_AT_THE_END).search(0, len(text), shortest)
    return next((text[start:] for start, end in loops if end == len(text)), None)


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _bare(markup: str) -> str:
    return _TAG.sub("", markup).translate(_RULES_AND_LEADERS)


def _without_placeholders(text: str) -> str:
    """Shorten each to a tag, so that a page may have dozens but not hundreds in a row."""
    return PLACEHOLDER.sub("<>", text)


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
