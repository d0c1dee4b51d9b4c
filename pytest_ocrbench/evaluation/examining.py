"""What a test process learns from the one that holds the data and the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_ocrbench.gates.rules import SampleRules
from pytest_ocrbench.records import Gate, Prediction, Sample


@dataclass(frozen=True)
class BenchmarkOutline:
    """All that collecting a benchmark takes."""

    name: str
    samples: Mapping[str, Mapping[str, str]]
    """Slices by id."""
    gates: Sequence[Gate]
    rules: SampleRules
    snapshot_tolerance: float
    command: str


@dataclass(frozen=True)
class Case:
    """All that testing one sample takes."""

    sample: Sample
    prediction: Prediction
    needs_snapshot: bool
    snapshot: str | None
    baseline: Mapping[str, float | None] | None
    """The sample's scores in the baseline."""
    fatal: bool
    """The model is gone, so the run should stop here."""
