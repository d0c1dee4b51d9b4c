"""Which files belong to the data set that --ocr-data names, and to the split that is to run."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets.base import Format
from pytest_ocrbench.datasets.formats import all_formats, page, read_start, record, stem_of
from pytest_ocrbench.datasets.parquet import ParquetSet, split_of
from pytest_ocrbench.datasets.source import DataFiles, LocalCopy, is_image
from pytest_ocrbench.datasets.tables import CSV_SUFFIXES, JSON_SUFFIXES, image_cell
from pytest_ocrbench.errors import unknown
from pytest_ocrbench.files import encodable, typed_path
from pytest_ocrbench.options import Options

MANIFEST, RECORDS, NONE = "manifest", "json", "none"
TRUTH_MARK = re.compile(r"^gt[_-]|[._-]gt$", re.IGNORECASE)

_SPLITS = ("test", "eval", "validation", "valid", "val", "dev", "train")
"""On the hub, the first of these that exists is the default."""
_FILE_OPTIONS = ("checks", "equivalences", "prompt_file", "schema")
_LITTER = re.compile(r"(^|/)(\.|~\$|(__MACOSX|__snapshots__|@eaDir)/)")
_IMAGE_FOLDER = re.compile(r"(.*[ _-])?(images?|imgs?|scans?|png|jpe?g|tiff?)", re.IGNORECASE)
_PAPERWORK = re.compile(
    r"((?i:read_?me([._ -].*)?|licen[cs]e|requirements|classes|dict|filestate)"
    r"|COPYING|NOTICE|CHANGELOG|SOURCE|CITATION|CONTRIBUTING|AUTHORS)\.(?i:md|txt)"
    r"|(?i:.+\.(pred|(png|jpe?g|tiff?)\.(?!gt\.)[a-z]+)\.txt|(.+[._-])?schema\.json|baseline\.json)"
    r"|(?i:.+\.draft\.(txt|md|json))"
)
"""The fixed names of files about a data set, and of answers: a.pred.txt, a.draft.txt."""


def is_unlabelled(options: Options) -> bool:
    return options.text("truth").strip().lower() == NONE


def is_table(name: str) -> bool:
    return name.lower().endswith((*JSON_SUFFIXES, *CSV_SUFFIXES, ".parquet"))


def is_truth(name: str, formats: Mapping[str, Format]) -> bool:
    return not is_image(name) and any(stem_of(name, kind) for kind in formats.values())


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image(name) else name


def sample_id(image: str, number: int | None = None) -> str:
    """Make the id of an image from its relative path, and its page's number if it has several."""
    name = encodable(re.sub(r"^(\.\./)+", "", without_suffix(image)))
    return name if number is None else f"{name}/{number}"


def is_other_split(folder: str, table: str) -> bool:
    """Tell that train/ can't hold the images of test.jsonl, whatever they are called."""
    its, tables = ({*re.findall("[a-z]+", name.lower())} & {*_SPLITS} for name in (folder, table))
    return bool(its and tables) and {s[:3] for s in its}.isdisjoint(s[:3] for s in tables)


class Split:
    """The option `split`, else the hub's default. Without it a local copy is read whole."""

    def __init__(
        self, source: DataFiles, names: Sequence[str], tables: set[str], options: Options
    ) -> None:
        self._options, self._tables = options, tables
        self._asked = options.text("split").strip().strip("/").lower()
        splits = {n: self._of(n) for n in names} if self._asked or source.remote else {}
        present = [split for split in _SPLITS if split in splits.values()]
        self.name = self._asked or next(iter(present), "")
        self.names = list(names)
        """Its files, and those of no split that it may need."""
        self.has_files = self.name in splits.values()
        sorts = {self._sort(name) for name, split in splits.items() if split == self.name}
        self._has_images = "image" in sorts
        if self.has_files:
            self.names = [
                name
                for name, split in splits.items()
                if split == self.name or (split is None and self._sort(name) not in sorts)
            ]
        elif self._asked and (present or not any(map(is_table, names))):
            raise options.refuse("split", f"{source}: " + unknown("split", self._asked, present))
        self.has_others = len(self.names) < len(names)

    def has_image(self, image: str) -> bool:
        """An image of no split may be listed by another split's manifest."""
        return not self.name or self._of(image) == self.name

    def holds(self, table: str, row: Mapping[str, Any], image: str) -> bool:
        """Tell by the table's name, the row's column "split" and the image's folder."""
        if not self.name:
            return True
        cell = str(row.get("split")).strip().lower()
        if self._of(table) == self.name:  # A file called train may hold all splits.
            named = self._asked in _SPLITS and cell in _SPLITS
            return not named or cell[:3] == self.name[:3]
        if self._asked and "split" in row:
            return cell == self.name
        if self._asked and not self._has_images:
            raise self._options.refuse(
                "split", f'{table} is in no such split, and has no column "split".'
            )
        return not self._has_images or self._of(image) == self.name

    def _of(self, name: str) -> str | None:
        asked, known = self._asked, [*_SPLITS, self._asked]
        # Any folder can be named, such as one of several configurations.
        if asked and asked not in _SPLITS and name.lower().startswith((f"{asked}/", f"{asked}-")):
            return asked
        if name in self._tables:
            return split_of(name, known)
        # A page is in the split of its folder, even if it is called train_ticket.
        by_folder = split_of(posixpath.dirname(name), known)
        return by_folder or (split_of(name, known) if asked and not is_image(name) else None)

    def _sort(self, name: str) -> str:
        if name in self._tables:
            return name.rpartition(".")[2].lower()
        return "image" if is_image(name) else "truth"


