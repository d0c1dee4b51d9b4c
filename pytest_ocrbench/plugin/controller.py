"""The hooks of the process that holds the loop: it serves the tests and reports the gates."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from pytest_ocrbench.errors import OcrbenchError, listed
from pytest_ocrbench.evaluation.accepting import accept
from pytest_ocrbench.evaluation.loading import Evaluation
from pytest_ocrbench.evaluation.loop import Loop, unloaded_fault
from pytest_ocrbench.evaluation.outputs import Outputs
from pytest_ocrbench.evaluation.settings import Extensions
from pytest_ocrbench.gates.verdict import failed, is_success
from pytest_ocrbench.paths import Places
from pytest_ocrbench.plugin import is_typed
from pytest_ocrbench.plugin.collection import NODE, Node, pass_failure_on
from pytest_ocrbench.plugin.link import listen
from pytest_ocrbench.plugin.options import read_arguments
from pytest_ocrbench.plugin.progress_bar import ProgressBar
from pytest_ocrbench.plugin.terminal import Summary
from pytest_ocrbench.records import Judgement, Run
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.rerun import Rerun

_RUN_NOTHING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._outputs: Outputs | None = None
        """None where no test is to run."""
        with self._usage_errors():
            self._settings, self._scope = read_arguments(config)
        self._progress, self._summary = ProgressBar(config.get_verbosity()), Summary(config)
        config.add_cleanup(self._progress.close)
        if self._progress.is_terminal:
            config.pluginmanager.register(self._progress, "ocrbench-progress")
        config.pluginmanager.register(self._summary, "ocrbench-summary")
        self._collecting = threading.Lock()
        self._nodes: Sequence[Node] | None = None
        self._refusal: str | None = None
        self._other_failures: set[str] = set()
        self._gaps: list[str] = []
        self._last_failed = False
        # Large chunks would leave all workers but the first waiting for the look-ahead.
        if getattr(config.option, "maxschedchunk", 0) is None:
            config.option.maxschedchunk = 8

    @contextmanager
    def _usage_errors(self) -> Iterator[None]:
        try:
            yield
        except (OcrbenchError, OSError) as error:
            if self._outputs:
                self._outputs.restore()
            raise pytest.UsageError(printable(str(error))) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        config, settings = self._config, self._settings
        if not any(config.getoption(name, False) for name in _RUN_NOTHING):
            self._outputs = Outputs(settings)
        with self._usage_errors():
            extensions = Extensions.from_hooks(config.hook)
            self._evaluation = Evaluation(settings, extensions, self._progress)
            self._loop = Loop(self._evaluation)
            if self._outputs and settings.is_rerun:
                self._spare_the_whole_run(self._outputs)
            if self._scope.only:  # Before any worker starts, so that a mistake shows at once.
                self._evaluation.load_all(self._scope.benchmarks)
        self._progress.erase()
        if config.getoption("lf", False):
            self._last_failed = bool(config.cache.get("cache/lastfailed", {}))

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        """Let go of all samples and results, before pytest and Python search them for garbage."""
        self._summary.run = None
        vars(self).pop("_loop", None)
        if evaluation := vars(self).pop("_evaluation", None):
            evaluation.close()

    def pytest_report_header(self) -> list[str]:
        model, thresholds = self._evaluation.model, self._settings.thresholds
        key = f", name: {model.name}" * (model.name != model.called)
        first = f"{model.called} ({model.spec}){key}, thresholds: {thresholds or 'none found'}"
        return [printable(f"ocrbench: {line}") for line in (first, model.runtime) if line]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["ocrbench"] = channel = node.gateway.newchannel()
        listen(channel, self.call)

    def call(self, what: str, *arguments: Any) -> Any:
        """Serve the process that runs the tests. Workers' calls come on threads of their own."""
        match what:
            case "case":
                return self._loop.case(*arguments)
            case "rerun":
                return self._rerun(*arguments)
            case "predict":
                return self._evaluation.answerer.predict(*arguments)
            case "model":
                return self._evaluation.model
            case "scope":
                return self._scope
        with self._collecting:
            try:
                return (self._evaluation.load if what == "load" else self._select)(*arguments)
            finally:
                self._progress.erase()

    def _select(
        self, samples: Mapping[str, Sequence[str]], nodes: Sequence[Node], refusal: str | None
    ) -> list[str] | None:
        """Return the benchmarks whose data can't be loaded, or None if the run is refused.

        Every worker says what it collected, and all collect the same, so the first counts.
        """
        self._refusal = self._refusal or refusal
        if self._nodes is None and self._refusal is None:
            self._nodes = nodes
            try:
                self._prepare(samples)
            except OcrbenchError as error:
                self._refusal = str(error)
        if self._evaluation.unloaded:  # syrupy would take their tests' snapshots for unused.
            self._config.option.no_cleanup = True
        return list(self._evaluation.unloaded) if self._refusal is None else None

    def _prepare(self, samples: Mapping[str, Sequence[str]]) -> None:
        evaluation, folder = self._evaluation, str(self._settings.folder)
        evaluation.select(samples, will_run=self._outputs is not None)
        several = len(evaluation.benchmarks) + len(evaluation.unloaded) > 1
        self._rerun = Rerun(Places(folder).in_command(evaluation.command), folder, several).of
        is_part = any(len(one.selected) < one.run.total for one in evaluation.benchmarks.values())
        if self._outputs and is_part and not self._settings.is_rerun:
            # Without an earlier run file to tell, any report may be that of a whole run.
            usual = None if is_typed(self._config, "--ocr-json") else self._settings.json
            if usual is None or self._outputs.had_a_whole_run(usual):
                self._spare_the_whole_run(self._outputs)

    def _spare_the_whole_run(self, outputs: Outputs) -> None:
        """A part replaces the whole run's files only where its own command line names them."""
        config, settings, spared = self._config, self._settings, []
        for flag, path in (("--ocr-json", settings.json), ("--ocr-report", settings.report)):
            if path and not is_typed(config, flag) and outputs.spare(path):
                spared.append(path.name)
        for plugin in config.pluginmanager.get_plugins():
            is_junit = type(plugin).__name__ == "LogXML"
            is_usual = is_junit and not is_typed(config, "--junitxml", "--junit-xml")
            if is_usual and (junit := Path(vars(plugin)["logfile"])).is_file():
                vars(plugin)["logfile"] = os.devnull
                spared.append(junit.name)
        if spared:
            self._evaluation.notes.append(
                f"Only a part ran, so {listed(spared)} stayed as the whole run left them. "
                "Name an output on the command line to have it written."
            )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._other_failures.add(report.nodeid)
        elif report.skipped:
            file = self._config.rootpath / report.fspath
            if file.is_file() and b"ocr_benchmark" in file.read_bytes():
                self._gaps.append(f"{report.fspath} has a benchmark, but was skipped")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        settled = vars(report).pop("ocrbench", None)
        if settled is not None and report.outcome != "rerun":  # type: ignore[comparison-overlap]
            name, result = pickle.loads(settled) if isinstance(settled, bytes) else settled
            self._loop.record(name, result)
            if report.failed:
                self._summary.failed.setdefault((name, result.sample.id), []).append(report.nodeid)
        elif report.failed and not hasattr(report, "ocrbench_gate"):
            self._other_failures.add(report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield  # This raises on -x and Ctrl-C, and then no gate is judged.
        if self._refusal is not None:  # No item was left to run, and the workers ended in peace.
            raise pytest.UsageError(printable(self._refusal))
        if self._outputs and self._nodes:
            self._judge(self._nodes)
        return result

    def _judge(self, nodes: Sequence[Node]) -> None:
        """Report the gates, and then the data that could not be loaded."""
        judged = {one.gate.id: one for one in self._loop.judge({n.gate for n in nodes if n.gate})}
        for node in nodes:
            if node.gate in judged:
                self._report_gate(node, judged[node.gate])
            elif node.gate:  # Its benchmark's images could not be fetched.
                continue
            elif (why := self._evaluation.unloaded.get(node.benchmark)) is not None:
                self._report(node, "failed", unloaded_fault(node.benchmark, why))
            elif self._evaluation.benchmarks[node.benchmark].results:
                pass_failure_on(self._config, node.nodeid, [])

    def _report_gate(self, node: Node, judgement: Judgement) -> None:
        gate = judgement.gate
        if judgement.outcome == "failed":
            self._summary.failed_gates.setdefault(gate.id, []).append(node.nodeid)
        properties: list[tuple[str, object]] = [("outcome", judgement.outcome)]
        if judgement.value is not None:
            properties.append((gate.metric, judgement.value))
        if judgement.change is not None:
            properties.append(("baseline", judgement.change.old))
        self._report(node, judgement.outcome, f"{gate.id}: {judgement.message}", properties)

    def _report(
        self, node: Node, outcome: str, message: str, properties: Sequence[tuple[str, object]] = ()
    ) -> None:
        hooks = self._config.hook
        hooks.pytest_runtest_logstart(nodeid=node.nodeid, location=node.location)
        for when in ("setup", "call", "teardown"):
            missed = when == "call" and outcome == "failed"
            report = pytest.TestReport(
                node.nodeid,
                node.location,
                {},
                "failed" if missed else "passed",
                printable(message) if missed else None,
                when,
                user_properties=properties,
                ocrbench_gate=outcome,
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
        run = self._summary.run = self._finish(session, exitstatus)
        why = run and self._why_not(run)
        if why and exitstatus == pytest.ExitCode.OK:
            self._report_verdict(session, why)
        elif self._settings.require_pass and exitstatus == pytest.ExitCode.OK and run is None:
            self._report_verdict(session, "--ocr-require-pass needs a verdict, and nothing ran")
        yield
        if run and run.verdict == "fail" and self._evaluation.answerer.fault:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _finish(self, session: pytest.Session, exitstatus: int) -> Run | None:
        self._progress.close()
        if self._outputs is None:
            return None
        if exitstatus == pytest.ExitCode.USAGE_ERROR or self._refusal:
            self._outputs.restore()
            return None
        faults = []
        if others := sorted(self._other_failures):
            faults.append(f"other failures: {listed(others, 3)}")
        if exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            faults.append("pytest itself failed")
        if exitstatus == pytest.ExitCode.INTERRUPTED and not session.testsfailed:
            self._gaps.append("the run was interrupted")
        run = self._loop.finish(faults, self._gaps, self._last_failed)
        if session.testsfailed and run.verdict != "fail":
            run = failed(run, "pytest counted a failure")
        return self._outputs.write(run)

    def _why_not(self, run: Run) -> str | None:
        """Accept the run if that was asked for, and say why it earns no exit code 0, if so."""
        settings = self._settings
        if settings.accept:
            home, thresholds, baseline = settings.kept_in
            try:
                lines = accept(run, thresholds, baseline, home, loosen=False)
            except (OcrbenchError, OSError) as error:
                self._summary.closing = [str(error)]
                return str(error)
            self._summary.closing = list(map(Places(run.folder).in_text, lines))
        has_recorded = any(one.snapshots == "recorded" for one in run.benchmarks.values())
        needs_no_pass = settings.accept or settings.score_only or has_recorded
        is_excused = needs_no_pass and run.verdict != "fail" and not settings.require_pass
        if is_excused or is_success(run, settings.require_pass):
            return None
        return "\n".join([f"The verdict is {run.verdict}: {run.reasons[0]}", *run.reasons[1:]])

    def _report_verdict(self, session: pytest.Session, why: str) -> None:
        """Where no test failed, one more does, so that JUnit and the last line agree."""
        nodeid = f"{NODE}::verdict"
        session.testscollected += 1
        self._report(Node("", None, nodeid, (NODE, None, "verdict")), "failed", why)
        pass_failure_on(self._config, nodeid, [])  # --lf could not find it again.
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
