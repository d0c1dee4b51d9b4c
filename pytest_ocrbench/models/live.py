"""Model objects that the caller of `evaluate` already has. They are borrowed, never loaded."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import digest
from pytest_ocrbench.models import Choice, model_options
from pytest_ocrbench.models.base import Identity, Model, Spec
from pytest_ocrbench.models.function import Function, identify_function
from pytest_ocrbench.models.identity import state_digest
from pytest_ocrbench.scoring.user_metrics import source_digest

_ADAPTER_STATE = ("_disable_adapters", "_active_adapter", "scaling")


class LiveModel(ABC):
    name: str
    backend: str
    """The back end whose options it takes."""

    def choice(self, values: Mapping[str, str]) -> Choice:
        options = model_options(self.backend, {}, values)
        return Choice(self.name, Spec(self.backend, self.name, options))

    @abstractmethod
    def identify(self, spec: Spec) -> Identity:
        """Without the option `revision` the weights are unknown, since training changes them."""

    @abstractmethod
    def borrowed(self, spec: Spec) -> AbstractContextManager[Model]:
        """Leave the object as it was found."""


class LiveFunction(LiveModel):
    backend = "python"

    def __init__(self, found: Any, name: str = "") -> None:
        """`name` is that of the SPEC which named the object, if one did."""
        self._found, self._has_a_spec = found, bool(name)
        inner = found.func if isinstance(found, partial) else found
        self._code = inner if hasattr(inner, "__qualname__") else type(inner)
        self.name = name or f"{self._code.__module__}:{self._code.__qualname__}"

    def identify(self, spec: Spec) -> Identity:
        identity = identify_function(spec, partial(state_digest, self._found))
        if identity.weights is None or self._has_a_spec:
            return identity
        # Stored answers have these marks in their keys. They tell apart functions of one name.
        found, marks = self._found, [source_digest(self._code)]
        if isinstance(found, partial):
            marks += map(_mark, [*found.args, *found.keywords, *found.keywords.values()])
        else:
            marks.append(_mark(getattr(found, "__self__", found)))
        return replace(identity, weights=f"{identity.weights}+{digest(marks)}")

    @contextmanager
    def borrowed(self, spec: Spec) -> Iterator[Model]:
        with ExitStack() as stack:
            if _is_torch_module(self._found):
                stack.enter_context(in_eval_mode(self._found))
            yield Function(spec, self._found)


def _is_torch_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _mark(value: Any) -> str:
    if _is_torch_module(value):
        return weights_mark(value)
    return repr(value) if isinstance(value, str | int | float | PurePath) else type(value).__name__


def weights_mark(model: Any) -> str:
    """Tell apart two trainings that both have a "step-200", and an adapter that is on or off."""
    sums = [weight.detach().float().sum().item() for weight in model.parameters()]
    layers = (layer for layer in model.modules() if hasattr(type(layer), "set_adapter"))
    adapters = [[vars(layer).get(key) for key in _ADAPTER_STATE] for layer in layers]
    return digest(sums, repr(adapters))


def live_model(given: Any) -> LiveModel:
    if isinstance(given, tuple | list) and len(given) == 2 and hasattr(given[0], "parameters"):
        from pytest_ocrbench.models.hf.live import LivePair

        return LivePair(*given)
    lacks_its_processor = hasattr(given, "generate") and not hasattr(given, "predict")
    if lacks_its_processor or not (callable(given) or hasattr(given, "predict")):
        raise InputError(
            f'evaluate can\'t run a {type(given).__name__}. Give a SPEC such as "tesseract", a '
            "function (image, prompt), an object with predict(requests), or (model, processor)."
        )
    return LiveFunction(given)


@contextmanager
def in_eval_mode(model: Any) -> Iterator[None]:
    """Each of a torch model's modules gets its own mode back: a frozen one may be in eval mode."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        model.train(modes[model])
        for module, training in modes.items():
            module.training = training
