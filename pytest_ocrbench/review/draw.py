"""The order in which a benchmark's places are asked about, and what judgements of them show.

The order and each question's sides follow from the two runs' answers alone. So a draw can't be
repeated until it is lucky, and the judgements need no file but the runs.
"""

from __future__ import annotations

import hashlib
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pytest_ocrbench.diagnosis.parity import both_loop
from pytest_ocrbench.errors import InputError, quoted
from pytest_ocrbench.files import digest
from pytest_ocrbench.records import BenchmarkRun, Result, Review, Run
from pytest_ocrbench.review.places import Differences, Place, around, as_scored, differences
from pytest_ocrbench.stats.audit import Audit

_DOUBT = 0.5
"""The edits that a place of several words saves or costs depend a little on its neighbours'. Each
is taken to be off by this share of its size, beyond the first edit, and each independently."""


class Choice(NamedTuple):
    choice: str
    """One of a, b, same and neither."""
    text: str = ""
    """With neither: the right reading."""

    @property
    def keys(self) -> dict[str, str]:
        """As the judgements file has them."""
        return self._asdict() if self.choice == "neither" else {"choice": self.choice}


@dataclass(frozen=True)
class Question:
    id: str
    number: int
    """Its place in the draw, from 0."""
    result: Result
    place: Place
    texts: tuple[str, str]
    """The two answers, as they were compared."""

    @property
    def readings(self) -> tuple[str, str]:
        """Those called a and b."""
        old, new = self.place.old, self.place.new
        return (new, old) if self._new_is == "a" else (old, new)

    @property
    def context(self) -> tuple[str, str]:
        """For a person, who has to find the place. It is from whichever answer a is from."""
        place, side = self.place, self._new_is == "a"
        if place.is_a_field:
            return place.before, place.after
        start = place.starts[side]
        return around(self.texts[side], start, start + len(self.readings[0]))

    @property
    def row(self) -> dict[str, str]:
        """As the questions file has it."""
        (a, b), place = self.readings, self.place
        asked = {"question": self.id, "sample": self.result.sample.id}
        return asked | {"before": place.before, "a": a, "b": b, "after": place.after}

    @property
    def _new_is(self) -> str:
        return "ab"[int(digest(self.id)[0], 16) % 2]

    def judged(self, judgement: Choice) -> tuple[float, float]:
        """Return by how much the new reading is worse, and the right one's length."""
        place = self.place
        if judgement.choice == "same":
            return 0, (place.weight(place.old) + place.weight(place.new)) / 2
        if judgement.choice == "neither":
            right = as_scored(self.result.sample, judgement.text)
            return place.loss(right), place.weight(right)
        if judgement.choice == self._new_is:
            return -place.size, place.weight(place.new)
        return place.size, place.weight(place.old)


def reviewed(run: Run) -> list[BenchmarkRun]:
    """Choose the benchmarks without ground truth, or else all that read whole pages."""
    of_pages = [
        one
        for one in run.benchmarks.values()
        if one.compared and all(result.sample.task == "text" for result in one.results)
    ]
    if not of_pages:
        raise InputError(
            "These runs have no benchmark in which whole pages were read, and boxes or regions "
            "can't be reviewed. Give two runs of your own pages."
        )
    return [one for one in of_pages if one.unlabelled] or of_pages


def answered_by_both(benchmark: BenchmarkRun) -> list[Result]:
    results = sorted(benchmark.originals.results, key=lambda result: result.sample.id)
    return [r for r in results if r.prediction.error is None and r.sample.id in benchmark.baseline]


class Draw:
    """It keeps a few numbers for each place, and compares a page again when it is asked about."""

    def __init__(self, benchmark: BenchmarkRun) -> None:
        self.benchmark, self._results = benchmark, answered_by_both(benchmark)
        fingerprint, self._shared = hashlib.sha256(benchmark.name.encode()), 0
        counts, sizes, shorter, longer = (array("i") for _ in range(4))
        for result in self._results:
            places, shared, _ = self._differences(result)
            fingerprint.update(digest(result.sample.id, shared, [p[:5] for p in places]).encode())
            has_length = self._has_length(result)
            self._shared += shared * has_length
            counts.append(len(places))
            for place in places:
                old, new = (place.weight(one) * has_length for one in (place.old, place.new))
                sizes.append(place.size)
                shorter.append(min(old, new))
                longer.append(max(old, new))
        self.name, self.places = f"q{fingerprint.hexdigest()[:10]}", len(sizes)
        """Each of its questions' ids begins with this."""
        self._audit = Audit(np.array(sizes, float), self.name)
        self._shorter, self._longer = (np.array(n)[self._audit.order] for n in (shorter, longer))
        self._firsts = np.cumsum([0, *counts])
        self._doubt = _DOUBT * float(np.linalg.norm(np.array(sizes, float) - 1))

    def id_of(self, number: int) -> str:
        return f"{self.name}-{number + 1}"

    def questions(self, numbers: Iterable[int]) -> Iterator[Question]:
        """They come page by page, so that each page is compared once."""
        wanted = sorted((int(self._audit.order[number]), number) for number in numbers)
        pages = groupby(wanted, lambda one: np.searchsorted(self._firsts, one[0], "right") - 1)
        for page, some in pages:
            places, _, texts = self._differences(result := self._results[page])
            for index, number in some:
                place = places[index - self._firsts[page]]
                yield Question(self.id_of(number), number, result, place, texts)

    def review(self, judged: Mapping[int, Choice], tolerance: float) -> Review:
        """A question before the last one judged was skipped, and who skips may choose what to."""
        asked = max(judged, default=-1) + 1
        losses, lengths = np.full(asked, np.nan), np.full(asked, np.nan)
        worst: dict[str, tuple[float, str]] = {}
        for question in self.questions(judged):
            loss, length = question.judged(judged[question.number])
            losses[question.number], lengths[question.number] = loss, length
            lengths[question.number] *= self._has_length(question.result)
            name, (_, old, new, *_) = question.result.sample.id, question.place
            if loss > worst.get(name, (0, ""))[0]:
                worst[name] = loss, f"{quoted(old.strip(), new)} became {quoted(new.strip(), old)}"

        # The gold is as long as what both runs have, and the right reading of each place.
        is_known = ~np.isnan(lengths)
        least, most = (
            max(self._shared + bound.sum() + (lengths - bound[:asked])[is_known].sum(), 1)
            for bound in (self._shorter, self._longer)
        )
        extra = self._audit.total(np.nan_to_num(lengths - self._shorter[:asked]))
        length = np.clip(self._shared + self._shorter.sum() + extra, least, most)
        low, high = self._audit.interval(losses, self._doubt)
        low, high = min(low / least, low / most), max(high / least, high / most)
        is_of_records = any(result.sample.form == "json" for result in self._results)
        return Review(
            error="the share of wrong fields" if is_of_records else "cer",
            rise=float(np.clip(self._audit.total(np.nan_to_num(losses)) / length, low, high)),
            low=float(low),
            high=float(high),
            tolerance=tolerance,
            places=self.places,
            asked=asked,
            better=int((losses < 0).sum()),
            worse=int((losses > 0).sum()),
            skipped=asked - len(judged),
            examples={name: words for name, (_, words) in worst.items()},
        )

    def _has_length(self, new: Result) -> bool:
        return not both_loop(self.benchmark.baseline[new.sample.id], new)

    def _differences(self, new: Result) -> Differences:
        old = self.benchmark.baseline[new.sample.id]
        return differences(new.sample, old.prediction.text, new.prediction.text)
