"""Finds the image that a file of ground truth belongs to."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_ocrbench.datasets.own.names import TRUTH_MARK, without_suffix
from pytest_ocrbench.datasets.source import is_paged
from pytest_ocrbench.files import fold

_OCROPUS_MARK = re.compile(r"\.(bin|nrm|raw)$")
_NUMBERED = re.compile(r"(.+?)[ ._-](?:p|page)?[ ._-]?(\d{1,6})", re.IGNORECASE)

_BY_PATH, _ELSEWHERE = 1, 2

Distance = tuple[int, int, int]
"""How it was found, the levels up to the common folder, and minus the like-named last folders."""


@dataclass(frozen=True, slots=True)
class Match:
    images: Sequence[str]
    """More than one where they are equally near."""
    distance: Distance
    page: int | None = None
    """From 1, where the file's name picks a page of a PDF or TIFF."""

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.images[0])

    @property
    def is_guess(self) -> bool:
        """Tell whether nothing but a name in common connects it with the image."""
        return self.distance[0] == _ELSEWHERE


def _ancestors(folder: str) -> Iterator[str]:
    yield folder
    while folder:
        folder = posixpath.dirname(folder)
        yield folder


class Images:
    """The images of a data set, indexed so that a look-up doesn't grow with their number."""

    def __init__(self, names: Sequence[str]) -> None:
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._trees: dict[str, dict[tuple[str, tuple[str, ...]], list[str]]] = {}
        for name in names:
            folder, base = posixpath.split(name)
            stem = without_suffix(base)
            for alias in {base, stem, _OCROPUS_MARK.sub("", stem)}:
                self._by_path[fold(posixpath.join(folder, alias))].append(name)
                self._by_name[fold(alias)].append(name)

    def find(self, folder: str, stem: str | None, named: str | None) -> Match | None:
        """Look beside the file, then at the path that it names, then for the nearest namesake."""
        stems = list(dict.fromkeys([stem, TRUTH_MARK.sub("", stem)])) if stem else []
        named = posixpath.normpath(named.replace("\\", "/")) if named else ""
        base = posixpath.basename(named)

        for alias in stems:
            if found := self._by_path.get(fold(posixpath.join(folder, alias))):
                return Match(_narrow(found, alias, base), (0, 0, 0))
        for level, above in enumerate(_ancestors(folder) if named else ()):
            if found := self._by_path.get(fold(posixpath.normpath(posixpath.join(above, named)))):
                return Match(_narrow(found, "", base), (_BY_PATH, level, 0))
        for alias in filter(None, [*stems, base, without_suffix(base)]):
            if match := self._nearest(folder, alias, base):
                return match
        return self._find_page(folder, stems[-1]) if stems else None

    def _find_page(self, folder: str, stem: str) -> Match | None:
        """Take report_2.txt and report/2.txt for page 2 of report.pdf."""
        places = [
            (folder, stem),
            (posixpath.dirname(folder), f"{posixpath.basename(folder)}_{stem}"),
        ]
        for place, name in places:
            numbered = _NUMBERED.fullmatch(name)
            match = numbered and self._nearest(place, numbered[1], "")
            if numbered and match and (paged := list(filter(is_paged, match.images))):
                return Match(paged, (_BY_PATH, *match.distance[1:]), int(numbered[2]))
        return None

    def _nearest(self, folder: str, alias: str, base: str) -> Match | None:
        if fold(alias) not in self._by_name:
            return None
        tree, parts = self._tree(fold(alias)), tuple(fold(folder).split("/"))
        for level, above in enumerate(_ancestors(folder)):
            # labels/val/1.txt goes with images/val/1.png, not with images/train/1.png.
            for alike in range(level, -1, -1):
                if found := tree.get((above, parts[len(parts) - alike :])):
                    direct = [name for name in found if posixpath.dirname(name) == above]
                    return Match(_narrow(direct or found, alias, base), (_ELSEWHERE, level, -alike))
        return None

    def _tree(self, key: str) -> dict[tuple[str, tuple[str, ...]], list[str]]:
        """Index the images of one name by each folder above them, and each end of the rest."""
        if key in self._trees:
            return self._trees[key]
        tree = defaultdict(list)
        for name in self._by_name[key]:
            folder = posixpath.dirname(name)
            parts = tuple(fold(folder).split("/"))
            for level, above in enumerate(_ancestors(folder)):
                for alike in range(level + 1):
                    tree[above, parts[len(parts) - alike :]].append(name)
        if len(self._by_name[key]) > 1:
            self._trees[key] = tree
        return tree


def _narrow(found: Sequence[str], stem: str, base: str) -> Sequence[str]:
    """Prefer the image that the file names, then those whose stem is spelled exactly alike."""
    named = [name for name in found if posixpath.basename(name) == base]
    alike = [name for name in found if without_suffix(posixpath.basename(name)) == stem]
    return named or alike or found
