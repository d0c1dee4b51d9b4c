"""Prints the run's summary last, and keeps hundreds of failures from burying it.

A line of status while pytest itself has nothing to show.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Collection, Generator
from contextlib import suppress
from typing import Any

import pytest

from pytest_ocrbench.errors import counted
from pytest_ocrbench.inference.forecast import Notice
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.explain import Triage, best_places
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.terminal import summary_lines, wrapped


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


_IN_FULL = 3
"""Of each failure's samples, so many get pytest's whole section."""
_MOST_IN_FULL = 10
_MOST_GATES = 5
_MOST_LISTED = 30


class Summary:
    def __init__(self) -> None:
        self.run: Run | None = None
        self.failed: dict[tuple[str, str], list[str]] = {}
        """The node ids of each failed sample, by its benchmark and id."""
        self.failed_gates: dict[str, list[str]] = {}
        self.closing: list[str] = []
        """What --ocr-accept did."""
        self._stats: dict[str, list[Any]] = {}
        self._unlisted: Collection[str] = ()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> Generator[None, None, None]:
        if self.run is None:
            yield
        else:
            yield from self._summarise(self.run, terminalreporter, config)
        for line in self.closing:
            terminalreporter.write_line(printable(line))

    @pytest.hookimpl(specname="pytest_terminal_summary", tryfirst=True)
    def pytest_between_sections(self, terminalreporter: pytest.TerminalReporter) -> None:
        """pytest has printed the failures in full by now, and will list them next."""
        self._hide(terminalreporter, self._unlisted)

    def _summarise(
        self, run: Run, reporter: pytest.TerminalReporter, config: pytest.Config
    ) -> Generator[None, None, None]:
        verbose, triage = config.get_verbosity() > 0, None
        shortened: Collection[str] = ()
        with suppress(Exception):  # `summary_lines` will name the fault.
            triage = Triage(run)
            if not verbose:
                shortened, self._unlisted = self._least_telling(triage)
        self._stats = dict(reporter.stats)
        self._hide(reporter, shortened)
        if "" in reporter.stats and config.getoption("durations", None) is None:
            # For each failure pytest scans all of these, which takes minutes in a large run.
            reporter.stats[""] = [report for report in reporter.stats[""] if report.sections]
        try:
            yield
        finally:
            reporter.stats.update(self._stats)
        reporter.write_sep("=", "ocrbench")
        width = config.get_terminal_writer().fullwidth
        if shortened:
            line = (
                f"Not shown in full above: {counted(len(shortened), 'failure')}. -v has them all."
            )
            reporter.write_line("\n".join(wrapped(line, width)))
        for text, style in summary_lines(run, verbose, width, triage):
            reporter.write_line(text, **dict.fromkeys(style.split(), True))

    def _hide(self, reporter: pytest.TerminalReporter, nodes: Collection[str]) -> None:
        for key in self._stats.keys() & {"failed", "error"}:
            reporter.stats[key] = [one for one in self._stats[key] if one.nodeid not in nodes]

    def _least_telling(self, triage: Triage) -> tuple[set[str], set[str]]:
        """Return the nodes that get no section, and those that don't even get a line."""
        gates = [n for failure in triage.failures for n in self.failed_gates.get(failure.id, ())]
        lists, only_changed = [], set()
        for failure in triage.failures:
            name = failure.account.benchmark.name
            some = [(c, self.failed.get((name, c.id), ())) for c in failure.account.culprits]
            if failure.kind != "gate":
                lists.append([node for _, nodes in some for node in nodes])
            if failure.kind == "snapshot":
                only_changed |= {n for c, nodes in some if not c.result.misses for n in nodes}
        places = best_places(lists)
        samples = sorted(places, key=places.__getitem__)
        in_full = [node for node in samples if places[node] < _IN_FULL][:_MOST_IN_FULL]
        others = [node for node in samples if node not in only_changed]
        listed = {*in_full, *others[:_MOST_LISTED], *gates[:_MOST_GATES]}
        everything = {*samples, *gates}
        return everything - {*in_full, *gates[:_MOST_GATES]}, everything - listed
