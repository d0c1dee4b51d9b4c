"""The gate on a person's judgements of the places where a run differs from its baseline."""

from __future__ import annotations

import math

from pytest_ocrbench.errors import counted
from pytest_ocrbench.records import EPSILON, Change, Gate, Judgement, Review

JUDGEMENTS = "judgements"
"""Stands for the metric in that gate."""


def judge_review(gate: Gate, review: Review) -> Judgement:
    rise, low, high = (f"{number:+.4f}" for number in (review.rise, review.low, review.high))
    skipped = f", with {review.skipped:,} skipped" * bool(review.skipped)
    found = (
        f"{review.error} changed by {rise} (95% interval {low} to {high}). In {review.asked:,} of "
        f"{counted(review.places, 'place')}{skipped}, the new run is better in {review.better:,} "
        f"and worse in {review.worse:,}"
    )
    loss, change = (
        f"a loss beyond {review.tolerance:g}",
        Change(0, review.rise, review.low, review.high),
    )
    if review.high <= review.tolerance + EPSILON:
        return Judgement(gate, "passed", review.rise, f"{found}. That rules out {loss}", change)
    if review.low > review.tolerance + EPSILON:
        return Judgement(gate, "failed", review.rise, f"{found}. That proves {loss}", change)
    message = f"{found}. That neither proves nor rules out {loss}: {_next_step(review)}"
    return Judgement(gate, "inconclusive", review.rise, message, change)


def _next_step(review: Review) -> str:
    steps = [f"judge the {review.skipped:,} that were skipped"] * bool(review.skipped)
    if more := more_needed(review):
        steps.append(
            f"about {counted(more, 'more judgement')} should settle it. Give `ocrbench review` "
            f"-n {review.asked + more} and these --judgements"
        )
    return (
        "; or ".join(steps)
        or "the change is too near it to tell. Transcribe pages: `ocrbench pick`"
    )


def more_needed(review: Review) -> int:
    """The interval narrows as the root of the judgements, and closes when no place is left."""
    left = review.places - review.asked
    end = review.high if review.rise <= review.tolerance else review.low
    room = abs(review.rise - review.tolerance)
    if not (review.asked and left and room):
        return left if review.asked else min(left, 100)
    # The variance of a draw without replacement goes as 1/n - 1/N.
    variance = (1 / review.asked - 1 / review.places) * (room / (end - review.rise)) ** 2
    more = 1 / (variance + 1 / review.places) - review.asked
    return min(math.ceil(float(f"{max(more, 1):.2g}")), left)
