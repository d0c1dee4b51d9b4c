"""Model objects that the caller of `evaluate` already has. They are borrowed, never loaded."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models import Choice, model_options
from pytest_ocrbench.models.base import Identity, Model, Spec
from pytest_ocrbench.models.function import Function, identify_function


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
        self._found = found
        named = found if hasattr(found, "__qualname__") else type(found)
        self.name = name or f"{named.__module__}:{named.__qualname__}"

    def identify(self, spec: Spec) -> Identity:
        return identify_function(spec)

    @contextmanager
    def borrowed(self, spec: Spec) -> Iterator[Model]:
        torch = sys.modules.get("torch")
        with ExitStack() as stack:
            if torch and isinstance(self._found, torch.nn.Module):
                stack.enter_context(in_eval_mode(self._found))
            yield Function(spec, self._found)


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
