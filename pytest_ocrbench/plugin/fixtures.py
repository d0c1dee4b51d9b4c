"""What the fixtures `ocr_result` and `ocr_model` give a test."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_ocrbench.errors import ModelError
from pytest_ocrbench.plugin.link import Link
from pytest_ocrbench.records import ImageRef, ModelInfo, Prediction, Result, Sample

if TYPE_CHECKING:
    from PIL.Image import Image


class OcrResult:
    """A model's scored answer to one sample."""

    def __init__(self, result: Result, check: Callable[[], None]) -> None:
        self._check = check
        self.sample: Sample = result.sample
        self.text: str = result.prediction.text
        self.scores: Mapping[str, float | None] = dict(result.scores)
        self.flags: Sequence[str] = list(result.flags)

    def check(self) -> None:
        """Fail unless the answer is within the sample limits and agrees with its snapshot."""
        self._check()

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
