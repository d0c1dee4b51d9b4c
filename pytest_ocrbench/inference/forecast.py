"""Says how large a run is and, once the model's pace is known, how long the rest should take."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import monotonic

from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.records import Prediction, Sample

_IMAGE = 200
"""A guess at what reading an image costs, in characters of an answer."""
_ENOUGH_ANSWERS, _ENOUGH_SECONDS = 8, 10.0
_SLOW_SECONDS = 120.0
"""After so long, fewer answers have to do."""
_SETTLING_SECONDS = 60.0
_SHORTEST_REST, _LONGEST_REST = 60.0, 600.0
_WORTH_SAYING = 30.0


class Notice(str):
    """A line of progress that stays, where the next one would replace any other."""


def headcount(sizes: Mapping[str, int]) -> Notice:
    parts = listed((f"{name} {size:,}" for name, size in sizes.items()), 20)
    return Notice(f"{counted(sum(sizes.values()), 'sample')} to run ({parts})")


def duration(seconds: float) -> str:
    """Round to what an estimate can claim."""
    if seconds < 55:
        return f"{max(round(seconds / 10), 1) * 10} s"
    if (minutes := round(seconds / 60)) < 60:
        return f"{minutes} min"
    hours, tens = divmod(round(minutes / 10), 6)
    if hours >= 10:
        return f"{round(minutes / 60):,} h"
    return f"{hours} h {tens}0 min" if tens else f"{hours} h"


@dataclass
class _Pace:
    answers: int = 0
    work: int = 0
    seconds: float = 0.0

    @property
    def is_known(self) -> bool:
        if self.answers < _ENOUGH_ANSWERS:
            return self.seconds >= _SLOW_SECONDS
        return self.seconds >= _ENOUGH_SECONDS


@dataclass
class _Benchmark:
    waiting: dict[str, int]
    """The work of each sample that has no answer yet."""
    pace: _Pace = field(default_factory=_Pace)


class Forecast:
    """Short answers come first, and a crop costs less than a page. So a sample counts by the
    length of its gold, and each benchmark gets its own pace as soon as it has one."""

    def __init__(self, progress: Callable[[str], None]) -> None:
        self._progress = progress
        self._lock = threading.Lock()
        self._benchmarks: dict[str, _Benchmark] = {}
        self._overall = _Pace()
        self._total = self._cached = 0
        self._last_answer: float | None = None
        self._due, self._rest = 0.0, _SHORTEST_REST

    def expect(self, samples: Mapping[str, Sequence[Sample]]) -> None:
        for name, some in samples.items():
            self._benchmarks[name] = _Benchmark({s.id: _IMAGE + len(str(s.gold)) for s in some})
            self._total += len(some)

    def heard(self, name: str, sample_id: str, answered: Future[Prediction]) -> None:
        """Take note of an answer, on any thread."""
        answer, benchmark = answered.result(), self._benchmarks[name]
        with self._lock:
            work = benchmark.waiting.pop(sample_id)
            self._cached += answer.cached
            if answer.cached or answer.error is not None:
                return
            # The clock starts at the first answer, which leaves out loading and warming up.
            before, self._last_answer = self._last_answer, monotonic()
            if before is None:
                return
            for pace in (benchmark.pace, self._overall):
                pace.answers += 1
                pace.work += work
                pace.seconds += self._last_answer - before
            if self._overall.is_known and self._last_answer >= self._due:
                self._due = self._last_answer + self._rest
                self._rest = min(2 * self._rest, _LONGEST_REST)
                self._tell()

    def _tell(self) -> None:
        waiting = [one for one in self._benchmarks.values() if one.waiting]
        seconds = 0.0
        for one in waiting:
            pace = one.pace if one.pace.is_known else self._overall
            seconds += sum(one.waiting.values()) * pace.seconds / pace.work
        if seconds < _WORTH_SAYING:
            return
        is_settled = all(one.pace.seconds >= _SETTLING_SECONDS for one in waiting)
        done = self._total - sum(len(one.waiting) for one in waiting)
        cached = f" ({self._cached:,} from the cache)" if self._cached else ""
        left = f"{'about' if is_settled else 'very roughly'} {duration(seconds)} left"
        self._progress(Notice(f"{done:,} of {self._total:,} samples answered{cached}; {left}"))
