"""Users' own ground truth, in whatever form their tools left it."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.answers import is_answer
from pytest_ocrbench.datasets.base import Dataset, Format
from pytest_ocrbench.datasets.formats import all_formats, identify, stem_of
from pytest_ocrbench.datasets.own import markdown
from pytest_ocrbench.datasets.own.checks import check_pages
from pytest_ocrbench.datasets.own.columns import folder_is_slice
from pytest_ocrbench.datasets.own.discovery import find_manifests
from pytest_ocrbench.datasets.own.folder import Folder
from pytest_ocrbench.datasets.own.listing import list_files, with_partners
from pytest_ocrbench.datasets.own.manifest import Manifests
from pytest_ocrbench.datasets.own.markdown import MARKDOWN, is_markdown, markdown_truth
from pytest_ocrbench.datasets.own.names import (
    is_image,
    is_image_folder_table,
    is_table,
    loose_tables,
    without_suffix,
)
from pytest_ocrbench.datasets.own.notes import OWN_ANSWER, Notes
from pytest_ocrbench.datasets.own.paged import bare_pages
from pytest_ocrbench.datasets.own.splits import Split
from pytest_ocrbench.datasets.own.stand_ins import stand_in_images
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.datasets.source import DataFiles, Progress
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Page

OPTIONS = {
    "truth": "the kind of ground truth: text, markdown, page, alto, hocr, icdar or manifest",
    "image_column": "the manifest's column of images",
    "text_column": "the manifest's column of texts",
    "id_column": "the manifest's column of ids",
    "slice_columns": "the manifest's columns to slice by, separated by commas",
    "split": "read only this split, such as test",
    **hub.OPTIONS,
}

_MANIFEST = "manifest"
_Found = tuple[Folder, list[Page], Notes]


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
        truths = dict.fromkeys([*kinds, MARKDOWN, _MANIFEST])
        self.only = options.choice("truth", truths, _MANIFEST if names_columns else "")
        self.all_kinds = {**kinds, MARKDOWN: kinds.get(MARKDOWN, markdown.FORMAT)}
        """Markdown is looked at only after the others, unless the user chose it."""
        kinds = self.all_kinds if self.only == MARKDOWN else kinds
        self.path, self.options, self.kinds, self.replay = path, options, kinds, replay
        self.is_file = path is not None and not path.is_dir()
        self.source = hub.open_source(path, "", options, progress)
        self.files = list_files(self.source)
        if "checks" in options:  # Its rows would pass for a manifest's.
            self.files = self._without(Path(options.text("checks")).expanduser(), self.files)
        names = list(filter(self._may_be_data, self.files))
        self.split = Split(self.source, names, options)
        self.names, self.has_other_splits = self.split.names, len(self.split.names) < len(names)
        self.images = list(filter(is_image, self.names))

    def _may_be_data(self, name: str) -> bool:
        kinds = self.kinds.values()
        return is_image(name) or is_table(name) or any(stem_of(name, kind) for kind in kinds)

    def _without(
        self, path: Path, names: Sequence[str], source: DataFiles | None = None
    ) -> list[str]:
        """Leave out this file, or all that is in this folder, if it lies inside the data."""
        source = source or self.source
        if source.remote or not path.resolve().is_relative_to(top := source.path("").resolve()):
            return list(names)
        inside = path.resolve().relative_to(top).as_posix()
        return [name for name in names if name != inside and not name.startswith(f"{inside}/")]

    def _notes(self) -> Notes:
        return Notes(keeps_untranscribed="checks" in self.options)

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
        notes = self._notes()
        manifests = Manifests(self.source, self.options, self.split, notes)
        pages = manifests.read(tables)
        for image in self.images:
            if image not in manifests.images and notes.keeps_untranscribed:
                bare = bare_pages(self.source, image)
                notes.untranscribed += [replace(page, slices={}) for page in bare]
            elif image not in manifests.images:
                notes.add("Left out, no row in the manifest for", "image", image)
        for name in self._namesakes() if not self.only else ():
            notes.add("Used the manifest (--ocr-option truth=KIND chooses), not", "file", name)
        return self._dataset(
            pages, dict.fromkeys((p.id for p in pages), _MANIFEST), notes, manifests.parquet
        )

    def _from_files(self) -> Dataset:
        source, names = self.source, [*self.names, *self._markdown_files()]
        around = source, names
        if self.path and (self.is_file or not self.images):
            around = with_partners(self.path, names)
        folder, pages, notes = self._read_folder(*around, self.kinds)
        may_have_manifest = not (self.only or self.is_file)
        if not pages and may_have_manifest and self._manifests(list(filter(is_table, self.names))):
            return self._from_tables(self._other_manifests())

        source = around[0]
        folder, pages, notes = self._with_markdown(*around, folder.paired) or (folder, pages, notes)
        has_images = bool(pages or self.images or not self.replay)
        if not has_images and self.replay:
            source, names = self.source, self._without(self.replay, names)
            kinds = {self.only: self.all_kinds[self.only]} if self.only else self.all_kinds
            names += stand_in_images(source, names, kinds)
            folder, pages, notes = self._read_folder(source, names, self.kinds)
            folder, pages, notes = self._with_markdown(source, names, folder.paired) or (
                folder,
                pages,
                notes,
            )

        if may_have_manifest:
            if not (pages or notes.untranscribed) and (tables := self._other_manifests()):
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
        folders = {page.slices["folder"] for page in (*pages, *notes.untranscribed)}
        if folders == {"."} or not folder_is_slice(folders, self.options, notes):
            pages = [replace(page, slices={}) for page in pages]
            notes.untranscribed = [replace(page, slices={}) for page in notes.untranscribed]
        return replace(self._dataset(pages, folder.kinds, notes, None), has_images=has_images)

    def _read_folder(
        self, source: DataFiles, names: Sequence[str], kinds: Mapping[str, Format]
    ) -> _Found:
        notes = self._notes()
        folder = Folder(source, names, kinds, self.only or None, "tasks" in self.options, notes)
        pages = folder.read(name_unpaired_images=bool(self.images) or not self.is_file)
        return folder, pages, notes

    def _markdown_files(self) -> list[str]:
        """They have no say in which splits there are, unless there is nothing else."""
        if MARKDOWN in self.kinds or self.only:
            return []
        files = list(filter(is_markdown, self.files))
        if not self.names:
            self.split = Split(self.source, files, self.options)
            self.has_other_splits = len(self.split.names) < len(files)
            return list(self.split.names)
        if not self.has_other_splits:
            return files
        both = Split(self.source, [*filter(self._may_be_data, self.files), *files], self.options)
        return list(filter(is_markdown, both.names))

    def _with_markdown(
        self, source: DataFiles, names: Sequence[str], paired: Collection[str]
    ) -> _Found | None:
        """Read the folder again with its Markdown files, if those are ground truth."""
        if MARKDOWN in self.kinds or self.only:
            return None
        others = self._without(self.replay, names, source) if self.replay else names
        if not (files := markdown_truth(others, paired)):
            return None
        names = [*(name for name in names if not is_markdown(name)), *files]
        return self._read_folder(source, names, self.all_kinds)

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
        self,
        pages: Sequence[Page],
        kinds: Mapping[str, str],
        notes: Notes,
        parquet: ParquetSet | None,
    ) -> Dataset:
        """`kinds` has the kind of each page's ground truth, by its id."""
        check_pages(pages, str(self.source), notes)
        settings = {
            "truth": ",".join(sorted(set(kinds.values()))) or "none",
            **self.source.settings,
        }
        if self.split.name:
            settings["split"] = self.split.name
        if self.has_other_splits and "split" not in self.options:
            notes.add("Read only (--ocr-option split=NAME chooses)", "split", self.split.name)
        fetch = partial(_fetch, self.source, parquet) if self.source.remote else None
        is_ours = self.all_kinds[MARKDOWN] is markdown.FORMAT
        in_markdown = {name for name, kind in kinds.items() if kind == MARKDOWN and is_ours}
        return Dataset(
            pages, settings, notes.lines(), fetch, notes.gaps(), in_markdown, notes.untranscribed
        )


def _fetch(
    source: DataFiles, parquet: ParquetSet | None, images: Iterable[ImageRef | None]
) -> None:
    wanted = [image for image in images if image]
    if parquet:
        parquet.fetch(wanted)
    paths = {image.path for image in wanted}
    source.download(name for name in source.files() if str(source.path(name)) in paths)
