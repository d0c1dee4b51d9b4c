"""Answers from a model object of the caller's, in the caller's own thread."""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from PIL import ImageFile

from pytest_ocrbench.errors import InputError, ModelError, explain
from pytest_ocrbench.inference.asking import Asker, Batch
from pytest_ocrbench.inference.predictor import LookUp, Predictor
from pytest_ocrbench.inference.progress import Progress
from pytest_ocrbench.models import Choice
from pytest_ocrbench.models.live import LiveModel
from pytest_ocrbench.records import Prediction
from pytest_ocrbench.scoring import Scorers
from pytest_ocrbench.stored.cache import Cache

_STOPS = (ModelError, KeyboardInterrupt, SystemExit)


class LivePredictor(Predictor):
    """The model is borrowed at the first answer that the cache lacks, and given back by `close`."""

    def __init__(
        self,
        live: LiveModel,
        choice: Choice,
        cache: Cache | None,
        scorers: Scorers,
        progress: Progress,
    ) -> None:
        identity = live.identify(choice.spec)
        if identity.weights is not None and choice.name != live.name:
            identity = replace(identity, weights=f"{identity.weights} as {choice.name}")
        super().__init__(choice, identity, cache, scorers, progress)
        self._live, self._borrowed = live, ExitStack()
        self._asker: Asker | None = None

    def close(self) -> None:
        self._borrowed.close()

    def _submit(self, look_ups: Sequence[LookUp]) -> None:
        self._waiting.extend(filter(None, (look_up() for look_up in look_ups)))

    def _wait(self, answer: Future[Prediction]) -> Prediction:
        try:
            while not answer.done():
                self._asker = self._asker or self._borrow()
                self._answer_a_batch(self._asker)
        except ModelError as error:
            self._fail(explain(error, self.secrets))
        return answer.result()

    def _borrow(self) -> Asker:
        self._borrowed.enter_context(_process_as_it_was())
        try:
            model = self._borrowed.enter_context(self._live.borrowed(self._spec))
        except InputError:
            raise
        except Exception as error:
            why = explain(error, self.secrets)
            raise ModelError(f"The model could not be loaded: {why}") from None
        self._borrowed.callback(lambda: self.notes.extend(model.notes))
        asker = Asker(model, self._deliver, _STOPS)
        self._borrowed.callback(asker.decoders.shutdown, cancel_futures=True)
        return asker

    def _answer_a_batch(self, asker: Asker) -> None:
        def next_batch() -> Batch:
            self._progress.show_count()
            size = min(asker.model.batch_size, len(self._waiting))
            questions = [self._waiting.popleft() for _ in range(size)]
            return asker.decode(self._hand_out(questions, asker.model.wants_drafts))

        started = time.perf_counter()
        try:
            asker.answer(next_batch(), next_batch)
        finally:
            self.usage["seconds"] += time.perf_counter() - started
            self.usage["sent"], self.usage["places"] = asker.filled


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
