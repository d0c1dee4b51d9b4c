"""Which files belong to the data set that --ocr-data names."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_ocrbench.datasets.base import Format
from pytest_ocrbench.datasets.delimited import split_label
from pytest_ocrbench.datasets.formats import all_formats, page, read_start, stem_of
from pytest_ocrbench.datasets.own.names import TRUTH_MARK, is_paperwork, is_table, without_suffix
from pytest_ocrbench.datasets.own.splits import Split
from pytest_ocrbench.datasets.source import DataFiles, LocalCopy, is_image
from pytest_ocrbench.files import typed_path
from pytest_ocrbench.options import Options

MANIFEST = "manifest"

_FILE_OPTIONS = ("checks", "equivalences", "prompt_file")
_LITTER = re.compile(r"(^|/)(\.|~\$|(__MACOSX|__snapshots__|@eaDir)/)")
_IMAGE_FOLDER = re.compile(r"(.*[ _-])?(images?|imgs?|scans?|png|jpe?g|tiff?)", re.IGNORECASE)


class Inventory:
    def __init__(
        self,
        source: DataFiles,
        options: Options,
        added: Mapping[str, Format] | None,
        replay: Path | None,
    ) -> None:
        self.source, self.options, self.replay = source, options, replay
        self.encoding = options.encoding("encoding")
        self.text_level = options.choice("text_level", page.LEVELS, "")
        self.formats = all_formats(added, self.encoding, self.text_level)
        names_columns = any(key.endswith("_column") for key in options.values)
        self.only = options.choice("truth", [*self.formats, MANIFEST], MANIFEST * names_columns)
        self._ignores = _matcher(options.names("ignore"))

        names = [name for name in source.files() if not _LITTER.search(name)]
        self.ignored = list(filter(self.is_ignored, names))
        others = [typed_path(options.text(key)) for key in _FILE_OPTIONS if key in options]
        for other in [*others, *filter(None, [replay])]:
            names = _without(other, names, source)
        names = [name for name in names if not self.is_ignored(name)]
        names = [name for name in names if is_image(name) or is_table(name) or self.is_truth(name)]
        self._stems = {posixpath.basename(without_suffix(n)) for n in names if is_image(n)}
        names = [name for name in names if not is_paperwork(name) or self.is_namesake(name)]
        tables = {name for name in names if is_table(name) and not self.is_namesake(name)}
        self.split = Split(source, names, tables, options)
        self.images = list(filter(is_image, self.split.names))
        self.tables = [*filter(is_table, self.split.names), *self._label_lists()]

    def is_ignored(self, name: str) -> bool:
        return self._ignores.match(name) is not None

    def is_truth(self, name: str) -> bool:
        return not is_image(name) and any(stem_of(name, kind) for kind in self.formats.values())

    def is_namesake(self, name: str) -> bool:
        """Tell a file that is named after an image, and so is about that image alone."""
        stem = posixpath.basename(name).rpartition(".")[0]
        return stem in self._stems or without_suffix(TRUTH_MARK.sub("", stem)) in self._stems

    def _label_lists(self) -> list[str]:
        """Find the text files in which most lines start with an image's path."""
        texts = [
            name
            for name in self.split.names
            if name.lower().endswith(".txt")
            and not self.is_namesake(name)
            and self.only in ("", MANIFEST)
        ]
        found = []
        for name, path in zip(texts, self.source.download(texts), strict=True):
            lines = list(filter(str.strip, read_start(path, self.encoding).splitlines()))
            images = [label[0] for label in map(split_label, lines) if label]
            is_of_this_set = any(self.is_namesake(image.replace("\\", "/")) for image in images)
            are_elsewhere = "image_root" in self.options or not self._stems
            if images and 2 * len(images) >= len(lines) and (is_of_this_set or are_elsewhere):
                found.append(name)
        return found

    def with_partners(self) -> tuple[DataFiles, list[str]]:
        """Add what lies around one file, or around a folder that has ground truth but no image."""
        source, tables = self.source, set(self.tables)
        names = [n for n in self.split.names if n not in tables or not n.lower().endswith(".txt")]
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
    if source.remote or not path.resolve().is_relative_to(top := source.path("").resolve()):
        return names
    inside = path.resolve().relative_to(top).as_posix()
    return [name for name in names if name != inside and not name.startswith(f"{inside}/")]


def _inside(top: Path, folder: str = "") -> list[str]:
    with suppress(OSError):
        found = (posixpath.join(folder, each.name) for each in (top / folder).iterdir())
        return sorted(name for name in found if not _LITTER.search(name))
    return []
