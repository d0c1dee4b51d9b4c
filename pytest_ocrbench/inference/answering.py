"""Puts questions to a loaded model, in a host or in the caller's own process."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.inference.preparing import Prepared
from pytest_ocrbench.models.base import Model
from pytest_ocrbench.records import Prediction

Ticket = TypeVar("Ticket")


def answer_batch(
    model: Model,
    batch: Mapping[Ticket, Prepared],
    deliver: Callable[[Ticket, Prediction], None],
    stops: tuple[type[BaseException], ...] = (ModelError,),
) -> None:
    """Deliver one prediction for each ticket. Any fault but `stops` is a sample's error."""
    tickets, waiting = list(batch), dict(batch)
    # A model may resize an image in place, so the sizes are read before it gets them.
    sizes = {ticket: request.image.size for ticket, (request, _) in batch.items()}
    why = "the model gave no answer"
    last, share = time.perf_counter(), 0.0
    try:
        for index, answer in model.answer([request for request, _ in batch.values()]):
            # The pages that are still open share the time, so that their costs add up to it.
            share += (time.perf_counter() - last) / len(waiting)
            seconds = round(share if answer.seconds is None else answer.seconds, 4)
            ticket = tickets[index]
            _, frame = waiting.pop(ticket)
            timed = replace(answer, seconds=seconds, own_time=True)
            deliver(ticket, replace(timed, size=sizes[ticket], frame=frame))
            last = time.perf_counter()
    except stops:
        raise
    except BaseException as error:
        why = explain(error)
    for ticket, prepared in waiting.items():
        if len(batch) > 1:
            answer_batch(model, {ticket: prepared}, deliver, stops)
        else:
            deliver(ticket, Prediction(error=why, size=sizes[ticket], frame=prepared[1]))
