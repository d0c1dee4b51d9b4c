"""Maps an examined sample to its test's outcome, and that outcome back to the sample's result."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from pytest_ocrbench.evaluation.examining import BenchmarkOutline, Case, examine
from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.plugin.handles import OcrResult
from pytest_ocrbench.records import Outcome, Result
from pytest_ocrbench.report.failure import describe_break, describe_failure, missed_limits
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.scoring.user_metrics import as_score, check_name

HOW_TO_GATE = (
    "which a test wrote to ocr_result.scores. To gate a score of your own, write a function under "
    "@pytest_ocrbench.metric and return it from pytest_ocrbench_metrics() in conftest.py."
)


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
