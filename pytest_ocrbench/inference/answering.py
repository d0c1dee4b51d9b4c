"""Puts questions to a loaded model, in a host or in the caller's own process."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Generic, TypeVar

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.inference.preparing import Prepared
from pytest_ocrbench.models import secrets_of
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
