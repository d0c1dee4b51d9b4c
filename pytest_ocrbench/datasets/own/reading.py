"""One reading of a data set: its pages, their slices, what it left out, and what to tell of it."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from pytest_ocrbench.datasets.own.inventory import is_unlabelled, sample_id
from pytest_ocrbench.datasets.source import DataFiles, is_paged
from pytest_ocrbench.datasets.tables import column_name
from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.files import encodable
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Page

MAX_TEXT = 1_000_000
MAX_ID = 1000

NO_IMAGE = "ground truth has no image (restore it, or give --ocr-option=ignore=PATTERN)"
NO_TRUTH = (
    "a page has no ground truth (add it, or give --ocr-option=ignore=PATTERN or untranscribed=skip)"
)
NOT_READ = "Not read as ground truth, because of truth=none:"
WAY_OUT = (
    'Write a JSON Lines file with a row such as {"image": "a.png", "text": "..."} for each image, '
    "or add a format (docs/python.md)."
)

_FOLDER = " folder"  # No column's name has a space.
_MOST_VALUES, _FEW_VALUES, _LONGEST_VALUE = 100, 12, 80
_TOO_VARIED = "No slices (--ocr-option=slice_columns=A,B chooses), too long or varied values in"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_NO_CHARACTER = re.compile("[\0\ud800-\udfff]")
_UNREAD = {
    ".mdb": "LMDB",
    ".arrow": "Arrow",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "spreadsheets; save them as CSV"),
    **dict.fromkeys((".docx", ".doc", ".odt", ".rtf"), "documents; save them as plain text"),
    **dict.fromkeys((".zip", ".tar", ".gz", ".7z"), "archives; unpack them"),
    **dict.fromkeys((".json", ".xml", ".mat", ".h5", ".pkl", ".tfrecord"), "an unknown layout"),
}


def in_folder(image: str) -> dict[str, str]:
    """Return what a page's slices hold of its folder until they are chosen."""
    return {_FOLDER: posixpath.dirname(sample_id(image)) or "."}


def pages_of(source: DataFiles, image: str) -> list[int]:
    """Return the index of each page, or none for a damaged file, whose samples will say so."""
    from pytest_ocrbench.images import page_indices

    paths = source.download([image] if is_paged(image) else [])
    try:
        return page_indices(ImageRef(str(paths[0]))) if paths else []
    except InputError:
        return []


def bare_pages(source: DataFiles, image: str, indices: list[int]) -> list[Page]:
    """Return an image's pages without their text. `indices` are from `pages_of`."""
    path = str(source.path(image))
    if len(indices) < 2:
        return [Page(sample_id(image), ImageRef(path), "", in_folder(image))]
    return [
        Page(sample_id(image, number), ImageRef(path, page=index), "", in_folder(image))
        for number, index in enumerate(indices, 1)
    ]


