"""Collects an item for each sample and each gate. It reads no image and imports no model."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import pytest

from pytest_ocrbench.errors import InputError, OcrbenchError, unknown
from pytest_ocrbench.evaluation.scoring import BenchmarkOutline
from pytest_ocrbench.options import as_text
from pytest_ocrbench.plugin.link import Link
from pytest_ocrbench.records import Gate
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.rerun import typed_name

NODE = "ocrbench"
"""Stands for a file's name in the node ids of benchmarks that have no test file."""
_MARKER = "ocr_benchmark"
_NOT_FOR_GATES = (_MARKER, "parametrize", "usefixtures", "skip", "skipif", "xfail")


@dataclass(frozen=True)
class Node:
    """All that the controller needs to report an item that a worker collected."""

    benchmark: str
    gate: str | None
    """None for the benchmark's data."""
    nodeid: str
    location: tuple[str, int | None, str]


class ControllerItem(pytest.Item):
    """Collected like a test, but only the controller knows its outcome, after the last sample."""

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


@dataclass(frozen=True)
class Scope:
    benchmarks: Sequence[str]
    """To be run even if no test file has them."""
    only: bool
    """No test file is collected."""
    samples: Sequence[str]
    nodes: Sequence[str]


@dataclass(frozen=True, slots=True, repr=False)
class SampleRef:
    outline: BenchmarkOutline
    id: str


def sample_of(item: pytest.Item) -> SampleRef | None:
    callspec = getattr(item, "callspec", None)
    found = callspec.params.get("ocr_sample") if callspec else None
    return found if isinstance(found, SampleRef) else None


class Benchmarks(pytest.Module):
    """The test file that --ocr-benchmark and --ocr-data spare the user from writing."""

    names: Callable[[], Iterable[str]]

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        self.obj = module = ModuleType(NODE)
        module.__file__ = __file__
        for name in self.names():

            def test() -> None:
                """The plugin checks the result, which spares each sample a fixture."""

            test.__test__ = True  # type: ignore[attr-defined]
            function = "test_" + re.sub(r"[^\w.-]", "_", name)
            while hasattr(module, function):
                function += "_"
            setattr(module, function, getattr(pytest.mark, _MARKER)(name)(test))
        return super().collect()


