"""The report of one run."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pytest_ocrbench.labels import both_labels
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.findings import CAUSES
from pytest_ocrbench.report.html.details import detail
from pytest_ocrbench.report.html.overview import Overview
from pytest_ocrbench.report.html.payload import Listed, Payload, pack, row_of
from pytest_ocrbench.report.html.ranking import Entry, Ranking, rank
from pytest_ocrbench.report.html.rendering import render
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.summary import usage_line
from pytest_ocrbench.scoring import Scorers


def write_report(run: Run, path: Path, scorers: Scorers | None = None) -> None:
    rankings = {name: rank(benchmark) for name, benchmark in run.benchmarks.items()}
    overviews = [
        Overview(benchmark, [j for j in run.gates if j.gate.benchmark == name], rankings[name])
        for name, benchmark in run.benchmarks.items()
    ]
    render(
        "report.html",
        ["tables.js", "sample.js", "rows.js"],
        path,
        run=run,
        labels=both_labels(run.model, run.baseline),
        overviews=sorted(overviews, key=lambda overview: not overview.failed),
        usage=usage_line(run.usage),
        payload=_payload(run, rankings, scorers),
    )


def _payload(run: Run, rankings: Mapping[str, Ranking], scorers: Scorers | None) -> Payload:
    places = {name: ranking.places() for name, ranking in rankings.items()}
    everything = sorted(
        ((name, entry) for name, ranking in rankings.items() for entry in ranking.entries),
        key=lambda pair: places[pair[0]][pair[1].result.sample.id],
    )
    own_flags = {flag: why for one in run.benchmarks.values() for flag, why in one.flags.items()}
    index = {
        "causes": CAUSES | own_flags,
        "command": printable(run.command),
        "compared": run.baseline is not None,
        "byRegression": any(ranking.by_regression for ranking in rankings.values()),
    }
    listed = (
        Listed(_row(name, entry), entry.result.sample.image, partial(detail, entry, scorers))
        for name, entry in everything
    )
    return pack(listed, len(everything), index)


def _row(benchmark: str, entry: Entry) -> dict[str, Any]:
    row: dict[str, Any] = row_of(benchmark, entry.result.sample) | {
        "outcome": entry.result.outcome,
        "causes": entry.causes,
        "metric": entry.metric and entry.metric.score,
        "score": entry.score,
        "error": entry.error,
    }
    if (quoted := shlex.quote(row["id"])) != row["id"]:
        row["quoted"] = quoted
    if entry.original:
        row["loss"] = entry.loss
    if entry.before:
        row |= {"old": entry.old_score, "gain": entry.gain, "regression": entry.regression}
        row["was"] = entry.before.outcome
    return {key: float(f"{v:.6g}") if isinstance(v, float) else v for key, v in row.items()}
