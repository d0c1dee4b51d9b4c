"""Shows progress beside pytest's own output: a bar in a terminal, and plain lines in a log."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import suppress
from time import monotonic

import pytest

from pytest_ocrbench.inference.progress import Progress
from pytest_ocrbench.report.plain import printable

_REDRAW_SECONDS, _STALE_SECONDS = 0.2, 1.0
_ERASE_BELOW = "\x1b[J"
# Make room for a line by going down and up, save the cursor, draw one line down, and go back.
# pytest can then go on with its row of dots, above the bar.
_BELOW_THE_CURSOR = "\x1bD\x1bM\x1b7\r\n{}\x1b8"


class ProgressBar(Progress):
    def __init__(self, verbosity: int) -> None:
        super().__init__(self._write_line)
        # Our own descriptor, since pytest captures the usual one while a test waits.
        self._out = os.dup(1) if verbosity >= -1 else None
        self.is_terminal = os.isatty(1) and os.environ.get("TERM") != "dumb"
        self._drawn = ""

    def status(self, line: str) -> None:
        with self._lock:
            if not self.is_terminal:
                super().status(line)
            elif self._out is not None and monotonic() >= self._due:
                self._due = monotonic() + _REDRAW_SECONDS
                self._drawn = _BELOW_THE_CURSOR.format(self._bar(line, self._out))
                self._send(_ERASE_BELOW + self._drawn)

    def erase(self) -> None:
        with self._lock:
            if self._drawn:
                self._drawn = ""
                self._send(_ERASE_BELOW)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        """Make way for pytest's own output, and come back below it."""
        with self._lock:
            drawn = self._drawn
            self.erase()
            yield
            if drawn and monotonic() < self._due + _STALE_SECONDS:
                self._drawn = drawn
                self._send(drawn)

    pytest_runtest_logstart = pytest_runtest_logreport

    def close(self) -> None:
        with self._lock:
            self.erase()
            if self._out is not None:
                os.close(self._out)
            self._out = None

    def _bar(self, line: str, out: int) -> str:
        from rich import console, progress_bar, table, text  # A log has no use for these.

        width = os.get_terminal_size(out).columns or 80
        row = table.Table.grid(padding=(0, 1))
        # Until there is a count, the bar pulses.
        bar = progress_bar.ProgressBar(self._samples or None, self._answered, width=width // 6)
        row.add_row(bar, text.Text(_one_line(line), no_wrap=True, overflow="ellipsis"))
        terminal = console.Console(force_terminal=True, width=width - 1)
        with terminal.capture() as drawn:
            terminal.print(row)
        return drawn.get().partition("\n")[0]

    def _write_line(self, line: str) -> None:
        # pytest may be in the middle of a line: "collecting ...", or in a log a row of dots.
        start = f"\r{_ERASE_BELOW}" if self.is_terminal else "\n"
        self._send(f"{start}ocrbench: {_one_line(line)}\n")

    def _send(self, text: str) -> None:
        if self._out is not None:
            with suppress(OSError):
                os.write(self._out, text.encode())


def _one_line(line: str) -> str:
    return printable(" ".join(line.split()))
