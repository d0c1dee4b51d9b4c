"""Format 2 of the run file, as typed records. docs/run-file.md says what each key means.

A field with the name of a field of `records` holds that field. One at its default is not written.
msgspec checks and converts these records. The text is left to `json`, because a model's answer may
hold a lone surrogate, which msgspec's own parser refuses.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct, structs

from pytest_ocrbench.records import (
    Box,
    Change,
    Degradation,
    Form,
    Metric,
    Miss,
    ModelInfo,
    Outcome,
    Size,
    SnapshotMiss,
    SnapshotUse,
    Task,
    Verdict,
)

FORMAT = 2
T = TypeVar("T")


class Stored(Struct, omit_defaults=True):
    pass


class StoredImage(Stored):
    path: str
    member: str | None = None
    span: tuple[int, int] | None = None
    base64: bool = False
    cell: tuple[str, int, int] | None = None
    page: int | None = None
    crop: Box | None = None
    max_side: int | None = None
    degradation: Degradation | None = None


class StoredAnswer(Stored, kw_only=True):
    """A Result with its Prediction."""

    prediction: str
    scores: Mapping[str, float | None]
    flags: Sequence[str]
    error: str | None
    outcome: Outcome
    counts: Mapping[str, Sequence[float]] = {}
    causes: Mapping[str, int] = {}
    confusions: Sequence[tuple[str, str, int]] = ()
    hint: str = ""
    misses: Sequence[Miss] = ()
    broke: bool = False
    test: Outcome = "passed"
    failure: str = ""
    details: Sequence[str] = ()
    broken: Mapping[str, str] = {}
    snapshot: SnapshotMiss | None = None
    excused: bool = False
    compared: tuple[str | None, str | None] | None = None
    finish_reason: str | None = None
    raw: str | None = None
    markup: str | None = None
    repeats: Sequence[str] = ()
    size: Size | None = None
    frame: Size | None = None
    tokens: int | None = None
    prompt_tokens: int | None = None
    seconds: float | None = None
    drafted: int = 0
    accepted: int = 0
    served: str | None = None
    cached: bool = False
    blank_image: bool = False
    image_digest: str | None = None


class StoredSample(StoredAnswer):
    id: str
    slices: Mapping[str, str]
    gold: Any
    image: StoredImage | None
    protocol: str = "text"
    context: Mapping[str, Any] = {}
    task: Task = "text"
    asked: int | None = None
    pointers: Literal["pixels", "0-1000"] | None = None
    query: str | None = None
    page: str | None = None
    form: Form = "text"
    checks: Sequence[Mapping[str, Any]] = ()
    original: str | None = None
    baseline: StoredAnswer | None = None


class Interval(Stored):
    low: float | None = None
    high: float | None = None
    driver: str | None = None


class ByGroup(Stored, Generic[T]):
    """Something for each metric, overall and by slice and value."""

    aggregate: Mapping[str, T]
    slices: Mapping[str, Mapping[str, Mapping[str, T]]]


class StoredPairing(Stored):
    added: Sequence[str] = ()
    corrected: Sequence[str] = ()
    replaced: Sequence[str] = ()
    removed: Sequence[str] = ()
    lost_values: Sequence[tuple[str, str]] = ()
    new_values: Sequence[tuple[str, str]] = ()
    lost_snapshots: bool = False
    moved_from: str = ""
    lost_copies: Sequence[str] = ()


class StoredBenchmark(Stored):
    signature: str
    expected: int
    scored: int
    aggregate: Mapping[str, float]
    slices: Mapping[str, Mapping[str, Mapping[str, int | float]]]
    intervals: ByGroup[Interval]
    changes: ByGroup[Change]
    settings: Mapping[str, str]
    metrics: Sequence[Metric]
    left_out: Mapping[str, Sequence[str]]
    notes: Sequence[str]
    missing: Mapping[str, Mapping[str, str]]
    lost: Sequence[str] = ()
    compared: bool = False
    pairing: StoredPairing | None = None
    census: Sequence[tuple[Mapping[str, str], int]] = ()
    flags: Mapping[str, str] = {}
    unscored: Mapping[str, str] = {}
    named_revision: bool = False
    degradations: Sequence[Degradation] = ()
    losses: Mapping[str, Mapping[str, Change]] = {}
    snapshots: SnapshotUse = "none"
    diagnosis: int = 1
    limits: str = ""
    prompts: Sequence[str] = ()
    equivalences: Mapping[str, str] | None = None
    samples: Sequence[StoredSample] = ()


class StoredGate(Stored):
    """A Judgement with its Gate."""

    id: str
    outcome: Literal["passed", "failed", "inconclusive"]
    value: float | None
    message: str
    benchmark: str
    metric: str
    origin: str
    change: Change | None
    slice: tuple[str, str] | None = None
    min: float | None = None
    max: float | None = None
    cap: float | None = None
    tolerance: float | None = None
    share: float | None = None
    strict: bool = False
    accepted: bool = False
    family: int = 1
    waits: bool = False


class StoredRun(Stored):
    format: int
    verdict: Verdict
    model: ModelInfo
    baseline: ModelInfo | None
    gates: Sequence[StoredGate]
    benchmarks: Mapping[str, StoredBenchmark]
    accepted_as: str = ""
    reasons: Sequence[str] = ()
    part_is_fine: bool = False
    notes: Sequence[str] = ()
    old_notes: Sequence[str] = ()
    faults: Sequence[str] = ()
    gaps: Sequence[str] = ()
    unloaded: Mapping[str, str] = {}
    baseline_created: str = ""
    baseline_benchmarks: Sequence[str] = ()
    new_images: bool = False
    kept_in: tuple[str, str, str] | None = None
    last_failed: bool = False
    shard: tuple[int, int] | None = None
    thresholds: tuple[str, str] | None = None
    usage: Mapping[str, int | float] = {}
    command: str = ""
    created: str = ""
    started_in: str = "."


TABLE, SHARED = "equivalences", "shared"
"""Every sample's context has the same table, so the benchmark stores it once."""


def carried(kind: type[T], *sources: Any, **given: Any) -> T:
    """Make a record or its stored form from the like-named fields of others, and those `given`."""
    found = {}
    for source in sources:
        for name, default in _common_fields(kind, type(source)):  # type: ignore[arg-type]
            value = getattr(source, name)
            if value != default and not (value == [] and default == ()):
                found[name] = value
    return kind(**found | given)


@cache
def _common_fields(kind: Any, source: Any) -> list[tuple[str, Any]]:
    """List them with their defaults in the stored form."""
    stored, record = (kind, source) if issubclass(kind, Stored) else (source, kind)
    names = {field.name for field in dataclasses.fields(record)}
    return [
        (field.name, {} if field.default_factory is dict else field.default)
        for field in structs.fields(stored)
        if field.name in names
    ]
