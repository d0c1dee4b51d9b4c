"""Finds the folder from which a manifest's paths lead to its images."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_ocrbench.datasets.own.inventory import is_other_split
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import typed_path
from pytest_ocrbench.options import Options

_ADVICE = "Name the folder that the paths start from, with --ocr-option=image_root=FOLDER."


class ImageRoot:
    """Folders and images are named from the top of `source`, unless they are absolute."""

    def __init__(
        self, source: DataFiles, options: Options, manifest: str, cells: Sequence[object]
    ) -> None:
        """`cells` are some from the manifest's column of images."""
        self._source, self._place = source, source.place(manifest)
        self._base = posixpath.dirname(manifest)
        self._top = "" if source.remote else str(source.folder)
        self._is_named = "image_root" in options
        self._written_as: dict[str, str] = {}
        # PPOCRLabel starts each path with the name of the folder that its list is in.
        home = source.path(manifest).parent
        is_a_list = manifest.lower().endswith(".txt") and not (home / home.name).is_dir()
        self._prefix = f"{home.name}/" if is_a_list else ""
        self._paths = list(filter(None, map(self._typed, cells)))

        self.folder = self._named(options) if self._is_named else self._base
        self.is_lost = bool(self._paths) and not self._has_any(self.folder)
        if self.is_lost and self._is_named:
            why = f"it has none of the images of {manifest}, such as {self._paths[0]}."
            raise options.refuse("image_root", why)
        near = (one for one in self._near() if not is_other_split(one, manifest))
        found = list(filter(self._has_any, near)) if self.is_lost else []
        if len(found) > 1:
            raise InputError(f"{self._place}: its images could be in {listed(found)}. {_ADVICE}")
        self.was_found = bool(found)
        if found:
            self.folder, self.is_lost = found[0], False

    def locate(self, cell: object, column: str) -> tuple[str, str]:
        """Return the image's name as it is written, and as it is found."""
        if not (typed := self._typed(cell)):
            raise InputError(f'"{column}" holds no path. Give the image\'s, or remove the row.')
        if "://" in typed or typed.startswith("data:") or len(typed) > 4096:
            raise InputError(f'"{column}" holds a URL or data. Save the image and give its path.')
        written = self._inside(posixpath.normpath(posixpath.join(self._base, typed)))
        if not (self.was_found or self._is_named):
            return written, written
        found = self._inside(self._under(self.folder, typed))
        if (other := self._written_as.setdefault(found, written)) != written:
            raise InputError(
                f"both {written} and {other} would be {found}. Give an image_root that has "
                "the folders which tell them apart."
            )
        return written, found

    def absolute(self, image: str) -> str:
        # pathlib would take most of the time of a large manifest.
        return f"{self._top}/{image}" if self._top else str(self._source.path(image))

    def refusal(self) -> InputError:
        some = listed(self._paths, 3)
        return InputError(f"{self._place}: its images are not there ({some}). {_ADVICE}")

    def _typed(self, cell: object) -> str:
        typed = cell.get("path") if isinstance(cell, dict) else cell
        typed = typed.strip().replace("\\", "/") if isinstance(typed, str) else ""
        return typed.removeprefix("./").removeprefix(self._prefix)

    def _inside(self, name: str) -> str:
        if not (self._top and os.path.isabs(name)):  # noqa: PTH117
            return name
        # ".." leads up from where the folder really is, not from a link to it.
        start = self._top if name.startswith(f"{self._top}/") else os.path.realpath(self._top)
        return os.path.relpath(name, start).replace(os.sep, "/")

    def _under(self, root: str, path: str) -> str:
        """Of another machine's absolute path, the longest end that is under a named root counts."""
        if self._is_named and (path.startswith("/") or path[1:3] == ":/"):
            parts = path.split("/")
            ends = (posixpath.join(root, *parts[start:]) for start in range(1, len(parts)))
            return posixpath.normpath(next(filter(self._exists, ends), path))
        return posixpath.normpath(posixpath.join(root, path))

    def _named(self, options: Options) -> str:
        typed = options.text("image_root")
        beside = posixpath.normpath(posixpath.join(self._base, typed.replace("\\", "/")))
        if self._source.remote:
            return beside
        for folder in (typed_path(typed), self._source.path(beside)):
            if folder.is_dir():
                return self._from_the_top(folder)
        raise options.refuse("image_root", "there is no such folder. Check the path.")

    def _near(self) -> Iterator[str]:
        """The folders inside its own and the one above, and the one where training would start."""
        base = self._base
        if self._source.remote:
            folders = {posixpath.dirname(name) for name in self._source.files()}
            inside = [one for one in folders if one != base and posixpath.dirname(one) == base]
            yield from sorted({*inside, posixpath.dirname(base)})
        else:
            home = self._source.path(base)
            inner = [path for path in home.iterdir() if path.is_dir() and path.name[0] != "."]
            yield from sorted(set(map(self._from_the_top, [*inner, home.parent, Path.cwd()])))

    def _from_the_top(self, folder: Path) -> str:
        return Path(os.path.relpath(folder.resolve(), self._source.folder.resolve())).as_posix()

    def _has_any(self, root: str) -> bool:
        return any(self._exists(self._under(root, path)) for path in self._paths)

    def _exists(self, name: str) -> bool:
        if self._source.remote:
            return posixpath.normpath(name) in self._source.files()
        return os.path.isfile(self._source.path(name))  # noqa: PTH113 - never raises
