"""The text of one failed sample: what missed, why, where, and how to run it again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pytest_ocrbench.diagnosis.causes import EXPLANATIONS
from pytest_ocrbench.errors import explain
from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.gates.rules import breach, number
from pytest_ocrbench.records import Metric, Result
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.snippets import compact_diff
from pytest_ocrbench.report.triage.telling import broken_checks
from pytest_ocrbench.scoring.base import Compared

_MOST_CHECKS = 30


def missed_limits(result: Result) -> list[str]:
    lines = []
    for miss in result.misses:
        bounds = (miss.limit, None) if miss.side == "min" else (None, miss.limit)
        part, whole = result.counts.get(miss.metric, (0, 0))
        detail = f"{part:.0f} in {whole:.0f}; " if whole > 1 else ""
        lines.append(
            f"{miss.metric} {breach(miss.value, *bounds)} ({detail}limit from {miss.origin})"
        )
    return lines


def describe_break(metrics: Sequence[Metric], old: Result, new: Result) -> str:
    """Tell what became of a page that is far worse than in the baseline."""
    metric = leading_metric(metrics, old)
    assert metric is not None
    before, after = (number(one.scores.get(metric.score) or 0.0) for one in (old, new))
    flags = f" ({', '.join(new.flags)})" * bool(new.flags)
    return f"broke since the baseline: {metric.score} went from {before} to {after}{flags}"


def describe_failure(
    benchmark: str,
    result: Result,
    compared: Compared,
    baseline: Result | None,
    rerun: str,
    own_flags: Mapping[str, str],
) -> str:
    sample, error = result.sample, result.prediction.error
    complaints = [error] if error is not None else [*missed_limits(result), result.failure]
    lines = [f"{benchmark}/{sample.id}: {complaint}" for complaint in complaints if complaint]
    try:
        if error is None and result.misses:
            lines += _causes(result, {**EXPLANATIONS, **own_flags})
            if baseline:
                known = (f"{name} {v:.3f}" for name, v in baseline.scores.items() if v is not None)
                lines.append(f"in the baseline: {', '.join(known)}")
            lines += broken_checks(result, baseline.broken if baseline else None, _MOST_CHECKS)
            lines += [*result.details, *_differences(compared)]
        if result.snapshot and (recorded := result.snapshot.recorded) is not None:
            lines += compact_diff(recorded, result.prediction.text, labels=("snapshot", "answer"))
    except Exception as fault:  # No fault of a view may cost the run.
        lines.append(f"The differences can't be shown: {explain(fault)}")
    if sample.image is not None:
        lines.append(f"image: {sample.image}")
    lines.append(f"rerun: {rerun}")
    return printable("\n".join(lines))


def _causes(result: Result, meanings: Mapping[str, str]) -> list[str]:
    lines = [f"cause: {flag}: {meanings[flag]}" for flag in result.flags]
    if not result.flags and result.causes:
        main = max(result.causes, key=result.causes.__getitem__)
        words = f"{main}: {meanings[main]}" if main in meanings else "misread characters"
        lines.append(f"cause: {words}")
    return [*lines, f"hint:  {result.hint}"] if result.hint else lines


def _differences(compared: Compared) -> list[str]:
    lines = []
    if boxes := compared.boxes:
        matched = len(boxes.pairs)
        lines.append(
            f"boxes: {matched} matched, {len(boxes.gold) - matched} missed, "
            f"{len(boxes.answer) - matched} spurious"
        )
    if compared.gold is not None and compared.answer is not None:
        lines += compact_diff(compared.gold, compared.answer)
    return lines
