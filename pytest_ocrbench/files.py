"""Reading users' files and writing ours, with faults put in plain words."""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from pytest_ocrbench.errors import InputError, UnclearError

MEGABYTE = 1 << 20


def typed_path(text: str | os.PathLike[str]) -> Path:
    """Expand a leading ~ as a shell does, which leaves the name of an unknown user as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises for that


def fold(name: str) -> str:
    """Spell a name for comparing. macOS decomposes its letters, and Windows ignores their case."""
    return unicodedata.normalize("NFC", name).casefold()


def encodable(text: str) -> str:
    """Write a lone surrogate as \\udXXX. A file's name in a foreign encoding has them."""
    return text.encode("utf-8", "backslashreplace").decode()


@contextmanager
def opened(path: Path, limit: int) -> Iterator[io.BufferedReader]:
    try:
        if (size := path.stat().st_size) > limit:
            raise InputError(
                f"{path}: {size / MEGABYTE:,.1f} MB is over the limit of {limit / MEGABYTE:,.0f} "
                "MB for this kind of file. Check that it is the right file, or split it."
            )
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}). Check the path.") from None


def read_bytes(path: Path, limit: int = 256 * MEGABYTE) -> bytes:
    with opened(path, limit) as stream:
        return stream.read()


def codec(start: bytes, encoding: str = "") -> str:
    """Without an `encoding`, text is UTF-8, UTF-16 or UTF-32. A BOM overrides the `encoding`."""
    found = json.detect_encoding(start)
    return encoding if encoding and found == "utf-8" else found


def decode(data: bytes, place: object, encoding: str = "") -> str:
    try:
        text = data.decode(codec(data, encoding))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnclearError(
            f"{place}, line {line}: the encoding is not {encoding or 'UTF-8 or UTF-16'} "
            f"(byte 0x{error.object[error.start]:02X}). Save the file as UTF-8.",
            "encoding=NAME, such as cp1252, gbk or shift_jis",
        ) from None
    # A set may mix the two. Only in an encoding of single bytes is that never so by chance.
    if encoding and len(text) == len(data) and not data.isascii() and _is_utf8(data):
        raise InputError(f"{place}: it is in UTF-8, not {encoding}. Save the others as UTF-8 too.")
    return text


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def read_text(path: Path, limit: int = 256 * MEGABYTE, encoding: str = "") -> str:
    """Read a text file. Line ends stay as they are."""
    return decode(read_bytes(path, limit), path, encoding)


def parse_json(text: str, place: object, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise InputError(f"{place}: the JSON is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON ({error}). Mend it there.") from None


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write aside and rename, so that readers see the old file or the new one, never a part."""
    target = Path(os.path.realpath(path))
    aside = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if path.exists() and not path.is_file():  # A device or a pipe must stay what it is.
            with path.open("wb") as stream:
                yield stream
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with aside.open("wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        with suppress(OSError):
            shutil.copymode(target, aside)
        aside.replace(target)
    except OSError as error:
        raise InputError(
            f"{path}: can't be written ({error.strerror}). Free some space or choose another place."
        ) from None
    finally:
        with suppress(OSError):
            aside.unlink()


def replace_together(files: Mapping[Path, Iterable[bytes]]) -> None:
    """Write all of the files or none. Each is written aside before the first is renamed."""
    new = [path for path in files if not path.exists()]
    with ExitStack() as reading:
        before = {path: reading.enter_context(_kept(path)) for path in files if path.is_file()}
        try:
            with ExitStack() as renames:
                for path, content in files.items():
                    stream = renames.enter_context(replacing(path))
                    stream.writelines(content)
                    stream.flush()
        except BaseException:
            for path in new:
                with suppress(OSError):
                    path.resolve().unlink()
            for path, (was, copy) in before.items():
                if not os.path.samestat(was, path.stat()):
                    with replacing(path) as stream:
                        shutil.copyfileobj(copy, stream)
            raise


@contextmanager
def _kept(path: Path) -> Iterator[tuple[os.stat_result, IO[bytes]]]:
    """Hold a copy on disk, since a baseline may be as large as all else in memory."""
    with TemporaryFile() as copy:
        with path.open("rb") as stream:
            shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield path.stat(), copy


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """Hash plain JSON values, the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
