"""Keeps the model hosts supplied with full batches, far ahead of the tests.

Starts and ends a model host, and makes sure that nothing of it outlives pytest.
"""

from __future__ import annotations

import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, cast

from pytest_ocrbench.errors import ModelError
from pytest_ocrbench.inference.host import Filled, Ready
from pytest_ocrbench.inference.questions import Question
from pytest_ocrbench.models import secrets_of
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


@dataclass(frozen=True)
class Surroundings:
    """Taken when pytest starts, so that a test's fixtures can't change what the model sees."""

    import_paths: Sequence[str]
    folder: Path = field(default_factory=Path.cwd)
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))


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

    @property
    def last_words(self) -> list[str]:
        return [self._secrets.scrub(line)[:500] for line in list(self._last_lines)]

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


_WINDOW = 4
"""A batch takes the answers nearest in length from this many batches' worth of questions."""
_TOGETHER = 32
"""So many questions about one image go to the same host, if its model refills."""
_TICK = 0.25
USAGE = ("loads", "answers", "seconds", "tokens", "drafted", "accepted", "sent", "places")


def count_answer(usage: dict[str, float], answer: Prediction) -> None:
    usage["answers"] += 1
    for key in ("tokens", "drafted", "accepted"):
        usage[key] += int(getattr(answer, key) or 0)


@dataclass(frozen=True, eq=False, slots=True)
class Job:
    question: Question
    length: int
    """About how long the answer will be."""
    draft: Callable[[], str | None]
    deliver: Callable[[Prediction], None]


@dataclass
class _Replica:
    last_heard: float = field(default_factory=time.monotonic)
    ready: Ready | None = None
    batches: list[dict[int, Job]] = field(default_factory=list)
    filled: Filled = field(default_factory=Filled)

    def load(self, ready: Ready) -> float:
        """Return its unanswered work, where 1 is as much as it can work on at once."""
        if ready.refills:
            return sum(map(len, self.batches)) / ready.batch_size
        return len(self.batches) / ready.concurrency


