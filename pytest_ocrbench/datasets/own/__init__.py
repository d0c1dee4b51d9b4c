"""Users' own ground truth, in whatever form their tools left it."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.answers import is_answer
from pytest_ocrbench.datasets.base import Dataset, Format
from pytest_ocrbench.datasets.formats import all_formats, identify, stem_of
from pytest_ocrbench.datasets.own.checks import check_pages
from pytest_ocrbench.datasets.own.columns import folder_is_slice
from pytest_ocrbench.datasets.own.discovery import find_manifests
from pytest_ocrbench.datasets.own.folder import Folder
from pytest_ocrbench.datasets.own.listing import list_files, with_partners
from pytest_ocrbench.datasets.own.manifest import Manifests
from pytest_ocrbench.datasets.own.names import (
    is_image,
    is_image_folder_table,
    is_table,
    loose_tables,
    without_suffix,
)
from pytest_ocrbench.datasets.own.notes import OWN_ANSWER, Notes
from pytest_ocrbench.datasets.own.splits import Split
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.datasets.source import DataFiles, Progress
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Page

OPTIONS = {
    "truth": "the kind of ground truth: text, page, alto, hocr, icdar or manifest",
    "image_column": "the manifest's column of images",
    "text_column": "the manifest's column of texts",
    "id_column": "the manifest's column of ids",
    "slice_columns": "the manifest's columns to slice by, separated by commas",
    "split": "read only this split, such as test",
    **hub.OPTIONS,
}

_MANIFEST = "manifest"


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
    return _Reader(path, options, all_formats(formats), progress, replay).read()


class _Reader:
    def __init__(
        self,
        path: Path | None,
        options: Options,
        kinds: dict[str, Format],
        progress: Progress,
        replay: Path | None,
    ) -> None:
        names_columns = any(key.endswith("_column") for key in options.values)
        self.only = options.choice("truth", [*kinds, _MANIFEST], _MANIFEST if names_columns else "")
        self.path, self.options, self.kinds, self.replay = path, options, kinds, replay
        self.is_file = path is not None and not path.is_dir()
        self.source = hub.open_source(path, "", options, progress)
        names = list(filter(self._may_be_data, list_files(self.source)))
        self.split = Split(self.source, names, options)
        self.names, self.has_other_splits = self.split.names, len(self.split.names) < len(names)
        self.images = list(filter(is_image, self.names))

    def _may_be_data(self, name: str) -> bool:
        kinds = self.kinds.values()
        return is_image(name) or is_table(name) or any(stem_of(name, kind) for kind in kinds)

    def read(self) -> Dataset:
        if self.only not in ("", _MANIFEST):
            return self._from_files()
        if self.path and self.is_file:
            is_manifest = is_table(self.path.name) and not identify(self.path, self.kinds)
            tables = [self.path.name] if is_manifest else []
        else:
            tables = list(filter(is_image_folder_table, self.names))
            # A metadata.csv may just as well hold the books' titles.
            if tables and not self.only and self._namesakes() and not self._manifests(tables):
                tables = []
        if tables or self.only:
            return self._from_tables(tables or self._other_manifests())
        return self._from_files()

    def _from_tables(self, tables: Sequence[str]) -> Dataset:
        if not tables:
            raise InputError(
                f"{self.source}: the options ask for a manifest, but there is none in JSON Lines, "
                "CSV or Parquet. Name it in --ocr-data."
            )
        notes = Notes()
        manifests = Manifests(self.source, self.options, self.split, notes)
        pages = manifests.read(tables)
        for image in self.images:
            if image not in manifests.images:
                notes.add("Left out, no row in the manifest for", "image", image)
        for name in self._namesakes() if not self.only else ():
            notes.add("Used the manifest (--ocr-option truth=KIND chooses), not", "file", name)
        return self._dataset(pages, [_MANIFEST], notes, manifests.parquet)

    def _from_files(self) -> Dataset:
        source, names, notes = self.source, self.names, Notes()
        if self.path and (self.is_file or not self.images):
            source, names = with_partners(self.path, names)
        folder = Folder(
            source, names, self.kinds, self.only or None, "tasks" in self.options, notes
        )
        pages = folder.read(name_unpaired_images=bool(self.images) or not self.is_file)

        if not self.only and not self.is_file:
            if not pages and (tables := self._other_manifests()):
                return self._from_tables(tables)
            # A JSON file can't be read in part.
            loose = [
                name for name in loose_tables(self.names) if not name.lower().endswith(".json")
            ]
            for table in self._manifests(loose):
                notes.add("Not used (--ocr-option truth=manifest chooses):", "manifest", table)
        if self.replay and self.replay.is_dir():
            for truth, sample in folder.files.items():
                if is_answer(source.path(truth), self.replay, sample):
                    notes.add(OWN_ANSWER, "file", truth)
        if "split" in self.options and not self.split.has_files:
            raise self.options.refuse("split", "no folder or file has that in its name.")
        folders = {page.slices["folder"] for page in pages}
        if folders == {"."} or not folder_is_slice(folders, self.options, notes):
            pages = [replace(page, slices={}) for page in pages]
        return self._dataset(pages, folder.kinds, notes, None)

    def _namesakes(self) -> list[str]:
        """Return the files that have an image's name, and may be its ground truth."""
        stems = {posixpath.basename(without_suffix(image)) for image in self.images}
        return [
            name
            for name in self.names
            if not is_image(name)
            and any(stem_of(posixpath.basename(name), k) in stems for k in self.kinds.values())
        ]

    def _manifests(self, tables: Sequence[str]) -> list[str]:
        return find_manifests(self.source, tables, self.options)

    def _other_manifests(self) -> Sequence[str]:
        """Return a folder's one manifest, or all its Parquet shards."""
        tables = list(filter(is_table, self.names))
        shards = [name for name in tables if name.lower().endswith(".parquet")]
        found = self._manifests(tables)
        if len(found) > 1 and not set(found) <= set(shards):
            raise InputError(
                f"{self.source}: it has several manifests ({listed(found)}). "
                "Name one in --ocr-data."
            )
        # Reading a table that lacks a column says which.
        return found or shards or (tables if len(tables) == 1 else [])

    def _dataset(
        self, pages: Sequence[Page], kinds: Iterable[str], notes: Notes, parquet: ParquetSet | None
    ) -> Dataset:
        check_pages(pages, str(self.source), notes)
        settings = {"truth": ",".join(sorted(kinds)), **self.source.settings}
        if self.split.name:
            settings["split"] = self.split.name
        if self.has_other_splits and "split" not in self.options:
            notes.add("Read only (--ocr-option split=NAME chooses)", "split", self.split.name)
        fetch = partial(_fetch, self.source, parquet) if self.source.remote else None
        return Dataset(pages, settings, notes.lines(), fetch, notes.gaps())


def _fetch(
    source: DataFiles, parquet: ParquetSet | None, images: Iterable[ImageRef | None]
) -> None:
    wanted = [image for image in images if image]
    if parquet:
        parquet.fetch(wanted)
    paths = {image.path for image in wanted}
    source.download(name for name in source.files() if str(source.path(name)) in paths)
