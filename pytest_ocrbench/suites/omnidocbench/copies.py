"""What both OmniDocBench benchmarks need to start: the data set, and whether to compute CDM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.records import Sample
from pytest_ocrbench.suites.base import Setup
from pytest_ocrbench.suites.omnidocbench import data


@dataclass(frozen=True)
class Copy:
    """The data set, on the hub or here."""

    source: DataFiles
    pages: Sequence[data.AnnotatedPage]
    images: PurePosixPath

    def image(self, page: data.AnnotatedPage) -> str:
        return str(self.source.path(str(self.images / page.image)))

    def fetch(self, samples: Sequence[Sample]) -> None:
        names = {Path(sample.image.path).name for sample in samples if sample.image}
        self.source.download(str(self.images / name) for name in sorted(names))

    def notes(self) -> list[str]:
        if len(self.pages) == data.V1_5_PAGES:
            return []
        return [
            "Not the whole of v1.5, so not comparable with published figures: pages "
            f"{len(self.pages):,} (v1.5: {data.V1_5_PAGES:,})."
        ]


def open_copy(setup: Setup) -> Copy:
    source = hub.open_source(setup.data, data.REPO, setup.options, setup.progress, data.V1_5)
    name = data.find_annotations(source, setup.name)
    (path,) = source.download([name])
    return Copy(source, data.read_annotations(path), PurePosixPath(name).parent / "images")


def wants_cdm(setup: Setup, metrics: Sequence[str]) -> bool:
    """`metrics` are those that need it."""
    gated = not {name.casefold() for name in setup.gated}.isdisjoint(metrics)
    wanted = setup.options.switch("cdm", gated)
    if gated and not wanted:
        raise setup.options.refuse(
            "cdm", "the thresholds have a limit on it. Remove one of the two."
        )
    return wanted
