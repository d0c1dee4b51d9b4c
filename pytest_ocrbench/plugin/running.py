"""Runs a sample's test, and puts its result on the report that goes to the controller.

Maps an examined sample to its test's outcome, and that outcome back to the sample's result.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import pytest

from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.evaluation.scoring import BenchmarkOutline, Case, Scoring, examine
from pytest_ocrbench.evaluation.settings import Extensions
from pytest_ocrbench.plugin.collection import ControllerItem, sample_of
from pytest_ocrbench.plugin.fixtures import OcrModel, OcrResult
from pytest_ocrbench.plugin.link import Link
from pytest_ocrbench.records import Outcome, Result
from pytest_ocrbench.report.failure import describe_break, describe_failure, missed_limits
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.scoring import Scorers, scorers
from pytest_ocrbench.scoring.user_metrics import UserMetric, as_score, check_name, user_metrics

HOW_TO_GATE = (
    "which a test wrote to ocr_result.scores. To gate a score of your own, write a function under "
    "@pytest_ocrbench.metric and return it from pytest_ocrbench_metrics() in conftest.py."
)


def extensions(config: pytest.Config) -> Extensions:
    return Extensions(**{kind.name: _added(config, kind.name) for kind in fields(Extensions)})


def _added(config: pytest.Config, kind: str) -> dict[str, Any]:
    hook = f"pytest_ocrbench_{kind}"
    added: dict[str, Any] = {}
    for some in getattr(config.hook, hook)():
        if not hasattr(some, "items"):
            raise InputError(f'{hook} must return a dict, as in {{"name": ...}}, not {some!r:.80}.')
        added.update(some)
    return added


class SampleTest:
    def __init__(self, outline: BenchmarkOutline, case: Case, scoring: Scoring) -> None:
        self._outline, self._case = outline, case
        self.benchmark = outline.name
        self.result, self._compared = examine(case, outline.rules, scoring)
        self.handle = OcrResult(self.result, self.check)
        self.was_checked = False
        self._raised: BaseException | None = None

    def check(self) -> None:
        self.was_checked = True
        if self.result.outcome in ("error", "failed"):
            self._raised = pytest.fail.Exception(self._complaint, pytrace=False)
            raise self._raised

    def written_scores(self) -> dict[str, Any]:
        """Return what `ocr_result.scores` has that the result doesn't."""
        ours, theirs = self.result.scores, self.handle.scores
        if theirs == ours:
            return {}
        return {name: v for name, v in theirs.items() if name not in ours or v != ours[name]}

    def keep_written_scores(self) -> dict[str, float | None]:
        """Store and return the scores that the test added. It may change none."""
        scores, written = self.result.scores, self.written_scores()
        for name, value in written.items():
            try:
                check_name(name, [*scores, *(m.name for m in self._outline.metrics)], "A score")
                written[name] = as_score(value)
            except (TypeError, ValueError) as error:
                message = f"The run can't use {name!r}, {HOW_TO_GATE} ({error})"
                pytest.fail(printable(message), pytrace=False)
        if written:
            self.result = replace(self.result, scores={**scores, **written})
        return written

    def settle(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> Result:
        """Correct the report where the limits have the last word, and return the final result."""
        is_ours = call.excinfo is not None and call.excinfo.value is self._raised
        if is_ours and (crash := getattr(report.longrepr, "reprcrash", None)):
            crash.message = self._complaint.partition("\n")[0]  # In CI pytest would repeat it all.
        if self.result.outcome == "error":
            report.outcome, report.longrepr = "failed", self._complaint
            vars(report).pop("wasxfail", None)  # No mark excuses an error.
        elif report.skipped:
            return self._overruled("xfailed" if hasattr(report, "wasxfail") else "skipped")
        elif report.failed and not is_ours:
            why = call.excinfo.exconly() if call.excinfo else str(report.longrepr)
            return self._overruled("failed", why[:1000])
        elif self.result.outcome == "xfailed":
            report.outcome, report.wasxfail = "skipped", printable(self._excuse())
        return self.result

    def _excuse(self) -> str:
        result, old = self.result, self._case.baseline
        if result.broke and old:
            return describe_break(self._outline.metrics, old, result)
        return f"{self._outline.rules.excuse(result.sample)}: {'; '.join(missed_limits(result))}"

    def _overruled(self, outcome: Outcome, failure: str = "") -> Result:
        return replace(self.result, outcome=outcome, test=outcome, failure=failure)

    @cached_property
    def _complaint(self) -> str:
        return describe_failure(
            benchmark=self.benchmark,
            result=self.result,
            compared=self._compared,
            baseline=self._case.baseline,
            rerun=self._case.rerun,
            own_flags=self._outline.flags,
        )


_TEST = pytest.StashKey[SampleTest]()


class Running:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._scorers: Scorers
        self._functions: Mapping[str, UserMetric]

    def model(self) -> OcrModel:
        return OcrModel(self._link)

    def result(self, item: pytest.Item) -> OcrResult:
        return self._test(item).handle

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        added = extensions(session.config)
        self._scorers, self._functions = scorers(added.scorers), user_metrics(added.metrics)

    def _test(self, item: pytest.Item) -> SampleTest:
        """Wait for the answer and examine it, once. An error is raised here, in the set-up."""
        if _TEST not in item.stash:
            if (sample := sample_of(item)) is None:
                how = 'mark the test with @pytest.mark.ocr_benchmark("NAME")'
                pytest.fail(f"ocr_result and ocr_sample need a sample: {how}.", pytrace=False)
            case = self._link.call("case", sample.outline.name, sample.id)
            functions = {m.name: self._functions[m.name] for m in sample.outline.metrics if m.code}
            scoring = Scoring(self._scorers, functions)
            item.stash[_TEST] = test = SampleTest(sample.outline, case, scoring)
            scores = test.result.scores.items()
            item.user_properties += [(name, value) for name, value in scores if value is not None]
            if test.result.flags:
                item.user_properties.append(("flags", ",".join(test.result.flags)))
            if case.fatal:
                item.session.shouldfail = "the model can't go on"
        test = item.stash[_TEST]
        if test.result.outcome == "error":
            test.check()
        return test

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if sample_of(item) is None:
            return (yield)
        test = self._test(item)
        yield
        if written := test.keep_written_scores():
            item.user_properties += written.items()
            item.warn(pytest.PytestWarning(f"No limit can hold {listed(written)}, {HOW_TO_GATE}"))
        if not test.was_checked:  # Leaving out check() must not switch the limits off.
            test.check()
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        test = item.stash.get(_TEST, None)
        report = yield
        if test is None or (call.when == "setup" and report.passed):
            return report
        if call.when == "teardown":
            del item.stash[_TEST]
        else:
            report.ocrbench = self._link.pack(test.benchmark, test.settle(report, call))  # type: ignore[attr-defined]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        yield
        if (test := item.stash.get(_TEST, None)) and (lost := test.written_scores()):
            item.warn(
                pytest.PytestWarning(f"The run lacks {listed(map(str, lost))}, {HOW_TO_GATE}")
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        """Claim a gate and report nothing. Fixtures that waited for it must still be torn down."""
        if not isinstance(item, ControllerItem):
            return None
        hooks, stops = item.ihook, (pytest.exit.Exception, KeyboardInterrupt)
        for call in (
            pytest.CallInfo.from_call(
                lambda: hooks.pytest_runtest_setup(item=item), "setup", stops
            ),
            pytest.CallInfo.from_call(
                lambda: hooks.pytest_runtest_teardown(item=item, nextitem=nextitem),
                "teardown",
                stops,
            ),
        ):
            if (report := hooks.pytest_runtest_makereport(item=item, call=call)).failed:
                hooks.pytest_runtest_logreport(report=report)
        return True
