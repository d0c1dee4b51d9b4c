"""Guesses at a model's next tokens, and how many are worth checking in one forward pass.

Nothing here can change an answer: `decoder` keeps a guessed token only if the model chose it too.
Choices depend on tokens alone, never on the clock, so a run takes the same passes every time.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, cycle, islice
from math import sqrt
from typing import NamedTuple

LONGEST_GUESS = 256
_ANCHOR = 3  # tokens by which a place in a text is looked up
_NEARBY = 12  # how far a single matching token may move that place
_EXAMPLE = 1000  # tokens of another answer that are enough to show its markup
_SURE = 8  # matching tokens after which a place is believed, even through a misread

# The chance that a source's next token is right, before any evidence. A number is the count of
# tokens that have just matched, rounded down; the words say what a token that matched nothing is
# taken to be. Mistakes come in clusters, so a short match promises little.
_Kind = int | str
_RUNS = (1, 2, 3, 4, 8, 16, 32, 64, 128)
_MISSES = {"replaced": 0.25, "inserted": 0.1, "lost": 0.05}
_DRAFT = dict(zip(_RUNS, (0.2, 0.4, 0.6, 0.85, 0.93, 0.96, 0.98, 0.99, 0.995), strict=True))
_OTHER = dict(zip(_RUNS, (0.2, 0.4, 0.5, 0.7, 0.8, 0.9, 0.96, 0.99, 0.995), strict=True))


def _run_kind(matched: int) -> int:
    return _RUNS[bisect_right(_RUNS, matched) - 1]


class _Source:
    """A text that the answer may follow, and the place in it that the answer has reached."""

    def __init__(self, tokens: Iterable[int], priors: Mapping[int, float]) -> None:
        self.tokens: list[int] = []
        self._priors: dict[_Kind, float] = dict([*_MISSES.items(), *priors.items()])
        self._ends: dict[tuple[int, ...], list[int]] = defaultdict(list)
        self._place = 0
        self._matched = 0
        self._astray = 0
        self._tried: Counter[_Kind] = Counter()
        self._right: Counter[_Kind] = Counter()
        self._before_miss = 0
        """The tokens that had matched before the last that didn't."""
        for token in tokens:
            self.append(token)

    def append(self, token: int) -> None:
        self.tokens.append(token)
        for length in range(1, min(_ANCHOR, len(self.tokens)) + 1):
            self._ends[tuple(self.tokens[-length:])].append(len(self.tokens))

    def starts(self) -> list[tuple[_Kind, int]]:
        """Return the places at which the answer may go on, each with its kind of evidence."""
        starts: list[tuple[_Kind, int]]
        if self._matched:
            starts = [(_run_kind(self._matched), self._place)]
        elif self._astray == 1:
            starts = [("replaced", self._place + 1), ("inserted", self._place)]
        else:
            starts = [("lost", self._place)]
        return [(kind, place) for kind, place in starts if place < len(self.tokens)]

    def chances(self, kind: _Kind) -> Iterator[float]:
        """Yield the chance of each token of a guess, given that those before it were right."""
        yield self._chance(kind)
        for matched in count(self._matched_after_hit()):
            yield self._chance(_run_kind(matched))

    def _chance(self, kind: _Kind) -> float:
        prior = self._priors[kind]
        weight = 1 / (1 - prior) + 1  # The prior counts as about one miss.
        return (self._right[kind] + weight * prior) / (self._tried[kind] + weight)

    def _matched_after_hit(self) -> int:
        """A match that goes on past a single misread keeps half of its credit."""
        return 1 + (self._before_miss // 2 if self._astray == 1 else self._matched)

    def follow(self, tail: tuple[int, ...]) -> None:
        """Learn from the answer's newest token, the last of `tail`, whether guessed or not."""
        hit = None
        for kind, place in self.starts():
            self._tried[kind] += 1
            if self.tokens[place] == tail[-1]:
                self._right[kind] += 1
                hit = place
        if hit is not None:
            self._place, self._matched, self._astray = hit + 1, self._matched_after_hit(), 0
            return
        self._before_miss = self._matched
        if self._matched >= _SURE:
            self._matched, self._astray = 0, 1
        else:
            self._find(tail)

    def _find(self, tail: tuple[int, ...]) -> None:
        for length in range(len(tail), 0, -1):
            if ends := self._ends.get(tail[-length:]):
                after = bisect_left(ends, self._place)
                end = min(ends[max(after - 1, 0) : after + 1], key=self._distance)
                if length > 1 or self._distance(end) <= _NEARBY:
                    self._place, self._matched, self._astray = end, length, 0
                    return
        self._matched, self._astray = 0, self._astray + 1

    def _distance(self, end: int) -> int:
        """Answers run forward, so a step back counts for more."""
        return end - self._place if end > self._place else 4 * (self._place - end + 1)


class _Offer(NamedTuple):
    expected: float
    length: int
    source: _Source
    place: int


class Drafter:
    """Follows one answer through its drafts, and through two texts that hold what gold lacks.

    The model's answer to another page, `example`, has its markup. The answer itself has that
    too, and foretells a loop.
    """

    def __init__(self, drafts: Sequence[Sequence[int]], example: Sequence[int] = ()) -> None:
        self._own = _Source((), _OTHER)
        self._sources = [_Source(draft, _DRAFT) for draft in drafts]
        self._sources += [_Source(example[:_EXAMPLE], _OTHER), self._own]

    def saw(self, token: int) -> None:
        tail = (*self._own.tokens[1 - _ANCHOR :], token)
        for source in self._sources:
            source.follow(tail)
        self._own.append(token)

    def guess(self, room: int, price: float) -> list[int]:
        """Return at most `room` tokens, where checking one costs `price` of a forward pass."""
        offers = []
        for source in self._sources:
            for kind, place in source.starts():
                most = min(room, LONGEST_GUESS)
                if source is not self._own:
                    most = min(most, len(source.tokens) - place)
                expected, length = _best_length(source.chances(kind), price, most)
                offers.append(_Offer(expected, length, source, place))
        if not offers:
            return []
        _, length, source, place = max(offers, key=lambda offer: offer.expected)
        # A guess from the answer itself may run past its end: that is a loop, which repeats.
        return list(islice(cycle(source.tokens[place : place + length]), length))


def _best_length(chances: Iterator[float], price: float, most: int) -> tuple[float, int]:
    """Return the tokens to be expected of the longest guess that pays, and its length.

    A guessed token pays if its chance, times what it would cost later, is above its price. A token
    in a sure passage would cost little later, so a doubtful start is tried with few tokens.
    """
    expected, all_right = 0.0, 1.0
    for length, chance in enumerate(islice(chances, most)):
        all_right *= chance
        miss = 1 - chance
        later = price + miss + sqrt(2 * price * miss)  # a token's cost with ideal guesses
        if all_right * min(later, 1) <= price:
            return expected, length
        expected += all_right
    return expected, most
