"""What `longest_edge`, `min_pixels` and `max_pixels` mean, on every back end."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Size

if TYPE_CHECKING:
    from PIL.Image import Image

Bounds = Mapping[str, int]
"""Those of the three options that are set."""

AREA_OPTIONS = ("min_pixels", "max_pixels")


def size_bounds(options: Options) -> dict[str, int]:
    edge = {"longest_edge": options.integer("longest_edge", 1)} if "longest_edge" in options else {}
    return area_bounds(options) | edge


def area_bounds(options: Options) -> dict[str, int]:
    bounds = {key: options.integer(key, 1) for key in AREA_OPTIONS if key in options}
    if bounds.get("min_pixels", 0) > bounds.get("max_pixels", math.inf):
        raise options.refuse("min_pixels", f"it is above max_pixels={bounds['max_pixels']}.")
    return bounds


def within_edge(size: Size, bounds: Bounds) -> Size:
    """Apply `longest_edge` alone, which never enlarges."""
    scale = min(bounds.get("longest_edge", math.inf) / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def fitted(size: Size, bounds: Bounds) -> Size:
    """Apply the bound on the side, and then those on the area. The shape stays."""
    width, height = within_edge(size, bounds)
    area = width * height
    if area > bounds.get("max_pixels", area):
        scale = math.sqrt(bounds["max_pixels"] / area)
        return max(math.floor(width * scale), 1), max(math.floor(height * scale), 1)
    if area < bounds.get("min_pixels", area):
        scale = math.sqrt(bounds["min_pixels"] / area)
        return math.ceil(width * scale), math.ceil(height * scale)
    return width, height


def at_size(image: Image, size: Size) -> Image:
    if size == image.size:
        return image
    from PIL.Image import Resampling

    resized = image.resize(size, Resampling.LANCZOS)
    if dpi := image.info.get("dpi"):  # Tesseract goes by it.
        resized.info["dpi"] = tuple(float(dots) * size[1] / image.height for dots in dpi)
    return resized


def fit(image: Image, bounds: Bounds) -> Image:
    return at_size(image, fitted(image.size, bounds))
