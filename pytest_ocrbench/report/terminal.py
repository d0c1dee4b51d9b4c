"""A run's summary for a terminal. It reads the same without colour."""

from __future__ import annotations

import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from pytest_ocrbench.errors import explain, listed
from pytest_ocrbench.model_names import both_labels
from pytest_ocrbench.records import BenchmarkRun, Run
from pytest_ocrbench.report import explain as telling
from pytest_ocrbench.report import summary
from pytest_ocrbench.report.explain import Failure, Story, Triage
from pytest_ocrbench.report.plain import printable

Line = tuple[str, str]
"""The text, and its styles as pytest's terminal writer names them."""

_COLOURS = {"pass": "green", "fail": "red", "incomplete": "yellow"}
_GATE_COLOURS = {"failed": "red", "inconclusive": "yellow"}
_MOST_STORIES = 2
_MOST_FINDINGS = 2
_MOST_NAMED = 3
_MOST_NOTES = 5
_FOR_FIRST_PAGES = 130


def summary_lines(
    run: Run, verbose: bool = False, width: int | None = None, triage: Triage | None = None
) -> list[Line]:
    width = width or shutil.get_terminal_size().columns
    try:
        lines = list(_lines(triage or Triage(run), verbose, width))
    except Exception as error:  # No fault of a view may cost the verdict.
        lines = [(f"The summary can't be shown: {explain(error)}", ""), *_notes(run, verbose)]
        lines += [_verdict(run), *((f"  {reason}", "") for reason in run.reasons)]
    return [(part, style) for text, style in lines for part in wrapped(text, width)]


def wrapped(text: str, width: int) -> list[str]:
    """Paths and ids stay whole, so that they can be copied."""
    text = printable(text).replace("\n", " ")
    indent = " " * (len(text) - len(text.lstrip()) + 2)
    # textwrap counts characters, so each that takes two columns gets a stand-in beside it.
    padded = "".join(c + "\0" * (_columns(c) - 1) for c in text)
    lines = textwrap.wrap(
        padded,
        max(width, 30),
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", "") for line in lines] or [""]


def table_lines(table: summary.Table, room: int = sys.maxsize) -> Iterator[Line]:
    """A name that would push the figures out of the `room` gets a line of its own."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in table]
    widths = [max(map(_columns, column)) for column in zip(*cells, strict=True)]
    for_names = max(room - sum(widths[1:]) - 2 * len(widths), _columns(cells[0][0]))
    widths[0] = max(size for row in cells if (size := _columns(row[0])) <= for_names)
    for number, (name, *rest) in enumerate(cells):
        is_apart = _columns(name) > widths[0]
        if is_apart:
            yield f"  {name}", ""
        pairs = zip(["" if is_apart else name, *rest], widths, strict=True)
        text = "  ".join(cell + " " * (width - _columns(cell)) for cell, width in pairs)
        yield f"  {text}".rstrip(), "" if number else "bold"


def _columns(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def _lines(triage: Triage, verbose: bool, width: int) -> Iterator[Line]:
    run = triage.run
    label, baseline = both_labels(run.model, run.baseline)
    if verbose:
        label = f"{run.model.called} ({run.model.fingerprint})"
    if verbose and run.baseline:
        baseline = f"{run.baseline.called} ({run.baseline.fingerprint})"
    yield f"model: {label}" + f", against {baseline}" * bool(baseline), ""
    if usage := summary.usage_line(run.usage):
        yield usage, ""
    for benchmark in run.benchmarks.values():
        yield "", ""
        yield f"{benchmark.name}: {summary.scored(benchmark)}", "bold"
        yield from (_in_full if verbose else _in_short)(triage, benchmark, width)
    for name in run.unloaded:
        yield "", ""
        yield f"{name}: {summary.UNLOADED}", "bold red"
    yield "", ""
    yield from _notes(run, verbose)
    if run.gates:
        yield f"gates: {summary.gate_counts(run.gates)}", ""
    yield _verdict(run)
    reasons = triage.other_reasons
    yield from ((f"  {reason}", "") for reason in reasons if reason in run.faults)
    yield from _stories(triage.stories, verbose)
    yield from ((f"  {reason}", "") for reason in reasons if reason not in run.faults)


def _in_short(triage: Triage, benchmark: BenchmarkRun, width: int) -> Iterator[Line]:
    failures = triage.failures_in(benchmark)
    if table := summary.short_table(benchmark, failures):
        yield from table_lines(table, width)
    if benchmark.degradations:
        yield from table_lines(summary.loss_table(benchmark), width)
    remarks = summary.headline_findings(triage, benchmark)[:_MOST_FINDINGS]
    yield from ((f"  {remark}", "") for remark in (*remarks, *summary.remarks(benchmark)))


def _in_full(triage: Triage, benchmark: BenchmarkRun, width: int) -> Iterator[Line]:
    yield f"  signature: {benchmark.signature}", ""
    for table in summary.tables(triage.run, benchmark):
        yield "", ""
        yield from table_lines(table, width)
    if remarks := summary.all_remarks(triage, benchmark):
        yield "", ""
        yield from ((f"  {remark}", "") for remark in remarks)


def _notes(run: Run, verbose: bool) -> Iterator[Line]:
    several = len(run.benchmark_names) > 1
    notes = [(note, note) for note in run.notes] + [
        (note, f"{name}: {note}" if several else note)
        for name, benchmark in run.benchmarks.items()
        for note in benchmark.notes
    ]
    new = [text for note, text in notes if verbose or note not in run.old_notes]
    shown = new if verbose else new[: _MOST_NOTES * max(len(run.benchmarks), 1)]
    yield from ((f"note: {text}", "") for text in shown)
    if rest := len(notes) - len(shown):
        which = "more" if len(shown) < len(new) else "that the baseline had too"
        yield f"notes: -v shows {rest:,} {which}.", ""


def _verdict(run: Run) -> Line:
    open_gates = sum(judgement.outcome == "inconclusive" for judgement in run.gates)
    caveat = f" ({open_gates} inconclusive)" if open_gates else ""
    return f"verdict: {run.verdict}{caveat}", f"bold {_COLOURS[run.verdict]}"


def _stories(stories: Sequence[Story], verbose: bool) -> Iterator[Line]:
    telling_ones = [story for story in stories if not story.lead.waits]
    told = stories if verbose else telling_ones[:_MOST_STORIES]
    for story in told:
        yield from _story(story, verbose)
    if rest := [failure for story in stories[len(told) :] for failure in story.failures]:
        yield f"  -v explains {len(rest):,} more: {_named(rest)}", ""


def _story(story: Story, verbose: bool) -> Iterator[Line]:
    for failure in story.failures if verbose else [story.lead]:
        claim = failure.claim if verbose else failure.claim.partition(" (limit from ")[0]
        yield f"  {failure.outcome.upper()} {failure.id}: {claim}", _GATE_COLOURS[failure.outcome]
    if story.others and not verbose:
        yield f"    also: {_named(story.others)}", ""
    account = story.lead.account
    for finding in telling.findings(account)[: None if verbose else _MOST_FINDINGS]:
        yield f"    why: {finding.text}", "bold" if finding.cause else ""
    if account.culprits:
        room = sys.maxsize if verbose else _FOR_FIRST_PAGES
        yield f"    look first: {telling.first_pages(account, room)}", ""


def _named(failures: Sequence[Failure]) -> str:
    names = (f.id if f.outcome == "failed" else f"{f.id} ({f.outcome})" for f in failures)
    return listed(names, _MOST_NAMED)
