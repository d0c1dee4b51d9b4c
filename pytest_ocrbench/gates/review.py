"""The gate on a person's judgements of the places where a run differs from its baseline.

As in a regression line, the rise must be within the tolerance both as it is and with each page
capped. Otherwise one mended loop would hide fifty worse pages.
"""

from __future__ import annotations

import math

from pytest_ocrbench.errors import counted
from pytest_ocrbench.records import EPSILON, Change, Gate, Judgement, Review, Rise

JUDGEMENTS = "judgements"
"""Stands for the metric in that gate."""
_LEAST_ROOM = 0.25
"""An estimate that is nearer to the tolerance than this share of its noise says little yet."""


def judge_review(gate: Gate, review: Review) -> Judgement:
    rise, most = review.rise, review.tolerance + EPSILON
    skipped = f", with {review.skipped:,} skipped" * bool(review.skipped)
    found = (
        f"{review.error} changed by {_in_words(rise)}. In {review.asked:,} of "
        f"{counted(review.places, 'place')}{skipped}, the new run is better in {review.better:,} "
        f"and worse in {review.worse:,}"
    )
    deciding = max(rise, review.capped, key=lambda one: (one.low > most, one.high > most))
    if deciding is not rise:
        capped = f"With no page counting for over {review.cap:,}, as a few outweigh the rest"
        found += f". {capped}, it changed by {_in_words(deciding)}"
    loss, change = f"a loss beyond {review.tolerance:g}", Change(0, rise.value, rise.low, rise.high)
    if deciding.high <= most:
        return Judgement(gate, "passed", rise.value, f"{found}. That rules out {loss}", change)
    if deciding.low > most:
        return Judgement(gate, "failed", rise.value, f"{found}. That proves {loss}", change)
    message = f"{found}. That neither proves nor rules out {loss}: {_next_step(review)}"
    return Judgement(gate, "inconclusive", rise.value, message, change)


def _in_words(rise: Rise) -> str:
    return f"{rise.value:+.4f} (95% interval {rise.low:+.4f} to {rise.high:+.4f})"


def _next_step(review: Review) -> str:
    steps = [f"judge the {review.skipped:,} that were skipped"] * bool(review.skipped)
    if more := more_needed(review):
        steps.append(
            f"about {counted(more, 'more judgement')} should settle it. Give `ocrbench review` "
            f"-n {review.asked + more} and these --judgements"
        )
    return "; or ".join(steps) or (
        "long places can be judged only roughly, so more judgements won't settle it. Transcribe "
        "pages, as from `ocrbench pick`"
    )


def more_needed(review: Review) -> int:
    """One of the two rises can prove a loss, and it takes both to rule one out."""
    rises, tolerance = (review.rise, review.capped), review.tolerance
    to_fail = [more for one in rises if one.value > tolerance and (more := _more_for(one, review))]
    to_pass = [_more_for(one, review) for one in rises if one.high > tolerance]
    return min(to_fail) if to_fail else max(to_pass, default=0) * all(to_pass)


def _more_for(rise: Rise, review: Review) -> int:
    """Return 0 where the margin alone would keep the interval across the tolerance."""
    end = rise.high if rise.value <= review.tolerance else rise.low
    noise = abs(end - rise.value) - rise.margin
    room, left = abs(rise.value - review.tolerance) - rise.margin, review.places - review.asked
    if noise <= max(-room, 0) or not review.asked:
        return 0 if review.asked else min(left, 100)
    # The variance of a draw without replacement goes as 1/n - 1/N.
    variance = (1 / review.asked - 1 / review.places) * max(room / noise, _LEAST_ROOM) ** 2
    more = 1 / (variance + 1 / review.places) - review.asked
    return min(math.ceil(float(f"{max(more, 1):.2g}")), left)
