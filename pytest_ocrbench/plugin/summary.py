"""Prints the run's summary last, and keeps hundreds of failures from burying it."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_ocrbench.records import Run
from pytest_ocrbench.report.terminal import summary_lines
from pytest_ocrbench.stats.blame import error_shares, regression_shares

_SHOWN = 30


class Summary:
    def __init__(self) -> None:
        self.run: Run | None = None
        self.failed: dict[str, tuple[str, str]] = {}
        """The benchmark and sample of each failed node."""
        self.pass_was_required = False
        """The exit code is 1 only because the verdict is not "pass"."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> Generator[None, None, None]:
        if self.run is None:
            yield
        else:
            yield from self._summarise(self.run, terminalreporter, config)
        if self.pass_was_required:
            line = "Exit code 1: --ocr-require-pass needs the verdict pass."
            terminalreporter.write_line(line, red=True, bold=True)

    def _summarise(
        self, run: Run, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> Generator[None, None, None]:
        stats = terminalreporter.stats
        whole = dict(stats)
        hidden = self._least_telling(run) if config.get_verbosity() <= 0 else set()
        for key in stats.keys() & {"failed", "error"}:
            stats[key] = [report for report in stats[key] if report.nodeid not in hidden]
        if "" in stats and config.getoption("durations", None) is None:
            # For each failure pytest scans all of these, which takes minutes in a large run.
            stats[""] = [report for report in stats[""] if report.sections]
        try:
            yield
        finally:
            stats.update(whole)
        terminalreporter.write_sep("=", "ocrbench")
        if hidden:
            terminalreporter.write_line(
                f"Only the worst {_SHOWN} of {len(self.failed):,} failed samples are shown above. "
                "-v, --junitxml and --ocr-report have them all."
            )
        for text, style in summary_lines(run):
            terminalreporter.write_line(text, **dict.fromkeys(style.split(), True))

    def _least_telling(self, run: Run) -> set[str]:
        if len(self.failed) <= _SHOWN:
            return set()
        shares = {
            name: regression_shares(b) or error_shares(b) for name, b in run.benchmarks.items()
        }

        def share(nodeid: str) -> tuple[float, str]:
            name, sample_id = self.failed[nodeid]
            return -shares[name].get(sample_id, 0.0), nodeid

        return set(sorted(self.failed, key=share)[_SHOWN:])
