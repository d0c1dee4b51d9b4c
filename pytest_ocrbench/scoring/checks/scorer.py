"""The score `checks`: beside any other scorer's, or alone for a page without a transcription."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import PART_FLAGS, Measured, WithoutGold
from pytest_ocrbench.scoring.checks import Check, as_check
from pytest_ocrbench.scoring.checks.judge import Broken, Judge
from pytest_ocrbench.scoring.loops import runs_away

CHECKS = Metric("checks", True, "share of the checks that hold", pooled=True, partial=True)
CHECK_FLAGS = {flag: PART_FLAGS[flag] for flag in ("table", "formula")}


class Untranscribed(WithoutGold):
    """`with_checks` adds all that there is to say."""

    METRICS = (CHECKS,)
    FLAGS = CHECK_FLAGS


def with_checks(
    measured: Measured,
    rules: Sequence[Mapping[str, Any]],
    answer: str,
    has_text: bool,
    refuses: bool,
) -> Measured:
    """Where the page `has_text` to compare, its flags and causes come from that."""
    judge = Judge(answer)
    verdicts = [(check, judge.broken(check)) for check in map(as_check, rules)]
    checked = summed_up(verdicts, answer if judge.content.strip() else "")
    if not has_text:
        was_read = any(c.type not in ("absent", "baseline") and not fault for c, fault in verdicts)
        flags = [*checked.flags, *["refusal"] * (refuses and not was_read)]
        measured = replace(measured, flags=flags, causes=checked.causes)
    return replace(
        measured,
        scores={**measured.scores, **checked.scores},
        counts={**measured.counts, **checked.counts},
        broken=checked.broken,
    )


def summed_up(verdicts: Sequence[tuple[Check, Broken | None]], answer: str) -> Measured:
    broken = [(check, fault) for check, fault in verdicts if fault]
    held = len(verdicts) - len(broken)
    causes = Counter(fault.cause for _, fault in broken)
    may_be_blank = any(check.max_length is not None for check, _ in verdicts)
    if not (answer.strip() or may_be_blank):
        causes = Counter(empty=len(broken))
    return Measured(
        scores={CHECKS.name: held / len(verdicts) if verdicts else None},
        counts={CHECKS.name: (held, len(verdicts))},
        flags=[*causes, *["loop"] * runs_away(answer)],
        causes=+causes,
        broken={check.id: f"{check.type}: {fault.why}" for check, fault in broken},
    )
