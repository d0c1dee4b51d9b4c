"""Makes SIGTERM, with which CI services and schedulers cancel a job, end a run as Ctrl-C does."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Leave a handler that someone else set alone."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    ours, heard = os.getpid(), False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal heard
        if os.getpid() != ours:  # A process that a test forked ends as it would without us.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        # `timeout` signals the process and then its group. The second must not cost the run file.
        if not heard:
            heard = True
            raise KeyboardInterrupt("SIGTERM")

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
