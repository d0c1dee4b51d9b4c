"""The process that holds the model, and the handle that makes sure that it ends with pytest.

It reads pickles on stdin and writes them on stdout.
In: (spec, import paths), then batches of Questions by their tickets.
Out: Ready, then an Answered for each question; or a ModelError, and nothing more.
"""

from __future__ import annotations

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, cast

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.inference.asking import Asker, Batch
from pytest_ocrbench.models import backend, secrets_of
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.records import Prediction

_HOST = "from pytest_ocrbench.inference.host import main; main()"
# The guard waits for its stdin to close, which happens however pytest ends, even by SIGKILL. It is
# a process of its own because native code in the host can hold the interpreter for minutes. A line
# does the same, since a process that a test forked keeps the pipe open.
_GUARD = """
import os, sys
sys.stdin.readline()
try:
    getattr(os, "killpg", os.kill)(int(sys.argv[1]), 9)
except OSError:
    pass
"""


class Ready(NamedTuple):
    batch_size: int
    concurrency: int
    wants_drafts: bool
    replicas: Sequence[Mapping[str, str]]
    refills: bool
    notes: Sequence[str]


class Answered(NamedTuple):
    ticket: int
    prediction: Prediction
    filled: tuple[int, int]
    """As `Asker.filled`."""


def main() -> None:
    # What the model prints must not get into the pickles, and it must not read ours.
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sending = threading.Lock()
    batches: queue.SimpleQueue[Batch] = queue.SimpleQueue()

    def send(message: object) -> None:
        with sending:
            outbox.write(pickle.dumps(message))
            outbox.flush()

    def receive() -> None:
        """Decode the next batches' images while the model works on this one."""
        try:
            while True:
                batches.put(asker.decode(pickle.load(inbox)))
        finally:
            os._exit(0)

    def serve() -> None:
        try:
            while True:
                asker.answer(batches.get(), lambda: {} if batches.empty() else batches.get())
        except ModelError as error:
            send(ModelError(explain(error, secrets_of(spec))))
            threading.Event().wait()

    spec, paths = pickle.load(inbox)
    sys.path[:0] = paths
    try:
        model = backend(spec.backend)(spec)
    except BaseException as error:
        send(ModelError(f"The model could not be loaded: {explain(error, secrets_of(spec))}"))
        return
    asker = Asker(model, lambda ticket, answer: send(Answered(ticket, answer, asker.filled)))
    threads = 1 if model.refills else spec.options.integer("concurrency", model.concurrency)
    size = asker.batch_size
    send(Ready(size, threads, model.wants_drafts, model.replicas, model.refills, model.notes))
    for work in (receive, *[serve] * (threads - 1)):
        threading.Thread(target=work, daemon=True).start()
    serve()


class Surroundings(NamedTuple):
    """Taken when pytest starts, so that a test's fixtures can't change what the model sees."""

    import_paths: Sequence[str]
    folder: Path
    environment: Mapping[str, str]


class HostProcess:
    def __init__(
        self, spec: Spec, around: Surroundings, heard: Callable[[HostProcess, object], None]
    ) -> None:
        """`heard` gets each message, on another thread."""
        pipe = subprocess.PIPE
        self._host = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _HOST],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=around.folder,
            env=around.environment,
            start_new_session=True,
        )
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD, str(self._host.pid)],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._last_lines: deque[str] = deque(maxlen=12)
        self._secrets = secrets_of(spec)
        self._writer = ThreadPoolExecutor(1)  # A host that stops reading must not stop us.
        self._readers = [
            threading.Thread(target=self._listen, args=(heard,), daemon=True),
            threading.Thread(target=self._overhear, daemon=True),
        ]
        for reader in self._readers:
            reader.start()
        self.send((spec, list(around.import_paths)))

    def send(self, message: object) -> None:
        self._writer.submit(self._write, pickle.dumps(message))

    def last_words(self, lines: int = 12) -> list[str]:
        return [self._secrets.scrub(line)[:500] for line in list(self._last_lines)[-lines:]]

    @property
    def alive(self) -> bool:
        return self._host.poll() is None

    def close(self) -> None:
        """Kill the host and its children. Afterwards `heard` has had all that it sent."""
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")
        self._host.kill()
        self._host.wait()
        self._writer.shutdown(wait=False, cancel_futures=True)
        with suppress(OSError):
            cast(IO[bytes], self._host.stdin).close()
        for reader in self._readers:
            reader.join(2)

    def cause_of_death(self) -> str:
        code = self._host.returncode
        if code >= 0:
            return f"exit code {code}"
        name = signal.strsignal(-code) or "signal"
        return f"{name}, signal {-code}" + ("; it may have run out of memory" * (code == -9))

    def _write(self, data: bytes) -> None:
        stream = cast(IO[bytes], self._host.stdin)
        stream.write(data)
        stream.flush()

    def _listen(self, heard: Callable[[HostProcess, object], None]) -> None:
        with cast(IO[bytes], self._host.stdout) as stream:
            try:
                while True:
                    heard(self, pickle.load(stream))
            except Exception:  # The end of the stream, or a message that the host's death cut.
                with suppress(subprocess.TimeoutExpired):
                    self._host.wait(5)
                self._host.kill()

    def _overhear(self) -> None:
        errors = cast(IO[bytes], self._host.stderr)
        with errors, open(errors.fileno(), errors="replace", closefd=False) as lines:
            while line := lines.readline(100_000):
                if line.strip():
                    self._last_lines.append(line.rstrip())
