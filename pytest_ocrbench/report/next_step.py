"""What kind of run this is, and what to type next."""

from __future__ import annotations

import shlex

from pytest_ocrbench.errors import counted
from pytest_ocrbench.gates.verdict import ONLY_SCORED
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.explain import Triage
from pytest_ocrbench.report.rerun import Rerun


def kind_of(run: Run) -> str:
    originals = [benchmark.originals for benchmark in run.benchmarks.values()]
    ran, total = sum(len(one.results) for one in originals), sum(one.total for one in originals)
    size = f"{ran:,} of " * (ran < total) + counted(total, "sample")
    if run.shard:
        return f"Shard {run.shard[0]} of {run.shard[1]}: {size}"
    if ran < total:
        return f"A part of the run: {size}"
    if ONLY_SCORED in run.reasons:
        return f"Scores only, with nothing judged: {size}"
    if run.verdict == "incomplete" and not (run.gates or run.baseline or run.thresholds):
        return f"First run, with no limits yet: {size}"
    return f"A whole run: {size}"


def next_step(triage: Triage) -> tuple[str, str]:
    """Return a sentence, and its command. A model that lived in a script has none."""
    run, rerun = triage.run, Rerun.in_run(triage.run)
    accept = shlex.join(["ocrbench", "accept", *filter(None, [run.file])])
    failed = [one for one in triage.failures if one.outcome == "failed"]
    if run.faults or any(one.kind == "error" for one in failed):
        return (
            "Mend the error and run it again. Cached answers are not asked for twice.",
            rerun.start,
        )
    if run.verdict == "fail":
        blames = (one.blame for one in failed if one.blame.culprits)
        if (blame := next(blames, None)) is None:
            return "Mend what failed, and run it again.", rerun.start
        command = rerun.start and rerun.of(blame.benchmark.name, blame.culprits[0].id)
        return "Read the samples under “Look first”, and try a remedy on the worst.", command
    if run.shard:
        return "Judge all shards' run files as one.", "ocrbench merge shard-*.json -o run.json"
    if any(len(one.results) < one.total for one in run.benchmarks.values()):
        return "Run all samples.", rerun.start
    if ONLY_SCORED in run.reasons:
        return "For a verdict, run it with its limits.", rerun.start.replace(
            " --ocr-score-only", ""
        )
    if run.verdict == "pass":
        return "When it has shipped, make it the baseline.", accept
    if run.baseline:
        return "Mend what is in doubt, or agree to it by making this run the baseline.", accept
    return "To hold later runs to this one, write its limits and make it the baseline.", accept
