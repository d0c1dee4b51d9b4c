"""Prints the run's summary last, and keeps hundreds of failures from burying it."""

from __future__ import annotations

from collections.abc import Collection, Generator
from contextlib import suppress
from typing import Any

import pytest

from pytest_ocrbench.errors import counted
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.explain import Triage, best_places
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.terminal import summary_lines, wrapped

_IN_FULL = 3
"""Of each failure's samples, so many get pytest's whole section."""
_MOST_IN_FULL = 10
_MOST_GATES = 5
_MOST_LISTED = 30


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.run: Run | None = None
        self.failed: dict[tuple[str, str], list[str]] = {}
        """The node ids of each failed sample, by its benchmark and id."""
        self.failed_gates: dict[str, list[str]] = {}
        self.closing: list[str] = []
        """What --ocr-accept did."""
        self._stats: dict[str, list[Any]] = {}
        self._unlisted: Collection[str] = ()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """pytest keeps each set-up and teardown that passed, and scans them for each failure."""
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        kept = reporter.stats.get("", []) if reporter else []
        is_of_use = report.sections or self._config.getoption("durations", None) is not None
        if kept and kept[-1] is report and not is_of_use:
            kept.pop()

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
                shortened, self._unlisted = self._left_out(triage)
        self._stats = dict(reporter.stats)
        self._hide(reporter, shortened)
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

    def _left_out(self, triage: Triage) -> tuple[set[str], set[str]]:
        """Return the nodes that get no section, and those that don't even get a line."""
        gates = [n for failure in triage.failures for n in self.failed_gates.get(failure.id, ())]
        lists, only_changed = [], set()
        for failure in triage.failures:
            name = failure.blame.benchmark.name
            some = [(c, self.failed.get((name, c.id), ())) for c in failure.blame.culprits]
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
