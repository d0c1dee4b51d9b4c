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
    Change,
    Estimate,
    Group,
    Judgement,
    Metric,
    Part,
    Run,
)
from pytest_ocrbench.report.explain import Failure, Triage, findings
from pytest_ocrbench.report.findings import losses, swap_lines, tell_losses
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS

Table = list[list[str]]
"""The first row is the header."""

UNLOADED = "FAILED, as its data can't be loaded"
_MOST_ROWS = 40
_MOST_COLUMNS = 3
_SHORT_ROWS = 5
_SHORT_SLICES = 3


def _interval(figure: Estimate | Change, form: str) -> str:
    return _range(figure.low, figure.high, form)


def _range(low: float | None, high: float | None, form: str) -> str:
    return "" if low is None or high is None else f" [{low:{form}}, {high:{form}}]"


def _figure(group: Group, metric: Metric) -> str:
    found = group.figures.get(metric.name)
    return "" if found is None else f"{found.value:.3f}{_interval(found, '.3f')}"


def _change(group: Group, metric: Metric) -> str:
    if (change := group.changes.get(metric.name)) is None:
        return ""
    step = change.new - change.old
    if abs(step) < 1e-12:
        return "none"
    word = "better" if (step > 0) == metric.higher_is_better else "worse"
    clear = change.low is not None and change.high is not None and change.low * change.high > 0
    return f"{step:+.3f}{_interval(change, '+.3f')} {word}{'' if clear else '?'}"


def _gated(run: Run, benchmark: BenchmarkRun, name: str | None) -> list[str]:
    gates = (judgement.gate for judgement in run.gates_of(benchmark))
    return [gate.metric for gate in gates if (gate.slice and gate.slice[0]) == name]


def gate_counts(gates: Sequence[Judgement]) -> str:
    counts = Counter(judgement.outcome for judgement in gates)
    return ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.items()))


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
            yield loss_table(benchmark)
        elif len(groups) > 1:
            yield _slice_table(run, benchmark, name, groups)
    if moved := _moved_table(benchmark):
        yield moved


def loss_table(benchmark: BenchmarkRun) -> Table:
    metric, compared = benchmark.headline, bool(benchmark.overall.changes)
    heads = [DEGRADATION, "samples", metric.name, f"{PAIRED_LOSS.name} [95% interval]"]
    table = [[*heads, *["change"] * compared]]
    rows = [(UNDEGRADED, UNDEGRADED, "")]
    for loss in losses(benchmark):
        low, high = loss.interval or (None, None)
        cell = f"{loss.worse:+.3f}{_range(low, high, '+.3f')}"
        doubt = "" if loss.is_clear or not loss.worse else " ?"
        rows.append((loss.degradation.kind, str(loss.degradation), cell + doubt))
    unpaired = (one for one in benchmark.degradations if all(one.kind != row[0] for row in rows))
    for kind, title, cell in (*rows, *((one.kind, str(one), "") for one in unpaired)):
        group = benchmark.group((DEGRADATION, kind))
        cells = [title, f"{group.count:,}", _figure(group, metric), cell]
        table.append([*cells, *[_change(group, metric)] * compared])
    return table


def _leading(benchmark: BenchmarkRun, group: Group) -> Metric:
    return next(metric for metric in benchmark.metrics if metric.name in group.figures)


def _badness(group: Group, metric: Metric) -> float:
    change = group.changes.get(metric.name)
    figure = change.new - change.old if change else group.figures[metric.name].value
    if not metric.higher_is_better:
        return figure
    return -figure if change else 1 - figure


def _slice_table(
    run: Run, benchmark: BenchmarkRun, name: str, groups: Mapping[str, Group]
) -> Table:
    """The worst value first, in the metric that each leads with and in those that are gated."""
    metrics, compared = benchmark.metrics, bool(benchmark.overall.changes)
    leads = {value: _leading(benchmark, group) for value, group in groups.items()}
    names = {*(metric.name for metric in leads.values()), *_gated(run, benchmark, name)}
    for metric in metrics:
        shared = all(metric.name in group.figures for group in groups.values())
        repeats = any(other.score == metric.score for other in metrics if other.name in names)
        is_telling = metric.kind == "score" and not (metric.yes_or_no or repeats)
        if shared and is_telling and len(names) < _MOST_COLUMNS - 2 * compared:
            names.add(metric.name)
    columns = [metric for metric in metrics if metric.name in names]
    failed = {j.gate.slice for j in run.gates_of(benchmark) if j.outcome != "passed"}
    ranked = sorted(groups, key=lambda v: ((name, v) not in failed, -_badness(groups[v], leads[v])))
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
        table.append([f"{len(ranked) - _MOST_ROWS:,} more", *[""] * (len(table[0]) - 1)])
    return table


