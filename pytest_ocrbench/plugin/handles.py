"""What the fixtures `ocr_result` and `ocr_model` give a test."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_ocrbench.errors import ModelError
from pytest_ocrbench.evaluation.messages import BenchmarkOutline, Case
from pytest_ocrbench.evaluation.scoring import score_sample
from pytest_ocrbench.plugin.link import Link
from pytest_ocrbench.records import ImageRef, ModelInfo, Prediction, Sample
from pytest_ocrbench.report.failure import describe_failure
from pytest_ocrbench.scoring.edits import edit_share

if TYPE_CHECKING:
    from PIL.Image import Image


class Checked:
    """A scored sample with what the plugin needs to know of its checks."""

    def __init__(self, listing: BenchmarkOutline, case: Case) -> None:
        self.listing, self.case = listing, case
        result, self._compared = score_sample(case.sample, case.prediction)
        self.result = listing.rules.judge(result)
        self.done = False
        self.change = self._snapshot_change()

    def check(self) -> None:
        self.done = True
        if self.result.outcome in ("error", "failed") or self.change:
            pytest.fail(self.complaint, pytrace=False)

    @cached_property
    def complaint(self) -> str:
        result = replace(self.result, failure=self.change)
        return describe_failure(
            self.listing.name,
            result,
            self._compared,
            self.case.snapshot if self.change else None,
            self.case.baseline,
            self.listing.command,
        )

    def _snapshot_change(self) -> str:
        case, tolerance = self.case, self.listing.snapshot_tolerance
        if not case.needs_snapshot or self.result.prediction.error is not None:
            return ""
        if case.snapshot is None:
            return "it has no snapshot, though others have. Record it with --snapshot-update"
        if (distance := edit_share(case.snapshot, case.prediction.text)) <= tolerance:
            return ""
        return (
            f"the answer differs from its snapshot by {distance:.3g} (tolerance {tolerance:g}). "
            "Accept it with --snapshot-update"
        )


class OcrResult:
    """A model's scored answer to one sample."""

    def __init__(self, checked: Checked) -> None:
        self._checked = checked
        result = checked.result
        self.sample: Sample = result.sample
        self.text: str = result.prediction.text
        self.scores: Mapping[str, float | None] = dict(result.scores)
        self.flags: Sequence[str] = list(result.flags)

    def check(self) -> None:
        """Fail unless the answer is within the sample limits and agrees with its snapshot."""
        self._checked.check()

    def __repr__(self) -> str:
        return f"<OcrResult {self.sample.id!r} scores={self.scores} flags={self.flags}>"


class OcrModel:
    """The run's one model, which lives in another process."""

    def __init__(self, link: Link) -> None:
        self._link = link
        info: ModelInfo = link.call("model")
        self.name: str = info.name
        self.fingerprint: str = info.fingerprint

    def predict(self, image: Image | ImageRef | str | os.PathLike[str], prompt: str) -> str:
        """Return the model's answer for an image, an image file or a sample's `image`."""
        if isinstance(image, str | os.PathLike):
            image = ImageRef(str(Path(image).absolute()))
        elif not isinstance(image, ImageRef):
            encoded = io.BytesIO()
            image.save(encoded, "TIFF")
            image = ImageRef("an image of a test", data=encoded.getvalue())
        prediction: Prediction = self._link.call("predict", image, prompt)
        if prediction.error is not None:
            raise ModelError(prediction.error)
        return prediction.text
