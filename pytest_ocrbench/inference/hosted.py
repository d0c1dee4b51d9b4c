"""Answers from a model that is loaded in host processes, asked far ahead of the tests."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pytest_ocrbench.inference.predictor import Answers, Predictor
from pytest_ocrbench.inference.questions import page_by_page
from pytest_ocrbench.inference.scheduler import Scheduler, Surroundings
from pytest_ocrbench.models import Choice, backend
from pytest_ocrbench.records import Result, Sample
from pytest_ocrbench.scoring import Scorers
from pytest_ocrbench.stored.cache import Cache


class HostedPredictor(Predictor):
    def __init__(
        self, choice: Choice, cache: Cache | None, scorers: Scorers, progress: Callable[[str], None]
    ) -> None:
        spec = choice.spec
        identity = backend(spec.backend).identify(spec, cache.folder if cache else None)
        super().__init__(choice, identity, cache, scorers)
        self._closing = threading.Event()
        self._feeder = ThreadPoolExecutor(1)
        around = Surroundings(spec.search_path if spec.backend == "python" else ())
        pinned = replace(spec, options=self.options)
        self._scheduler = Scheduler(pinned, around, choice.name, progress)

    def start(
        self, benchmark: str, samples: Sequence[Sample], earlier: Mapping[str, Result]
    ) -> Answers:
        futures = self._futures(benchmark, samples)
        ordered = page_by_page(samples)  # Here, as a fault in the feeder's thread would go unseen.

        def feed() -> None:
            self._scheduler.expect(True)
            for sample in ordered:
                if self._closing.is_set():
                    return
                if job := self._job(sample, earlier.get(sample.id), futures[sample.id]):
                    self._scheduler.add(job)
            self._scheduler.expect(False)

        self._feeder.submit(feed)
        return futures.__getitem__

    @property
    def fault(self) -> str | None:
        return self._scheduler.fault

    @property
    def notes(self) -> Sequence[str]:
        return [*super().notes, *self._scheduler.notes]

    @property
    def usage(self) -> Mapping[str, float]:
        return {**self._scheduler.usage, **self._spared()}

    def close(self) -> None:
        self._closing.set()
        self._feeder.shutdown()
        self._scheduler.close()
