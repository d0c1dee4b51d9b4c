"""Answers from a model object of the caller's, in the caller's own thread."""

from __future__ import annotations

import random
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from PIL import ImageFile

from pytest_ocrbench.errors import InputError, ModelError, explain
from pytest_ocrbench.inference.host import answer_batch, answer_queue
from pytest_ocrbench.inference.predictor import Answers, Predictor
from pytest_ocrbench.inference.questions import Prepared, page_by_page, prepare
from pytest_ocrbench.inference.scheduler import USAGE, Job, count_answer
from pytest_ocrbench.models import Choice
from pytest_ocrbench.models.base import Model
from pytest_ocrbench.models.live import LiveModel
from pytest_ocrbench.records import Prediction, Result, Sample
from pytest_ocrbench.scoring import Scorers
from pytest_ocrbench.stored.cache import Cache

_STOPS = (ModelError, KeyboardInterrupt, SystemExit)


class LivePredictor(Predictor):
    """The model is borrowed at the first answer that the cache lacks, and given back by `close`."""

    def __init__(
        self, live: LiveModel, choice: Choice, cache: Cache | None, scorers: Scorers
    ) -> None:
        identity = live.identify(choice.spec)
        if identity.weights is not None and choice.name != live.name:
            identity = replace(identity, weights=f"{identity.weights} as {choice.name}")
        super().__init__(choice, identity, cache, scorers)
        self._live, self._spec = live, choice.spec
        self._borrowed = ExitStack()
        self._model: Model | None = None
        self._open: set[Job] = set()
        self._fault: str | None = None
        self._usage: dict[str, float] = dict.fromkeys(USAGE, 0)

    def start(
        self, benchmark: str, samples: Sequence[Sample], earlier: Mapping[str, Result]
    ) -> Answers:
        futures = self._futures(benchmark, samples)
        jobs = [self._job(s, earlier.get(s.id), futures[s.id]) for s in page_by_page(samples)]
        waiting = filter(None, jobs)

        def answer(sample_id: str) -> Future[Prediction]:
            while not futures[sample_id].done() and (first := next(waiting, None)):
                if (model := self._borrow()) is None:
                    first.deliver(Prediction(error=self._fault))
                    continue
                self._answer(model, chain([first], waiting))
            return futures[sample_id]

        return answer

    @property
    def fault(self) -> str | None:
        return self._fault

    @property
    def notes(self) -> Sequence[str]:
        return [*self._notes, *(self._model.notes if self._model else ())]

    @property
    def usage(self) -> Mapping[str, float]:
        return {**self._usage, **self._spared()}

    def close(self) -> None:
        self._borrowed.close()

    def _borrow(self) -> Model | None:
        if self._model is None and self._fault is None:
            self._borrowed.enter_context(_process_as_it_was())
            try:
                self._model = self._borrowed.enter_context(self._live.borrowed(self._spec))
            except InputError:
                raise
            except Exception as error:
                self._fault = f"The model could not be loaded: {explain(error, self.secrets)}"
        return self._model

    def _answer(self, model: Model, jobs: Iterator[Job]) -> None:
        """Answer one batch of the jobs, or all of them if the model refills."""
        started = time.perf_counter()
        size = max(self.options.integer("batch_size", model.batch_size), 1)
        try:
            if model.refills:
                self._answer_all(model, jobs, size)
            else:
                batch = list(islice(jobs, size))
                self._usage["sent"] += len(batch)
                self._usage["places"] += size
                if ready := dict(self._decoded(model, batch)):
                    answer_batch(model, ready, self._deliver, _STOPS)
        except ModelError as error:
            self._fault = explain(error, self.secrets)
            for job in list(self._open):
                self._deliver(job, Prediction(error=self._fault))
        self._usage["seconds"] += time.perf_counter() - started

    def _answer_all(self, model: Model, jobs: Iterator[Job], size: int) -> None:
        waiting: deque[tuple[Job, Prepared]] = deque()

        def take() -> tuple[Job, Prepared] | None:
            while not waiting and (batch := list(islice(jobs, size))):
                waiting.extend(self._decoded(model, batch))
            return waiting.popleft() if waiting else None

        answer_queue(model, take, self._deliver, _STOPS)
        while waiting:
            answer_queue(model, take, self._deliver, _STOPS)
        self._usage["sent"], self._usage["places"] = model.filled()

    def _decoded(self, model: Model, jobs: Sequence[Job]) -> Iterator[tuple[Job, Prepared]]:
        self._open.update(jobs)
        with ThreadPoolExecutor() as decoders:
            drafts = (job.draft() if model.wants_drafts else None for job in jobs)
            preparing = {
                job: decoders.submit(prepare, model, job.question, draft)
                for job, draft in zip(jobs, drafts, strict=True)
            }
        for job, future in preparing.items():
            if (error := future.exception()) is not None:
                self._deliver(job, Prediction(error=explain(error)))
            else:
                yield job, future.result()

    def _deliver(self, job: Job, prediction: Prediction) -> None:
        self._open.remove(job)
        count_answer(self._usage, prediction)
        job.deliver(prediction)


@contextmanager
def _process_as_it_was() -> Iterator[None]:
    """Put back the random states, so that training goes on as it would have without the call."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(setattr, ImageFile, "LOAD_TRUNCATED_IMAGES", ImageFile.LOAD_TRUNCATED_IMAGES)
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield
