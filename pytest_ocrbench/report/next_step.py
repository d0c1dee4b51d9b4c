"""What kind of run this is, and what to type next."""

from __future__ import annotations

import re

from pytest_ocrbench.errors import counted
from pytest_ocrbench.gates.verdict import ONLY_SCORED
from pytest_ocrbench.paths import shell_command
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.explain import Triage
from pytest_ocrbench.report.rerun import Rerun

_ACCEPT = "ocrbench accept"


def kind_of(run: Run) -> str:
    originals = [benchmark.originals for benchmark in run.benchmarks.values()]
    ran, total = sum(len(one.results) for one in originals), sum(one.total for one in originals)
    size = f"{ran:,} of " * (ran < total) + counted(total, "sample")
    if run.shard:
        return f"Shard {run.shard[0]} of {run.shard[1]}: {size}"
    if _is_a_part(run):
        return f"A part of the run: {size}"
    if ONLY_SCORED in run.reasons:
        return f"Scores only, with nothing judged: {size}"
    is_first = run.verdict == "incomplete" and not (run.gates or run.baseline or run.thresholds)
    return f"{'First run, with no limits yet' if is_first else 'A whole run'}: {size}"


def _is_a_part(run: Run) -> bool:
    return run.part_is_fine or any(len(b.results) < b.total for b in run.benchmarks.values())


def next_step(triage: Triage) -> tuple[str, str]:
    """Return a sentence, and its command. A model that lived in a script has no rerun."""
    run, rerun = triage.run, Rerun.in_run(triage.run)
    failed = [one for one in triage.failures if one.outcome == "failed"]
    if run.verdict == "fail":
        blame = next((one.blame for one in failed if one.blame.culprits), None)
        if blame is None or run.faults or any(one.kind == "error" for one in failed):
            return "Mend what failed, and run it again.", rerun.start
        command = rerun.start and rerun.of(blame.benchmark.name, blame.culprits[0].id)
        return "Read the samples under “Look first”, and try a remedy on the worst.", command
    if run.shard:
        return "Judge all shards' run files as one.", "ocrbench merge shard-*.json -o run.json"
    if _is_a_part(run) or ONLY_SCORED in run.reasons:
        return "Run all of it, with its limits.", rerun.start.replace(" --ocr-score-only", "")
    # A reason that a command can settle names that.
    named = re.findall("`(ocrbench [^`]+)`", " ".join(run.reasons))
    if run.verdict != "pass" and named[:1] != [_ACCEPT]:
        return "Settle what is named above.", next(iter(named), rerun.start)
    when = "When it has shipped" if run.verdict == "pass" else "If you agree to it as it is"
    if run.file:
        return f"{when}, make it the baseline.", f"{_ACCEPT} {shell_command([run.file])}"
    return (
        f"{when}, make it the baseline. This takes the last run, so type it before another.",
        _ACCEPT,
    )
