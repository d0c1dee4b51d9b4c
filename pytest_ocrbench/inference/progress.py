"""Says how far a run is, and how long the rest should take."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from time import monotonic

from pytest_ocrbench.records import Prediction, Sample

_IMAGE = 200
"""A guess at what reading an image costs, in characters of an answer."""
_ENOUGH_SECONDS = 10.0
"""Of answering, before the pace is known."""
_SHORTEST_REST, _LONGEST_REST = 5.0, 300.0


class Progress:
    """Writes lines as a log wants them: each status waits twice as long as the one before."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._lock = threading.RLock()
        self._due, self._rest = monotonic() + 1, _SHORTEST_REST
        self._samples = self._answered = self._cached = 0
        self._work_left = self._work_done = 0
        self._first_answer: float | None = None
        self._seconds = 0.0

    def notice(self, line: str) -> None:
        """Say something that stays."""
        with self._lock:
            self._write(line)

    def status(self, line: str) -> None:
        """Say what is going on now. It may be left out, since the next status replaces it."""
        with self._lock:
            if (now := monotonic()) >= self._due:
                self._due, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST)
                self._write(line)

    def expect(self, samples: Iterable[Sample]) -> None:
        with self._lock:
            for sample in samples:
                self._samples += 1
                self._work_left += _work(sample)

    def count(self, sample: Sample, answer: Prediction) -> None:
        """Only the model's own answers set the pace, and the clock starts at the first of them."""
        with self._lock:
            self._answered += 1
            self._cached += answer.cached
            self._work_left -= _work(sample)
            if answer.cached or answer.error is not None:
                return
            if self._first_answer is None:
                self._first_answer = monotonic()
            else:
                self._work_done += _work(sample)
                self._seconds = monotonic() - self._first_answer

    def show_count(self) -> None:
        with self._lock:
            line = f"{self._answered:,} of {self._samples:,} samples answered"
            if self._cached:
                line += f" ({self._cached:,} from the cache)"
            if self._seconds >= _ENOUGH_SECONDS:
                seconds_left = self._work_left * self._seconds / self._work_done
                line += f"; about {duration(seconds_left)} left"
            if self._answered < self._samples:
                self.status(line)


def _work(sample: Sample) -> int:
    """Short answers come first, and a crop costs less than a page. So the gold's length counts."""
    return _IMAGE + len(str(sample.gold))


def duration(seconds: float) -> str:
    """Round to what an estimate can claim."""
    if seconds < 55:
        return f"{max(round(seconds / 10), 1) * 10} s"
    if (minutes := round(seconds / 60)) < 60:
        return f"{minutes} min"
    hours, tens = divmod(round(minutes / 10), 6)
    return f"{hours:,} h {tens}0 min" if tens else f"{hours:,} h"
