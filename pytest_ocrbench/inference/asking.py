"""Puts questions to a loaded model, in a host or in the caller's own process."""

from __future__ import annotations

import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from PIL import ImageFile

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.images import load_image
from pytest_ocrbench.images.pixels import is_blank
from pytest_ocrbench.inference.questions import Question
from pytest_ocrbench.models import ENGINES, secrets_of
from pytest_ocrbench.models.base import Model, Request
from pytest_ocrbench.models.geometry import GRID, convert_pointers, frame_of, padded
from pytest_ocrbench.records import Prediction, Size


class Decoded(NamedTuple):
    ticket: int
    request: Request
    size: Size
    """Of the image before the model got it, which may resize it in place."""
    frame: Size
    """The extent of the model's coordinates over the image."""
    is_blank: bool


Batch = Mapping[int, Future[Decoded]]
"""By ticket."""


class Asker:
    """Delivers one prediction for each ticket. Any fault but `stops` is a sample's error."""

    def __init__(
        self,
        model: Model,
        deliver: Callable[[int, Prediction], None],
        stops: tuple[type[BaseException], ...] = (ModelError,),
    ) -> None:
        self.model, self._deliver, self._stops = model, deliver, stops
        self.decoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
        self._secrets = secrets_of(model.spec)
        self._rows = self._places = 0

    @property
    def filled(self) -> tuple[int, int]:
        """The rows in all passes so far, and the rows that would have filled them."""
        return self.model.filled() if self.model.refills else (self._rows, self._places)

    def decode(self, questions: Mapping[int, Question]) -> Batch:
        """Start on the images, in other threads."""
        return {t: self.decoders.submit(self._decode, t, one) for t, one in questions.items()}

    def answer(self, batch: Batch, more: Callable[[], Batch]) -> None:
        """Answer a batch. A model that refills takes `more` until it finds none waiting."""
        self._rows += len(batch)
        self._places += self.model.batch_size
        waiting = deque(self._readable(batch))

        def take() -> Decoded | None:
            while not waiting and (following := more()):
                waiting.extend(self._readable(following))
            return waiting.popleft() if waiting else None

        if self.model.refills:
            # The first is taken here, so that a model that fails at once still uses the queue up.
            while waiting:
                self._ask([waiting.popleft()], take)
        elif waiting:
            self._ask(waiting)

    def _decode(self, ticket: int, question: Question) -> Decoded:
        # Training code often turns this on, and half a file would then pass for a page.
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        page, spec = load_image(question.image), self.model.spec
        image = page if spec.backend in ("python", *ENGINES) else padded(page, spec.options)
        frame = frame_of(spec.options, image.size, self.model.resized, self.model.is_served)
        prompt, pointer = question.prompt, None
        if question.pointers is not None:
            # The prompt's grid lies over the page, and the padding extends it.
            grid = GRID[0] * image.width // page.width, GRID[1] * image.height // page.height
            source = image.size if question.pointers == "pixels" else grid
            prompt, pointer = convert_pointers(prompt, source, frame)
        request = Request(
            image=image,
            prompt=prompt,
            system=question.system,
            task=question.task,
            query=question.query,
            pointer=pointer,
            max_new_tokens=question.max_new_tokens,
            draft=question.draft,
            schema=question.schema,
        )
        return Decoded(ticket, request, image.size, frame, is_blank(page))

    def _readable(self, batch: Batch) -> Iterator[Decoded]:
        for ticket, decoding in batch.items():
            if (error := decoding.exception()) is not None:
                self._deliver(ticket, Prediction(error=explain(error)))
            else:
                yield decoding.result()

    def _ask(
        self, first: Sequence[Decoded], take: Callable[[], Decoded | None] | None = None
    ) -> None:
        """Call the model once. What it leaves unanswered is tried again, one by one."""
        unanswered, indices = dict(enumerate(first)), itertools.count(len(first))
        requests = [one.request for one in first]

        def next_request() -> Request | None:
            if requests:
                return requests.pop()
            if take and (taken := take()):
                unanswered[next(indices)] = taken
                return taken.request
            return None

        why, model, started = "the model gave no answer", self.model, time.perf_counter()
        try:
            answers = model.answer_queue(next_request) if take else model.answer(requests)
            self._listen(answers, unanswered, started)
        except self._stops:
            raise
        except BaseException as error:
            why = explain(error, self._secrets)
        was_alone = next(indices) == 1
        for one in unanswered.values():
            if was_alone:
                self._deliver(one.ticket, Prediction(error=why, size=one.size, frame=one.frame))
            else:
                self._ask([one])

    def _listen(
        self, answers: Iterator[tuple[int, Prediction]], unanswered: dict[int, Decoded], last: float
    ) -> None:
        share = 0.0
        try:
            for index, answer in answers:
                # The pages that are still open share the time, so that their costs add up to it.
                share += (time.perf_counter() - last) / len(unanswered)
                seconds = round(share if answer.seconds is None else answer.seconds, 4)
                error = answer.error and self._secrets.scrub(answer.error)
                ticket, _, size, frame, blank = unanswered.pop(index)
                frame = answer.frame if answer.reduced_image and answer.frame else frame
                timed = replace(answer, seconds=seconds, error=error, runtime=self.model.runtime)
                self._deliver(ticket, replace(timed, size=size, frame=frame, blank_image=blank))
                last = time.perf_counter()
        finally:
            if isinstance(answers, Generator):
                answers.close()  # After Ctrl-C, a borrowed model must be itself again at once.
