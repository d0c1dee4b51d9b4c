"""One reading of a data set: its pages, what it left out, and what the user must hear."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from pytest_ocrbench.datasets.own.inventory import bare_pages, pages_of
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError, counted, listed
from pytest_ocrbench.files import encodable
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Page

MAX_TEXT = 1_000_000
MAX_ID = 1000

NO_IMAGE = "ground truth has no image (restore it, or give --ocr-option=ignore=PATTERN)"
NO_TRUTH = (
    "a page has no ground truth (add it, or give --ocr-option=ignore=PATTERN or untranscribed=skip)"
)
OWN_ANSWER = "ground truth is also the stored answer (keep answers out of the data's folder)"
WAY_OUT = (
    'Write a JSON Lines file with a row such as {"image": "a.png", "text": "..."} for each image, '
    "or add a format (docs/extending.md)."
)

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_UNREAD = {
    ".mdb": "LMDB",
    ".arrow": "Arrow",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "spreadsheets; save them as CSV"),
    **dict.fromkeys((".docx", ".doc", ".odt", ".rtf"), "documents; save them as plain text"),
    **dict.fromkeys((".zip", ".tar", ".gz", ".7z"), "archives; unpack them"),
    **dict.fromkeys((".json", ".xml", ".mat", ".h5", ".pkl", ".tfrecord"), "an unknown layout"),
}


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
        self.parquet: ParquetSet | None = None
        self.has_images = True
        self.keeps_untranscribed = "checks" in options
        self.skips_untranscribed = bool(options.choice("untranscribed", ["skip"], ""))
        self._notes: dict[tuple[str, str], list[str]] = defaultdict(list)

    def no_truth(self, page: Page, name: str) -> None:
        if self.keeps_untranscribed:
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
            f"{cause} {counted(len(names), noun)}: {_named(names, 3)}."
            for (cause, noun), names in self._notes.items()
        ]

    def gaps(self) -> list[str]:
        return [f"{cause}: {_named(names, 20)}" for cause, names in self.lost.items() if names]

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
            _check_text(page.text, f"{place}, {page.id}")
            if not page.text or page.text.isspace():
                self.note("Scored as blank, the ground truth is empty on", "page", page.id)

    def _nothing_found(self, place: str, files: Iterable[str]) -> InputError:
        unread = defaultdict(list)
        for name in files:
            unread[_UNREAD.get(posixpath.splitext(name)[1].lower())].append(name)
        found = [f"{gap[0].upper()}{gap[1:]}." for gap in self.gaps()] + self.notes()
        found += [f"Not read: {_named(some, 3)} ({kind})." for kind, some in unread.items() if kind]
        return InputError(
            f"{place}: no image with ground truth was found. {' '.join([*found, 'Give'])} a folder "
            "that holds both the images and their ground truth (text, Markdown, PAGE, ALTO, hOCR "
            "or ICDAR boxes), or a manifest in JSON Lines, CSV or Parquet. "
            f"For any other layout: {WAY_OUT}"
        )


def _named(names: list[str], most: int) -> str:
    return encodable(listed(names, most))


def _check_text(text: str, place: str) -> None:
    if len(text) > MAX_TEXT:
        raise InputError(
            f"{place}: {len(text):,} characters are over the limit of "
            f"{MAX_TEXT:,} for one page. Check that it is the text of one image."
        )
    if "\0" in text:
        raise InputError(f"{place}: the text holds a NUL character. Remove it there.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{place}: the text holds half of a surrogate pair "
            f"({text[error.start]!r}), which is no character. Mend it there."
        ) from None
