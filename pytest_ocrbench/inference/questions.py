"""What a model is asked for a sample, and what becomes of its answer."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pytest_ocrbench.models.markup import MARKUPS, converted_again
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Form, ImageRef, Prediction, Sample, Task

LONGEST_ANSWER = 2_000_000
"""Characters. Edit distance is quadratic at worst, and no token limit allows as many."""


@dataclass(frozen=True, slots=True)
class Question:
    """All that the model gets. It holds no gold."""

    image: ImageRef
    prompt: str
    system: str
    task: Task
    query: str | None
    pointers: str | None
    max_new_tokens: int | None


def question_for(sample: Sample, options: Options) -> Question:
    assert sample.image is not None
    # A sample without an id is a test's own question, whose prompt is its point.
    replaceable = sample.task == "text" and sample.id
    return Question(
        sample.image,
        options.text("prompt", sample.prompt) if replaceable else sample.prompt,
        options.text("system", sample.system),
        sample.task,
        sample.query,
        sample.pointers,
        options.integer("max_new_tokens", 0) or sample.max_new_tokens,
    )


def finished(prediction: Prediction, options: Options, form: Form = "text") -> Prediction:
    """Return an answer as it is scored: empty after an error, and out of the model's markup."""
    if (length := max(map(len, (prediction.text, *prediction.repeats)))) > LONGEST_ANSWER:
        error = (
            f"the answer has {length:,} characters, over the limit of "
            f"{LONGEST_ANSWER:,}. Set the model's max_new_tokens"
        )
        return replace(prediction, text="", repeats=(), error=error)
    if prediction.error is not None:
        return replace(prediction, text="", error=prediction.error or "the model failed")
    if (markup := options.choice("markup", MARKUPS, "")) and prediction.raw is None:
        convert = MARKUPS[markup]
        repeats = tuple(convert(text, form) for text in prediction.repeats)
        text = convert(prediction.text, form)
        return replace(prediction, text=text, raw=prediction.text, repeats=repeats)
    return converted_again(prediction, form)
