"""Runs a sample's test, and puts its result on the report that goes to the controller."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from typing import Any

import pytest

from pytest_ocrbench.errors import listed
from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.plugin.collection import sample_of
from pytest_ocrbench.plugin.extensions import extensions
from pytest_ocrbench.plugin.handles import OcrModel, OcrResult
from pytest_ocrbench.plugin.items import ControllerItem
from pytest_ocrbench.plugin.link import Link
from pytest_ocrbench.plugin.sample_test import HOW_TO_GATE, SampleTest
from pytest_ocrbench.scoring import Scorers, scorers
from pytest_ocrbench.scoring.user_metrics import UserMetric, user_metrics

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
