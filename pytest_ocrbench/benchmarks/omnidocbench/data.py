"""What both OmniDocBench benchmarks need to start: the data set, and whether to compute CDM.

OmniDocBench's annotation file, and its predictions files, which are copies with `pred` added.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.benchmarks.omnidocbench.e2e.pieces import trimmed
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import parse_json, read_text
from pytest_ocrbench.records import Box, Sample

REPO = "opendatalab/OmniDocBench"
V1_5 = "91fe284bbfacfa687959ae3eb00846ca852aa907"
V1_5_PAGES = 1355
LANGUAGES = ("english", "simplified_chinese", "en_ch_mixed")

_ANNOTATIONS = "omnidocbench.json"
_NOT_ENGLISH = ("text_simplified_chinese", "text_en_ch_mixed", "equation_ch")


@dataclass(frozen=True)
class Crop:
    task: str
    """ "text" or "formula"."""
    index: int
    """The block's place in its page's list, from 0."""
    box: Box
    gold: str
    slices: Mapping[str, str]
    english: bool
    answer: str | None


@dataclass(frozen=True)
class AnnotatedPage:
    image: str
    """The name of the image file."""
    slices: Mapping[str, str]
    spans: Sequence[Box]
    crops: Sequence[Crop]
    annotation: Mapping[str, Any]
    """What the end-to-end task reads of it."""
    issues: Sequence[str]
    """Such as "watermark"."""

    @property
    def id(self) -> str:
        return PurePosixPath(self.image).stem


def find_annotations(source: DataFiles, benchmark: str) -> str:
    """Name the annotation file among the files of a data set."""
    names = [name for name in source.files() if name.lower().endswith(".json")]
    names = [name for name in names if PurePosixPath(name).name.lower() == _ANNOTATIONS] or names
    if len(names) != 1:
        found = f"there are {listed(names)}" if names else "there is no JSON file"
        raise InputError(
            f"{source}: expected one OmniDocBench.json beside images/, but {found}. Name the "
            f"annotation file itself with --ocr-data={benchmark}=FILE."
        )
    return names[0]


def read_annotations(path: Path) -> list[AnnotatedPage]:
    return _pages(read_text(path), path)


def read_predictions(path: Path) -> list[AnnotatedPage]:
    """Read `path` if it is one of the toolkit's predictions files. Otherwise return no page."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return []
    text = read_text(path)
    if not (text.lstrip().startswith("[") and '"layout_dets"' in text):
        return []
    pages = _pages(text, path)
    if all(crop.answer is None for page in pages for crop in page.crops):
        raise InputError(f'{path}: no text or formula block has a "pred". Add the answers to them.')
    return pages


def _pages(text: str, path: Path) -> list[AnnotatedPage]:
    records = parse_json(text, path)
    if not isinstance(records, list) or not records:
        raise InputError(
            f"{path}: expected a JSON array of pages. Check that it is the right file."
        )
    pages: dict[str, AnnotatedPage] = {}
    for number, record in enumerate(records, 1):
        try:
            page = _page(record)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{path}, page {number}: not in OmniDocBench's layout ({cause}). Mend it there."
            ) from None
        if pages.setdefault(page.id, page) is not page:
            raise InputError(f"{path}, page {number}: {page.id} comes twice. Remove one.")
    return list(pages.values())


def _page(record: Mapping[str, Any]) -> AnnotatedPage:
    # Its width and height are swapped on many pages, so sizes always come from the image.
    about = record["page_info"]
    attributes, blocks = about["page_attribute"], record["layout_dets"]
    language = attributes["language"].strip().lower()
    slices = _slices(attributes, data_source="data_source", layout="layout")
    return AnnotatedPage(
        image=PurePosixPath(about["image_path"].replace("\\", "/")).name,
        slices={"language": "english" if language == "en" else language, **slices},
        spans=[box for block in blocks for box in _text_spans(block)],
        crops=[crop for index, block in enumerate(blocks) for crop in _crops(index, block)],
        annotation=trimmed(record),
        issues=[one for one in attributes.get("special_issue") or () if _is_an_issue(one)],
    )


def _is_an_issue(name: str) -> bool:
    """The toolkit makes no slice of those that are about a table."""
    return name != "None" and "table" not in name


def _text_spans(block: Mapping[str, Any]) -> Iterator[Box]:
    if block.get("ignore"):
        return
    for span in block.get("line_with_spans") or ():
        if span["category_type"] == "text_span" and not span.get("ignore"):
            yield _box(span["poly"])
    for child in block.get("merge_list") or ():
        yield from _text_spans(child)


def _crops(index: int, block: Mapping[str, Any]) -> Iterator[Crop]:
    attributes = block.get("attribute") or {}
    is_formula = block["category_type"] == "equation_isolated"
    tags = attributes.get("text_language"), attributes.get("equation_language")
    english = not any(tag in _NOT_ENGLISH for tag in tags)
    for task, gold, slices in (
        ("text", block.get("text"), _slices(attributes, background="text_background")),
        (
            "formula",
            is_formula and block.get("latex"),
            _slices(attributes, formula_type="formula_type"),
        ),
    ):
        if gold:
            if not isinstance(gold, str) or not isinstance(block.get("pred"), str | None):
                raise TypeError(f"block {index + 1} has a text, latex or pred that is no string")
            yield Crop(task, index, _box(block["poly"]), gold, slices, english, block.get("pred"))


def _slices(attributes: Mapping[str, Any], **keys: str) -> dict[str, str]:
    return {name: str(attributes[key]) for name, key in keys.items() if attributes.get(key)}


def _box(poly: Sequence[float]) -> Box:
    if len(poly) != 8 or not all(map(math.isfinite, poly)):
        raise ValueError("a poly is not eight numbers")
    (x1, x2), (y1, y2) = sorted((poly[0], poly[2])), sorted((poly[1], poly[5]))
    return x1, y1, x2, y2


@dataclass(frozen=True)
class Copy:
    """The data set, on the hub or here."""

    source: DataFiles
    pages: Sequence[AnnotatedPage]
    images: PurePosixPath

    def image(self, page: AnnotatedPage) -> str:
        return str(self.source.path(str(self.images / page.image)))

    def fetch(self, samples: Sequence[Sample]) -> None:
        names = {Path(sample.image.path).name for sample in samples if sample.image}
        self.source.download(str(self.images / name) for name in sorted(names))

    def notes(self) -> list[str]:
        if len(self.pages) == V1_5_PAGES:
            return []
        return [
            "Not the whole of v1.5, so not comparable with published figures: pages "
            f"{len(self.pages):,} (v1.5: {V1_5_PAGES:,})."
        ]


def open_copy(setup: Setup) -> Copy:
    source = hub.open_source(setup.data, REPO, setup.options, setup.progress, V1_5)
    name = find_annotations(source, setup.name)
    (path,) = source.download([name])
    return Copy(source, read_annotations(path), PurePosixPath(name).parent / "images")


def wants_cdm(setup: Setup, metrics: Sequence[str]) -> bool:
    """`metrics` are those that need it."""
    gated = not {name.casefold() for name in setup.gated}.isdisjoint(metrics)
    wanted = setup.options.switch("cdm", gated)
    if gated and not wanted:
        raise setup.options.refuse(
            "cdm", "the thresholds have a limit on it. Remove one of the two."
        )
    return wanted
