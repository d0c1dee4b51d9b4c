"""A benchmark's aggregates, as tables of plain text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.records import (
    DEGRADATION,
    EPSILON,
    UNDEGRADED,
    USABLE,
    BenchmarkRun,
    Change,
    Degradation,
    Estimate,
    Group,
    Judgement,
    Metric,
    Part,
)
from pytest_ocrbench.report.blame import Blame, worsening
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS

_MOST_ROWS = 40
_MOST_COLUMNS = 3
_MOST_MOVED = 5
_SHORT_ROWS = 5
_SHORT_SLICES = 3

Table = list[list[str]]
"""The first row is the header."""


class Loss(NamedTuple):
    degradation: Degradation
    change: Change
    """From the originals to their copies, in the headline metric."""
    size: Estimate
    """By how much that is worse."""


def losses(benchmark: BenchmarkRun) -> list[Loss]:
    """The largest first."""
    found = []
    for degradation in benchmark.degradations:
        metric = benchmark.headline
        if change := benchmark.losses.get(degradation.kind, {}).get(metric.name):
            ends = [worsening(metric, 0, x) for x in (change.low, change.high) if x is not None]
            worse = worsening(metric, change.old, change.new)
            size = Estimate(worse, min(ends, default=None), max(ends, default=None))
            found.append(Loss(degradation, change, size))
    return sorted(found, key=lambda loss: -loss.size.value)


def is_clear(step: Estimate | Change) -> bool:
    """Tell whether its interval excludes zero."""
    return step.low is not None and step.high is not None and step.low * step.high > 0


def direction(metric: Metric, change: Change) -> str | None:
    """Return "better" or "worse", or None for no change."""
    if abs(worse := worsening(metric, change.old, change.new)) < EPSILON:
        return None
    return "worse" if worse > 0 else "better"


def split_slices(benchmark: BenchmarkRun) -> dict[str, Mapping[str, Group]]:
    """Return the slices that split the samples. Degraded copies have a table of their own."""
    copies = DEGRADATION if benchmark.degradations else None
    slices = benchmark.slices.items()
    return {name: groups for name, groups in slices if len(groups) > 1 and name != copies}


def shown_metrics(benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> Iterator[Metric]:
    """Leave out the rates of faults that neither run has, unless they are gated."""
    always = {"pass_rate", *(judgement.gate.metric for judgement in gates)}
    for metric in benchmark.metrics:
        if estimate := benchmark.overall.estimates.get(metric.name):
            change = benchmark.overall.changes.get(metric.name)
            occurs = estimate.value or (change and change.old)
            if occurs or metric.kind != "rate" or metric.name in always:
                yield metric


def worth_a_view(benchmark: BenchmarkRun, gates: Iterable[Judgement]) -> set[str]:
    """Name these gates' metrics. Fields are too many to show by slice, unless they did not pass."""
    fields = {metric.name for metric in benchmark.fields}
    return {j.gate.metric for j in gates if j.outcome != "passed" or j.gate.metric not in fields}


def shortened(table: Table) -> Table:
    head, *rows = table
    if (rest := len(rows) - _MOST_ROWS) <= 0:
        return table
    return [head, *rows[:_MOST_ROWS], [f"{rest:,} more", *[""] * (len(head) - 1)]]


def all_tables(benchmark: BenchmarkRun, gates: Sequence[Judgement]) -> list[Table]:
    overall = benchmark.overall
    metrics = [["metric", "value [95% interval]", "change"]]
    for metric in shown_metrics(benchmark, gates):
        metrics.append([metric.name, _value(overall, metric), _change(overall, metric)])
    slices = (_slice_table(benchmark, gates, name) for name in split_slices(benchmark))
    return _filled([metrics, *slices, _loss_table(benchmark), _moved_table(benchmark)])


