"""What a data set is once it is read, and what a format of ground truth is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_ocrbench.datasets.source import Fetch
from pytest_ocrbench.records import Form, Page, Size, Span


@dataclass(frozen=True)
class Dataset:
    pages: Sequence[Page]
    settings: Mapping[str, str] = field(default_factory=dict)
    """What the signature should record, such as the kind of ground truth that was used."""
    notes: Sequence[str] = ()
    """What the user must hear, such as files that were left out and why."""
    fetch: Fetch = lambda images, dry_run=False: {}
    """Downloads these images, for a data set that is not on this machine."""
    gaps: Sequence[str] = ()
    """Pages that seem to be lost. A run without them can't pass."""
    form: Form = "text"
    """What its ground truth is written in, which chooses the scorer."""
    untranscribed: Sequence[Page] = ()
    """With the option `checks`: the pages without ground truth."""
    has_images: bool = True
    """False where stored answers are scored, and the pages' images are only names."""
    is_unlabelled: bool = False
    """The user asked for `truth=none`, so the pages' texts are no ground truth."""


@dataclass(frozen=True, slots=True)
class Transcript:
    """What a file of ground truth says about one page."""

    text: str | None
    """None for a page that nobody has transcribed, and "" for a blank one."""
    lines: Sequence[Span] = ()
    paragraphs: Sequence[Span] = ()
    size: Size | None = None
    """The page's extent in the units of its boxes. None where they are the image's pixels."""
    image: str | None = None
    """The image's name or path, where the file gives one."""
    warning: str = ""
    """A doubt to show the user. Pages with the same words are listed together."""
    is_layout_only: bool = False
    """The file describes the page, and finds no line of text on it."""
    is_unpaged: bool = False
    """The file marks no page, so it is about all that its PDF or TIFF has."""


@dataclass(frozen=True)
class Format:
    """A kind of file that holds the ground truth of one image."""

    suffixes: Sequence[str]
    """Such as [".json"]. What is left of a file's name is matched with the images' names."""
    read: Callable[[Path], Sequence[Transcript]]
    """Returns one transcript for each page of the file."""
    recognize: Callable[[str], bool] = lambda start: True
    """Tells from a file's first 8 KB whether it is of this kind, for suffixes that kinds share."""
