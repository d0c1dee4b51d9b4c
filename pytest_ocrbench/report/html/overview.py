"""What the page says about a whole benchmark."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from urllib.parse import urlencode

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.records import BenchmarkRun, Judgement
from pytest_ocrbench.report.findings import blame, confusions, findings
from pytest_ocrbench.report.html.charts import slice_charts, spreads
from pytest_ocrbench.report.html.ranking import Ranking
from pytest_ocrbench.report.losses import losses, tell_losses
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.suspects import each_pair_once
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS


def link(**state: str) -> str:
    """Address a sample or a filtered list. list.js reads this back."""
    return "#" + urlencode({key: printable(value) for key, value in state.items()})


def _is_on_loss(judgement: Judgement) -> bool:
    return judgement.gate.metric == PAIRED_LOSS.name


class Overview:
    def __init__(
        self, benchmark: BenchmarkRun, gates: Sequence[Judgement], ranking: Ranking
    ) -> None:
        self.benchmark = benchmark
        self.name = benchmark.name
        self.ranking = ranking
        self.findings = [*findings(benchmark), *tell_losses(benchmark)]
        self.losses = losses(benchmark)
        self.loss_gates = {j.gate.slice[1]: j for j in gates if j.gate.slice and _is_on_loss(j)}
        self.swaps = each_pair_once(swaps(benchmark.results))
        self.outcomes = Counter(result.outcome for result in benchmark.results)
        self.failed = bool({"failed", "error"} & {*self.outcomes, *(j.outcome for j in gates)})
        self.worse = sum(entry.gain < 0 for entry in ranking.entries)
        self.better = sum(entry.gain > 0 for entry in ranking.entries)
        self.first = [entry for entry in ranking.entries[:3] if entry.error or entry.regression]
        self.blame = {
            "regression": blame(benchmark, ranking.regressions, regression=True),
            "error": blame(benchmark, ranking.errors, regression=False),
        }
        self.confusions = confusions(benchmark)[:10]
        self.gained = {swap[:2]: swap[2] for swap in confusions(benchmark, gained=True)}
        self.slices = slice_charts(benchmark, gates)
        self.spreads = spreads(ranking.entries)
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