class Collection:
    def __init__(self, config: pytest.Config, link: Link) -> None:
        self._link = link
        self._scope: Scope = link("scope")
        self._outlines: dict[str, BenchmarkOutline] = {}
        self._collected: set[str] = set()
        self._data_items: dict[str, ControllerItem] = {}
        """By node id, one for each benchmark test. It runs only if the data can't be loaded."""
        self._latest: str | None = None
        """The benchmark of the function that is being collected."""
        self._refusal: str | None = None
        config.args = [arg for arg in config.args if arg not in self._scope.nodes]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and self._scope.benchmarks:
            root = collector.config.rootpath
            module = Benchmarks.from_parent(collector, path=root, name=NODE, nodeid=NODE)
            # By the time that it is collected, the test files before it have been.
            module.names = lambda: [n for n in self._scope.benchmarks if n not in self._collected]
            report.result.append(module)
        return report

    def pytest_collection(self, session: pytest.Session) -> None:
        if self._scope.only:
            session.config.args = []

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marks = list(metafunc.definition.iter_markers(_MARKER))
        if not marks or self._refusal is not None:
            return
        try:
            kind, benchmark, options = _arguments(marks, metafunc.definition.nodeid)
            outline = self._link("load", kind, benchmark, options)
        except OcrbenchError as error:
            self._refusal = str(error)
            return
        self._latest = benchmark
        if outline is None:
            return
        outline = self._outlines.setdefault(benchmark, outline)
        if "ocr_sample" not in metafunc.fixturenames:
            metafunc.fixturenames.append("ocr_sample")
        ids = list(outline.samples)
        references = [SampleRef(outline, sample_id) for sample_id in ids]
        names = [name if name.isprintable() else ascii(name)[1:-1] for name in ids]
        metafunc.parametrize("ocr_sample", references, ids=names, indirect=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str
    ) -> Generator[None, Any, Any]:
        self._latest = None
        items = yield
        benchmark: str | None = self._latest
        if benchmark is None:
            return items
        data_item = ControllerItem.of_test(collector, name, benchmark)
        self._data_items[data_item.nodeid] = data_item
        if benchmark not in self._outlines:
            return [data_item]
        file, line, title = items[0].location
        for item in items:
            # pytest would look up the one function's file and line anew for each sample.
            item.location = file, line, title.removesuffix(items[0].name) + item.name
            if sample := sample_of(item):
                item.extra_keyword_matches.update(sample.outline.samples[sample.id].values())
                if not sample.id.isascii():
                    item.extra_keyword_matches.add(sample.id)
        marks = [mark for mark in items[0].own_markers if mark.name not in _NOT_FOR_GATES]
        for gate in self._outlines[benchmark].gates:
            item = ControllerItem.of_test(collector, name, benchmark, gate)
            item.extra_keyword_matches.add(gate.id)
            for mark in marks:
                item.add_marker(
                    getattr(pytest.mark, mark.name).with_args(*mark.args, **mark.kwargs)
                )
            items.append(item)
        if collector.config.getoption("lf", False):
            pass_failure_on(collector.config, data_item.nodeid, items)
        return items

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if benchmark := _benchmark_of(item):
            self._collected.add(benchmark)

    @pytest.hookimpl(tryfirst=True)
    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        """Data that can't be loaded fail the run whatever is selected, so they aren't counted."""
        if isinstance(items, list):
            items[:] = [item for item in items if not _is_data_item(item)]

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        ids, nodes = set(self._scope.samples), self._scope.nodes
        named = self._samples_called(ids)
        chosen = {sample for samples in named.values() for sample in samples}
        # A name that is not found may be one of a benchmark that fails the run anyway.
        all_loaded = all(item.benchmark in self._outlines for item in self._data_items.values())
        if all_loaded and (strange := sorted(ids - named.keys())):
            everything = [name for outline in self._outlines.values() for name in outline.samples]
            self._refuse(f"--ocr-sample: {unknown('sample', strange[0], everything)}")
        for node in nodes:
            if all_loaded and not any(_under(item, node) for item in items):
                self._refuse(f"not found: {node}. `--collect-only -q` lists the node ids.")

        def wanted(item: pytest.Item) -> bool:
            if nodes and item.nodeid.startswith(f"{NODE}::"):
                return any(_under(item, node) for node in nodes)
            sample = sample_of(item)
            return not ids or (sample is not None and (sample.outline.name, sample.id) in chosen)

        if ids or nodes:
            config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
            items[:] = filter(wanted, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if not _is_data_item(item)]
        items.sort(key=lambda item: isinstance(item, ControllerItem))
        samples: dict[str, dict[str, None]] = {}
        for item in items:
            if sample := sample_of(item):
                samples.setdefault(sample.outline.name, {})[sample.id] = None
            elif isinstance(item, ControllerItem):
                continue
            elif item.get_closest_marker(_MARKER) and not item.get_closest_marker("skip"):
                self._refuse(f"{item.nodeid}: put {_MARKER} on a plain test function or its class.")
        selected = {name: list(ids) for name, ids in samples.items()}
        data_items = list(self._data_items.values())
        nodes = [item.node() for item in (*items, *data_items) if isinstance(item, ControllerItem)]
        unloaded = self._link("select", selected, nodes, self._refusal)
        if unloaded is None:
            session.items.clear()
        else:
            session.items[:] = [item for item in items if _benchmark_of(item) not in unloaded]
            session.items += [item for item in data_items if item.benchmark in unloaded]

    def _samples_called(self, names: set[str]) -> dict[str, list[tuple[str, str]]]:
        """Find the benchmarks and ids that these stand for. An id as it is goes before all else."""
        exact: dict[str, list[tuple[str, str]]] = {}
        typed: dict[str, list[tuple[str, str]]] = {}
        for benchmark, outline in self._outlines.items() if names else ():
            for sample_id in outline.samples:
                if sample_id in names:
                    exact.setdefault(sample_id, []).append((benchmark, sample_id))
                for name in names & {typed_name(one, sample_id) for one in (None, benchmark)}:
                    typed.setdefault(name, []).append((benchmark, sample_id))
        return typed | exact

    def _refuse(self, why: str) -> None:
        self._refusal = self._refusal or why


def _is_data_item(item: pytest.Item) -> bool:
    return isinstance(item, ControllerItem) and item.gate is None


def _benchmark_of(item: pytest.Item) -> str | None:
    if isinstance(item, ControllerItem):
        return item.benchmark
    return sample.outline.name if (sample := sample_of(item)) else None


def _under(item: pytest.Item, node: str) -> bool:
    return item.nodeid == node or item.nodeid.startswith(f"{node}[")


def _arguments(marks: Sequence[pytest.Mark], place: str) -> tuple[str, str, Mapping[str, str]]:
    if len(marks) > 1:
        raise InputError(f"{place} has {len(marks)} {_MARKER} marks. Write a test for each.")
    arguments, options = marks[0].args, dict(marks[0].kwargs)
    if len(arguments) != 1 or not isinstance(arguments[0], str):
        raise InputError(f'{place}: write @pytest.mark.{_MARKER}("NAME", key=value, ...).')
    name = str(options.pop("name", arguments[0]))
    return arguments[0], name, {key: as_text(value) for key, value in options.items()}
