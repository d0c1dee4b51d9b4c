"""OCR benchmarks as pytest suites.

The names in `__all__` are the package's whole Python interface. They are imported on first use,
because every pytest run in the environment imports this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_ocrbench.datasets.base import Format, Transcript
    from pytest_ocrbench.errors import OcrbenchError
    from pytest_ocrbench.images import load_image
    from pytest_ocrbench.models.base import Request
    from pytest_ocrbench.records import ImageRef, Page, Prediction, Span
    from pytest_ocrbench.scoring import score
    from pytest_ocrbench.scoring.layout import text2d
    from pytest_ocrbench.suites.own.benchmark import text_benchmark

__all__ = [
    "Format",
    "ImageRef",
    "OcrbenchError",
    "Page",
    "Prediction",
    "Request",
    "Span",
    "Transcript",
    "load_image",
    "score",
    "text2d",
    "text_benchmark",
]

_HOMES = {
    "Format": "datasets.base",
    "ImageRef": "records",
    "OcrbenchError": "errors",
    "Page": "records",
    "Prediction": "records",
    "Request": "models.base",
    "Span": "records",
    "Transcript": "datasets.base",
    "load_image": "images",
    "score": "scoring",
    "text2d": "scoring.layout",
    "text_benchmark": "suites.own.benchmark",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
