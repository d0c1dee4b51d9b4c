"""olmOCR-Bench's verdicts: on one test, and on all the tests of a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_ocrbench.benchmarks.olmocr.katex import has_formula
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.checks.judge import Broken, Judge
from pytest_ocrbench.scoring.checks.rules import Check, as_check, checked_rule
from pytest_ocrbench.scoring.checks.scorer import CHECK_FLAGS, CHECKS, summed_up


class OfficialJudge(Judge):
    def has_formula(self, math: str, candidates: list[str]) -> bool:
        return has_formula(math, candidates)


class OneTest(Scorer):
    METRICS = (Metric("passed", True, "share of the tests that pass", yes_or_no=True),)

    def prepare(self, prediction: str, gold: Mapping[str, Any]) -> Compared:
        try:
            return Compared(None, None, parsed=(as_check(checked_rule(gold)), prediction))
        except ValueError as error:
            raise InputError(f"The gold is no test of olmOCR-Bench: {error}") from None

    def measure(self, compared: Compared) -> Measured:
        check, answer = compared.parsed
        broken = OfficialJudge(answer).broken(check)
        return Measured({"passed": float(not broken)}, hint=broken.why if broken else "")


class PageOfTests(Scorer):
    """The gold has the page's tests by category, and each category gets a score of its own."""

    METRICS = (CHECKS,)
    FLAGS = CHECK_FLAGS
    USES_REPEATS = True

    def __init__(self, without_math: Sequence[str] = (), repeats: Sequence[str] = ()) -> None:
        """`without_math` are the categories that have math tests, where those can't be judged."""
        self._without_math, self._repeats = without_math, repeats

    def prepare(self, prediction: str, gold: Mapping[str, Any]) -> Compared:
        return Compared(None, None, parsed=(gold, prediction))

    def measure(self, compared: Compared) -> Measured:
        gold, answer = compared.parsed
        judges = [OfficialJudge(text) for text in (answer, *self._repeats)]
        verdicts: list[tuple[Check, Broken | None]] = []
        counts = {}
        for category, rules in gold.items():
            is_partial = category in self._without_math
            checks = [as_check(r) for r in rules if not (is_partial and r["type"] == "math")]
            judged = [(check, _by_majority(check, judges)) for check in checks]
            verdicts += judged
            if not is_partial:
                counts[category] = sum(not broken for _, broken in judged), len(judged)
        page = summed_up(verdicts, "".join(judge.answer for judge in judges))
        rates = {category: passed / tests for category, (passed, tests) in counts.items()}
        return replace(page, scores={**page.scores, **rates}, counts={**page.counts, **counts})

    @classmethod
    def draft(cls, gold: Any) -> str:
        return ""


def _by_majority(check: Check, judges: Sequence[Judge]) -> Broken | None:
    broken = [fault for judge in judges if (fault := judge.broken(check))]
    if 2 * len(broken) < len(judges):
        return None
    how_often = f" (in {len(broken)} of {len(judges)} repeats)" if len(judges) > 1 else ""
    return broken[0]._replace(why=broken[0].why + how_often)
