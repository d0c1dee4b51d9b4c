"""Answers from a model object of the caller's, in the caller's own thread."""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np
from PIL import ImageFile

from pytest_ocrbench.errors import InputError, ModelError, explain
from pytest_ocrbench.inference.answering import answer_batch
from pytest_ocrbench.inference.cache import Cache
from pytest_ocrbench.inference.predictor import Answers, Predictor
from pytest_ocrbench.inference.preparing import prepare
from pytest_ocrbench.inference.scheduler import USAGE, Job, count_answer
from pytest_ocrbench.models import Choice
from pytest_ocrbench.models.base import Model
from pytest_ocrbench.models.live import LiveModel
from pytest_ocrbench.records import Prediction, Result, Sample
from pytest_ocrbench.scoring import Scorers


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
        self._fault: str | None = None
        self._usage: dict[str, float] = dict.fromkeys(USAGE, 0)

    def start(
        self, benchmark: str, samples: Sequence[Sample], earlier: Mapping[str, Result]
    ) -> Answers:
        futures: dict[str, Future[Prediction]] = {sample.id: Future() for sample in samples}
        jobs = (self._job(sample, earlier.get(sample.id), futures[sample.id]) for sample in samples)
        waiting = filter(None, jobs)

        def answer(sample_id: str) -> Future[Prediction]:
            while not futures[sample_id].done() and (first := next(waiting, None)):
                if (model := self._borrow()) is None:
                    first.deliver(Prediction(error=self._fault))
                    continue
                size = self.options.integer("batch_size", model.batch_size)
                self._answer(model, [first, *islice(waiting, max(size, 1) - 1)])
                self._usage["places"] += max(size, 1)
            return futures[sample_id]

        return answer

    @property
    def fault(self) -> str | None:
        return self._fault

    @property
    def usage(self) -> Mapping[str, float]:
        return {**self._usage, "cache_hits": self._hits}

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
                self._fault = f"The model could not be loaded: {explain(error)}"
        return self._model

    def _answer(self, model: Model, jobs: Sequence[Job]) -> None:
        started, open_jobs = time.perf_counter(), set(jobs)

        def deliver(job: Job, prediction: Prediction) -> None:
            open_jobs.remove(job)
            count_answer(self._usage, prediction)
            job.deliver(prediction)

        with ThreadPoolExecutor() as decoders:
            drafts = (job.draft() if model.wants_drafts else None for job in jobs)
            preparing = {
                job: decoders.submit(prepare, model, job.question, draft)
                for job, draft in zip(jobs, drafts, strict=True)
            }
        for job, future in preparing.items():
            if (error := future.exception()) is not None:
                deliver(job, Prediction(error=explain(error)))
        ready = {job: preparing[job].result() for job in jobs if job in open_jobs}
        try:
            if ready:
                answer_batch(model, ready, deliver, (ModelError, KeyboardInterrupt, SystemExit))
        except ModelError as error:
            self._fault = str(error)
            for job in list(open_jobs):
                deliver(job, Prediction(error=self._fault))
        self._usage["sent"] += len(jobs)
        self._usage["seconds"] += time.perf_counter() - started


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
