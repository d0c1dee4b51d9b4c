"""The hooks of the process that holds the Session: it serves the tests and reports the gates."""

from __future__ import annotations

import json
import traceback
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_ocrbench.errors import OcrbenchError, listed
from pytest_ocrbench.evaluation.outputs import write_outputs
from pytest_ocrbench.evaluation.session import Session
from pytest_ocrbench.evaluation.settings import Extensions, Settings
from pytest_ocrbench.gates.verdict import failed
from pytest_ocrbench.plugin import requires_pass
from pytest_ocrbench.plugin.collection import GateNode, Scope
from pytest_ocrbench.plugin.link import Reply, listen
from pytest_ocrbench.plugin.progress import Progress
from pytest_ocrbench.plugin.summary import Summary
from pytest_ocrbench.records import Judgement
from pytest_ocrbench.report.plain import printable

_RUN_NOTHING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except (OcrbenchError, OSError) as error:
        raise pytest.UsageError(printable(str(error))) from None


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings, scope: Scope) -> None:
        self._config, self._settings, self._scope = config, settings, scope
        option = config.option
        self._require_pass = requires_pass(config)
        self._will_run = not any(config.getoption(name, False) for name in _RUN_NOTHING)
        self._progress = Progress(config.get_verbosity() >= 0)
        config.add_cleanup(self._progress.close)
        self._slow_calls = ThreadPoolExecutor(1)
        self._summary = Summary()
        config.pluginmanager.register(self._summary, "ocrbench-summary")
        self._session: Session
        self._gates: Sequence[GateNode] | None = None
        self._refusal: str | None = None
        self._other_failures: set[str] = set()
        self._gaps: list[str] = []
        # Large chunks would leave all workers but the first waiting for the look-ahead.
        if getattr(option, "maxschedchunk", 0) is None:
            option.maxschedchunk = 8

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        hooks = self._config.hook
        added = [
            {name: one for some in hook() for name, one in some.items()}
            for hook in (
                hooks.pytest_ocrbench_models,
                hooks.pytest_ocrbench_formats,
                hooks.pytest_ocrbench_benchmarks,
            )
        ]
        with _usage_errors():
            self._session = Session(self._settings, Extensions(*added), self._progress.show)
            self._config.add_cleanup(self._session.source.close)
            if self._scope.only:  # Before any worker starts, so that a mistake shows at once.
                for name in self._scope.benchmarks:
                    self._session.loader.load(name, name, {})
        self._progress.give_way()
        cache = getattr(self._config, "cache", None)
        if self._config.getoption("lf", False) and cache and cache.get("cache/lastfailed", {}):
            self._gaps.append("--lf ran only what had failed")

    def pytest_report_header(self) -> str:
        model, thresholds = self._session.model, self._settings.thresholds
        return printable(
            f"ocrbench: {model.name} ({model.spec}), thresholds: {thresholds or 'none found'}"
        )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        def serve(what: str, arguments: tuple[Any, ...], reply: Reply) -> None:
            if what == "case":
                self._serve_worker(what, arguments, reply)
            else:
                self._slow_calls.submit(self._serve_worker, what, arguments, reply)

        node.workerinput["ocrbench"] = channel = node.gateway.newchannel()
        listen(channel, serve)

    def serve(self, what: str, arguments: tuple[Any, ...], reply: Reply) -> None:
        session = self._session
        try:
            if what == "case":
                session.case(arguments[0], arguments[1], reply)
            elif what == "predict":
                session.predict(*arguments).add_done_callback(lambda done: reply(done.result()))
            elif what == "listing":
                reply(session.listing(*arguments))
            elif what == "select":
                reply(self._select(*arguments))
            else:
                reply({"scope": self._scope, "model": session.model}[what])
        except OcrbenchError as error:
            reply(error)

    def _serve_worker(self, what: str, arguments: tuple[Any, ...], reply: Reply) -> None:
        try:
            self.serve(what, arguments, reply)
        except Exception:  # On this thread nobody would see it, and the worker would wait for ever.
            reply(OcrbenchError(traceback.format_exc()))

    def _select(
        self, samples: Mapping[str, Sequence[str]], gates: Sequence[GateNode], refusal: str | None
    ) -> bool:
        """Every worker says what it collected, and all collect the same, so the first counts."""
        self._refusal = self._refusal or refusal
        if self._gates is None and self._refusal is None:
            try:
                self._session.select(samples, self._will_run)
            except OcrbenchError as error:
                self._refusal = str(error)
            self._gates = gates
        self._progress.give_way()
        return self._refusal is None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._other_failures.add(report.nodeid)
        elif report.skipped:
            file = self._config.rootpath / report.fspath
            if file.is_file() and b"ocr_benchmark" in file.read_bytes():
                self._gaps.append(f"{report.fspath} has a benchmark, but was skipped")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._progress.give_way(mid_line=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = vars(report).pop("ocrbench", None)
        if report.when == "call" or not report.passed:
            self._progress.give_way(mid_line=True, moving=True)
        if payload is not None and report.outcome != "rerun":  # type: ignore[comparison-overlap]
            name, sample_id, error, found = json.loads(payload)
            self._session.record(name, sample_id, error, found)
            if report.failed:
                self._summary.failed[report.nodeid] = name, sample_id
        elif report.failed and not hasattr(report, "ocrbench_gate"):
            self._other_failures.add(report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield  # This raises on -x and Ctrl-C, and then no gate is judged.
        if self._refusal is not None:  # No item was left to run, and the workers ended in peace.
            raise pytest.UsageError(printable(self._refusal))
        if self._will_run and self._gates:
            judged = self._session.judge({node.gate for node in self._gates})
            by_id = {judgement.gate.id: judgement for judgement in judged}
            for node in self._gates:
                self._report_gate(node, by_id[node.gate])
        return result

    def _report_gate(self, node: GateNode, judgement: Judgement) -> None:
        hooks = self._config.hook
        properties: list[tuple[str, object]] = [("outcome", judgement.outcome)]
        if judgement.value is not None:
            properties.append((judgement.gate.metric, judgement.value))
        if judgement.change is not None:
            properties.append(("baseline", judgement.change.old))
        hooks.pytest_runtest_logstart(nodeid=node.nodeid, location=node.location)
        for when in ("setup", "call", "teardown"):
            missed = when == "call" and judgement.outcome == "failed"
            report = pytest.TestReport(
                node.nodeid,
                node.location,
                {},
                "failed" if missed else "passed",
                printable(f"{node.gate}: {judgement.message}") if missed else None,
                when,
                user_properties=properties,
                ocrbench_gate=judgement.outcome,
            )
            hooks.pytest_runtest_logreport(report=report)
        hooks.pytest_runtest_logfinish(nodeid=node.nodeid, location=node.location)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        if getattr(report, "ocrbench_gate", None) == "inconclusive" and report.when == "call":
            return "inconclusive", "?", ("INCONCLUSIVE", {"yellow": True})
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, None, None]:
        self._finish(session, exitstatus)
        yield
        run = self._summary.run
        if run and run.verdict == "fail" and (exitstatus == 0 or self._session.source.fault):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._require_pass and session.exitstatus == 0 and not (run and run.verdict == "pass"):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            self._summary.pass_was_required = True

    def _finish(self, session: pytest.Session, exitstatus: int) -> None:
        self._progress.close()
        self._slow_calls.shutdown(wait=False, cancel_futures=True)
        if exitstatus == pytest.ExitCode.USAGE_ERROR or self._refusal or not self._will_run:
            return
        faults = []
        if others := sorted(self._other_failures):
            faults.append(f"other failures: {listed(others, 3)}")
        if exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            faults.append("pytest itself failed")
        if exitstatus == pytest.ExitCode.INTERRUPTED and not session.testsfailed:
            self._gaps.append("the run was interrupted")
        run = self._session.finish(faults, self._gaps)
        if session.testsfailed and run.verdict != "fail":
            run = failed(run, "pytest counted a failure")
        self._summary.run = write_outputs(run, self._settings)
