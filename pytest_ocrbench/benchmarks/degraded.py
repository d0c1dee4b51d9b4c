"""`degrade=KIND,...`: adds worse copies of each sample to any benchmark."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from pytest_ocrbench.benchmarks.base import BenchmarkData, Setup
from pytest_ocrbench.errors import InputError, blaming_the_data, unknown
from pytest_ocrbench.files import digest
from pytest_ocrbench.images import image_size
from pytest_ocrbench.images.degrading import Movement
from pytest_ocrbench.models.geometry import GRID, POINTER
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import (
    BOX_TASKS,
    DEGRADATION,
    UNDEGRADED,
    Degradation,
    ImageRef,
    Sample,
    Size,
)


class _Kind(NamedTuple):
    usual: float
    least: float
    most: float
    unit: str
    is_random: bool = False
    moves: bool = False


_KINDS = {
    "blur": _Kind(1.5, 0.1, 50, "the Gaussian's radius in pixels"),
    "skew": _Kind(3, 0.1, 45, "degrees", is_random=True, moves=True),
    "jpeg": _Kind(10, 1, 95, "the JPEG quality, a whole number"),
    "lowres": _Kind(0.5, 0.05, 0.99, "the share of the width and height that is kept", moves=True),
    "noise": _Kind(25, 1, 128, "the standard deviation in grey levels", is_random=True),
}


def with_copies(benchmark: BenchmarkData, setup: Setup) -> BenchmarkData:
    degradations = _chosen(setup.options, setup.seed)
    if not degradations:
        return benchmark
    for sample in benchmark.samples:
        if sample.image is None:
            why = "has no image to degrade. Give data with images, or leave the option out"
            raise _refusal(sample, why, setup)
        if sample.is_unlabelled:
            why = "has no ground truth to show what a copy loses. Leave the option out"
            raise _refusal(sample, why, setup)
        if DEGRADATION in sample.slices:
            why = f'has a slice "{DEGRADATION}" of its own. Rename that in the data'
            raise _refusal(sample, why, setup)
    samples = []
    size_of = cache(image_size)  # A page may have a dozen questions, each with two moved copies.
    with blaming_the_data(setup.name):
        if benchmark.fetch and any(_KINDS[one.kind].moves for one in degradations):
            benchmark.fetch([one for one in benchmark.samples if _has_positions(one, setup)])
        for sample in benchmark.samples:
            samples.append(replace(sample, slices={**sample.slices, DEGRADATION: UNDEGRADED}))
            samples += [_copy(sample, one, setup, size_of) for one in degradations]
    signed = (f"{one} seed {one.seed}" if one.seed else str(one) for one in degradations)
    settings = {**benchmark.settings, "degrade": ",".join(signed)}
    return replace(benchmark, samples=samples, settings=settings, degradations=degradations)


def _refusal(sample: Sample, why: str, setup: Setup) -> InputError:
    return setup.options.refuse("degrade", f"{setup.name}/{sample.id} {why}.")


def _chosen(options: Options, seed: int) -> list[Degradation]:
    text = re.sub(r"\s*[:=]\s*", ":", options.text("degrade").strip().lower())
    if text == UNDEGRADED:
        return []
    words = re.findall(r"[^\s,;]+", text)
    if not words:
        raise options.refuse("degrade", f"name at least one of {', '.join(_KINDS)}, or all.")
    if re.search(r"\d,\d", text):
        raise options.refuse("degrade", "write decimals with a point, as in blur:1.5.")
    strengths: dict[str, float] = {}
    for name, colon, typed in (word.partition(":") for word in words if word != "all"):
        if name not in _KINDS:
            raise options.refuse("degrade", unknown("degradation", name, _KINDS))
        strength = _strength(name, typed, options) if colon else _KINDS[name].usual
        if strengths.setdefault(name, strength) != strength:
            raise options.refuse("degrade", f"{name} has two strengths. Keep one.")
    return [
        Degradation(name, float(strengths.get(name, kind.usual)), seed if kind.is_random else 0)
        for name, kind in _KINDS.items()
        if name in strengths or "all" in words
    ]


def _strength(name: str, typed: str, options: Options) -> float:
    kind = _KINDS[name]
    value = float(typed) if re.fullmatch(r"\d*\.?\d+", typed) else math.nan
    if not kind.least <= value <= kind.most or (name == "jpeg" and value % 1):
        raise options.refuse(
            "degrade",
            f"the strength of {name} is {kind.unit}, from {kind.least:g} to {kind.most:g}. "
            f"Write it as in {name}:{kind.usual:g}.",
        )
    return value


def _copy(
    sample: Sample, degradation: Degradation, setup: Setup, size_of: Callable[[ImageRef], Size]
) -> Sample:
    assert sample.image is not None
    kind, page = _KINDS[degradation.kind], sample.page_id
    if kind.is_random:  # All questions about a page see the same copy of it.
        degradation = replace(degradation, seed=int(digest(degradation.seed, page)[:8], 16))
    copy = replace(
        sample,
        id=f"{sample.id}@{degradation.kind}",
        image=replace(sample.image, degradation=degradation),
        slices={**sample.slices, DEGRADATION: degradation.kind},
        page=page,
        original=sample.id,
        layout="" if kind.moves else sample.layout,
    )
    if not (kind.moves and _has_positions(sample, setup)):
        return copy
    try:
        movement = Movement.of(degradation, size_of(sample.image))
    except InputError as error:
        raise InputError(f"{error} Its size is needed to move the boxes of its copies.") from None
    if "size" in copy.context and setup.scorers[sample.protocol].USES_BOXES:
        copy = replace(copy, context={**copy.context, "size": list(movement.after)})
    if _has_boxes(sample, setup):
        try:
            copy = replace(copy, gold=_moved_boxes(sample.gold, movement))
        except TypeError:
            why = (
                'has boxes that are not a list of [x1, y1, x2, y2] or of {"bbox": ...}, so they '
                f"can't follow the image. Leave out {degradation.kind}"
            )
            raise _refusal(sample, why, setup) from None
    if sample.pointers is not None:
        copy = replace(copy, prompt=POINTER.sub(_pointer_mover(sample, movement), copy.prompt))
    return copy


def _has_positions(sample: Sample, setup: Setup) -> bool:
    is_pointed_at = sample.pointers is not None and POINTER.search(sample.prompt) is not None
    return is_pointed_at or _has_boxes(sample, setup)


def _has_boxes(sample: Sample, setup: Setup) -> bool:
    reads_boxes = sample.task in BOX_TASKS or setup.scorers[sample.protocol].USES_BOXES
    return reads_boxes and not isinstance(sample.gold, str)


def _moved_boxes(gold: Any, movement: Movement) -> list[Any]:
    """Raises TypeError for gold of another shape."""

    def moved(item: Any) -> Any:
        match item:
            case {"bbox": box}:
                return {**item, "bbox": moved(box)}
            case [x1, y1, x2, y2] if x2 - x1 > 0 and y2 - y1 > 0:
                return [round(side, 1) for side in movement.box((x1, y1, x2, y2))]
            case [_, _, _, _]:  # Scorers leave it out, and turning would give it an area.
                return list(item)
        raise TypeError

    return list(map(moved, gold))


def _pointer_mover(sample: Sample, movement: Movement) -> Callable[[re.Match[str]], str]:
    before, after = movement.before, movement.after
    old_frame, new_frame = (GRID, GRID) if sample.pointers == "0-1000" else (before, after)

    def move(group: re.Match[str]) -> str:
        typed = [int(value) for value in group[1].split(",")]
        pixels = [value * before[n % 2] / old_frame[n % 2] for n, value in enumerate(typed)]
        box = movement.box((pixels[0], pixels[1], pixels[-2], pixels[-1]))
        moved = [side * new_frame[n % 2] / after[n % 2] for n, side in enumerate(box)]
        return str([max(0, round(value)) for value in moved[: len(typed)]])

    return move
