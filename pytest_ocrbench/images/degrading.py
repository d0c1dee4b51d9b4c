"""Makes a worse copy of an image, and tells where its points end up."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass

from PIL import Image, ImageFilter

from pytest_ocrbench.records import Box, Degradation, Size

_LONGEST_JPEG = 65_500
_NOISE_BAND = 1 << 22
"""Pixels whose noise is in memory at one time."""


@dataclass(frozen=True)
class Movement:
    """Scales an image of the size `before` and turns it about its centre, giving `after`."""

    before: Size
    after: Size
    angle: float = 0.0
    """Clockwise, in radians."""
    scale: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def of(cls, degradation: Degradation, size: Size) -> Movement:
        width, height = size
        if degradation.kind == "lowres":
            across, down = (max(1, round(side * degradation.strength)) for side in size)
            return cls(size, (across, down), scale=(across / width, down / height))
        if degradation.kind == "skew":
            angle = math.radians(degradation.strength) * (1 if degradation.seed % 2 else -1)
            cos, sin = math.cos(angle), abs(math.sin(angle))
            after = math.ceil(width * cos + height * sin), math.ceil(width * sin + height * cos)
            return cls(size, after, angle)
        return cls(size, size)

    def point(self, x: float, y: float) -> tuple[float, float]:
        x, y = (x - self.before[0] / 2) * self.scale[0], (y - self.before[1] / 2) * self.scale[1]
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return x * cos - y * sin + self.after[0] / 2, x * sin + y * cos + self.after[1] / 2

    def box(self, box: Box) -> Box:
        """Return the upright box around the moved one."""
        corners = [self.point(x, y) for x in (box[0], box[2]) for y in (box[1], box[3])]
        xs, ys = zip(*corners, strict=True)
        return min(xs), min(ys), max(xs), max(ys)


def degraded(image: Image.Image, degradation: Degradation) -> Image.Image:
    kind, strength = degradation.kind, degradation.strength
    movement = Movement.of(degradation, image.size)
    if kind == "blur":
        copy = image.filter(ImageFilter.GaussianBlur(strength))
    elif kind == "skew":
        copy = _turned(image, movement)
    elif kind == "jpeg":
        if max(image.size) > _LONGEST_JPEG:
            raise OverflowError(f"JPEG holds at most {_LONGEST_JPEG:,} pixels a side")
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=int(strength))
        copy = Image.open(encoded).convert("RGB")
    elif kind == "lowres":
        copy = image.resize(movement.after, Image.Resampling.LANCZOS)
    elif kind == "noise":
        copy = _noisy(image, strength, degradation.seed)
    else:
        raise ValueError(f'this release has no degradation "{kind}"')
    copy.info = {}
    if dpi := image.info.get("dpi"):  # Tesseract goes by it.
        copy.info["dpi"] = dpi[0] * movement.scale[0], dpi[1] * movement.scale[1]
    return copy


def _turned(image: Image.Image, movement: Movement) -> Image.Image:
    # Pillow wants the way back: from a point of the copy to the one that it shows.
    x, y = Movement(movement.after, movement.before, -movement.angle).point(0, 0)
    cos, sin = math.cos(movement.angle), math.sin(movement.angle)
    back = cos, sin, x, -sin, cos, y
    smooth = Image.Resampling.BICUBIC
    return image.transform(movement.after, Image.Transform.AFFINE, back, smooth, fillcolor="white")


def _noisy(image: Image.Image, spread: float, seed: int) -> Image.Image:
    import numpy as np

    # Unlike NumPy's newer generators, this one gives the same numbers in every release.
    generator = np.random.RandomState(seed)
    pixels = np.array(image)
    rows = max(1, _NOISE_BAND // image.width)
    for top in range(0, image.height, rows):
        band = pixels[top : top + rows]
        noise = generator.normal(0, spread, (*band.shape[:2], 1)).round().astype(np.int16)
        band[:] = (band + noise).clip(0, 255)
    return Image.fromarray(pixels)
