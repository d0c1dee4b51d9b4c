"""Data sets on the Hugging Face hub: listed, downloaded, or read in ranges.

Whatever comes from the hub is kept under huggingface_hub's assets cache by commit, so a run that
has been made once needs no network again.

Repeats a request to the hub through an outage. What waiting won't mend fails at once.
"""

from __future__ import annotations

import hashlib
import io
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import IO, Any, TypeVar

from pytest_ocrbench.datasets.source import DataFiles, LocalCopy, Progress, plain_faults
from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.files import MEGABYTE, digest, parse_json, read_bytes, read_text
from pytest_ocrbench.options import Options

T = TypeVar("T")

_LONGEST_OUTAGE = 90.0
_PASSING = (408, 429, 500, 502, 503, 504)
# By name, because huggingface_hub 1 and 2 use different HTTP libraries.
_NETWORK_FAULTS = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
_LASTING = re.compile(r"CERTIFICATE_VERIFY_FAILED|^40[37] ")
_SAME_OUTAGE = 30.0
_given_up: dict[str, float] = {}
"""When each hub was last found unreachable. The next data set doesn't wait all over again."""


def wait(seconds: float, abandoned: threading.Event) -> bool:
    """Return False as soon as nobody needs the answer any more."""
    return not abandoned.wait(seconds)


def patiently(
    request: Callable[[], T],
    pauses: Sequence[float],
    progress: Callable[[str], None],
    abandoned: threading.Event,
) -> T:
    """Raise the request's last error once the pauses are used up, or the outage is too long."""
    from huggingface_hub import constants, errors

    hub, began = constants.ENDPOINT, None
    is_known_down = hub in _given_up and monotonic() - _given_up[hub] < _SAME_OUTAGE
    remaining = iter(pauses)
    while True:
        try:
            answer = request()
        except errors.HTTPError as error:  # type: ignore[attr-defined]
            unreachable = _is_network_fault(error)
            busy = (
                isinstance(error, errors.HfHubHTTPError) and error.response.status_code in _PASSING
            )
            if not (unreachable or busy):
                raise
            began = monotonic() if began is None else began
            lasted, pause = monotonic() - began, next(remaining, None)
            if pause is None or lasted > _LONGEST_OUTAGE or (unreachable and is_known_down):
                if unreachable:
                    _given_up[hub] = monotonic()
                raise
            progress(f"no answer from {hub} for {lasted:.0f} s; trying again")
            if not wait(pause, abandoned):
                raise
        else:
            _given_up.pop(hub, None)
            return answer


def _is_network_fault(error: Exception) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & _NETWORK_FAULTS) and not _LASTING.search(str(error))


OPTIONS = {
    "repo": "the data set's id on the Hugging Face hub",
    "revision": "a commit, tag or branch of it",
}

_COMMIT = re.compile("[0-9a-f]{40}")
_PIECE = 16 * MEGABYTE
_MOST_TO_LOSE = 256 * MEGABYTE
"""The client starts a file again in each process, so larger ones are read in pieces."""
_PAUSES = (0.2, 1.0, 2.0, 4.0, *[8.0] * 11)
"""Between the tries of one request: a minute and a half in all."""


def open_source(
    data: Path | None, repo: str, options: Options, progress: Progress, revision: str = ""
) -> DataFiles:
    """Return the copy at `data`, else `repo` at `revision`, which the `OPTIONS` override."""
    if data is None:
        chosen = options.text("repo", repo).strip()
        pinned = revision if chosen == repo else ""
        return Repository(chosen, options.text("revision", pinned).strip(), progress)
    for key in OPTIONS:
        if key in options:
            raise options.refuse(key, "--ocr-data names a local copy. Give one or the other.")
    return LocalCopy(data, progress)


