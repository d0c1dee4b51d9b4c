"""The process that holds the model. It reads pickles on stdin and writes them on stdout.

In: (spec, import paths), then batches of (ticket, Question, draft).
Out: Ready, then (ticket, Prediction) for each question; or a ModelError, and nothing more.
"""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.inference.answering import answer_batch
from pytest_ocrbench.inference.preparing import Prepared, prepare
from pytest_ocrbench.models import backend
from pytest_ocrbench.models.base import Model
from pytest_ocrbench.records import Prediction


@dataclass(frozen=True)
class Ready:
    batch_size: int
    concurrency: int
    wants_drafts: bool
    replicas: Sequence[Mapping[str, str]]


class Host:
    def __init__(self, inbox: IO[bytes], outbox: IO[bytes]) -> None:
        self._inbox, self._outbox = inbox, outbox
        self._sending = threading.Lock()
        self._batches: queue.SimpleQueue[dict[int, Future[Prepared]]] = queue.SimpleQueue()
        self._model: Model

    def run(self) -> None:
        spec, paths = pickle.load(self._inbox)
        sys.path[:0] = paths
        try:
            model = self._model = backend(spec.backend)(spec)
        except BaseException as error:
            self._send(ModelError(f"The model could not be loaded: {explain(error)}"))
            return
        concurrency = spec.options.integer("concurrency", model.concurrency)
        batch_size = spec.options.integer("batch_size", model.batch_size)
        self._send(Ready(max(batch_size, 1), concurrency, model.wants_drafts, model.replicas))
        for work in (self._receive, *[self._serve] * (concurrency - 1)):
            threading.Thread(target=work, daemon=True).start()
        self._serve()

    def _send(self, message: object) -> None:
        data = pickle.dumps(message)
        with self._sending:
            self._outbox.write(data)
            self._outbox.flush()

    def _receive(self) -> None:
        """Decode the next batches' images while the model works on this one."""
        decoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
        try:
            while True:
                batch = pickle.load(self._inbox)
                self._batches.put(
                    {
                        ticket: decoders.submit(prepare, self._model, question, draft)
                        for ticket, question, draft in batch
                    }
                )
        finally:
            os._exit(0)

    def _serve(self) -> None:
        try:
            while True:
                ready = {}
                for ticket, preparing in self._batches.get().items():
                    if (error := preparing.exception()) is not None:
                        self._send((ticket, Prediction(error=explain(error))))
                    else:
                        ready[ticket] = preparing.result()
                if ready:
                    answer_batch(self._model, ready, lambda *answered: self._send(answered))
        except ModelError as error:
            self._send(ModelError(str(error)))
            threading.Event().wait()


def main() -> None:
    # What the model prints must not get into the pickles, and it must not read ours.
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    Host(inbox, outbox).run()
