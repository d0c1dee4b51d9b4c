"""OCR benchmarks as pytest suites.

These names are the package's whole Python interface. They are imported on first use, because every
pytest run in the environment imports this file. Type checkers and editors read the imports.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_ocrbench.api import evaluate as evaluate
    from pytest_ocrbench.api import read_run as read_run
    from pytest_ocrbench.benchmarks.own import scored_benchmark as scored_benchmark
    from pytest_ocrbench.benchmarks.own import text_benchmark as text_benchmark
    from pytest_ocrbench.datasets.base import Format as Format
    from pytest_ocrbench.datasets.base import Transcript as Transcript
    from pytest_ocrbench.errors import OcrbenchError as OcrbenchError
    from pytest_ocrbench.images import load_image as load_image
    from pytest_ocrbench.models.base import Request as Request
    from pytest_ocrbench.records import ImageRef as ImageRef
    from pytest_ocrbench.records import Metric as Metric
    from pytest_ocrbench.records import Page as Page
    from pytest_ocrbench.records import Prediction as Prediction
    from pytest_ocrbench.records import Sample as Sample
    from pytest_ocrbench.records import Span as Span
    from pytest_ocrbench.scoring import score as score
    from pytest_ocrbench.scoring.base import Compared as Compared
    from pytest_ocrbench.scoring.base import Measured as Measured
    from pytest_ocrbench.scoring.base import Scorer as Scorer
    from pytest_ocrbench.scoring.layout import text2d as text2d
    from pytest_ocrbench.scoring.user_metrics import metric as metric

_NAMES = {
    "api": ["evaluate", "read_run"],
    "benchmarks.own": ["scored_benchmark", "text_benchmark"],
    "datasets.base": ["Format", "Transcript"],
    "errors": ["OcrbenchError"],
    "images": ["load_image"],
    "models.base": ["Request"],
    "records": ["ImageRef", "Metric", "Page", "Prediction", "Sample", "Span"],
    "scoring": ["score"],
    "scoring.base": ["Compared", "Measured", "Scorer"],
    "scoring.layout": ["text2d"],
    "scoring.user_metrics": ["metric"],
}
__all__ = [name for names in _NAMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
