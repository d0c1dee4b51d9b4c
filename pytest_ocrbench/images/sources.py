"""Gets an image's bytes from where they are: a file, an archive, a span or a Parquet cell."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import stat
import tarfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import IO, Any, cast

from pytest_ocrbench import extras
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, digest
from pytest_ocrbench.records import ImageRef

MAX_IMAGE_BYTES = 2048 * MEGABYTE
_PARQUET_WINDOW = 128 * MEGABYTE
_TRIED = 50

Stamp = tuple[int, ...]
"""Part of every cache key, so that a rewritten file is read again."""

# The open archives and Parquet columns each have one read position.
_containers = threading.Lock()


def read_image_bytes(ref: ImageRef) -> bytes:
    """Return the image file as it is stored, whatever the page and the crop."""
    with plain_errors(ref), open_source(ref) as stream:
        return stream.read()


def image_digest(ref: ImageRef) -> str:
    """Hash the content and what is made of it. Where the file lies plays no part."""
    cut = ref.page, ref.crop and [float(side) for side in ref.crop], ref.max_side
    source = ref
    if any(cut) or ref.degradation:
        source = replace(ref, page=None, crop=None, max_side=None, degradation=None)
    with plain_errors(ref):
        # Remembering a ref that carries its bytes would keep them alive.
        content = (_hash if ref.data is None else _hash.__wrapped__)(source, stamp(ref))
    return digest(content, *cut, *(astuple(ref.degradation) if ref.degradation else ()))


def short_digest(ref: ImageRef) -> str:
    """Return what a run file keeps of the digest, to tell a page's image from the baseline's."""
    return image_digest(ref)[:16]


def image_stamp(ref: ImageRef) -> Stamp | None:
    """Return what changes whenever the file is written, or None if it is gone."""
    with suppress(OSError, ValueError, InputError):
        return stamp(ref)
    return None


@contextmanager
def plain_errors(ref: ImageRef) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{ref}: there is no such image. Check the path.") from None
    except Exception as error:  # Decoders raise a dozen types on damaged files.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(
            f"{ref}: the image can't be read ({cause}). Check that it opens in a viewer."
        ) from None


def stamp(ref: ImageRef) -> Stamp:
    if ref.data is not None:
        return ()
    status = os.stat(ref.path)  # noqa: PTH116 - making a Path would take longer
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{ref}: this is not a file. Check the path.")
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def open_source(ref: ImageRef) -> io.BufferedReader | io.BytesIO:
    if ref.data is not None:
        data = ref.data
    elif ref.member is not None:
        data = _read_member(ref, ref.member)
    elif ref.cell is not None:
        data = _read_cell(ref, *ref.cell)
    elif ref.span is not None:
        data = _read_span(ref, *ref.span)
    else:
        _check_length(ref, stamp(ref)[0])
        if not ref.base64:
            return Path(ref.path).open("rb")
        data = Path(ref.path).read_bytes()
    return io.BytesIO(base64.b64decode(data) if ref.base64 else data)


@lru_cache(maxsize=16384)
def _hash(source: ImageRef, when: Stamp) -> str:
    with open_source(source) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _check_length(ref: ImageRef, length: int) -> None:
    if length > MAX_IMAGE_BYTES:
        raise InputError(
            f"{ref}: {length / MEGABYTE:,.0f} MB is over the limit of "
            f"{MAX_IMAGE_BYTES // MEGABYTE:,} MB for an image file. Compress or split it."
        )


def _read_span(ref: ImageRef, offset: int, length: int) -> bytes:
    _check_length(ref, length)
    if offset + length > stamp(ref)[0]:
        raise InputError(f"{ref}: the file ends before the image does. Fetch it again.")
    with Path(ref.path).open("rb") as stream:
        stream.seek(offset)
        return stream.read(length)


def _read_cell(ref: ImageRef, column: str, group: int, row: int) -> bytes:
    with _containers:
        value = _column(ref.path, stamp(ref), column, group).value(row)
    if isinstance(value, dict):
        if value.get("bytes") is None and value.get("path"):
            return read_image_bytes(ImageRef(str(Path(ref.path).parent / value["path"])))
        value = value.get("bytes")
    if ref.base64 and isinstance(value, str):
        return value.encode()
    if not isinstance(value, bytes):
        raise InputError(f'{ref}: the column "{column}" holds no image here. Check that row.')
    return value


def _read_member(ref: ImageRef, name: str) -> bytes:
    """A member is read into memory, never written out."""
    with _containers:
        members = _archive(ref.path, stamp(ref))
        if name not in members:
            raise InputError(f"{ref}: the archive has no such member. Fetch it again.")
        length, open_member = members[name]
        _check_length(ref, length)
        with open_member() as stream:
            return bytes(stream.read(length))


@lru_cache(maxsize=8)
def _archive(path: str, when: Stamp) -> dict[str, tuple[int, Callable[[], Any]]]:
    """Return each member's length, and what opens it."""
    # A tar file that ends with a zip member also passes for a zip file, so tar comes first.
    if tarfile.is_tarfile(path):
        tar = tarfile.open(path)  # noqa: SIM115
        weakref.finalize(tar, cast(IO[bytes], tar.fileobj).close)
        return {m.name: (m.size, partial(tar.extractfile, m)) for m in tar if m.isfile()}
    packed = zipfile.ZipFile(path)
    return {m.filename: (m.file_size, partial(packed.open, m)) for m in packed.infolist()}


class _Column:
    """One column of a row group, of which only a window is in memory: a group can be gigabytes."""

    def __init__(self, path: str, column: str, group: int) -> None:
        extras.require("benchmarks", f"reading {path}")
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(path, buffer_size=MEGABYTE, pre_buffer=False)
        self._column, self._group = column, group
        self._rewind()

    def _rewind(self) -> None:
        group = self._file.metadata.row_group(self._group)
        rows = max(1, group.num_rows * _PARQUET_WINDOW // max(group.total_byte_size, 1))
        self._batches = self._file.iter_batches(
            min(rows, group.num_rows), [self._group], [self._column], use_threads=False
        )
        self._start = 0
        self._window: Any = ()

    def value(self, row: int) -> Any:
        if row < self._start:
            self._rewind()
        while row >= self._start + len(self._window):
            self._start += len(self._window)
            self._window = ()
            if (batch := next(self._batches, None)) is None:
                raise IndexError("the row group has no such row")
            self._window = batch.column(self._column)
        return self._window[row - self._start].as_py()


@lru_cache(maxsize=3)
def _column(path: str, when: Stamp, column: str, group: int) -> _Column:
    return _Column(path, column, group)


def relocated(paths: Iterable[str], folder: Path) -> dict[str, str]:
    """Give each path its place under `folder`, or return nothing if no file is there.

    The folder may stand for any of those that all the paths share, or for one above them.
    """
    # A Windows path may be split at either kind of slash, so this reads any machine's paths.
    parts = {path: PureWindowsPath(path).parts for path in paths}
    if not parts:
        return {}
    levels = zip(*(some[:-1] for some in parts.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    tried = list(parts.values())[:: len(parts) // _TRIED + 1]

    def found(start: int) -> int:
        if any(PureWindowsPath(some[start]).anchor or ".." in some[start:] for some in tried):
            return 0
        return sum(folder.joinpath(*some[start:]).is_file() for some in tried)

    start = max(range(shared + 1), key=found)
    if not found(start):
        return {}
    return {path: str(folder.joinpath(*some[start:])) for path, some in parts.items()}
