"""The text of one failed sample: what missed, why, where, and how to run it again."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping

from pytest_ocrbench.diagnosis.causes import EXPLANATIONS
from pytest_ocrbench.records import Result
from pytest_ocrbench.report.findings import broken_checks
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.snippets import compact_diff
from pytest_ocrbench.scoring.base import Compared

_MOST_CHECKS = 30


def describe_failure(
    benchmark: str,
    result: Result,
    compared: Compared,
    snapshot: str | None,
    baseline: Mapping[str, float | None] | None,
    broken_before: Collection[str] | None,
    command: str,
    own_flags: Mapping[str, str],
) -> str:
    sample, error = result.sample, result.prediction.error
    complaints = [error] if error is not None else [*result.misses, result.failure]
    lines = [f"{benchmark}/{sample.id}: {complaint}" for complaint in complaints if complaint]
    if error is None:
        meanings = {**EXPLANATIONS, **own_flags}
        lines += [f"cause: {flag}: {meanings[flag]}" for flag in result.flags]
        if result.misses and not result.flags and result.causes:
            lines.append("cause: misread characters")
        if result.hint:
            lines.append(f"hint:  {result.hint}")
        if baseline and result.misses:
            known = (f"{name} {value:.3f}" for name, value in baseline.items() if value is not None)
            lines.append(f"in the baseline: {', '.join(known)}")
        if result.misses:
            lines += broken_checks(result, broken_before, _MOST_CHECKS)
            lines += [*result.details, *_differences(compared)]
        if snapshot is not None:
            lines += compact_diff(snapshot, result.prediction.text, labels=("snapshot", "answer"))
    if sample.image is not None:
        lines.append(f"image: {sample.image}")
    lines.append(f"rerun: {command} {shlex.quote(f'--ocr-sample={sample.id}')}")
    return printable("\n".join(lines))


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
