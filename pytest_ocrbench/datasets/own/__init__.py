"""Users' own ground truth, in whatever form their tools left it.

An ordinary file loads with no option. Where two readings are possible, both are named in a
refusal. What could be a page is scored, or is named as a gap, which keeps the run from passing.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.base import Dataset, Format
from pytest_ocrbench.datasets.own import manifest
from pytest_ocrbench.datasets.own.folder import GT_MARK, Folder
from pytest_ocrbench.datasets.own.inventory import MANIFEST, NONE, RECORDS, Inventory, is_truth
from pytest_ocrbench.datasets.own.reading import NO_IMAGE, NOT_READ, Reading
from pytest_ocrbench.datasets.source import Progress
from pytest_ocrbench.errors import InputError, UnclearError, listed
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Form
from pytest_ocrbench.scoring.fields.parsing import looks_like_a_record
from pytest_ocrbench.scoring.normalize import collapse_whitespace

OPTIONS = {
    "truth": "the kind of ground truth: text, markdown, json, page, alto, hocr, icdar or manifest; "
    "none runs the images without any",
    "text_level": "line or region: whose text counts in PAGE, where they differ",
    "ignore": "patterns of files or folders that are no data, such as *.ocr.txt,old",
    "untranscribed": "skip: images that have no ground truth yet don't keep the run from passing",
    "encoding": "of text files and manifests that are not in Unicode, such as cp1252",
    "quoting": "on if a manifest follows the rules of CSV, off if quotes and commas are text",
    "image_root": "the folder from which the manifest's paths lead to its images",
    "image_column": "the manifest's column of images",
    "text_column": "the manifest's column of texts",
    "id_column": "the manifest's column of ids",
    "slice_columns": "the manifest's columns to slice by, separated by commas",
    "split": "read only this split, such as test",
    **hub.OPTIONS,
}


def read_own(
    path: Path | None,
    options: Options,
    formats: Mapping[str, Format] | None = None,
    progress: Progress = lambda line: None,
    replay: Path | None = None,
) -> Dataset:
    """Read a folder, a manifest or one page's files; without a path, the option `repo`.

    No image is decoded, so the boxes of a page that has a `size` are still in its units.
    `replay` is where the run's stored answers are.
    """
    source = hub.open_source(path, "", options, progress)
    try:
        files = Inventory(source, options, formats, replay)
        reading = _the_one_reading(files)
    except UnclearError as error:
        raise InputError(f"{error} Or give --ocr-option={error.option}.") from None
    if files.split.has_others and "split" not in options:
        reading.note("Read only (--ocr-option=split=NAME chooses)", "split", files.split.name)
    for name in files.ignored:
        reading.note("Ignored, as --ocr-option=ignore asks:", "file", name)
    reading.check(str(source), source.files())
    form = _form_of(reading, has_markdown="markdown" in reading.kinds - {*(formats or ())})

    chosen = {"text_level": files.text_level, "split": files.split.name}
    settings = {"truth": ",".join(sorted(reading.kinds)) or NONE, **source.settings}
    return Dataset(
        reading.pages,
        settings | {key: value for key, value in chosen.items() if value},
        reading.notes(),
        files.parquet.fetch,
        reading.gaps(),
        form=form,
        untranscribed=reading.untranscribed,
        has_images=reading.has_images,
        is_unlabelled=reading.is_unlabelled,
    )


def _form_of(reading: Reading, has_markdown: bool) -> Form:
    """Most golds decide, so that a typo in one record can't have them all scored as prose."""
    records = [page.id for page in reading.pages if looks_like_a_record(page.text)]
    if records and 2 * len(records) >= sum(bool(page.text.strip()) for page in reading.pages):
        return "json"
    for name in records:
        reading.note("Scored as text like most others, though the gold is JSON, on", "page", name)
    return "markdown" if has_markdown else "text"


def _the_one_reading(files: Inventory) -> Reading:
    """Read the files beside the images, or the manifest. If there are both, they must agree."""
    if files.only == NONE:
        return _without_truth(files)
    if files.only not in ("", MANIFEST):
        return Folder(files, [files.only]).read()
    kinds = files.formats.keys() - files.records
    paired = Reading(files.options) if files.only else Folder(files, kinds).read()
    manifests = manifest.find(files, is_all_there_is=False)
    if not (files.only or manifests):
        paired = _or_the_records(paired, files)
    if not (manifests or paired.pages or paired.untranscribed):
        manifests = manifest.find(files, is_all_there_is=True)
    if not manifests and files.only:
        raise InputError(
            f"{files.source}: the options ask for a manifest, but there is none in JSON Lines, "
            "CSV or Parquet. Name it in --ocr-data."
        )
    if not manifests:
        return paired
    rows = manifest.read(files, manifests, paired.lost[NO_IMAGE])
    if not paired.pages:
        return rows
    is_image_folder = manifest.is_image_folder_table(manifests[0])
    first, second = (rows, paired) if is_image_folder else (paired, rows)
    in_first, in_second = _golds(first), _golds(second)
    if in_second <= in_first:
        return first
    if in_first <= in_second:
        return second
    raise InputError(
        f"{files.source}: the ground truth could be in {listed(manifests, 3)}, or in "
        f"{listed(paired.files, 3)}, and they differ. Give --ocr-option=truth=manifest or "
        f"truth={min(paired.kinds)}."
    )


def _without_truth(files: Inventory) -> Reading:
    """Take every image. A manifest adds its ids, slices and prompts."""
    manifests = manifest.find(files, is_all_there_is=not files.images)
    reading = manifest.read(files, manifests, []) if manifests else Folder(files, ()).read()
    for name in files.split.names:
        if files.is_namesake(name) and is_truth(name, files.formats):
            reading.note(NOT_READ, "file", name)
    return reading


def _or_the_records(texts: Reading, files: Inventory) -> Reading:
    """Many tools leave a NAME.json beside an image, so those yield to any other ground truth."""
    names = [name for name in files.tables if name.lower().endswith(".json")]
    unused = [name for name in names if files.is_namesake(name) and name not in texts.files]
    are_marked = any(map(GT_MARK.search, unused)) and not any(map(GT_MARK.search, texts.files))
    are_asked_for = "schema" in files.options or files.options.text("scorer").lower() == RECORDS
    come_first = not (texts.pages or texts.untranscribed) or are_marked or are_asked_for
    if come_first and (records := Folder(files, files.records).read()).pages:
        return records
    for name in unused:
        texts.note("Not used (--ocr-option=truth chooses):", "file", name)
    return texts


def _golds(reading: Reading) -> set[tuple[str, int | None, str]]:
    return {
        (os.path.normpath(page.image.path), page.image.page, collapse_whitespace(page.text))
        for page in reading.pages
    }
