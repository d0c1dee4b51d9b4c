"""A run's summary as Markdown, for GitHub's job summary."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.labels import both_labels
from pytest_ocrbench.records import Run
from pytest_ocrbench.report import summary
from pytest_ocrbench.report.plain import printable

# GitHub drops a step's summary of over 1 MiB. These keep ours far below that.
_MOST_GATES = 100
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
    label, baseline = both_labels(run.model, run.baseline)
    against = f" against {_text(baseline)}" if baseline else ""
    yield f"## OCR verdict: {run.verdict} ({_text(label)}{against})\n"
    yield from (f"- {_text(reason)}" for reason in run.reasons)
    open_gates = [j for o in ("failed", "inconclusive") for j in run.gates if j.outcome == o]
    if open_gates:
        rows = [[j.outcome.upper(), j.gate.id, j.message] for j in open_gates[:_MOST_GATES]]
        yield from _table([["outcome", "gate", "why"], *rows])
    yield f"\n{len(run.gates) - len(open_gates)} of {len(run.gates)} gates passed."
    for benchmark in run.benchmarks.values():
        yield f"\n### {_text(benchmark.name)}: {summary.scored(benchmark)}\n"
        yield f"Signature: {_text(benchmark.signature)}"
        extra = summary.failure_table(benchmark), summary.moved_table(benchmark)
        for table in (*summary.tables(run, benchmark), *filter(None, extra)):
            yield from _table(table)
        yield from (f"- {_text(remark)}" for remark in summary.remarks(benchmark))
    for name in run.unloaded:
        yield f"\n### {_text(name)}: {summary.UNLOADED}"
    if run.notes:
        yield "\n### Notes\n"
        yield from (f"- {_text(note)}" for note in run.notes)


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