def short_tables(
    benchmark: BenchmarkRun, gates: Sequence[Judgement], failed_gates: Sequence[Blame]
) -> list[Table]:
    """The headline, the aggregates whose gates did not pass, and the worst slices and fields."""
    rows: list[tuple[Part, Metric]] = [(None, benchmark.headline)]
    if benchmark.unlabelled or any(one.gate.metric in benchmark.parity for one in gates):
        rows += [(None, m) for m in benchmark.metrics if m.kind == "parity" or m.name == USABLE]
    rows += [(one.part, one.metric) for one in failed_gates if one.metric and one.subject != "loss"]
    rows += _worst_slices(benchmark, [p for p, m in rows if m.path is None])[:_SHORT_SLICES]
    rows += [(None, metric) for metric in _worst_fields(benchmark)[:_SHORT_SLICES]]
    unique = {(part, metric.name): metric for part, metric in rows}
    compared = bool(benchmark.overall.changes)
    heads = ["value", "change [95% interval]" if compared else "95% interval"]
    table, fields = [["", "samples", *heads]], [["field", *heads]]
    for (part, name), metric in unique.items():
        group = benchmark.group(part)
        if estimate := group.estimates.get(name):
            change, where = group.changes.get(name), " ".join(part or ["all"])
            value = f"{change.old:.3f} to {change.new:.3f}" if change else f"{estimate.value:.3f}"
            doubt = _change(group, metric) if compared else _interval(estimate, ".3f").strip()
            if metric.path is None:
                table.append([where, f"{group.count:,}", f"{name} {value}", doubt])
            else:
                fields.append([metric.path + f" in {where}" * bool(part), value, doubt])
    return _filled(
        [
            table[: 1 + _SHORT_ROWS + 2 * benchmark.unlabelled],
            fields[: 1 + _SHORT_ROWS],
            _loss_table(benchmark),
        ]
    )


def _filled(tables: list[Table]) -> list[Table]:
    """Drop the tables without rows, and the columns without values."""
    found = []
    for table in (one for one in tables if len(one) > 1):
        columns = [column for column in zip(*table, strict=True) if any(column[1:])]
        found.append([list(row) for row in zip(*columns, strict=True)])
    return found


def _interval(one: Estimate | Change, form: str) -> str:
    return "" if one.low is None or one.high is None else f" [{one.low:{form}}, {one.high:{form}}]"


def _value(group: Group, metric: Metric) -> str:
    estimate = group.estimates.get(metric.name)
    return "" if estimate is None else f"{estimate.value:.3f}{_interval(estimate, '.3f')}"


def _change(group: Group, metric: Metric) -> str:
    if (change := group.changes.get(metric.name)) is None:
        return ""
    if (word := direction(metric, change)) is None:
        return "none"
    doubt = "" if is_clear(change) else "?"
    return f"{change.new - change.old:+.3f}{_interval(change, '+.3f')} {word}{doubt}"


def _leading(benchmark: BenchmarkRun, group: Group) -> Metric:
    return next(metric for metric in benchmark.metrics if metric.name in group.estimates)


def _badness(group: Group, metric: Metric) -> float:
    """How much worse than the baseline, or else than a perfect score."""
    if change := group.changes.get(metric.name):
        return worsening(metric, change.old, change.new)
    return worsening(metric, float(metric.higher_is_better), group.estimates[metric.name].value)


def _worst_fields(benchmark: BenchmarkRun) -> list[Metric]:
    overall = benchmark.overall
    badness = {
        m.name: _badness(overall, m) for m in benchmark.fields if m.name in overall.estimates
    }
    worse = (metric for metric in benchmark.fields if badness.get(metric.name, 0) > EPSILON)
    return sorted(worse, key=lambda metric: -badness[metric.name])


def _worst_slices(benchmark: BenchmarkRun, shown: Sequence[Part]) -> list[tuple[Part, Metric]]:
    """Two slices may well have the same samples, and then one is enough."""

    def numbers(group: Group) -> tuple[float, ...]:
        return group.count, *(estimate.value for estimate in group.estimates.values())

    seen = {numbers(benchmark.group(part)) for part in shown}
    found: list[tuple[float, Part, Metric]] = []
    for name, groups in split_slices(benchmark).items():
        for value, group in groups.items():
            metric = _leading(benchmark, group)
            if (badness := _badness(group, metric)) > 0 and numbers(group) not in seen:
                found.append((badness, (name, value), metric))
        seen |= set(map(numbers, groups.values()))
    return [(part, metric) for _, part, metric in sorted(found, key=lambda row: -row[0])]


