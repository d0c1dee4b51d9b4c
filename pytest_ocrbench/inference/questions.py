"""What a model is asked for a sample, in which order, and what becomes of its answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from pytest_ocrbench.files import digest
from pytest_ocrbench.images import image_digest
from pytest_ocrbench.models.chat import without_reasoning
from pytest_ocrbench.models.markup import MARKUPS, converted, converted_for
from pytest_ocrbench.models.server.protocol import STRUCTURED
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Prediction, Sample, Task
from pytest_ocrbench.scoring.page_breaks import on_each_page

LONGEST_ANSWER = 2_000_000
"""Characters. Edit distance is quadratic at worst, and no token limit allows as many."""


@dataclass(eq=False)
class Question:
    """All that the model gets, and where its answer goes."""

    image: ImageRef
    prompt: str
    system: str
    task: Task
    query: str | None
    pointers: str | None
    max_new_tokens: int | None
    schema: Mapping[str, Any] | None = None
    draft: str | None = None
    length: int = 0
    """About how long the answer will be."""
    answer: Future[Prediction] = field(default_factory=Future)

    @cached_property
    def key(self) -> str:
        """Its name in the cache. This reads the image."""
        asked = self.prompt, self.system, self.task, self.query, *filter(None, [self.schema])
        return digest(image_digest(self.image), asked, (self.pointers, self.max_new_tokens))[:32]

    def __getstate__(self) -> dict[str, object]:
        """The answer is awaited here, and a host gets the rest."""
        return vars(self) | {"answer": None}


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
        sample.context.get("schema") if options.switch(STRUCTURED, False) else None,
    )


def _prompt(sample: Sample, options: Options) -> str:
    # A sample without an id is a test's own question, whose prompt is its point. So is a record's.
    if not sample.id or sample.task not in ("text", "formula") or sample.form == "json":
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
    if prediction.markup in MARKUPS and prediction.raw is not None:  # From a run file.
        return converted_for(prediction, sample)
    words, repeats = prediction.text, tuple(prediction.repeats)
    if prediction.raw is None:
        gold = str(sample.gold)
        tidied = partial(without_reasoning, was_cut=prediction.was_cut, gold=gold)
        is_whole = sample.image is not None and sample.image.all_pages
        words = on_each_page(tidied, words) if is_whole else tidied(words)
        repeats = tuple(without_reasoning(text, False, gold) for text in repeats)
    if markup := options.choice("markup", MARKUPS, ""):
        form = MARKUPS[markup].formula_form if sample.task == "formula" else sample.form
        return converted(prediction, words, markup, form, repeats)
    if words == prediction.text and repeats == prediction.repeats:
        return prediction
    raw = prediction.raw if words == prediction.text else prediction.text
    return replace(prediction, text=words, raw=raw, repeats=repeats)


def page_by_page(samples: Iterable[Sample]) -> list[Sample]:
    """Bring a page's samples up to its first, so that it is decoded and read once for them all."""
    pages: dict[ImageRef | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        pages[sample.image and replace(sample.image, crop=None)].append(sample)
    return [sample for page in pages.values() for sample in page]
