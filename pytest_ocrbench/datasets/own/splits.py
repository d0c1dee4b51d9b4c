"""Which files and rows of a data set are in the split that is to run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_ocrbench.datasets.own.names import is_table
from pytest_ocrbench.datasets.parquet import split_of
from pytest_ocrbench.datasets.source import DataFiles, is_image
from pytest_ocrbench.errors import unknown
from pytest_ocrbench.options import Options

# On the hub, the first of these that exists is the default.
_SPLITS = ("test", "eval", "validation", "valid", "val", "dev", "train")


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
