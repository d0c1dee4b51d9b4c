"""Converters from a model's own markup to the plain text or Markdown that benchmarks score."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import get_args

from pytest_ocrbench.models.doctags import doctags
from pytest_ocrbench.records import Form, Prediction

MARKUPS: dict[str, Callable[[str, Form], str]] = {"doctags": doctags}


def converted_again(prediction: Prediction, form: Form) -> Prediction:
    """Bring a stored answer, which was converted for another scorer, into this form."""
    if (raw := prediction.raw) is not None:
        for convert in MARKUPS.values():
            if any(convert(raw, other) == prediction.text for other in get_args(Form)):
                return replace(prediction, text=convert(raw, form))
    return prediction
