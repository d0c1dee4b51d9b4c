"""What both OmniDocBench benchmarks need to start: the data set, and whether to compute CDM."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pytest_ocrbench.benchmarks import published
from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError, blaming_the_data, listed
from pytest_ocrbench.files import read_text

REPO = "opendatalab/OmniDocBench"
V1_5 = "91fe284bbfacfa687959ae3eb00846ca852aa907"
V1_5_PAGES = 1355
LANGUAGES = ("english", "simplified_chinese", "en_ch_mixed")

_ANNOTATIONS = "omnidocbench.json"


class AnnotatedPage(NamedTuple):
    id: str
    image: str
    """The name of the image file."""
    slices: Mapping[str, str]
    annotation: Mapping[str, Any]
    place: str

    def is_in(self, languages: Sequence[str]) -> bool:
        return "all" in languages or self.slices["language"] in languages


class Copy(NamedTuple):
    """The data set, on the hub or here."""

    pages: Sequence[AnnotatedPage]
    image_path: Callable[[str], Path]
    """Takes a page's `image`."""
    dataset: Dataset


def open_copy(setup: Setup) -> Copy:
    with blaming_the_data(setup.name):
        source = setup.source(REPO, V1_5)
        name = _find_annotations(source, setup.name)
        (path,) = source.download([name])
        pages = read_pages(read_text(path), path)
    images = PurePosixPath(name).with_name("images")
    notes = published.unless_whole("v1.5", pages=(len(pages), V1_5_PAGES))
    dataset = Dataset([], source.settings, notes, source.fetch)
    return Copy(pages, lambda image: source.path(f"{images}/{image}"), dataset)


def read_pages(text: str, path: Path) -> list[AnnotatedPage]:
    """Read the annotations, or a predictions file, which is a copy with `pred` added."""
    ids = set()

    def page(index: int, record: Any) -> AnnotatedPage:
        # Its width and height are swapped on many pages, so sizes always come from the image.
        about = record["page_info"]
        attributes = about["page_attribute"]
        image = PurePosixPath(about["image_path"].replace("\\", "/"))
        if image.stem in ids:
            raise ValueError(f"{image.stem} comes twice")
        ids.add(image.stem)
        language = attributes["language"].strip().lower()
        slices = {"language": "english" if language == "en" else language}
        slices |= slices_of(attributes, data_source="data_source", layout="layout")
        return AnnotatedPage(image.stem, image.name, slices, record, f"{path}, record {index + 1}")

    return published.read_records(text, path, "OmniDocBench", page)


def slices_of(attributes: Mapping[str, Any], **keys: str) -> dict[str, str]:
    return {name: str(attributes[key]) for name, key in keys.items() if attributes.get(key)}


def _find_annotations(source: DataFiles, benchmark: str) -> str:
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


def wants_cdm(setup: Setup, metrics: Sequence[str], has_formulas: bool = True) -> bool:
    """`metrics` are those that need it. If it is wanted, its tool chain is checked now."""
    gated = not {name.casefold() for name in setup.gated}.isdisjoint(metrics)
    wanted = setup.options.switch("cdm", gated)
    if gated and not wanted:
        raise setup.options.refuse(
            "cdm", "the thresholds have a limit on it. Remove one of the two."
        )
    if wanted and has_formulas:
        from pytest_ocrbench.benchmarks.omnidocbench.cdm import check_tool_chain

        check_tool_chain()
    return wanted and has_formulas
