"""Each metric and slice from run to run, as plain JSON. The page draws it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_ocrbench.records import Judgement, Metric, Part
from pytest_ocrbench.report.html.charts import by_figure
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stats.lineup import Lineup

_Gates = Mapping[tuple[str, Part], Sequence[Judgement]]


def trends(lineup: Lineup) -> dict[str, Any]:
    gates = [by_figure(column.gates) for column in lineup.columns]
    metrics = []
    for metric in sorted(lineup.benchmark.metrics, key=lambda one: one != lineup.metric):
        found = (_series(lineup, metric, part, gates) for part in (None, *lineup.parts))
        series = [one for one in found if any(value is not None for value in one["values"])]
        is_gated = any(name == metric.name for some in gates for name, _ in some)
        is_idle = metric.kind == "rate" and not any(any(one["values"]) for one in series)
        if series and (is_gated or not is_idle):
            metrics.append(
                {
                    "name": printable(metric.name),
                    "rising": metric.higher_is_better,
                    "folded": metric.kind == "rate" and not is_gated,
                    "series": series,
                }
            )
    labels = [printable(column.entrant.label) for column in lineup.columns]
    return {"labels": labels, "metrics": metrics}


def _series(lineup: Lineup, metric: Metric, part: Part, gates: Sequence[_Gates]) -> dict[str, Any]:
    judged = [some.get((metric.name, part), ()) for some in gates]
    side = "min" if metric.higher_is_better else "max"
    bounds = ([getattr(judgement.gate, side) for judgement in some] for some in judged)
    return {
        "slice": part and printable("=".join(part)),
        "count": len(lineup.rows(part)),
        "values": [value and float(f"{value:.6g}") for value in lineup.values(metric, part)],
        "limits": [next((b for b in some if b is not None), None) for some in bounds],
        "failed": [n for n, some in enumerate(judged) if any(j.outcome == "failed" for j in some)],
    }
