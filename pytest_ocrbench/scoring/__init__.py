"""Scorers, found by name, and the parts that benchmarks share: text, boxes, documents."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.records import Prediction, Sample
from pytest_ocrbench.registry import Registry
from pytest_ocrbench.scoring.base import Scorer

Scorers = Mapping[str, type[Scorer]]

BUILT_IN = {
    "text": "scoring.text:Text",
    "churro": "benchmarks.churro.scorer:Churro",
    "churro-paper": "benchmarks.churro.scorer:ChurroPaper",
    "sard": "benchmarks.sard.scorer:Sard",
    "grounded": "benchmarks.grounded.scorer:Grounded",
    "fox": "benchmarks.fox.scorer:Fox",
    "fox-official": "benchmarks.fox.scorer:FoxOfficial",
    "omnidocbench-text": "benchmarks.omnidocbench.scorer:CroppedText",
    "omnidocbench-formula": "benchmarks.omnidocbench.scorer:CroppedFormula",
    "omnidocbench-detection": "benchmarks.omnidocbench.scorer:SpanDetection",
    "omnidocbench-page": "benchmarks.omnidocbench.e2e.scorer:WholePage",
    "omnidocbench-table": "benchmarks.omnidocbench.e2e.tables:Teds",
    "olmocr-page": "benchmarks.olmocr.scorer:PageOfTests",
    "olmocr-test": "benchmarks.olmocr.scorer:OneTest",
    "markdown-page": "scoring.markdown.scorer:Markdown",
    "json-record": "scoring.fields.scorer:Fields",
    "checks-only": "scoring.checks.scorer:Untranscribed",
    "no-truth-text": "scoring.unlabelled:UnlabelledText",
    "no-truth-record": "scoring.unlabelled:UnlabelledRecord",
}
"""By the names that run files store. There, such a name must mean our scorer and no other."""
SHORT_NAMES = {
    "markdown": "markdown-page",
    "json": "json-record",
    "teds": "omnidocbench-table",
    "olmocr": "olmocr-test",
}
"""What users may write instead. A plugin's scorer can take one of these names."""


def scorers(added: Scorers | None = None) -> Registry[type[Scorer]]:
    built_in = {name: f"pytest_ocrbench.{home}" for name, home in BUILT_IN.items()}
    short = {name: built_in[long] for name, long in SHORT_NAMES.items()}
    known = Registry("scorer", built_in | short, added)
    if taken := [name for name, home in built_in.items() if known.entry(name) != home]:
        raise InputError(f'A plugin adds the scorer "{taken[0]}", which is built in. Rename it.')
    return known


@cache
def installed(name: str) -> type[Scorer]:
    return scorers()[name]


def scorer_for(sample: Sample, prediction: Prediction, known: Scorers | None = None) -> Scorer:
    """Set up the scorer of this answer to this sample."""
    kind = installed(sample.protocol) if known is None else known[sample.protocol]
    context = dict(sample.context)
    if kind.USES_BOXES:
        context.update(size=prediction.size or context.get("size"), frame=prediction.frame)
    if kind.USES_REPEATS:
        context.update(repeats=prediction.repeats)
    return kind(**context)


def score(protocol: str, prediction: str, gold: Any, **context: Any) -> dict[str, float | None]:
    """Score one answer against its gold, as a benchmark with the scorer of this name would."""
    kind = installed(protocol)
    if context:
        accepted = inspect.signature(kind).parameters
        if strange := sorted(context.keys() - accepted.keys()):
            raise InputError(f'score("{protocol}"): ' + unknown("argument", strange[0], accepted))
    scorer = kind(**context)
    return scorer.measure(scorer.prepare(prediction, gold)).scores
