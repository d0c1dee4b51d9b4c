"""What the user asked for, through any of the doors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pytest_ocrbench.files import typed_path

if TYPE_CHECKING:
    from pytest_ocrbench.models.live import LiveModel

SnapshotMode = Literal["check", "update", "add", "ignore"]
USUAL_THRESHOLDS = "thresholds.toml"


def usual_baseline(thresholds: Path) -> Path:
    """Name the file that `accept` writes, and that its tables are then judged against."""
    return thresholds.with_name("baseline.json")


@dataclass(frozen=True)
class Extensions:
    """What conftest.py files, or the caller of `evaluate`, added by name."""

    models: Mapping[str, Any] = field(default_factory=dict)
    formats: Mapping[str, Any] = field(default_factory=dict)
    benchmarks: Mapping[str, Any] = field(default_factory=dict)
    scorers: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    model: str
    model_options: Mapping[str, str]
    name: str | None
    endpoints: Sequence[str]
    data: Mapping[str, Path | str]
    """By benchmark: a local path, or a repository of the hub."""
    options: Mapping[str, str]
    """Keys are KEY or NAME.KEY."""
    home: Path
    """The folder of the snapshots."""
    thresholds: Path | None
    baseline: Path | None
    cache: Path | None
    limit: int | None
    seed: int
    command: str
    folder: Path
    """Where the run was started."""
    json: Path | None = None
    report: Path | None = None
    shard: tuple[int, int] | None = None
    snapshots: SnapshotMode = "check"
    label: str = ""
    accept: bool = False
    """The run is to become the baseline, so its thresholds and baseline need not exist yet."""
    score_only: bool = False
    new_images: bool = False
    is_rerun: bool = False
    """It looks at single samples, and so is not kept as the last run."""
    live: LiveModel | None = None
    """An object of the caller's, which runs in place of `model`."""
    keeps_its_baseline: bool = False
    """`baseline` is the one to accept runs into, and not just one to compare with today."""

    @property
    def kept_in(self) -> tuple[Path, Path, Path]:
        """The root directory, and the thresholds and the baseline that accepting writes."""
        thresholds = self.thresholds or self.home / USUAL_THRESHOLDS
        named = self.baseline if self.keeps_its_baseline else None
        return self.home, thresholds, named or usual_baseline(thresholds)

    def inputs(self) -> dict[Path, str]:
        """Return the files that the run reads, and so must not write, each with its role."""
        kind, _, target = self.model.partition(":")
        roles = {place: "--ocr-data" for place in self.data.values() if isinstance(place, Path)}
        roles |= {typed_path(target): "the answers"} if kind.lower() == "replay" else {}
        roles |= {self.baseline: "--ocr-baseline"} if self.baseline else {}
        roles |= {self.thresholds: "the thresholds"} if self.thresholds else {}
        return {path.resolve(): role for path, role in roles.items()}