def _slice_table(benchmark: BenchmarkRun, gates: Sequence[Judgement], name: str) -> Table:
    """The worst value first, in the metric that each leads with and in those that are gated."""
    groups = benchmark.slices[name]
    gates = [one for one in gates if one.gate.slice and one.gate.slice[0] == name]
    leads = {value: _leading(benchmark, group) for value, group in groups.items()}
    wanted = {*(metric.name for metric in leads.values()), *worth_a_view(benchmark, gates)}
    columns = [metric for metric in benchmark.metrics if metric.name in wanted]
    # Without a baseline there is no column of changes, which leaves room for more scores.
    for metric in () if benchmark.overall.changes else benchmark.metrics:
        is_shared = all(metric.name in group.estimates for group in groups.values())
        is_new = all(metric.score != other.score for other in columns)
        is_graded = metric.kind == "score" and not metric.yes_or_no
        if is_shared and is_new and is_graded and len(columns) < _MOST_COLUMNS:
            columns.append(metric)
    # Where tasks have their own metrics, a column for each would be mostly empty.
    is_mixed = len({metric.name for metric in leads.values()}) > 1
    heads = ["leading metric"] if is_mixed else [metric.name for metric in columns]
    table = [[name, "samples", *heads, "change"]]
    failed = {one.gate.slice for one in gates if one.outcome != "passed"}
    ranked = sorted(groups, key=lambda v: ((name, v) not in failed, -_badness(groups[v], leads[v])))
    for value in ranked:
        group, lead = groups[value], leads[value]
        cells = [_value(group, metric) for metric in columns]
        cells = [f"{lead.name} {_value(group, lead)}"] if is_mixed else cells
        table.append([value, f"{group.count:,}", *cells, _change(group, lead)])
    return shortened(table)


def _loss_table(benchmark: BenchmarkRun) -> Table:
    if not benchmark.degradations:
        return []
    cells = {UNDEGRADED: ""}
    for degradation, _, size in losses(benchmark):
        doubt = " ?" if size.value and not is_clear(size) else ""
        cells[degradation.kind] = f"{size.value:+.3f}{_interval(size, '+.3f')}{doubt}"
    metric, titles = benchmark.headline, {one.kind: str(one) for one in benchmark.degradations}
    table = [[DEGRADATION, "samples", metric.name, f"{PAIRED_LOSS.name} [95% interval]", "change"]]
    for kind in cells | titles:
        group = benchmark.group((DEGRADATION, kind))
        row = [titles.get(kind, kind), f"{group.count:,}", _value(group, metric)]
        table.append([*row, cells.get(kind, ""), _change(group, metric)])
    return table


def _moved_table(benchmark: BenchmarkRun) -> Table:
    """The samples that changed most for the worse, and for the better."""
    steps = []
    for new in benchmark.originals.results:
        old, metric = benchmark.baseline.get(new.sample.id), leading_metric(benchmark.metrics, new)
        if old and metric and (before := old.scores.get(metric.score)) is not None:
            after = new.scores[metric.score] or 0.0
            worse = worsening(metric, before, after)
            scores = f"{metric.score} {before:.3f} to {after:.3f}"
            word = "worse" if worse > 0 else "better"
            steps.append((worse, [new.sample.id, scores, word, ", ".join(new.flags)]))
    steps.sort(key=lambda step: -step[0])
    worst = [row for worse, row in steps[:_MOST_MOVED] if worse > 0]
    best = [row for worse, row in steps[::-1][:_MOST_MOVED] if worse < 0]
    return [["changed most", "score", "", "flags"], *worst, *best]
