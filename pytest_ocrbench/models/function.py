"""`python:MODULE:ATTR`: the user's own function, or class with a batch `predict`."""

from __future__ import annotations

import inspect
import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models import COMMON_OPTIONS
from pytest_ocrbench.models.base import Backend, Identity, Model, Request, Spec
from pytest_ocrbench.models.geometry import at_size, convention, fit, frame_of, size_bounds
from pytest_ocrbench.models.identity import Witness, module_digest
from pytest_ocrbench.records import Prediction
from pytest_ocrbench.scoring.user_metrics import as_score

if TYPE_CHECKING:
    from PIL.Image import Image

_EDGE = "longest_edge"
"""A model that has a parameter of this name gets the option, and sizes the image itself."""


def _arguments(spec: Spec) -> dict[str, str]:
    return {key: value for key, value in spec.options.values.items() if key not in COMMON_OPTIONS}


def _takes(found: Any, name: str) -> bool:
    try:
        inspect.signature(found).bind_partial(**{name: ""})
    except (TypeError, ValueError):
        return False
    return inspect.isclass(found) or not hasattr(found, "predict")


def identify_function(spec: Spec, code: Callable[[], str | None]) -> Identity:
    if not (revision := spec.options.text("revision")):
        return Identity(None, _arguments(spec))
    return Identity(f"{spec.target}@{revision}", _arguments(spec), code=code())


class Function(Backend, Model):
    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        module, _, attribute = spec.target.partition(":")
        if not all(name.isidentifier() for name in f"{module}.{attribute}".split(".")):
            raise InputError(
                f"--ocr-model=python:{spec.target}: write it as python:MODULE:ATTR, such as "
                "python:my_ocr:read for the function read in my_ocr.py."
            )
        return identify_function(spec, partial(module_digest, module, spec.search_path))

    @classmethod
    def load(cls, spec: Spec) -> Model:
        return cls(spec)

    def __init__(self, spec: Spec, found: Any = None) -> None:
        """`found` is the object, where it need not be imported."""
        module = spec.target.partition(":")[0] if found is None else None
        self._witness = Witness(module) if "revision" in spec.options else None
        try:
            found = pkgutil.resolve_name(spec.target) if found is None else found
        except (ModuleNotFoundError, AttributeError) as error:
            raise InputError(
                f"python:{spec.target} can't be imported: {error}. Check the name, and that the "
                "module is in the current folder or installed."
            ) from None
        arguments = _arguments(spec)
        if arguments:
            try:
                inspect.signature(found).bind_partial(**arguments)
            except TypeError as error:
                raise InputError(
                    f"--ocr-model-option: python:{spec.target} {error}. Options other than the "
                    "common ones are passed to it by name."
                ) from None
        if _EDGE in spec.options and _takes(found, _EDGE):
            others = dict(spec.options.values)
            arguments[_EDGE] = others.pop(_EDGE)
            spec = replace(spec, options=replace(spec.options, values=others))
        self._bounds = size_bounds(spec.options)
        if inspect.isclass(found):
            found, arguments = found(**arguments), {}
        self._predict = getattr(found, "predict", None)
        if self._predict is not None:
            batch_size, threads = getattr(found, "batch_size", 8), getattr(found, "concurrency", 1)
            super().__init__(spec, int(batch_size), int(threads))
        elif callable(found):
            super().__init__(spec)
            self._read = partial(found, **arguments)
        else:
            raise InputError(
                f"python:{spec.target} is neither a function (image, prompt) nor a class with "
                "predict(requests). Name one that is."
            )

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        for index, answer in self._answers(requests):
            yield index, replace(answer, sources=self._witness.sources() if self._witness else ())

    def _answers(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        if self._bounds:
            requests = [replace(request, image=self._fit(request.image)) for request in requests]
        if self._predict is None:
            return enumerate(map(self._read_one, requests))
        answers = self._predict(list(requests))
        # Going through one of these would give its keys, or the answers in any order.
        if isinstance(answers, Mapping | Set | bytes) or hasattr(answers, "columns"):
            raise InputError(
                f"predict returned a {type(answers).__name__}. Return a list with a string or a "
                "Prediction for each request."
            )
        answers = [answers] if isinstance(answers, str) else list(answers)
        if len(answers) != len(requests):
            raise ValueError(f"predict gave {len(answers)} answers to {len(requests)} requests")
        return enumerate(map(_prediction, answers))

    def _fit(self, image: Image) -> Image:
        if convention(self.spec.options) == "resized":  # Its boxes are taken to be of this size.
            return at_size(image, frame_of(self.spec.options, image.size))
        return fit(image, self._bounds)

    def _read_one(self, request: Request) -> Prediction:
        started = time.perf_counter()
        answer = _prediction(self._read(request.image, request.prompt))
        if answer.seconds is None:
            return replace(answer, seconds=time.perf_counter() - started)
        return answer


def _prediction(answer: Any) -> Prediction:
    if isinstance(answer, str):
        return Prediction(str(answer))
    if isinstance(answer, Prediction) and isinstance(answer.text, str):
        if (answer.seconds or 0) < 0 or (answer.tokens or 0) < 0:
            return Prediction(error="the model reported seconds or tokens below 0")
        # Only plain values leave this process: NumPy's numbers are not JSON.
        return Prediction(
            str(answer.text),
            None if answer.error is None else str(answer.error),
            None if answer.finish_reason is None else str(answer.finish_reason),
            tokens=None if answer.tokens is None else int(answer.tokens),
            seconds=as_score(answer.seconds),
        )
    return Prediction(error=f"the model returned {type(answer).__name__} in place of a string")
