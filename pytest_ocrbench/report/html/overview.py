"""What the page says about a whole benchmark."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.records import BenchmarkRun, Judgement
from pytest_ocrbench.report import summary
from pytest_ocrbench.report.html.charts import slice_charts, spreads
from pytest_ocrbench.report.html.ranking import Entry
from pytest_ocrbench.report.losses import losses, tell_losses
from pytest_ocrbench.report.suspects import each_pair_once
from pytest_ocrbench.report.triage.stories import Triage
from pytest_ocrbench.report.triage.telling import confusions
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
