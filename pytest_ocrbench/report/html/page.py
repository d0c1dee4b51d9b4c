"""The report of one run.

What the page says about a whole benchmark.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.model_names import both_labels
from pytest_ocrbench.records import BenchmarkRun, Judgement, Run
from pytest_ocrbench.report import explain as telling
from pytest_ocrbench.report import summary
from pytest_ocrbench.report.blame import CAUSES
from pytest_ocrbench.report.explain import Triage, confusions
from pytest_ocrbench.report.findings import each_pair_once, losses, tell_losses
from pytest_ocrbench.report.html.charts import slice_charts, spreads
from pytest_ocrbench.report.html.details import detail
from pytest_ocrbench.report.html.payload import Listed, Payload, Sources, pack
from pytest_ocrbench.report.html.rendering import Links, render
from pytest_ocrbench.report.html.sample_list import Entry, Ranking, Rows
from pytest_ocrbench.report.rerun import Rerun
from pytest_ocrbench.report.summary import usage_line
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS


def _is_on_loss(judgement: Judgement) -> bool:
    return judgement.gate.metric == PAIRED_LOSS.name


class Overview:
    def __init__(self, triage: Triage, benchmark: BenchmarkRun, entries: Sequence[Entry]) -> None:
        gates = triage.run.gates_of(benchmark)
        self.benchmark = benchmark
        self.name = benchmark.name
        self.headline = triage.headlines[benchmark.name]
        self.failures = [one for one in triage.failures_in(benchmark) if not one.waits]
        self.place = (0, self.failures[0].place) if self.failures else (1, ())
        self.gate_counts = summary.gate_counts(gates)
        self.compared = list(summary.on_compared_samples(benchmark))
        self.pass_rate = list(summary.on_pass_rate(benchmark))
        self.costliest = tell_losses(benchmark)
        self.losses = losses(benchmark)
        self.loss_gates = {j.gate.slice[1]: j for j in gates if j.gate.slice and _is_on_loss(j)}
        self.swaps = each_pair_once(swaps(benchmark.results))
        self.outcomes = Counter(result.outcome for result in benchmark.results)
        self.worse = sum(entry.gain < 0 for entry in entries)
        self.better = sum(entry.gain > 0 for entry in entries)
        self.confusions = confusions(self.headline.error)[:10]
        self.gained = {swap[:2]: swap[2] for swap in confusions(self.headline.regression)}
        self.slices = slice_charts(benchmark, gates)
        self.spreads = spreads(entries)
        gated = {judgement.gate.metric for judgement in gates}
        figures, changes = benchmark.overall.figures, benchmark.overall.changes
        self.metrics = [
            metric
            for metric in benchmark.metrics
            if metric.name in figures
            and (
                metric.kind != "rate"
                or metric.name in {*gated, "pass_rate"}
                or figures[metric.name].value
                or (metric.name in changes and changes[metric.name].old)
            )
        ]


def write_report(run: Run, path: Path, data: Mapping[str, Path] | None = None) -> int:
    """Return how many images could not be read. `data` is as for `Sources`."""
    triage = Triage(run)
    ranking = Ranking(triage)
    overviews = [Overview(triage, one, ranking.of(one)) for one in run.benchmarks.values()]
    payload = _payload(triage, ranking, Sources(run.folder, data or {}))
    render(
        "report.html",
        ["tables.js", "sample.js", "rows.js"],
        path,
        run=run,
        triage=triage,
        telling=telling,
        links=Links(triage, ranking.keys),
        labels=both_labels(run.model, run.baseline),
        overviews=sorted(overviews, key=lambda overview: overview.place),
        usage=usage_line(run.usage),
        payload=payload,
    )
    return payload.unreadable


def _payload(triage: Triage, ranking: Ranking, sources: Sources) -> Payload:
    run, rows = triage.run, Rows(triage, ranking)
    rerun = Rerun.in_run(run)

    def with_rerun(entry: Entry) -> dict[str, Any]:
        return detail(entry) | {"rerun": rerun.option(entry.benchmark, entry.result.sample.id)}

    listed = [
        Listed(entry.benchmark, entry.result.sample, rows.row(entry), partial(with_rerun, entry))
        for entry in ranking.by_need_of_room()
    ]
    own_flags = {flag: why for one in run.benchmarks.values() for flag, why in one.flags.items()}
    index = rows.index() | {"causes": CAUSES | own_flags, "rerun": rerun.start}
    return pack(listed, len(listed), index, sources)
