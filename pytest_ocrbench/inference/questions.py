"""The order in which samples are put to a model.

What a model is asked for a sample, and what becomes of its answer.

Turns a question into a request: its image is decoded, and its pointers converted.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from PIL import ImageFile

from pytest_ocrbench.images import load_image
from pytest_ocrbench.images.pixels import is_blank
from pytest_ocrbench.models.base import Model, Request
from pytest_ocrbench.models.chat import without_reasoning
from pytest_ocrbench.models.geometry import GRID, convert_pointers, frame_of
from pytest_ocrbench.models.markup import MARKUPS, converted, converted_again, markup_of
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Prediction, Sample, Size, Task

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
    return Question(
        sample.image,
        _prompt(sample, options),
        options.text("system", sample.system),
        sample.task,
        sample.query,
        sample.pointers,
        options.integer("max_new_tokens", 0) or sample.max_new_tokens,
    )


def _prompt(sample: Sample, options: Options) -> str:
    # A sample without an id is a test's own question, whose prompt is its point.
    if not sample.id or sample.task not in ("text", "formula"):
        return sample.prompt
    if sample.task == "formula":
        return options.text("formula_prompt", sample.prompt)
    for_text = options.text("prompt", sample.prompt)
    return for_text if sample.form == "text" else options.text("markdown_prompt", for_text)


def finished(prediction: Prediction, options: Options, sample: Sample) -> Prediction:
    """Return an answer as it is scored: empty after an error, without reasoning or markup."""
    if (length := max(map(len, (prediction.text, *prediction.repeats)))) > LONGEST_ANSWER:
        error = (
            f"the answer has {length:,} characters, over the limit of "
            f"{LONGEST_ANSWER:,}. Set the model's max_new_tokens"
        )
        return replace(prediction, text="", repeats=(), error=error)
    if prediction.error is not None:
        return replace(prediction, text="", error=prediction.error or "the model failed")
    is_formula = sample.task == "formula"
    if stored := markup_of(prediction):  # From a run file.
        return converted_again(prediction, stored[0].formula_form if is_formula else sample.form)
    words, repeats = prediction.text, tuple(prediction.repeats)
    if prediction.raw is None:
        was_cut, gold = prediction.finish_reason == "length", str(sample.gold)
        words = without_reasoning(words, was_cut, gold)
        repeats = tuple(without_reasoning(text, False, gold) for text in repeats)
    if markup := options.choice("markup", MARKUPS, ""):
        form = MARKUPS[markup].formula_form if is_formula else sample.form
        return converted(prediction, words, markup, form, repeats)
    raw = prediction.raw if words == prediction.text else prediction.text
    return replace(prediction, text=words, raw=raw, repeats=repeats)


class Prepared(NamedTuple):
    request: Request
    frame: Size
    """The extent of the model's coordinates over the image."""
    is_blank: bool


def prepare(model: Model, question: Question, draft: str | None) -> Prepared:
    # Training code often turns this on, and half a file would then pass for a page.
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    image = load_image(question.image)
    is_served = model.spec.backend == "openai"
    frame = frame_of(model.spec.options, image.size, model.resized, is_served)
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
    return Prepared(request, frame, is_blank(image))


def page_by_page(samples: Iterable[Sample]) -> list[Sample]:
    """Bring a page's samples up to its first, so that it is decoded and read once for them all."""
    pages: dict[ImageRef | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        pages[sample.image and replace(sample.image, crop=None)].append(sample)
    return [sample for page in pages.values() for sample in page]
