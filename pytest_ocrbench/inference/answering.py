"""Puts questions to a loaded model, in a host or in the caller's own process."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from PIL import ImageFile

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.images import load_image
from pytest_ocrbench.inference.questions import Question
from pytest_ocrbench.models.base import Model, Request
from pytest_ocrbench.models.coordinates import GRID, convert_pointers, frame_of
from pytest_ocrbench.records import Prediction, Size

Prepared = tuple[Request, Size]
"""A request, and the extent of the model's coordinates over its image."""
Ticket = TypeVar("Ticket")


def prepare(model: Model, question: Question, draft: str | None) -> Prepared:
    # Training code often turns this on, and half a file would then pass for a page.
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    image = load_image(question.image)
    frame = frame_of(model.spec.options, image.size, model.resized)
    prompt, pointer = question.prompt, None
    if question.pointers is not None:
        source = image.size if question.pointers == "pixels" else GRID
        prompt, pointer = convert_pointers(prompt, source, frame)
    request = Request(
        image=image,
        prompt=prompt,
        system=question.system,
        task=question.task,
        query=question.query,
        pointer=pointer,
        max_new_tokens=question.max_new_tokens,
        draft=draft,
    )
    return request, frame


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
