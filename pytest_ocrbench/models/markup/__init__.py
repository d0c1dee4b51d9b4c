"""Converters from a model's own markup to the plain text or Markdown that benchmarks score."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import get_args

from pytest_ocrbench.models.chat import CLOSING
from pytest_ocrbench.models.markup.chandra import chandra
from pytest_ocrbench.models.markup.doctags import doctags
from pytest_ocrbench.models.markup.markdown import deepseek, markdown, nanonets, olmocr, otsl
from pytest_ocrbench.records import Form, Prediction


@dataclass(frozen=True)
class Markup:
    convert: Callable[[str, Form], str]
    in_special_tokens: bool = False
    """Its tags are lost unless decoding keeps special tokens."""
    formula_form: Form = "markdown"
    """The form that leaves the LaTeX of a cropped formula whole."""


MARKUPS = {
    "doctags": Markup(doctags, in_special_tokens=True, formula_form="text"),
    "markdown": Markup(markdown),
    "olmocr": Markup(olmocr),
    "deepseek": Markup(deepseek, in_special_tokens=True),
    "nanonets": Markup(nanonets),
    "otsl": Markup(otsl, in_special_tokens=True),
    "chandra": Markup(chandra),
}


def converted(
    prediction: Prediction, words: str, markup: str, form: Form, repeats: tuple[str, ...]
) -> Prediction:
    """`words` and `repeats` are what the model wrote after any reasoning."""
    convert = MARKUPS[markup].convert
    return replace(
        prediction,
        text=convert(words, form),
        raw=prediction.text if prediction.raw is None else prediction.raw,
        repeats=tuple(convert(text, form) for text in repeats),
        markup=markup,
    )


def markup_of(prediction: Prediction) -> tuple[Markup, str] | None:
    """Return the markup from which a stored answer was converted, and the answer in it."""
    markup = MARKUPS.get(prediction.markup or "")
    if prediction.raw is None or markup is None:
        return None
    after_reasoning = prediction.raw.partition(CLOSING)[2].lstrip()
    for words in (prediction.raw, after_reasoning):
        if any(markup.convert(words, form) == prediction.text for form in get_args(Form)):
            return markup, words
    return None


def converted_again(prediction: Prediction, form: Form) -> Prediction:
    """Bring a stored answer, which was converted for another scorer, into this form."""
    if (found := markup_of(prediction)) is None:
        return prediction
    markup, words = found
    return replace(prediction, text=markup.convert(words, form))
