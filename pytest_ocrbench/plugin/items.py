"""The items that are collected like tests, but whose outcome only the controller knows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_ocrbench.records import Gate
from pytest_ocrbench.report.plain import printable


@dataclass(frozen=True)
class Node:
    """All that the controller needs to report an item that a worker collected."""

    benchmark: str
    gate: str | None
    """None for the benchmark's data."""
    nodeid: str
    location: tuple[str, int | None, str]


class ControllerItem(pytest.Item):
    """The controller reports it after the last sample."""

    def __init__(self, *, benchmark: str, gate: Gate | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.benchmark, self.gate = benchmark, gate

    @classmethod
    def of_test(
        cls, collector: pytest.Collector, test: str, benchmark: str, gate: Gate | None = None
    ) -> ControllerItem:
        """Make a gate's item or, without a gate, the one that fails if the data don't load."""
        subject = f"gate:{gate.id}" if gate else f"data:{benchmark}"
        name = f"{test}[{subject.encode('unicode_escape').decode()}]"
        nodeid = f"{collector.nodeid}::{name}"
        return cls.from_parent(collector, name=name, nodeid=nodeid, benchmark=benchmark, gate=gate)

    def node(self) -> Node:
        return Node(self.benchmark, self.gate.id if self.gate else None, self.nodeid, self.location)

    def runtest(self) -> None:
        pytest.fail("Another plugin ran this gate itself. Run without that one.", pytrace=False)

    def reportinfo(self) -> tuple[Any, int | None, str]:
        title = f"gate {self.gate.id}" if self.gate else f"data of {self.benchmark}"
        return self.path, 0, printable(title)


def pass_failure_on(config: pytest.Config, nodeid: str, heirs: Sequence[pytest.Item]) -> None:
    """Have --lf run `heirs` if `nodeid` failed last time, as after a mended collection error.

    Data that load again have no item of their own, so --lf would run nothing in its place.
    """
    if last_failed := config.pluginmanager.get_plugin("lfplugin"):
        last_failed.pytest_collectreport(pytest.CollectReport(nodeid, "passed", None, list(heirs)))
