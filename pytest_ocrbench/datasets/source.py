"""The files of a data set behind one interface, whether they are here or on the hub.

What can go wrong between here and the Hugging Face hub, in plain words.
"""

from __future__ import annotations

import errno
import json
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import replacing

_LOCAL = "or name a local copy with --ocr-data=NAME=PATH"
_LOG_IN = "`hf auth login` or set HF_TOKEN"


@contextmanager
def plain_faults(repo: str, revision: str = "") -> Iterator[None]:
    """Turn the faults of the hub's client, the network and the cache's disk into InputError."""
    from huggingface_hub import constants, errors

    try:
        yield
    except errors.HFValidationError:
        why = 'not the id of a data set on the hub. Write it as "owner/name".'
    except errors.GatedRepoError:
        why = (
            f"the data set is gated. Accept its terms at {constants.ENDPOINT}/datasets/{repo}, "
            f"then run {_LOG_IN}."
        )
    except errors.RevisionNotFoundError:
        why = f'the hub has no revision "{revision}". Name another with --ocr-option=revision=main.'
    except errors.RepositoryNotFoundError:
        why = f"the hub has no such data set. Check the id; if it is private, run {_LOG_IN}."
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        step = f"Check your access: run {_LOG_IN}" if status in (401, 403) else "Try again later"
        why = f"the hub answered {status} {error.response.reason_phrase}. {step}, {_LOCAL}."
    except errors.OfflineModeIsEnabled:
        why = (
            "HF_HUB_OFFLINE is set, and this run needs data that aren't downloaded yet. "
            f"Unset it for one run, {_LOCAL}."
        )
    except errors.HTTPError as error:  # type: ignore[attr-defined]
        why = (
            f"can't reach {constants.ENDPOINT} ({str(error) or type(error).__name__}). Check the "
            f"network and run again (what was downloaded is kept), {_LOCAL}."
        )
    except json.JSONDecodeError:
        why = f"{constants.ENDPOINT} doesn't answer as the hub does. Check HF_ENDPOINT, {_LOCAL}."
    except OSError as error:
        why = cache_fault(error)
    else:
        return
    raise InputError(f"{repo}: {why}") from None


def cache_fault(error: OSError) -> str:
    from huggingface_hub import constants

    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return (
        f"can't write to {constants.HF_ASSETS_CACHE} "
        f"({'the disk is full' if full else error.strerror or error}). Free some space, or set "
        "HF_HOME to another folder, and run again."
    )


Progress = Callable[[str], None]
T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8

PAGED_SUFFIXES = (".pdf", ".tif", ".tiff")
IMAGE_SUFFIXES = (
    *PAGED_SUFFIXES,
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".webp", ".avif"),
    *(".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"),
    # These can't be decoded. Known as images, they get an error instead of being passed over.
    *(".heic", ".heif", ".jxl", ".djvu"),
)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_paged(name: str) -> bool:
    return name.lower().endswith(PAGED_SUFFIXES)


class DataFiles(ABC):
    """Files are named by their path from the top of the data set, with "/"."""

    remote: bool
    is_one_file = False
    """The user named a file, and not the folder around it."""
    settings: Mapping[str, str]
    """For the signature: the revision, where there is one."""
    cache: Path
    """Where to keep what is extracted from the files. Only a remote source has one."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.abandoned = threading.Event()
        """Set while `each` waits for threads whose work is no longer needed, as after Ctrl-C."""

    @abstractmethod
    def files(self) -> Mapping[str, int]:
        """Return the size of every file, in order of name."""

    @abstractmethod
    def place(self, name: str) -> str:
        """Name a file in a message."""

    @abstractmethod
    def path(self, name: str) -> Path:
        """Return where the file is, or will be once it is downloaded."""

    @abstractmethod
    def download(self, names: Iterable[str]) -> list[Path]:
        """Make sure that these files are whole on this machine, and return their paths."""

    @abstractmethod
    def open(self, name: str, keep: bool = False, buffer: int = 0) -> IO[bytes]:
        """Open a file to seek and read in, without downloading the rest.

        Each read from the hub is one request, of at least `buffer` bytes. With `keep`, the same
        reads work offline afterwards: use it for indexes and text, not for images.
        """

    def each(self, what: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Do `work` on each item, several at a time and with a progress bar for the hub."""
        if not self.remote:
            return [work(item) for item in items]
        done: list[R] = []
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for result in pool.map(work, items):
                done.append(result)
                self.show(what, len(done), len(items))
        except BaseException:
            self.abandoned.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            self.abandoned.clear()
        return done

    def keep(self, path: Path, data: bytes) -> None:
        """Write a file under `cache`, whole or not at all."""
        try:
            with replacing(path) as stream:
                stream.write(data)
        except InputError as error:
            if not isinstance(error.__context__, OSError):
                raise
            raise InputError(f"{self}: {cache_fault(error.__context__)}") from None

    def show(self, what: str, done: int, total: int) -> None:
        filled = 20 * min(done, total) // max(total, 1)
        self.progress(f"{self}: [{'#' * filled:<20}] {done:,} of {total:,} {what}")


class LocalCopy(DataFiles):
    """A folder, or one file."""

    remote = False

    def __init__(self, top: Path, progress: Progress = lambda line: None) -> None:
        super().__init__(progress)
        if not top.exists():
            raise InputError(f"{top}: no such file or folder. Check the path in --ocr-data.")
        self.top = top.absolute()
        self.is_one_file = not top.is_dir()
        self.folder = self.top.parent if self.is_one_file else self.top
        self.settings = {}
        self._sizes: dict[str, int] = {}

    def __str__(self) -> str:
        return str(self.top)

    def files(self) -> Mapping[str, int]:
        if not self._sizes:
            with _reading(self.top):
                sizes = {
                    path.relative_to(self.folder).as_posix(): _size(path) for path in self._walk()
                }
            self._sizes = dict(sorted(sizes.items()))
        return self._sizes

    def _walk(self) -> Iterator[Path]:
        def refuse(error: OSError) -> None:
            raise error

        if self.is_one_file:
            yield self.top
            return
        seen = set()
        for parent, folders, names in os.walk(self.top, onerror=refuse, followlinks=True):
            real = os.path.realpath(parent)
            folders[:] = sorted(f for f in folders if not f.startswith((".", "__MACOSX")))
            if real in seen:
                folders.clear()
                continue
            seen.add(real)
            yield from (Path(parent, name) for name in names if not name.startswith("."))

    def place(self, name: str) -> str:
        return str(self.path(name))

    def path(self, name: str) -> Path:
        return self.folder / name

    def download(self, names: Iterable[str]) -> list[Path]:
        return [self.path(name) for name in names]

    def open(self, name: str, keep: bool = False, buffer: int = 0) -> IO[bytes]:
        with _reading(self.path(name)):
            return self.path(name).open("rb", buffering=buffer or -1)


def _size(path: Path) -> int:
    """A broken link is listed, and is an error only for whoever reads it."""
    return path.stat(follow_symlinks=path.exists()).st_size


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: can't be read ({error.strerror}). Check the path."
        ) from None
