"""A run's summary as Markdown, for GitHub's job summary."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.model_names import both_labels
from pytest_ocrbench.records import Run
from pytest_ocrbench.report import explain as telling
from pytest_ocrbench.report import summary
from pytest_ocrbench.report.explain import Failure, Story, Triage
from pytest_ocrbench.report.plain import printable

# GitHub drops a step's summary of over 1 MiB. These keep ours far below that.
_MOST_STORIES = 10
_MOST_FAILURES = 40
_MOST_CHARACTERS = 600
# What could begin markup, a link, a mention, an emoji or mathematics. An underscore inside a
# word can't. A zero-width space after @ and in :// and www. stops GitHub's own linking.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$!]|(?<![^\W_])_|_(?![^\W_])|:(?=\w+:)|^[-+]|(?<=^\d)[.)]")
_LINKS = re.compile(r"@|:(?=//)|www(?=\.)", re.IGNORECASE)


def _text(text: str) -> str:
    flat = printable(" ".join(text.split())[:_MOST_CHARACTERS])
    return _LINKS.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", flat))


def _table(table: summary.Table) -> Iterator[str]:
    yield ""
    for number, row in enumerate(table):
        yield f"| {' | '.join(map(_text, row))} |"
        if number == 0:
            yield "|---" * len(row) + "|"
    yield ""


def _lines(run: Run) -> Iterator[str]:
    triage = Triage(run)
    label, baseline = both_labels(run.model, run.baseline)
    against = f" against {_text(baseline)}" if baseline else ""
    yield f"## OCR verdict: {run.verdict} ({_text(label)}{against})\n"
    yield from (f"- {_text(reason)}" for reason in triage.other_reasons)
    for story in triage.stories[:_MOST_STORIES]:
        yield from _story(story)
    if rest := [failure for story in triage.stories[_MOST_STORIES:] for failure in story.failures]:
        yield "\n### More that did not pass"
        yield from _failures(rest)
    if run.gates:
        yield f"\nGates: {summary.gate_counts(run.gates)}."
    for benchmark in run.benchmarks.values():
        yield f"\n### {_text(benchmark.name)}: {summary.scored(benchmark)}\n"
        yield f"Signature: {_text(benchmark.signature)}"
        for table in summary.tables(run, benchmark):
            yield from _table(table)
        remarks = *summary.all_remarks(triage, benchmark), *benchmark.notes
        yield from (f"- {_text(remark)}" for remark in remarks)
    for name in run.unloaded:
        yield f"\n### {_text(name)}: {summary.UNLOADED}"
    if run.notes:
        yield "\n### Notes\n"
        yield from (f"- {_text(note)}" for note in run.notes)


def _story(story: Story) -> Iterator[str]:
    lead = story.lead
    yield f"\n### {lead.outcome.upper()} {_text(lead.id)}\n"
    yield f"{_text(lead.claim)}\n"
    yield from (f"- {_text(finding.text)}" for finding in telling.findings(lead.account))
    if lead.account.culprits:
        yield f"- Look first: {_text(telling.first_pages(lead.account))}"
    if story.others:
        yield "\nOn the same pages:"
        yield from _failures(story.others)


def _failures(failures: Sequence[Failure]) -> Iterator[str]:
    rows = [[one.outcome.upper(), one.id, one.claim] for one in failures[:_MOST_FAILURES]]
    if rest := len(failures) - len(rows):
        rows.append(["", f"and {rest:,} more", ""])
    return _table([["outcome", "what", "why"], *rows])


def markdown(run: Run) -> str:
    return "\n".join(_lines(run)) + "\n\n"


def append_step_summary(run: Run) -> None:
    if place := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(place).open("a", encoding="utf-8") as stream:
                stream.write(markdown(run))
        except OSError as error:
            raise InputError(
                f"GITHUB_STEP_SUMMARY ({place}) can't be written: {error.strerror}."
            ) from None
