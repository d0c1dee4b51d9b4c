"""A whole PDF or TIFF is asked page by page, and scored as one answer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import pages_in, short_digest
from pytest_ocrbench.records import Prediction, Sample
from pytest_ocrbench.scoring.page_breaks import joined_pages

N = TypeVar("N", int, float)


def pages_to_ask(sample: Sample) -> list[Sample]:
    """Each page is a sample of its own to the model and the cache. Their gold is not known."""
    if sample.image is None or not sample.image.all_pages or sample.task != "text":
        return [sample]
    if len(images := pages_in(sample.image)) == 1:
        return [sample]
    # No other sample's id has a NUL.
    return [replace(sample, id=f"{sample.id}\0{i.page}", image=i, gold="") for i in images]


def joined(sample: Sample, answers: Sequence[Prediction], fault: str | None = None) -> Prediction:
    """A document is as cut off or as failed as its worst page. `fault` is the model's own."""
    if len(answers) == 1:
        return answers[0]
    if fault is not None and any(one.error == fault for one in answers):
        return Prediction(error=fault)
    for number, one in enumerate(answers, 1):
        if one.error is not None:
            return Prediction(error=f"page {number}: {one.error}")
    worst = max(answers, key=lambda one: (one.was_refused, one.was_cut))
    raws = [one.text if one.raw is None else one.raw for one in answers]
    whole = replace(
        worst,
        text=joined_pages([one.text for one in answers]),
        raw=joined_pages(raws) if any(one.raw is not None for one in answers) else None,
        tokens=_total([one.tokens for one in answers]),
        prompt_tokens=_total([one.prompt_tokens for one in answers]),
        seconds=_total([one.seconds for one in answers]),
        drafted=sum(one.drafted for one in answers),
        accepted=sum(one.accepted for one in answers),
        cached=all(one.cached for one in answers),
        blank_image=all(one.blank_image for one in answers),
        reduced_image=any(one.reduced_image for one in answers),
        size=None,
        frame=None,
        image_digest=None,
    )
    assert sample.image is not None
    with suppress(InputError):
        return replace(whole, image_digest=short_digest(sample.image))
    return whole


def _total(costs: Sequence[N | None]) -> N | None:
    known = [cost for cost in costs if cost is not None]
    return sum(known) if len(known) == len(costs) else None