class Repository(DataFiles):
    """A data set on the hub, at one commit.

    Without a `revision`, that is the commit which this machine saw last, so that the data don't
    change between two weekly runs. A branch or tag is looked up every time.
    """

    remote = True

    def __init__(
        self, repo: str, revision: str = "", progress: Progress = lambda line: None
    ) -> None:
        from huggingface_hub import cached_assets_path
        from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

        super().__init__(progress)
        self.repo = repo
        with plain_faults(repo):
            validate_repo_id(repo)
            self._home = cached_assets_path("pytest-ocrbench", repo, "refs").parent
        self.commit = revision if _COMMIT.fullmatch(revision) else self._resolve(revision)
        self.cache = self._home / self.commit
        self.settings = {"revision": f"{repo}@{self.commit}"}
        self._sizes: dict[str, int] = {}
        self._hashes: dict[str, str | None] = {}

    def __str__(self) -> str:
        return self.repo

    def _ask(self, request: Callable[[], T], revision: str) -> T:
        with plain_faults(self.repo, revision):
            return patiently(request, _PAUSES, self.progress, self.abandoned)

    def _resolve(self, revision: str) -> str:
        from huggingface_hub import HfApi, constants

        ref = self._home / "refs" / digest(revision or "main")
        if ref.is_file() and (not revision or constants.HF_HUB_OFFLINE):
            return read_text(ref)
        self.progress(f"{self}: asking the hub for its revision")
        name, timeout = revision or "main", constants.HF_HUB_DOWNLOAD_TIMEOUT
        found = self._ask(
            lambda: HfApi().dataset_info(self.repo, revision=name, timeout=timeout), revision
        )
        if not _COMMIT.fullmatch(commit := found.sha or ""):
            raise InputError(f"{self}: the hub named no commit. Check HF_ENDPOINT.")
        self.keep(ref, commit.encode())
        return commit

    def files(self) -> Mapping[str, int]:
        if not self._sizes:
            kept = self.cache / "files.json"
            if not kept.is_file():
                self.keep(kept, json.dumps(self._list()).encode())
            entries = sorted(parse_json(read_text(kept), kept))
            self._hashes = {name: sha256 for name, _, sha256 in entries}
            self._sizes = {name: size for name, size, _ in entries}
        return self._sizes

    def _list(self) -> list[tuple[str, int, str | None]]:
        """The client's own listing has no time-out, so a silent network would hold it for ever."""
        from huggingface_hub import constants

        self.progress(f"{self}: listing its files")
        url = f"{constants.ENDPOINT}/api/datasets/{self.repo}/tree/{self.commit}?recursive=true"
        files = []
        while url:
            entries, url = self._ask(partial(_page, url), self.commit)
            files += [
                (entry["path"], entry["size"], (entry.get("lfs") or {}).get("oid"))
                for entry in entries
                if entry["type"] == "file"
            ]
        return files

    def place(self, name: str) -> str:
        return f"{self.repo}/{name}"

    def _size(self, name: str) -> int:
        if name not in self.files():
            raise InputError(f"{self} at {self.commit[:8]}: " + unknown("file", name, self.files()))
        return self.files()[name]

    def path(self, name: str) -> Path:
        from huggingface_hub import try_to_load_from_cache

        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f'{self}: the path "{name}" leads outside the data set.')
        theirs = try_to_load_from_cache(self.repo, name, revision=self.commit, repo_type="dataset")
        return Path(theirs) if isinstance(theirs, str) else self.cache / "files" / name

    def download(self, names: Iterable[str]) -> list[Path]:
        paths = [(name, self.path(name)) for name in names]
        missing = [name for name, path in dict(paths).items() if not path.is_file()]
        small = [name for name in missing if self._size(name) <= _PIECE]
        self.each("files", self._download, small)
        for name in missing:
            self._download(name)
        return [path for _, path in paths]

    def _download(self, name: str) -> None:
        from filelock import FileLock

        size, target = self._size(name), self.path(name)
        part = self.cache / "partial" / digest(name)
        with plain_faults(self.repo, self.commit):
            part.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{part}.lock"):
                if target.is_file():
                    return
                if _PIECE < size <= _MOST_TO_LOSE and not part.exists():
                    self._try_client(name, part)
                with part.open("a+b") as stream:
                    while (have := stream.tell()) < size:
                        if size > _PIECE:
                            self.show(f"MB of {name}", have // MEGABYTE, size // MEGABYTE)
                        stream.write(self.read(name, have, _PIECE))
                    stream.seek(0)
                    found = hashlib.file_digest(stream, "sha256").hexdigest()
                if self._hashes[name] not in (None, found):
                    part.unlink()
                    raise InputError(f"{self.place(name)}: the download is damaged. Run again.")
                target.parent.mkdir(parents=True, exist_ok=True)
                part.replace(target)

    def _try_client(self, name: str, part: Path) -> None:
        """The client brings Xet. Where it fails, reading in pieces works or says why not."""
        from huggingface_hub import hf_hub_download

        self.progress(f"{self}: downloading {name}")
        with suppress(Exception):  # Xet's faults have no class of their own.
            whole = hf_hub_download(
                self.repo, name, repo_type="dataset", revision=self.commit, local_dir=part.parent
            )
            Path(whole).replace(part)

    def open(self, name: str, keep: bool = False, buffer: int = 0) -> IO[bytes]:
        if (whole := self.path(name)).is_file():
            return LocalCopy(whole).open(whole.name, buffer=buffer)
        read = self._read_and_keep if keep else self.read
        raw: Any = _Ranges(lambda start, length: read(name, start, length), self._size(name))
        opened: IO[bytes] = io.BufferedReader(raw, buffer) if buffer else raw
        return opened

    def _read_and_keep(self, name: str, start: int, length: int) -> bytes:
        kept = self.cache / "ranges" / digest(name, start, length)
        if kept.is_file():
            return read_bytes(kept, length)
        data = self.read(name, start, length)
        self.keep(kept, data)
        return data

    def read(self, name: str, start: int, length: int) -> bytes:
        """Fetch a range of a file, cut short only by its end."""
        if (length := min(length, self._size(name) - start)) <= 0:
            return b""
        return self._ask(lambda: self._request(name, start, length), self.commit)

    def _request(self, name: str, start: int, length: int) -> bytes:
        from huggingface_hub import hf_hub_url

        url = hf_hub_url(self.repo, name, repo_type="dataset", revision=self.commit)
        wanted = {"Range": f"bytes={start}-{start + length - 1}", "Accept-Encoding": "identity"}
        with _get(url, wanted) as response:
            ranged = response.status_code == 206 or length == self._size(name)
            data: bytes = response.read() if ranged else b""
        if len(data) != length:
            raise InputError(
                f"{self.place(name)}: the server didn't send the range of bytes that was asked "
                "for. Check HF_ENDPOINT and any proxy, or name a local copy with --ocr-data."
            )
        return data


@contextmanager
def _get(url: str, headers: Mapping[str, str]) -> Iterator[Any]:
    """Try once, except under the hub's rate limit, whose end the client knows how to wait for."""
    from huggingface_hub import constants, utils

    client: Any = utils
    with client.http_stream_backoff(
        "GET",
        url,
        headers={**client.build_hf_headers(), **headers},
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        retry_on_exceptions=(),
        retry_on_status_codes=(429,),
    ) as response:
        client.hf_raise_for_status(response)
        yield response


def _page(url: str) -> tuple[Any, str]:
    """Return a page of a listing, and the address of the next one."""
    with _get(url, {}) as response:
        return json.loads(response.read()), response.links.get("next", {}).get("url", "")


class _Ranges(io.RawIOBase):
    """A read-only file over a function that fetches ranges."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._at = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._at))
