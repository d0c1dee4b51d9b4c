"""OCR benchmarks as pytest suites.

The names in `__all__` are the package's whole Python interface. They are imported on first use,
because every pytest run in the environment imports this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_ocrbench.api import evaluate, read_run
    from pytest_ocrbench.benchmarks.own import scored_benchmark, text_benchmark
    from pytest_ocrbench.datasets.base import Format, Transcript
    from pytest_ocrbench.errors import OcrbenchError
    from pytest_ocrbench.images import load_image
    from pytest_ocrbench.models.base import Request
    from pytest_ocrbench.records import ImageRef, Metric, Page, Prediction, Sample, Span
    from pytest_ocrbench.scoring import score
    from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
    from pytest_ocrbench.scoring.layout import text2d
    from pytest_ocrbench.scoring.user_metrics import metric

__all__ = [
    "Compared",
    "Format",
    "ImageRef",
    "Measured",
    "Metric",
    "OcrbenchError",
    "Page",
    "Prediction",
    "Request",
    "Sample",
    "Scorer",
    "Span",
    "Transcript",
    "evaluate",
    "load_image",
    "metric",
    "read_run",
    "score",
    "scored_benchmark",
    "text2d",
    "text_benchmark",
]

_HOMES = {
    "Compared": "scoring.base",
    "Format": "datasets.base",
    "ImageRef": "records",
    "Measured": "scoring.base",
    "Metric": "records",
    "OcrbenchError": "errors",
    "Page": "records",
    "Prediction": "records",
    "Request": "models.base",
    "Sample": "records",
    "Scorer": "scoring.base",
    "Span": "records",
    "Transcript": "datasets.base",
    "evaluate": "api",
    "load_image": "images",
    "metric": "scoring.user_metrics",
    "read_run": "api",
    "score": "scoring",
    "scored_benchmark": "benchmarks.own",
    "text2d": "scoring.layout",
    "text_benchmark": "benchmarks.own",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
