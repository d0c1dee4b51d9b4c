"""The process that holds the model. It reads pickles on stdin and writes them on stdout.

In: (spec, import paths), then batches of (ticket, Question, draft).
Out: Ready, then (ticket, Prediction) for each question; or a ModelError, and nothing more.
A model that refills sends Filled before each answer.

Puts questions to a loaded model, in a host or in the caller's own process.
"""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import IO, Generic, TypeVar

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.inference.questions import Prepared, prepare
from pytest_ocrbench.models import backend, secrets_of
from pytest_ocrbench.models.base import Model, Request
from pytest_ocrbench.records import Prediction, Size

Ticket = TypeVar("Ticket")
Stops = tuple[type[BaseException], ...]


class _Asked(Generic[Ticket]):
    """The questions that a model has been given and has not yet answered."""

    def __init__(self, model: Model, deliver: Callable[[Ticket, Prediction], None]) -> None:
        self._model, self._deliver = model, deliver
        self._open: dict[int, tuple[Ticket, Prepared, Size]] = {}
        self._count = 0

    def add(self, ticket: Ticket, prepared: Prepared) -> Request:
        request = prepared.request
        # A model may resize an image in place, so the size is read before it gets it.
        self._open[self._count] = ticket, prepared, request.image.size
        self._count += 1
        return request

    def settle(self, ask: Callable[[], Iterator[tuple[int, Prediction]]], stops: Stops) -> None:
        """Deliver one prediction for each ticket. Any fault but `stops` is a sample's error."""
        why = "the model gave no answer"
        try:
            self._listen(ask)
        except stops:
            raise
        except BaseException as error:
            why = explain(error, secrets_of(self._model.spec))
        for ticket, prepared, size in self._open.values():
            if self._count > 1:
                answer_batch(self._model, {ticket: prepared}, self._deliver, stops)
            else:
                self._deliver(ticket, Prediction(error=why, size=size, frame=prepared.frame))

    def _listen(self, ask: Callable[[], Iterator[tuple[int, Prediction]]]) -> None:
        last, share = time.perf_counter(), 0.0
        answers = ask()
        try:
            for index, answer in answers:
                # The pages that are still open share the time, so that their costs add up to it.
                share += (time.perf_counter() - last) / len(self._open)
                seconds = round(share if answer.seconds is None else answer.seconds, 4)
                ticket, (_, frame, is_blank), size = self._open.pop(index)
                error = answer.error and secrets_of(self._model.spec).scrub(answer.error)
                timed = replace(answer, seconds=seconds, error=error)
                self._deliver(ticket, replace(timed, size=size, frame=frame, blank_image=is_blank))
                last = time.perf_counter()
        finally:
            if isinstance(answers, Generator):
                answers.close()  # After Ctrl-C, a borrowed model must be itself again at once.


def answer_batch(
    model: Model,
    batch: Mapping[Ticket, Prepared],
    deliver: Callable[[Ticket, Prediction], None],
    stops: Stops = (ModelError,),
) -> None:
    asked = _Asked(model, deliver)
    requests = [asked.add(ticket, prepared) for ticket, prepared in batch.items()]
    asked.settle(lambda: model.answer(requests), stops)


def answer_queue(
    model: Model,
    take: Callable[[], tuple[Ticket, Prepared] | None],
    deliver: Callable[[Ticket, Prediction], None],
    stops: Stops = (ModelError,),
) -> None:
    """For a model that refills. After a fault, questions may be left in the queue."""
    asked = _Asked(model, deliver)
    first = take()  # Taken here, so that a model that fails at once still uses the queue up.
    if first is None:
        return
    early = [asked.add(*first)]

    def next_request() -> Request | None:
        if early:
            return early.pop()
        taken = take()
        return asked.add(*taken) if taken else None

    asked.settle(lambda: model.answer_queue(next_request), stops)


@dataclass(frozen=True)
class Ready:
    batch_size: int
    concurrency: int
    wants_drafts: bool
    replicas: Sequence[Mapping[str, str]]
    refills: bool
    notes: Sequence[str]


@dataclass(frozen=True)
class Filled:
    """The rows in all passes so far, and the rows that would have filled them."""

    rows: int = 0
    places: int = 0


class Host:
    def __init__(self, inbox: IO[bytes], outbox: IO[bytes]) -> None:
        self._inbox, self._outbox = inbox, outbox
        self._sending = threading.Lock()
        self._batches: queue.SimpleQueue[dict[int, Future[Prepared]]] = queue.SimpleQueue()
        self._model: Model

    def run(self) -> None:
        spec, paths = pickle.load(self._inbox)
        sys.path[:0] = paths
        try:
            model = self._model = backend(spec.backend)(spec)
        except BaseException as error:
            self._send(
                ModelError(f"The model could not be loaded: {explain(error, secrets_of(spec))}")
            )
            return
        concurrency = 1 if model.refills else spec.options.integer("concurrency", model.concurrency)
        size = max(spec.options.integer("batch_size", model.batch_size), 1)
        self._send(
            Ready(size, concurrency, model.wants_drafts, model.replicas, model.refills, model.notes)
        )
        for work in (self._receive, *[self._serve] * (concurrency - 1)):
            threading.Thread(target=work, daemon=True).start()
        self._serve()

    def _send(self, message: object) -> None:
        data = pickle.dumps(message)
        with self._sending:
            self._outbox.write(data)
            self._outbox.flush()

    def _receive(self) -> None:
        """Decode the next batches' images while the model works on this one."""
        decoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
        try:
            while True:
                batch = pickle.load(self._inbox)
                self._batches.put(
                    {
                        ticket: decoders.submit(prepare, self._model, question, draft)
                        for ticket, question, draft in batch
                    }
                )
        finally:
            os._exit(0)

    def _serve(self) -> None:
        try:
            while True:
                batch = self._batches.get()
                if self._model.refills:
                    self._serve_queue(batch)
                elif ready := dict(self._decoded(batch)):
                    answer_batch(self._model, ready, self._deliver)
        except ModelError as error:
            self._send(ModelError(explain(error, secrets_of(self._model.spec))))
            threading.Event().wait()

    def _serve_queue(self, first: dict[int, Future[Prepared]]) -> None:
        """Hand the model one question after another, until it finds none waiting and is done."""
        waiting = deque(self._decoded(first))

        def take() -> tuple[int, Prepared] | None:
            while not waiting and not self._batches.empty():
                waiting.extend(self._decoded(self._batches.get()))
            return waiting.popleft() if waiting else None

        while waiting:
            answer_queue(self._model, take, self._deliver)

    def _decoded(self, batch: dict[int, Future[Prepared]]) -> Iterator[tuple[int, Prepared]]:
        for ticket, preparing in batch.items():
            if (error := preparing.exception()) is not None:
                self._deliver(ticket, Prediction(error=explain(error)))
            else:
                yield ticket, preparing.result()

    def _deliver(self, ticket: int, prediction: Prediction) -> None:
        if self._model.refills:
            self._send(Filled(*self._model.filled()))
        self._send((ticket, prediction))


def main() -> None:
    # What the model prints must not get into the pickles, and it must not read ours.
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    Host(inbox, outbox).run()
