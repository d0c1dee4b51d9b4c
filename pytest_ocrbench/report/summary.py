"""What a run's summary says. terminal.py and markdown.py lay it out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.errors import listed
from pytest_ocrbench.records import BenchmarkRun, Run
from pytest_ocrbench.report import findings
from pytest_ocrbench.report.explain import Failure, FailureGroup, Triage
from pytest_ocrbench.report.tables import Table, all_tables, short_tables

_COLOURS = {"failed": "red", "inconclusive": "yellow"}
_MOST_GROUPS = 2
_MOST_FINDINGS = 2
_MOST_NAMED = 3
_MOST_NOTES = 5


class Line(NamedTuple):
    text: str = ""
    depth: int = 0
    style: str = ""
    """As pytest's terminal writer names them."""
    heading: str = ""


Block = Line | Table


def benchmarks(triage: Triage, verbose: bool) -> Iterator[Block]:
    for name, benchmark in triage.run.benchmarks.items():
        scored = f"{len(benchmark.results):,} of {benchmark.total:,} samples scored"
        counts = f" ({findings.outcome_counts(benchmark.results)})" if benchmark.results else ""
        yield Line(heading=f"{name}: {scored}{counts}", style="bold")
        if verbose:
            yield Line(f"signature: {benchmark.signature}", 1)
            for table in all_tables(triage.figures[name]):
                yield from (Line(), table)
        else:
            failed = [one.figure for one in triage.failures_in(benchmark) if one.figure]
            yield from short_tables(triage.figures[name], failed)
        remarks = [Line(remark, 1) for remark in _remarks(triage, benchmark, verbose)]
        yield from [Line(), *remarks] if verbose and remarks else remarks
        yield Line()
    for name in triage.run.unloaded:
        yield Line(heading=f"{name}: FAILED, as its data can't be loaded", style="bold red")
        yield Line()


def _remarks(triage: Triage, benchmark: BenchmarkRun, verbose: bool) -> Iterator[str]:
    if headline := triage.headline(benchmark):
        if headline.subject == "parity" and headline.culprits:
            yield f"Most changed: {findings.first_pages(headline)}."
        why = findings.why(headline)
        yield from (finding.text for finding in why[: None if verbose else _MOST_FINDINGS])
    yield from findings.remarks(triage.figures[benchmark.name])
    yield from findings.suspect_truth(swaps(benchmark.results))
    if verbose:
        yield from findings.pass_rate(benchmark)


def notes(run: Run, verbose: bool) -> Iterator[Line]:
    several = len(run.benchmark_names) > 1
    every = [(note, note) for note in run.notes]
    for name, benchmark in run.benchmarks.items():
        every += [(note, f"{name}: {note}" if several else note) for note in benchmark.notes]
    new = [text for note, text in every if verbose or note not in run.old_notes]
    shown = new if verbose else new[: _MOST_NOTES * max(len(run.benchmarks), 1)]
    yield from (Line(f"note: {text}") for text in shown)
    if rest := len(every) - len(shown):
        which = "more" if len(shown) < len(new) else "that the baseline had too"
        yield Line(f"notes: -v shows {rest:,} {which}.")
    if run.gates:
        yield Line(findings.tally(run))


def reasons(triage: Triage, verbose: bool) -> Iterator[Line]:
    """Say why the verdict is not "pass"."""
    others, faults = triage.other_reasons, triage.run.faults
    yield from (Line(reason, 1) for reason in others if reason in faults)
    decided = [group for group in triage.groups if not group.lead.waits]
    shown = triage.groups if verbose else decided[:_MOST_GROUPS]
    for group in shown:
        yield from _explanation(group, verbose)
    if rest := [failure for group in triage.groups[len(shown) :] for failure in group.failures]:
        yield Line(f"-v explains {len(rest):,} more: {_named(rest)}", 1)
    yield from (Line(reason, 1) for reason in others if reason not in faults)


def _explanation(group: FailureGroup, verbose: bool) -> Iterator[Line]:
    lead, blame = group.lead, group.lead.blame
    yield Line(lead.claim, 1, _COLOURS[lead.outcome], f"{lead.outcome.upper()} {lead.id}")
    if verbose:
        for one in group.others:
            yield Line(
                f"also: {one.outcome.upper()} {one.id}: {one.claim}", 2, _COLOURS[one.outcome]
            )
    elif group.others:
        yield Line(f"also: {_named(group.others)}", 2)
    for finding in findings.why(blame)[: None if verbose else _MOST_FINDINGS]:
        yield Line(f"why: {finding.text}", 2, "bold" if finding.cause else "")
    if blame.culprits:
        yield Line(f"look first: {findings.first_pages(blame)}", 2)


def _named(failures: Sequence[Failure]) -> str:
    names = (f.id if f.outcome == "failed" else f"{f.id} ({f.outcome})" for f in failures)
    return listed(names, _MOST_NAMED)