class Scheduler:
    """One thread owns all state. The first job starts the first host."""

    def __init__(
        self, spec: Spec, around: Surroundings, name: str, progress: Callable[[str], None]
    ) -> None:
        self._spec, self._around, self._name, self._progress = spec, around, name, progress
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._waiting: deque[Job] = deque()
        self._replicas: dict[HostProcess, _Replica] = {}
        self._tickets = itertools.count()
        self._expecting = False
        self._closed = False
        self._started = self._working_since = 0.0
        self._asked = 0
        self.fault: str | None = None
        self.notes: list[str] = []
        self.usage: dict[str, float] = dict.fromkeys(USAGE, 0)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, job: Job) -> None:
        self._events.put(lambda: self._add(job))

    def expect(self, more: bool) -> None:
        """While more jobs are about to come, no part of a batch is sent."""
        self._events.put(lambda: setattr(self, "_expecting", more))

    def close(self) -> None:
        self._events.put(lambda: setattr(self, "_closed", True))
        self._thread.join()

    def _run(self) -> None:
        while not self._closed:
            try:
                with suppress(queue.Empty):
                    self._events.get(timeout=_TICK)()
                self._drain()
                if self.fault is None:
                    self._watch()
                    self._dispatch()
            except Exception as error:  # Whatever it is, the tests must not wait for ever.
                self._fail(str(error) if isinstance(error, ModelError) else repr(error))
        for process in self._replicas:
            process.close()
        with suppress(ModelError):
            self._drain()  # Answers that were on their way are still worth storing.

    def _drain(self) -> None:
        for _ in range(self._events.qsize()):
            self._events.get()()

    def _add(self, job: Job) -> None:
        self._asked += 1
        if self.fault is not None:
            job.deliver(Prediction(error=self.fault))
            return
        self._waiting.append(job)
        if not self._replicas and not self._closed:
            self._started = time.monotonic()
            self._start(self._spec)

    def _start(self, spec: Spec) -> None:
        def heard(process: HostProcess, message: object) -> None:
            self._events.put(lambda: self._hear(process, message))

        self._replicas[HostProcess(spec, self._around, heard)] = _Replica()

    def _hear(self, process: HostProcess, message: object) -> None:
        replica = self._replicas[process]
        replica.last_heard = now = time.monotonic()
        if self.fault is not None:
            return
        if isinstance(message, ModelError):
            raise message
        if isinstance(message, Ready):
            replica.ready = message
            self.notes += [note for note in message.notes if note not in self.notes]
            self.usage["loads"] += 1
            if self.usage["loads"] == 1 and not self._closed:
                self._working_since = now
                options = self._spec.options
                for changes in message.replicas:
                    values = {**options.values, **changes}
                    self._start(replace(self._spec, options=replace(options, values=values)))
            return
        if isinstance(message, Filled):
            self.usage["sent"] += message.rows - replica.filled.rows
            self.usage["places"] += message.places - replica.filled.places
            replica.filled = message
            return
        assert isinstance(message, tuple)
        ticket, answer = message
        job = next(batch for batch in replica.batches if ticket in batch).pop(ticket)
        replica.batches = [batch for batch in replica.batches if batch]
        self.usage["seconds"] = now - self._working_since
        count_answer(self.usage, answer)
        job.deliver(answer)

    def _watch(self) -> None:
        now = time.monotonic()
        for process, replica in list(self._replicas.items()):
            key, default = ("timeout", 1800) if replica.ready else ("load_timeout", 3600)
            limit = self._spec.options.number(key, default)
            if not process.alive:
                process.close()
                self._drain()
                what = f"The model host died ({process.cause_of_death()})."
            elif (replica.batches or not replica.ready) and now - replica.last_heard > limit:
                what = (
                    f"The model host seems hung: {'no answer' if replica.ready else 'not loaded'} "
                    f"after {limit:g} s. If it is slow, raise --ocr-model-option={key}=SECONDS."
                )
            else:
                continue
            said = "".join(f"\n  > {line}" for line in process.last_words)
            raise ModelError(f"{what} Its last output:{said}" if said else what)
        done = int(self.usage["answers"])
        if self._replicas and not self.usage["loads"]:
            said = "".join(next(iter(self._replicas)).last_words[-1:])
            self._progress(f"loading {self._name} ({now - self._started:.0f} s) {said}")
        elif done < self._asked:
            self._progress(f"{self._name} has answered {done:,} of {self._asked:,}")

    def _dispatch(self) -> None:
        """Give each host a batch for each of its threads, and as many again to decode ahead."""
        while self._waiting:
            free = [
                (replica.load(ready), order, process, ready)
                for order, (process, replica) in enumerate(self._replicas.items())
                if (ready := replica.ready) and replica.load(ready) < 2
            ]
            if not free:
                return
            *_, process, ready = min(free)
            if self._expecting and len(self._waiting) < ready.batch_size:
                return
            jobs = self._take_image() if ready.refills else self._take(ready.batch_size)
            batch = {next(self._tickets): job for job in jobs}
            replica = self._replicas[process]
            if not replica.batches:
                replica.last_heard = time.monotonic()
            replica.batches.append(batch)
            if not ready.refills:
                self.usage["sent"] += len(batch)
                self.usage["places"] += ready.batch_size
            drafts = ready.wants_drafts
            process.send([(t, j.question, j.draft() if drafts else None) for t, j in batch.items()])

    def _take_image(self) -> list[Job]:
        """Take the oldest job, and those behind it that can share the reading of its image."""
        jobs = [self._waiting.popleft()]
        image = jobs[0].question.image
        while self._waiting and len(jobs) < _TOGETHER and self._waiting[0].question.image == image:
            jobs.append(self._waiting.popleft())
        return jobs

    def _take(self, size: int) -> list[Job]:
        """Take the oldest job, so that the tests move on, and those most like it."""
        window = [self._waiting.popleft() for _ in range(min(len(self._waiting), size * _WINDOW))]
        chosen = set(sorted(window, key=lambda job: abs(job.length - window[0].length))[:size])
        self._waiting.extendleft(job for job in reversed(window) if job not in chosen)
        return [job for job in window if job in chosen]

    def _fail(self, why: str) -> None:
        self.fault = self.fault or why
        jobs = list(self._waiting)
        self._waiting.clear()
        for process, replica in self._replicas.items():
            jobs += [job for batch in replica.batches for job in batch.values()]
            replica.batches = []
            process.close()
        for job in jobs:
            job.deliver(Prediction(error=self.fault))