class Reading:
    def __init__(self, options: Options) -> None:
        self.pages: list[Page] = []
        self.untranscribed: list[Page] = []
        """The pages without ground truth, which only the option `checks` has a use for."""
        self.kinds: set[str] = set()
        self.files: dict[str, str] = {}
        """The files of ground truth that were used, each with the id of one of its pages."""
        self.lost: dict[str, list[str]] = defaultdict(list)
        """What could be a page and isn't scored, by its cause."""
        self.has_images = True
        self.is_unlabelled = is_unlabelled(options)
        self.keeps_untranscribed = self.is_unlabelled or "checks" in options
        self.skips_untranscribed = bool(options.choice("untranscribed", ["skip"], ""))
        self.named_slices = set(map(column_name, options.names("slice_columns")))
        self._options = options
        self._notes: dict[tuple[str, str], list[str]] = defaultdict(list)

    def no_truth(self, page: Page, name: str) -> None:
        if self.is_unlabelled:
            self.pages.append(page)
        elif self.keeps_untranscribed:
            self.untranscribed.append(page)
        elif self.skips_untranscribed:
            self.note("Left out, no ground truth for", "page", name)
        else:
            self.lost[NO_TRUTH].append(name)

    def no_truth_for(self, source: DataFiles, image: str) -> None:
        indices = pages_of(source, image) if self.keeps_untranscribed else []
        for page in bare_pages(source, image, indices):
            self.no_truth(page, image)

    def note(self, cause: str, noun: str, name: str) -> None:
        """Have a line read "<cause> 2 <noun>s: <name>, <name>."."""
        self._notes[cause, noun].append(name)

    def notes(self) -> list[str]:
        return [
            encodable(f"{cause} {counted(len(names), noun)}: {listed(names, 3)}.")
            for (cause, noun), names in self._notes.items()
        ]

    def gaps(self) -> list[str]:
        gaps = (f"{cause}: {listed(names, 20)}" for cause, names in self.lost.items() if names)
        return list(map(encodable, gaps))

    def choose_slices(self, is_a_manifest: bool) -> None:
        """Keep the slices that the user names, or else those that have a few short values.

        Until then, a page's value is "" for an empty cell, and None for one that is no plain value.
        """
        pages: list[Any] = [page.slices for page in (*self.pages, *self.untranscribed)]
        folders = [slices.pop(_FOLDER) for slices in pages]
        columns: dict[str, Counter[Any]] = defaultdict(Counter)
        for slices in pages:
            for name, value in slices.items():
                columns[name][value] += 1
        for name in sorted(self.named_slices) if is_a_manifest else ():
            if name not in (*columns, "folder", "top_folder") or None in columns.get(name, ()):
                why = f'there is no column "{name}" of plain values.'
                raise self._options.refuse("slice_columns", why)

        chosen = {name for name, counts in columns.items() if self._is_a_slice(name, counts)}
        by_folder = self.named_slices or self._folder_slices(set(folders), is_a_manifest)
        by_folder = set() if "folder" in chosen else by_folder - set(columns)
        for slices, folder in zip(pages, folders, strict=True):
            for name in [name for name, value in slices.items() if not value or name not in chosen]:
                del slices[name]
            both = {"folder": folder, "top_folder": folder.partition("/")[0]}
            slices |= {name: value for name, value in both.items() if name in by_folder}

    def _is_a_slice(self, name: str, counts: Counter[Any]) -> bool:
        del counts[""]
        most = min(_MOST_VALUES, max(_FEW_VALUES, counts.total() // 2))
        is_short = all(value and len(value) <= _LONGEST_VALUE for value in counts)
        if not self.named_slices and not (is_short and len(counts) <= most):
            self.note(_TOO_VARIED, "column", name)
            return False
        # A gate on the slice "de" doesn't cover the rows that have "DE".
        first: dict[str, str] = {}
        for value in counts:
            key = unicodedata.normalize("NFKC", value).casefold().removesuffix(".0").rstrip(".")
            if first.setdefault(key, value) != value:
                cause = f'Kept apart in the slice "{name}", though spelled nearly alike:'
                self.note(cause, "pair", f'"{first[key]}" and "{value}"')
        return True

    def _folder_slices(self, folders: Collection[str], is_a_manifest: bool) -> set[str]:
        names = set()
        if len(folders) > _MOST_VALUES:
            self.note(_TOO_VARIED, "column", "folder")
        elif len(folders) > 1 or not (is_a_manifest or "." in folders):
            names.add("folder")
        tops = {folder.partition("/")[0] for folder in folders}
        if 1 < len(tops) <= _MOST_VALUES and any("/" in folder for folder in folders):
            names.add("top_folder")
        return names

    def check(self, place: str, files: Iterable[str] = ()) -> None:
        """Hold the pages to what all must satisfy. `files` are all that the data set has."""
        if not self.pages and not self.untranscribed:
            raise self._nothing_found(place, files)
        seen: dict[str, Page] = {}
        for page in self.pages:
            if not 0 < len(page.id) <= MAX_ID or _UNPRINTABLE.search(page.id):
                raise InputError(
                    f"{place}: {page.id[:80]!r} can't be a sample's id, which is 1 to {MAX_ID:,} "
                    "printable characters. Rename it."
                )
            if page.id in seen:
                raise InputError(
                    f'{place}: duplicate id "{page.id}", of both {seen[page.id].image} and '
                    f"{page.image}. Rename or remove one."
                )
            seen[page.id] = page
            if len(page.text) > MAX_TEXT:
                raise InputError(
                    f"{place}, {page.id}: {len(page.text):,} characters are over the limit of "
                    f"{MAX_TEXT:,} for one page. Check that it is the text of one image."
                )
            if found := _NO_CHARACTER.search(page.text):
                what = "a NUL character" if found[0] == "\0" else "half of a surrogate pair"
                raise InputError(
                    f"{place}, {page.id}: the text holds {what}, {found[0]!r}. Mend it."
                )
            if not (page.text.strip() or self.is_unlabelled):
                self.note("Scored as blank, the ground truth is empty on", "page", page.id)

    def _nothing_found(self, place: str, files: Iterable[str]) -> InputError:
        unread = defaultdict(list)
        for name in files:
            unread[_UNREAD.get(posixpath.splitext(name)[1].lower())].append(encodable(name))
        found = [f"{gap[0].upper()}{gap[1:]}." for gap in self.gaps()] + self.notes()
        found += [f"Not read: {listed(some, 3)} ({kind})." for kind, some in unread.items() if kind]
        if self.is_unlabelled:
            return InputError(
                f"{place}: no image was found. {' '.join([*found, 'Check'])} the path."
            )
        return InputError(
            f"{place}: no image with ground truth was found. {' '.join([*found, 'Give'])} a folder "
            "that holds both the images and their ground truth (text, Markdown, JSON, PAGE, ALTO, "
            "hOCR or ICDAR boxes), or a manifest in JSON Lines, CSV or Parquet. "
            f"For any other layout: {WAY_OUT} To run images without ground truth, give "
            "--ocr-option=truth=none."
        )