def short_table(benchmark: BenchmarkRun, failures: Sequence[Failure]) -> Table | None:
    """The headline, the figures whose gates did not pass, and then the worst slices."""
    if benchmark.headline.name not in benchmark.overall.figures:
        return None
    gates = (failure.account for failure in failures if failure.kind == "gate")
    rows: list[tuple[Part, Metric]] = [(None, benchmark.headline)]
    rows += [(one.part, one.metric) for one in gates if one.metric and one.subject != "loss"]
    rows += _worst_slices(benchmark, [part for part, _ in rows])[:_SHORT_SLICES]
    unique = {(part, metric.name): metric for part, metric in rows}
    compared = bool(benchmark.overall.changes)
    table = [["", "samples", "value", "change [95% interval]" if compared else "95% interval"]]
    for (part, name), metric in list(unique.items())[:_SHORT_ROWS]:
        group = benchmark.group(part)
        if (estimate := group.figures.get(name)) is not None:
            change = group.changes.get(name)
            value = f"{change.old:.3f} to {change.new:.3f}" if change else f"{estimate.value:.3f}"
            doubt = _change(group, metric) if compared else _interval(estimate, ".3f").strip()
            table.append([" ".join(part or ["all"]), f"{group.count:,}", f"{name} {value}", doubt])
    return table


def _worst_slices(benchmark: BenchmarkRun, shown: Sequence[Part]) -> list[tuple[Part, Metric]]:
    """Two slices may well have the same samples, and then one is enough."""

    def figures(group: Group) -> tuple[float, ...]:
        return group.count, *(estimate.value for estimate in group.figures.values())

    seen = {figures(benchmark.group(part)) for part in shown}
    found: list[tuple[float, Part, Metric]] = []
    for name, groups in benchmark.slices.items():
        if len(groups) == 1 or (benchmark.degradations and name == DEGRADATION):
            continue
        for value, group in groups.items():
            metric = _leading(benchmark, group)
            if (badness := _badness(group, metric)) > 0 and figures(group) not in seen:
                found.append((badness, (name, value), metric))
        seen |= set(map(figures, groups.values()))
    return [(part, metric) for _, part, metric in sorted(found, key=lambda row: -row[0])]


def on_compared_samples(benchmark: BenchmarkRun) -> Iterator[str]:
    """Say why a change may end at another figure than the benchmark's own."""
    name, overall = benchmark.headline.name, benchmark.overall
    compared = sum(r.sample.id in benchmark.baseline for r in benchmark.originals.results)
    if name in overall.changes and compared < overall.count:
        yield (
            f"Changes are of the {compared:,} samples that can be compared with the baseline. "
            f"On all {overall.count:,}, {name} is {overall.figures[name].value:.3f}."
        )


def on_pass_rate(benchmark: BenchmarkRun) -> Iterator[str]:
    results = benchmark.originals.results
    if count := sum(result.outcome == "failed" and not result.misses for result in results):
        yield (
            "pass_rate is about the sample limits alone, so it counts as passed "
            f"{counted(count, 'sample')} that failed a snapshot or an assertion."
        )


def remarks(benchmark: BenchmarkRun) -> Iterator[str]:
    yield from on_compared_samples(benchmark)
    yield from tell_losses(benchmark)
    yield from swap_lines(swaps(benchmark.results))


def headline_findings(triage: Triage, benchmark: BenchmarkRun) -> list[str]:
    """Where something failed, the headline's causes would only point elsewhere."""
    if any(not failure.waits for failure in triage.failures_in(benchmark)):
        return []
    return [finding.text for finding in findings(triage.headlines[benchmark.name].main)]


def all_remarks(triage: Triage, benchmark: BenchmarkRun) -> list[str]:
    causes = headline_findings(triage, benchmark)
    more = *on_pass_rate(benchmark), *_on_checks(benchmark), *_drivers(benchmark)
    return [*causes, *remarks(benchmark), *more]


def _on_checks(benchmark: BenchmarkRun) -> Iterator[str]:
    lost = won = 0
    for new in benchmark.originals.results:
        if (old := benchmark.baseline.get(new.sample.id)) and new.prediction.error is None:
            lost += len(new.broken.keys() - old.broken.keys())
            won += len(old.broken.keys() - new.broken.keys())
    if lost or won:
        yield f"Checks against the baseline: {lost:,} newly broken, {won:,} mended."


def _drivers(benchmark: BenchmarkRun) -> Iterator[str]:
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


def _moved_table(benchmark: BenchmarkRun, most: int = 5) -> Table | None:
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
    parts = [f"{counted(int(answers), 'answer')} from the model", counted(int(hits), "cache hit")]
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
