"""A run's summary as Markdown, for GitHub's job summary or a model card."""

from __future__ import annotations

import os
import re
from pathlib import Path

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.model_names import both_labels
from pytest_ocrbench.records import Run
from pytest_ocrbench.report import summary
from pytest_ocrbench.report.explain import Triage
from pytest_ocrbench.report.next_step import kind_of
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.summary import Block, Line

# GitHub drops a step's summary of over 1 MiB. These keep ours far below that.
_MOST_REASONS = 200
_MOST_CHARACTERS = 600
# What could begin markup, a link, a mention, an emoji or mathematics. An underscore inside a
# word can't. A zero-width space after @ and in :// and www. stops GitHub's own linking.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$!]|(?<![^\W_])_|_(?![^\W_])|:(?=\w+:)|^[-+]|(?<=^\d)[.)]")
_LINKS = re.compile(r"@|:(?=//)|www(?=\.)", re.IGNORECASE)


def markdown(run: Run) -> str:
    """It says what the terminal says with -v, but the verdict comes first."""
    triage = Triage(run)
    labels = " against ".join(filter(None, both_labels(run.model, run.baseline)))
    reasons = list(summary.reasons(triage, verbose=True))
    if rest := reasons[_MOST_REASONS:]:
        reasons[_MOST_REASONS:] = [Line(f"The terminal has {len(rest):,} more lines with -v.")]
    blocks = (
        Line(f"{kind_of(run)}."),
        *reasons,
        *summary.benchmarks(triage, verbose=True),
        *summary.notes(run, verbose=True),
    )
    title = f"## OCR verdict: {run.verdict} ({_escaped(labels)})\n"
    return re.sub(r"\n{3,}", "\n\n", "\n".join([title, *map(_formatted, blocks), "\n"]))


def append_step_summary(run: Run) -> None:
    if place := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(place).open("a", encoding="utf-8") as stream:
                stream.write(markdown(run))
        except OSError as error:
            raise InputError(
                f"GITHUB_STEP_SUMMARY ({place}) can't be written: {error.strerror}."
            ) from None


def _formatted(block: Block) -> str:
    if not isinstance(block, Line):
        header, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in block)
        return "\n".join([header, "|---" * len(block[0]) + "|", *rows, ""])
    text = _escaped(block.text)
    if block.heading:
        return f"\n### {_escaped(block.heading)}\n\n{text}\n"
    return f"- {text}" if block.depth else f"\n{text}"


def _escaped(text: str) -> str:
    flat = printable(" ".join(text.split())[:_MOST_CHARACTERS])
    return _LINKS.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", flat))
