"""Puts the size options to an image processor. Its "longest_edge" may be a side or an area."""

from __future__ import annotations

from typing import Any

from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Size

_TAKE_A_SIDE = ("Idefics2", "Idefics3", "SmolVLM", "Pixtral")
_TAKE_AN_AREA = ("Qwen2VL", "PaddleOCRVL", "HunYuanVL", "Glm4v", "Glm46V")
_COUNT_FRAMES = ("Glm4v", "Glm46V")
"""These hold an image for a clip of equal frames, and bound the area of all frames together."""
_AREAS = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}


def _is(images: Any, families: tuple[str, ...]) -> bool:
    return type(images).__name__.startswith(families)


def takes_a_side(images: Any) -> bool:
    """Tell whether it applies `longest_edge` itself. For any other we shrink the image first."""
    return _is(images, _TAKE_A_SIDE) and bool(images.size.get("longest_edge"))


def set_bounds(images: Any, bounds: dict[str, int], options: Options) -> None:
    areas = {option: bounds[option] for option in _AREAS if option in bounds}
    if areas and not _is(images, _TAKE_AN_AREA):
        why = f"this model's {type(images).__name__} has no bounds on the area. Use longest_edge."
        raise options.refuse(next(iter(areas)), why)
    sizes = {_AREAS[option]: area * _frames(images) for option, area in areas.items()}
    if "longest_edge" in bounds and takes_a_side(images):
        sizes["longest_edge"] = bounds["longest_edge"]
    if sizes and images.do_resize is False:
        why = "this model's image processor was saved with do_resize off. Leave the option out."
        raise options.refuse(next(iter(bounds)), why)
    for key, value in sizes.items():
        images.size[key] = value
    if areas:
        least, most = _area_bounds(images)
        if least > most:
            why = f"the model's bounds would be {least} to {most}. Set min_pixels and max_pixels."
            raise options.refuse(next(iter(areas)), why)


def resized(images: Any, size: Size) -> Size | None:
    """Return the size to which it brings an image, if it is one that bounds the area."""
    if not _is(images, _TAKE_AN_AREA):
        return None
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    step = images.patch_size * images.merge_size
    height, width = smart_resize(*size[::-1], step, *_area_bounds(images))
    return width, height


def _frames(images: Any) -> int:
    return int(images.temporal_patch_size) if _is(images, _COUNT_FRAMES) else 1


def _area_bounds(images: Any) -> tuple[int, int]:
    least, most = (images.size[key] // _frames(images) for key in _AREAS.values())
    return least, most
