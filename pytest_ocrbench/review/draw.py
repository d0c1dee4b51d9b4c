"""The order in which a benchmark's places are asked about, and what judgements of them show.

The order and each question's sides follow from the two runs' answers alone. So a draw can't be
repeated until it is lucky, and the judgements need no file but the runs.
"""

from __future__ import annotations

import hashlib
import math
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pytest_ocrbench.diagnosis.parity import both_loop
from pytest_ocrbench.errors import InputError, quoted
from pytest_ocrbench.files import digest
from pytest_ocrbench.records import BenchmarkRun, Result, Review, Rise, Run
from pytest_ocrbench.review.places import CONTEXT, Differences, Place, around, differences
from pytest_ocrbench.stats.aggregate import Floats
from pytest_ocrbench.stats.audit import Audit
from pytest_ocrbench.stats.capped import usual_cap

_DOUBT = 0.1
"""What a place of several edits saves or costs depends a little on its neighbours. On real answers,
the sum of all places was off by up to 8% of the edits beyond each one's first."""
_ENOUGH_CONTEXT = 8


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
        both, (a, b) = (self.place.old, self.place.new), self.sides
        return both[a], both[b]

    @property
    def sides(self) -> tuple[int, int]:
        """Whose a and b are: 0 for the old run, and 1 for the new."""
        return (0, 1) if int(digest(self.id)[0], 16) % 2 else (1, 0)

    def context(self, is_located: bool = False) -> tuple[str, str]:
        """It is from whichever answer a is from. Beside a crop of the place, less will do."""
        place, side = self.place, self.sides[0]
        if place.is_a_field:
            return place.before, place.after
        start = place.starts[side]
        return around(
            self.texts[side], start, start + len(self.readings[0]), CONTEXT // (1 + is_located)
        )

    @property
    def row(self) -> dict[str, str]:
        """As the questions file has it: amid what both answers have, if that is enough to find."""
        (a, b), before, after = self.readings, self.place.before, self.place.after
        if len(before.strip() + after.strip()) < _ENOUGH_CONTEXT:
            before, after = self.context()
        asked = {"question": self.id, "sample": self.result.sample.id}
        return asked | {"before": before, "a": a, "b": b, "after": after}

    def judged(self, judgement: Choice) -> tuple[float, float]:
        """Return by how much the new reading is worse, and the right one's length."""
        place = self.place
        if judgement.choice == "same":
            return 0, (place.weight(place.old) + place.weight(place.new)) / 2
        if judgement.choice == "neither":
            return place.loss(judgement.text, self.result.sample)
        if self.sides["ab".index(judgement.choice)]:
            return -place.size, place.weight(place.new)
        return place.size, place.weight(place.old)


def reviewed(run: Run) -> list[BenchmarkRun]:
    """Choose the benchmarks without ground truth, or else all that read whole pages."""
    if run.shard and run.shard[1] > 1:
        raise InputError("NEW is a shard. Join the shards with `ocrbench merge`, and give that.")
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
        fingerprint = hashlib.sha256(benchmark.name.encode())
        shared, pages, sizes, shorter, longer = (array("i") for _ in range(5))
        for page, result in enumerate(self._results):
            places, length, _ = self._differences(result)
            fingerprint.update(digest(result.sample.id, length, [p[:5] for p in places]).encode())
            has_length = self._has_length(result)
            shared.append(length * has_length)
            for place in places:
                old, new = (place.weight(one) * has_length for one in (place.old, place.new))
                pages.append(page)
                sizes.append(place.size)
                shorter.append(min(old, new))
                longer.append(max(old, new))
        self.name, self.places = f"q{fingerprint.hexdigest()[:10]}", len(sizes)
        """Each of its questions' ids begins with this."""
        self._audit = audit = Audit(np.array(sizes, float), self.name)
        self._pages, self._shared = np.array(pages, np.intp), sum(shared)
        self._shorter, self._longer = (np.array(n)[audit.order] for n in (shorter, longer))

        edits, lengths = (np.bincount(pages, one, len(shared)) for one in (sizes, longer))
        usual = max(float(np.median(lengths + shared)), 1) if shared else 1
        self._cap = math.ceil(usual * usual_cap(edits / usual if shared else [0], [1 / usual]))
        self._capping = np.minimum(self._cap / edits[self._pages[audit.order]], 1)
        """What each place counts for, once its page is scaled down to the cap."""

    def id_of(self, number: int) -> str:
        return f"{self.name}-{number + 1}"

    def questions(self, numbers: Iterable[int]) -> Iterator[Question]:
        """They come page by page, so that each page is compared once."""
        wanted = sorted((int(self._audit.order[number]), number) for number in numbers)
        for page, some in groupby(wanted, lambda one: self._pages[one[0]]):
            places, _, texts = self._differences(result := self._results[page])
            for index, number in some:
                place = places[index - int(np.searchsorted(self._pages, page))]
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

        def rise(scales: Floats) -> Rise:
            amounts, sizes = losses * scales[:asked], self._audit.sizes
            margin = _DOUBT * float((sizes - 1) @ scales)
            low, high = self._audit.interval(amounts, sizes * scales, margin)
            low, high = min(low / least, low / most), max(high / least, high / most)
            value = np.clip(self._audit.total(np.nan_to_num(amounts)) / length, low, high)
            return Rise(float(value), float(low), float(high), float(margin / length))

        is_of_records = any(result.sample.form == "json" for result in self._results)
        return Review(
            error="the share of wrong fields" if is_of_records else "cer",
            rise=rise(np.ones(self.places)),
            capped=rise(self._capping),
            cap=self._cap,
            tolerance=tolerance,
            places=self.places,
            asked=asked,
            better=int((losses < 0).sum()),
            worse=int((losses > 0).sum()),
            skipped=asked - len(judged),
            examples=worst,
        )

    def _has_length(self, new: Result) -> bool:
        return not both_loop(self.benchmark.baseline[new.sample.id], new)

    def _differences(self, new: Result) -> Differences:
        old = self.benchmark.baseline[new.sample.id]
        return differences(new.sample, old.prediction.text, new.prediction.text)
