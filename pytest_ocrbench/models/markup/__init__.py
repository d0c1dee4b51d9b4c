"""Converters from a model's own markup to the plain text or Markdown that benchmarks score."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pytest_ocrbench.models.chat import without_reasoning
from pytest_ocrbench.models.markup.chandra import chandra
from pytest_ocrbench.models.markup.doctags import CELL, as_html, doctags
from pytest_ocrbench.records import Form, Prediction, Sample
from pytest_ocrbench.scoring.page_breaks import on_each_page

_HEADER_FIELD = r"(?:primary_language|is_rotation_valid|rotation_correction|is_table|is_diagram)"
# The token limit may fall inside the header.
_HEADER = re.compile(
    rf"\A\s*+---[ \t]*+\n(?>(?:{_HEADER_FIELD}:.*+(?:\n|\Z))+)(?:---[ \t]*+(?:\n|\Z)|[\w-]*+\Z)"
)

_BOXES = r"\[\[[\d, \[\]]*+"
_LABEL = re.compile(r"<\|ref\|>[a-z_]{1,30}+(?:<\|/ref\|>|\Z)")
_POSITION = re.compile(rf"<\|det\|>(?:{_BOXES})?(?:<\|/det\|>|\Z)\n?")
_WITHOUT_TAGS = re.compile(r"^[a-z_]{1,30}+\[\[\d{1,4}, ?\d[\d, \[\]]*+$\n?", re.MULTILINE)
_LEFT_OVER = re.compile(r"<\|/?(?:ref|det|grounding)\|>|</?center>|<｜end▁of▁sentence｜>")

_NANONETS_TAG = re.compile(r"</?(?:page_number|watermark|signature)>")
_ESCAPED_TAG = re.compile(r"&lt;(/?(?:page_number|watermark|signature|img))&gt;")
_DESCRIPTION = re.compile(r"<img>(?:(?>(?:(?!</?img>).)*)</img>|[^\n]*+)", re.DOTALL)
_PAGE_NUMBER = re.compile(r"<page_number>[^<>\n]*+</page_number>")


def markdown(answer: str, form: Form = "text") -> str:
    if form != "text":
        return answer
    from pytest_ocrbench.scoring.markdown.parser import plain_text  # It is slow to import.

    return plain_text(answer)


def olmocr(answer: str, form: Form = "text") -> str:
    """Markdown below a YAML header that gives the page's language and rotation."""
    return markdown(_HEADER.sub("", answer).strip(), form)


def deepseek(answer: str, form: Form = "text") -> str:
    """Markdown with a label and a box above each block, even where a server dropped their tags."""
    page = _WITHOUT_TAGS.sub("", _POSITION.sub("", _LABEL.sub("", answer)))
    return markdown(_LEFT_OVER.sub("", page).strip(), form)


def nanonets(answer: str, form: Form = "text") -> str:
    """Markdown with tags around page numbers, watermarks, signatures and what a picture shows."""
    page = _DESCRIPTION.sub("", _ESCAPED_TAG.sub(r"<\1>", answer))
    if form == "markdown-body":
        page = _PAGE_NUMBER.sub("", page)
    return markdown(_NANONETS_TAG.sub("", page).strip(), form)


def otsl(answer: str, form: Form = "text") -> str:
    """One table in OTSL, or else a text that is left as it is."""
    if not CELL.search(answer):
        return answer
    return markdown(as_html(answer), form)


@dataclass(frozen=True)
class Markup:
    convert: Callable[[str, Form], str]
    in_special_tokens: bool = False
    """Its tags are lost unless decoding keeps special tokens."""
    formula_form: Form = "markdown"
    """The form that leaves the LaTeX of a cropped formula whole."""

    def as_form(self, answer: str, form: Form) -> str:
        """A record is in no markup."""
        if form == "json":
            return answer
        return on_each_page(lambda page: self.convert(page, form), answer)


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
    convert = MARKUPS[markup].as_form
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
    # The converted text shows which tags of reasoning belong to the page.
    tidied = partial(without_reasoning, was_cut=prediction.was_cut, gold=prediction.text)
    return markup, on_each_page(tidied, prediction.raw)


def converted_again(prediction: Prediction, form: Form) -> Prediction:
    """Bring a stored answer, which was converted for another scorer, into this form."""
    if (found := markup_of(prediction)) is None:
        return prediction
    markup, words = found
    return replace(prediction, text=markup.as_form(words, form))


def converted_for(prediction: Prediction, sample: Sample) -> Prediction:
    """Convert a stored answer as a fresh one to this sample would be, whichever release made it."""
    markup = MARKUPS.get(prediction.markup or "")
    form = markup.formula_form if markup and sample.task == "formula" else sample.form
    return converted_again(prediction, form)