class Inventory:
    def __init__(
        self,
        source: DataFiles,
        options: Options,
        added: Mapping[str, Format] | None,
        replay: Path | None,
    ) -> None:
        self.source, self.options, self.replay = source, options, replay
        self.parquet = ParquetSet(source)
        self.encoding = options.encoding("encoding")
        self.text_level = options.choice("text_level", page.LEVELS, "")
        self.formats = all_formats(added, self.encoding, self.text_level)
        self.records = {RECORDS} if self.formats[RECORDS].recognize is record.recognize else set()
        """Our format of JSON records, unless a plugin has taken its name."""
        names_columns = any(key.endswith("_column") for key in options.values)
        kinds = [*self.formats, MANIFEST, NONE]
        self.only = options.choice("truth", kinds, MANIFEST * names_columns)
        self._ignores = _matcher(options.names("ignore"))

        names = [name for name in source.files() if not _LITTER.search(name)]
        self.ignored = list(filter(self.is_ignored, names))
        inputs = [typed_path(options.text(key)) for key in _FILE_OPTIONS if key in options]
        for path in filter(None, [*inputs, replay]):
            names = _without(path, names, source)
        names = [name for name in names if not self.is_ignored(name)]
        self._stems = {posixpath.basename(without_suffix(n)) for n in names if is_image(n)}
        names = list(filter(self._may_be_data, names))
        tables = {name for name in names if is_table(name) and not self.is_namesake(name)}
        self.split = Split(source, names, tables, options)
        self.images = list(filter(is_image, self.split.names))
        self._lists = self._label_lists() if self.only in ("", MANIFEST, NONE) else []
        self.tables = [*filter(is_table, self.split.names), *self._lists]

    def is_ignored(self, name: str) -> bool:
        return self._ignores.match(name) is not None

    def is_namesake(self, name: str) -> bool:
        """Tell a file that is named after an image, and so is about that image alone."""
        stem = posixpath.basename(name).rpartition(".")[0]
        return stem in self._stems or without_suffix(TRUTH_MARK.sub("", stem)) in self._stems

    def _may_be_data(self, name: str) -> bool:
        if _PAPERWORK.fullmatch(posixpath.basename(name)):
            return self.is_namesake(name)
        return is_image(name) or is_table(name) or is_truth(name, self.formats)

    def _label_lists(self) -> list[str]:
        """Find the text files in which most lines name an image."""
        texts = [name for name in self.split.names if name.lower().endswith(".txt")]
        texts = [name for name in texts if not self.is_namesake(name)]
        found = []
        for name, path in zip(texts, self.source.download(texts), strict=True):
            lines = list(filter(str.strip, read_start(path, self.encoding).splitlines()))
            images = [cell[0] for cell in map(image_cell, lines) if cell]
            is_of_this_set = any(self.is_namesake(image.replace("\\", "/")) for image in images)
            are_elsewhere = "image_root" in self.options or not self._stems
            if images and 2 * len(images) >= len(lines) and (is_of_this_set or are_elsewhere):
                found.append(name)
        return found

    def with_partners(self) -> tuple[DataFiles, list[str]]:
        """Add what lies around one file, or around a folder that has ground truth but no image."""
        source, lists = self.source, set(self._lists)
        names = [name for name in self.split.names if name not in lists]
        if not isinstance(source, LocalCopy) or (self.images and not source.is_one_file):
            return source, names
        folder = source.folder
        if self.images:
            stem = without_suffix(source.top.name)
            alike = re.compile(rf"(gt[_-])?{re.escape(stem)}[ ._-]", re.IGNORECASE)
            names = [*filter(alike.match, _inside(folder)), *_inside(folder, stem)]
        elif images := list(filter(is_image, _inside(folder))):
            names = [*names, *images]
        else:
            around = _inside(folder.parent)
            beside = (_inside(folder.parent, sub) for sub in around if _IMAGE_FOLDER.fullmatch(sub))
            if images := [name for some in (around, *beside) for name in some if is_image(name)]:
                names = [*(f"{folder.name}/{name}" for name in names), *images]
                folder = folder.parent
        return LocalCopy(folder), [name for name in names if not self.is_ignored(name)]


def _matcher(patterns: Sequence[str]) -> re.Pattern[str]:
    """A pattern may match a path, a file's name or any folder, in any letter case."""
    typed = (one.replace("\\", "/").removeprefix("./").strip("/") for one in patterns)
    anywhere = (form.format(one) for one in typed for form in ("{}", "*/{}", "{}/*", "*/{}/*"))
    return re.compile("|".join(map(fnmatch.translate, anywhere)) or "(?!)", re.IGNORECASE)


def _without(path: Path, names: list[str], source: DataFiles) -> list[str]:
    """Leave out this file, or all that is in this folder, if it lies inside the data."""
    if source.remote or not path.resolve().is_relative_to(top := source.folder.resolve()):
        return names
    inside = path.resolve().relative_to(top).as_posix()
    return [name for name in names if name != inside and not name.startswith(f"{inside}/")]


def _inside(top: Path, folder: str = "") -> list[str]:
    with suppress(OSError):
        found = (posixpath.join(folder, each.name) for each in (top / folder).iterdir())
        return sorted(name for name in found if not _LITTER.search(name))
    return []
