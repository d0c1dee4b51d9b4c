"""Scoring protocols, found by name."""

from __future__ import annotations

import inspect
import pkgutil
from functools import cache
from typing import Any

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.records import Prediction, Sample
from pytest_ocrbench.scoring.base import Scorer

_PROTOCOLS = {
    "text": "scoring.text:Text",
    "churro": "suites.churro.scorer:Churro",
    "churro-paper": "suites.churro.scorer:ChurroPaper",
    "sard": "suites.sard.scorer:Sard",
    "grounded": "suites.grounded.scorer:Grounded",
    "fox": "suites.fox.scorer:Fox",
    "fox-official": "suites.fox.scorer:FoxOfficial",
    "omnidocbench-text": "suites.omnidocbench.scorer:CroppedText",
    "omnidocbench-formula": "suites.omnidocbench.scorer:CroppedFormula",
    "omnidocbench-detection": "suites.omnidocbench.scorer:SpanDetection",
}


@cache
def _find(name: str) -> type[Scorer[Any]]:
    if name not in _PROTOCOLS:
        raise InputError(unknown("protocol", name, _PROTOCOLS))
    found: type[Scorer[Any]] = pkgutil.resolve_name(f"pytest_ocrbench.{_PROTOCOLS[name]}")
    return found


def scorer_for(sample: Sample, prediction: Prediction) -> Scorer[Any]:
    """Set up the protocol that scores this answer to this sample."""
    kind = _find(sample.protocol)
    context = dict(sample.context)
    if kind.USES_BOXES:
        context.update(size=prediction.size or context.get("size"), frame=prediction.frame)
    return kind(**context)


def score(protocol: str, prediction: str, gold: Any, **context: Any) -> dict[str, float | None]:
    """Score one answer against its gold, as a benchmark with this protocol would."""
    kind = _find(protocol)
    if context:
        accepted = inspect.signature(kind).parameters
        if strange := sorted(context.keys() - accepted.keys()):
            raise InputError(f'score("{protocol}"): ' + unknown("argument", strange[0], accepted))
    scorer = kind(**context)
    return scorer.measure(scorer.prepare(prediction, gold)).scores
