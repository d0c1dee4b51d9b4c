"""A run's summary for a terminal. It reads the same without colour."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pytest_ocrbench.records import ModelInfo, Run
from pytest_ocrbench.report import summary
from pytest_ocrbench.report.plain import printable

Line = tuple[str, str]
"""The text, and its styles as pytest's terminal writer names them."""

_COLOURS = {"pass": "green", "fail": "red", "incomplete": "yellow"}
_MOST_GATES = 20


def summary_lines(run: Run) -> list[Line]:
    return [(printable(text), style) for text, style in _lines(run)]


def table_lines(table: summary.Table) -> Iterator[Line]:
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield "", ""
    for number, row in enumerate(cells):
        text = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        yield f"  {text}".rstrip(), "" if number else "bold"


def _called(model: ModelInfo) -> str:
    return f"{model.called} ({model.fingerprint})"


def _lines(run: Run) -> Iterator[Line]:
    against = f", against {_called(run.baseline)}" if run.baseline else ""
    yield f"model: {_called(run.model)}{against}", ""
    if usage := summary.usage_line(run.usage):
        yield usage, ""
    for benchmark in run.benchmarks.values():
        yield "", ""
        yield f"{benchmark.name}: {summary.scored(benchmark)}", "bold"
        yield f"  signature: {benchmark.signature}", ""
        extra = summary.failure_table(benchmark), summary.moved_table(benchmark)
        for table in (*summary.tables(run, benchmark), *filter(None, extra)):
            yield from table_lines(table)
        if remarks := list(summary.remarks(benchmark)):
            yield "", ""
            yield from ((f"  {remark}", "") for remark in remarks)
    for name in run.unloaded:
        yield "", ""
        yield f"{name}: {summary.UNLOADED}", "bold red"
    yield "", ""
    yield from ((f"note: {note}", "") for note in run.notes)
    if run.gates:
        counts = Counter(judgement.outcome for judgement in run.gates)
        yield f"gates: {', '.join(f'{n} {outcome}' for outcome, n in sorted(counts.items()))}", ""
    for outcome, colour in (("inconclusive", "yellow"), ("failed", "red")):
        some = [judgement for judgement in run.gates if judgement.outcome == outcome]
        for judgement in some[:_MOST_GATES]:
            yield f"  {outcome.upper()} {judgement.gate.id}: {judgement.message}", colour
        if len(some) > _MOST_GATES:
            yield f"  and {len(some) - _MOST_GATES} more {outcome}", colour
    open_gates = sum(judgement.outcome == "inconclusive" for judgement in run.gates)
    caveat = f" ({open_gates} inconclusive)" if open_gates else ""
    yield f"verdict: {run.verdict}{caveat}", f"bold {_COLOURS[run.verdict]}"
    yield from ((f"  {reason}", "") for reason in run.reasons)
