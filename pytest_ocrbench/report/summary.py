"""What the terminal and Markdown summaries both say of a run, as plain text and tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.records import (
    DEGRADATION,
    UNDEGRADED,
    BenchmarkRun,
    Group,
    Metric,
    Result,
    Run,
)
from pytest_ocrbench.report.findings import findings, regressed, sample_causes
from pytest_ocrbench.report.losses import losses, tell_losses
from pytest_ocrbench.report.suspects import swap_lines
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS
from pytest_ocrbench.stats.blame import error_shares, regression_shares

Table = list[list[str]]
"""The first row is the header."""

UNLOADED = "FAILED, as its data can't be loaded"
_MOST_ROWS = 40
_MOST_COLUMNS = 3


def _interval(low: float | None, high: float | None, form: str) -> str:
    return "" if low is None or high is None else f" [{low:{form}}, {high:{form}}]"


def _figure(group: Group, metric: Metric) -> str:
    found = group.figures.get(metric.name)
    return "" if found is None else f"{found.value:.3f}{_interval(found.low, found.high, '.3f')}"


def _change(group: Group, metric: Metric) -> str:
    if (change := group.changes.get(metric.name)) is None:
        return ""
    step = change.new - change.old
    if abs(step) < 1e-12:
        return "none"
    word = "better" if (step > 0) == metric.higher_is_better else "worse"
    clear = change.low is not None and change.high is not None and change.low * change.high > 0
    return f"{step:+.3f}{_interval(change.low, change.high, '+.3f')} {word}{'' if clear else '?'}"


def _gated(run: Run, benchmark: BenchmarkRun, name: str | None) -> list[str]:
    gates = (
        judgement.gate for judgement in run.gates if judgement.gate.benchmark == benchmark.name
    )
    return [gate.metric for gate in gates if (gate.slice and gate.slice[0]) == name]


def scored(benchmark: BenchmarkRun) -> str:
    outcomes = Counter(result.outcome for result in benchmark.results)
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(outcomes.items()))
    text = f"{len(benchmark.results):,} of {benchmark.total:,} samples scored"
    return f"{text} ({counts})" if counts else text


def tables(run: Run, benchmark: BenchmarkRun) -> Iterator[Table]:
    overall, compared = benchmark.overall, bool(benchmark.overall.changes)
    always = {"pass_rate", *_gated(run, benchmark, None)}
    table = [["metric", "value [95% interval]", *["change"] * compared]]
    for metric in benchmark.metrics:
        found = overall.figures.get(metric.name)
        if found and (metric.kind != "rate" or metric.name in always or found.value):
            cells = [metric.name, _figure(overall, metric), *[_change(overall, metric)] * compared]
            table.append(cells)
    if len(table) > 1:
        yield table
    for name, groups in benchmark.slices.items():
        if benchmark.degradations and name == DEGRADATION:
            yield _loss_table(benchmark)
        elif len(groups) > 1:
            yield _slice_table(run, benchmark, name, groups)


def _loss_table(benchmark: BenchmarkRun) -> Table:
    metric, compared = benchmark.headline, bool(benchmark.overall.changes)
    heads = [DEGRADATION, "samples", metric.name, f"{PAIRED_LOSS.name} [95% interval]"]
    table = [[*heads, *["change"] * compared]]
    rows = [(UNDEGRADED, UNDEGRADED, "")]
    for loss in losses(benchmark):
        low, high = loss.interval or (None, None)
        cell = f"{loss.worse:+.3f}{_interval(low, high, '+.3f')}"
        doubt = "" if loss.is_clear or not loss.worse else " ?"
        rows.append((loss.degradation.kind, str(loss.degradation), cell + doubt))
    unpaired = (one for one in benchmark.degradations if all(one.kind != row[0] for row in rows))
    for kind, title, cell in (*rows, *((one.kind, str(one), "") for one in unpaired)):
        group = benchmark.group((DEGRADATION, kind))
        cells = [title, f"{group.count:,}", _figure(group, metric), cell]
        table.append([*cells, *[_change(group, metric)] * compared])
    return table


def _slice_table(
    run: Run, benchmark: BenchmarkRun, name: str, groups: Mapping[str, Group]
) -> Table:
    """The worst value first, in the metric that each leads with and in those that are gated."""
    metrics, compared = benchmark.metrics, bool(benchmark.overall.changes)
    leads = {
        value: next(metric for metric in metrics if metric.name in group.figures)
        for value, group in groups.items()
    }
    names = {*(metric.name for metric in leads.values()), *_gated(run, benchmark, name)}
    for metric in metrics:
        shared = all(metric.name in group.figures for group in groups.values())
        repeats = any(other.score == metric.score for other in metrics if other.name in names)
        is_telling = metric.kind == "score" and not (metric.yes_or_no or repeats)
        if shared and is_telling and len(names) < _MOST_COLUMNS - compared:
            names.add(metric.name)
    columns = [metric for metric in metrics if metric.name in names]

    def badness(value: str) -> float:
        lead, group = leads[value], groups[value]
        change = group.changes.get(lead.name)
        figure = change.new - change.old if change else group.figures[lead.name].value
        if not lead.higher_is_better:
            return figure
        return -figure if change else 1 - figure

    ranked = sorted(groups, key=badness, reverse=True)
    # Where tasks have their own metrics, a column for each would be mostly empty.
    mixed = len({metric.name for metric in leads.values()}) > 1
    heads = ["leading metric"] if mixed else [metric.name for metric in columns]
    table = [[name, "samples", *heads, *["change"] * compared]]
    for value in ranked[:_MOST_ROWS]:
        group, lead = groups[value], leads[value]
        cells = [f"{lead.name} {_figure(group, lead)}"] * mixed
        cells = cells or [_figure(group, metric) for metric in columns]
        table.append([value, f"{group.count:,}", *cells, *[_change(group, lead)] * compared])
    if len(ranked) > _MOST_ROWS:
        table.append([f"{len(ranked) - _MOST_ROWS:,} better ones", *[""] * (len(table[0]) - 1)])
    return table


def remarks(benchmark: BenchmarkRun) -> Iterator[str]:
    headline = benchmark.headline.name
    groups = {"": benchmark.overall} | {
        f" in {name} {value}": group
        for name, values in benchmark.slices.items()
        for value, group in values.items()
        if len(values) > 1 and not (benchmark.degradations and name == DEGRADATION)
    }
    driven = [
        f"{estimate.driver}{where}"
        for where, group in groups.items()
        if (estimate := group.figures.get(headline)) and estimate.driver
    ]
    if driven:
        yield f"One page drives {headline}, with over half of the error: {listed(driven, 3)}."
    yield from findings(benchmark)
    yield from tell_losses(benchmark)
    yield from swap_lines(swaps(benchmark.results))
    yield from benchmark.notes


def _cause(result: Result) -> str:
    if result.prediction.error is None and not result.misses:
        return "snapshot or assertion"
    return next(iter(sample_causes(result)))


def failure_table(benchmark: BenchmarkRun) -> Table | None:
    """The failed samples by cause and slice, the group with most of the error first."""
    failed = [result for result in benchmark.results if result.outcome in ("failed", "error")]
    if len(failed) < 2:
        return None
    regression = regression_shares(benchmark) if regressed(benchmark) else {}
    shares = regression or error_shares(benchmark)
    groups: dict[str, list[Result]] = {}
    for result in sorted(failed, key=lambda one: -shares.get(one.sample.id, 0)):
        groups.setdefault(_cause(result), []).append(result)
    weights = {c: sum(shares.get(r.sample.id, 0) for r in some) for c, some in groups.items()}
    table = [
        [
            "cause",
            "failed",
            f"their part of the {'regression' if regression else 'error'}",
            "in",
            "worst",
        ]
    ]
    for cause in sorted(groups, key=lambda cause: -weights[cause]):
        some = groups[cause]
        parts = Counter(
            value
            for result in some
            for name, value in result.sample.slices.items()
            if len(benchmark.slices[name]) > 1
        )
        where = ", ".join(f"{value} {count:,}" for value, count in parts.most_common(3))
        table.append([cause, f"{len(some):,}", f"{weights[cause]:.0%}", where, some[0].sample.id])
    return table


def moved_table(benchmark: BenchmarkRun, most: int = 5) -> Table | None:
    """The samples that changed most for the worse, and for the better."""
    steps: list[tuple[float, list[str]]] = []
    for result in benchmark.originals.results:
        if (old := benchmark.baseline.get(result.sample.id)) is None:
            continue
        for metric in benchmark.metrics:
            before, after = old.scores.get(metric.score), result.scores.get(metric.score)
            if metric.kind == "score" and before is not None and after is not None:
                worse = before - after if metric.higher_is_better else after - before
                scores = f"{metric.score} {before:.3f} to {after:.3f}"
                word = "worse" if worse > 0 else "better"
                steps.append((worse, [result.sample.id, scores, word, ", ".join(result.flags)]))
                break
    steps.sort(key=lambda step: -step[0])
    rows: Sequence[list[str]] = [
        *(row for worse, row in steps[:most] if worse > 0),
        *(row for worse, row in steps[: -most - 1 : -1] if worse < 0),
    ]
    return [["changed most", "score", "", "flags"], *rows] if rows else None


def usage_line(usage: Mapping[str, float]) -> str | None:
    answers, hits = usage.get("answers", 0), usage.get("cache_hits", 0)
    if not answers and not hits:
        return None
    parts = [f"{answers:,.0f} answers from the model", f"{hits:,.0f} cache hits"]
    if repeated := int(usage.get("repeated", 0)):
        parts.append(counted(repeated, "repeated question"))
    if answers:
        seconds, loads = max(usage["seconds"], 1e-6), usage["loads"]
        if loads:
            parts.append(counted(int(loads), "model load"))
        parts.append(f"{answers / seconds:,.2f} pages/s")
        if usage["tokens"]:
            parts.append(f"{usage['tokens'] / seconds:,.1f} tokens/s")
        if usage["places"]:
            parts.append(f"batches {usage['sent'] / usage['places']:.0%} full")
        if usage["drafted"]:
            parts.append(f"{usage['accepted'] / usage['drafted']:.0%} of draft tokens accepted")
    return f"inference: {', '.join(parts)}"
