"""A line of status while pytest itself has nothing to show."""

from __future__ import annotations

import os
import shutil
import threading
import time
from contextlib import suppress

from pytest_ocrbench.inference.forecast import Notice
from pytest_ocrbench.report.plain import printable


class Progress:
    """Rewrites its line in a terminal. In a log it adds one now and then. A Notice stays."""

    def __init__(self, verbosity: int) -> None:
        shown, self._only_notices = verbosity >= -1, verbosity < 0
        # Our own descriptor, since pytest captures the usual one while a test waits.
        self._out = os.dup(1) if shown else None
        self._live = shown and os.isatty(1)
        self._lock = threading.Lock()
        self._due = time.monotonic() + 1
        self._after_dots = self._showing = False

    def show(self, line: str) -> None:
        is_notice = isinstance(line, Notice)
        stays = is_notice or not self._live
        with self._lock:
            is_due = not self._only_notices and time.monotonic() >= self._due
            if self._out is None or not (is_due or is_notice):
                return
            if not is_notice:
                self._due = time.monotonic() + (0.2 if self._live else 30)
            text = "ocrbench: " + printable(" ".join(line.split()))
            if not stays:
                text = text[: shutil.get_terminal_size().columns - 1]
            self._write("\n" * self._after_dots + "\r\x1b[K" * self._live + text + "\n" * stays)
            self._after_dots, self._showing = False, not stays

    def give_way(self, mid_line: bool = False, moving: bool = False) -> None:
        """Make room for pytest's own output. While that shows the run `moving`, stay quiet."""
        with self._lock:
            if self._showing:
                self._write("\r\x1b[K")
            self._showing, self._after_dots = False, mid_line
            if moving:
                self._due = time.monotonic() + (10 if self._live else 30)

    def close(self) -> None:
        self.give_way()
        with self._lock:
            if self._out is not None:
                os.close(self._out)
            self._out = None

    def _write(self, text: str) -> None:
        assert self._out is not None
        with suppress(OSError):
            os.write(self._out, text.encode())
