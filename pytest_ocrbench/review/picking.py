"""`ocrbench pick`: the pages most worth transcribing, each with a draft to correct."""

from __future__ import annotations

import heapq
import json
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pytest_ocrbench.datasets.source import is_image
from pytest_ocrbench.diagnosis.parity import distance
from pytest_ocrbench.errors import InputError, counted
from pytest_ocrbench.files import digest, encodable, fold
from pytest_ocrbench.gates.collapse import COLLAPSE_FLAGS
from pytest_ocrbench.images import load_image
from pytest_ocrbench.records import BenchmarkRun, ImageRef, Result
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.review.draw import answered_by_both
from pytest_ocrbench.scoring.fields.parsing import parse_record
from pytest_ocrbench.scoring.page_breaks import PAGE_BREAK

HARDER = (
    "These are the pages on which the two runs disagree most, so they are harder than the rest. "
    "Scores on them overstate the errors on all your pages, and the change between the runs."
)
HOW = (
    "Correct each draft against its image, and then take .draft out of its name. Until then it is "
    "no ground truth. A draft is the old run's answer, unless only the new one is readable. An "
    "error that you overlook favours the run that made it."
)
_SUFFIXES = {"markdown": "md", "json": "json"}
_NOT_IN_A_NAME = re.compile(r'^[.~ ]|[<>:"\\|?*\x00-\x1f]|[. ]$')
_LONGEST_NAME = 60


class Picked(NamedTuple):
    benchmark: str
    old: Result
    new: Result
    edits: int


def pick(benchmarks: Sequence[BenchmarkRun], count: int) -> list[Picked]:
    """The slice value with the fewest picks so far gives its most changed page next."""
    changed = []
    for benchmark in benchmarks:
        for new in answered_by_both(benchmark):
            old = benchmark.baseline[new.sample.id]
            if edits := distance(new.sample, old.prediction.text, new.prediction.text)[0]:
                changed.append(Picked(benchmark.name, old, new, edits))
    changed.sort(key=lambda one: -one.edits)
    waiting: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for rank in reversed(range(len(changed))):
        for group in _groups(changed[rank]):
            waiting[group].append(rank)

    chosen: dict[int, Picked] = {}
    picks: Counter[tuple[str, ...]] = Counter()
    turns = sorted((0, ranks[-1], group) for group, ranks in waiting.items())
    while turns and len(chosen) < count:
        had, rank, group = heapq.heappop(turns)
        if had == picks[group] and rank not in chosen:  # Else another value's pick has moved it.
            chosen[rank] = changed[rank]
            picks.update(_groups(changed[rank]))
        while waiting[group] and waiting[group][-1] in chosen:
            waiting[group].pop()
        if waiting[group]:
            heapq.heappush(turns, (picks[group], waiting[group][-1], group))
    return [chosen[rank] for rank in sorted(chosen)]


def _groups(one: Picked) -> list[tuple[str, ...]]:
    return [(one.benchmark, *part) for part in one.new.sample.slices.items()] or [(one.benchmark,)]


def check_folder(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(
            f"-o {folder}: it is there already, and may hold your corrections. Name a new folder."
        )


def write_drafts(picked: Sequence[Picked], folder: Path, moved: Mapping[str, str]) -> None:
    """Write all of them or none. `moved` has the images that lie elsewhere, by their paths."""
    several, taken = len({one.benchmark for one in picked}) > 1, set[str]()
    listing = []
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".ocrbench-", dir=folder.parent) as scratch:
        for one in picked:
            sample = one.new.sample
            name = _file_name(f"{one.benchmark}/" * several + sample.id, taken)
            stem = Path(scratch, "pages", name)
            stem.parent.mkdir(parents=True, exist_ok=True)
            if sample.image is None:
                raise InputError(
                    f"{sample.id}: the run has no image of it. Run it with its images."
                )
            _copy(replace(sample.image, path=moved.get(sample.image.path, sample.image.path)), stem)
            draft = Path(f"{stem}.draft.{_SUFFIXES.get(sample.form, 'txt')}")
            draft.write_bytes(encodable(f"{_draft(one)}\n").encode())
            slices = "".join(f", {key} {value}" for key, value in sample.slices.items())
            listing.append(printable(f"{name}: {counted(one.edits, 'edit')}{slices}"))
        readme = "\n".join([HARDER, "", HOW, "", *listing, ""])
        Path(scratch, "pages", "README.txt").write_text(readme, encoding="utf-8")
        folder.mkdir(exist_ok=True)
        for entry in Path(scratch, "pages").iterdir():
            shutil.move(entry, folder)


def _file_name(sample_id: str, taken: set[str]) -> str:
    """A manifest's id may be any text. Its folders stay, since they become slices again."""
    parts = [_NOT_IN_A_NAME.sub("_", part[:_LONGEST_NAME]) for part in sample_id.split("/")]
    name = "/".join(filter(None, parts)) or "_"
    if fold(name) in {*taken, "readme"}:
        name += f"~{digest(sample_id)[:6]}"
    taken.add(fold(name))
    return name


def _copy(ref: ImageRef, stem: Path) -> None:
    """A file that is just this sample keeps its bytes. Any other is saved as the model saw it."""
    try:
        if replace(ref, all_pages=False) == ImageRef(ref.path) and is_image(ref.path):
            shutil.copyfile(ref.path, f"{stem}{PurePath(ref.path).suffix}")
        else:
            image = load_image(ref)
            image.save(f"{stem}.png", dpi=image.info.get("dpi"))
    except (InputError, FileNotFoundError) as error:
        raise InputError(
            f"{error} Nothing was written. --data PATH says where the images are."
        ) from None


def _draft(one: Picked) -> str:
    faults = {*COLLAPSE_FLAGS, "truncated", "invalid_json"}
    result = min((one.old, one.new), key=lambda its: not faults.isdisjoint(its.flags))
    text = result.prediction.text.replace(PAGE_BREAK, "\n").replace("\0", "").strip()
    if result.sample.form == "json":
        with suppress(ValueError):
            return json.dumps(parse_record(text), ensure_ascii=False, indent=2)
    return text
