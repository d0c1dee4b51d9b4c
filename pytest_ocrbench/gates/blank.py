"""Tests the limits themselves, by judging answers with nothing right. Those must not pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.baseline import A_FEW
from pytest_ocrbench.gates.collapse import (
    COLLAPSE_FLAGS,
    COLLAPSED,
    MOSTLY,
    is_collapsed,
    leading_metric,
)
from pytest_ocrbench.gates.judge import Judge
from pytest_ocrbench.gates.limits import limit_metrics, sample_metrics
from pytest_ocrbench.gates.planning import Rules
from pytest_ocrbench.gates.review import JUDGEMENTS
from pytest_ocrbench.records import BenchmarkRun, Gate, Metric, Outcome, Part, Result
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES, terms_of

_VERY_BAD = 1e9


def unjudged(benchmark: BenchmarkRun, rules: Rules) -> Iterator[str]:
    """Look at the originals, and at each kind of degraded copy that the user has a limit on."""
    by_part: dict[Part, list[Gate]] = {None: []}
    for gate in rules.gates:
        by_part.setdefault(gate.slice if gate.slice in benchmark.copies else None, []).append(gate)
    for part, gates in by_part.items():
        results = [result for result in benchmark.results if part in result.sample.parts]
        if not results or (part and any(gate.accepted for gate in gates)):
            continue
        if benchmark.unlabelled and any(gate.metric == JUDGEMENTS for gate in gates):
            continue
        guards = _guards(benchmark, rules, results, gates)
        table = ".".join([benchmark.name, *(["by", *part] if part else ["aggregate"])])
        advice = f"Add a limit to [{table}] in the thresholds; `ocrbench accept` writes some"
        whole = {m.score for m in benchmark.metrics if not m.partial}
        seen = {
            r.sample.id: guards[r.sample.id] & _of_the_page(benchmark, r, whole) for r in results
        }
        # Where the user judges whole pages, a limit on their numbers can't stand in for that.
        counting = seen if any(whole & names for names in seen.values()) else guards
        if benchmark.unlabelled:  # No other score would notice fluent nonsense.
            counting = {name: names & {*benchmark.parity} for name, names in guards.items()}
            advice = f"Put a tighter limit on changed in [{table}]"
        bare = {name for name, names in counting.items() if not names}
        excused = {r.sample.id for r in results if r.test == "xfailed"}
        unexcused = sorted(bare - excused - rules.sample.known_failures)
        if len(bare) == len(results):
            what = f"{part[1]} copies" if part else "samples"
            yield f"no limit would stop blank answers to its {what}. {advice}"
        elif len(unexcused) > A_FEW * benchmark.sizes[part]:
            some = f"{counted(len(unexcused), 'sample')}: {listed(unexcused)}"
            yield f"no limit would stop blank answers to {some}. {advice}"
        else:
            faults: dict[str, list[str]] = {}
            for result in results:
                name = result.sample.id
                if metric := _unseen_fault(benchmark, result, guards[name], seen[name], gates):
                    faults.setdefault(metric, []).append(name)
            for metric, ids in faults.items():
                yield f"{metric} is bad on {listed(ids)}, and no limit judges that. {advice}"


def _of_the_page(benchmark: BenchmarkRun, result: Result, whole: set[str]) -> set[str]:
    """A page without ground truth has only its checks."""
    leading = leading_metric(benchmark.metrics, result)
    return whole | {leading.score} if leading else whole


def _guards(
    benchmark: BenchmarkRun, rules: Rules, results: Sequence[Result], gates: Sequence[Gate]
) -> dict[str, set[str]]:
    """Name, for each sample, the scores by which its blank answer would count against the run."""
    metrics, worst = limit_metrics(benchmark), _worst_scores(benchmark)
    blanks = {result.sample.id: rules.sample.judge(_blank(result, worst)) for result in results}
    guards = {
        name: {miss.metric for miss in blank.misses if blank.outcome == "failed"}
        for name, blank in blanks.items()
    }
    if benchmark.snapshots == "checked" and rules.snapshot_tolerance < MOSTLY:
        for result in results:
            if result.test != "xfailed" and not result.sample.original:
                scores = result.scores.keys() - benchmark.parity
                guards[result.sample.id] |= {*scores, *(f"{flag}_rate" for flag in COLLAPSE_FLAGS)}

    # A part of a benchmark is tried as if it were the whole.
    ran = [blanks.get(result.sample.id, result) for result in benchmark.results]
    planned = {result.sample.id: result.sample.slices for result in ran}
    judge = Judge(replace(benchmark, results=ran, planned=planned, total=0, census=(), lost=()))
    for gate in gates:
        if gate.metric in (SAMPLES.name, COLLAPSED, JUDGEMENTS):
            continue
        metric = benchmark.headline if gate.metric == PAIRED_LOSS.name else metrics[gate.metric]
        reached = {
            name: _scores_in(metric, blanks[name]) - guards[name] for name in judge.ids(gate)
        }
        if any(reached.values()):
            judgement = judge.judge(gate)
            if judgement.outcome != "passed" and judgement.value is not None:
                guards |= {name: guards[name] | scores for name, scores in reached.items()}
    return guards


def _scores_in(metric: Metric, result: Result) -> set[str]:
    """Name those of a sample's scores that count in this metric."""
    if metric.name == "pass_rate":
        return {miss.metric for miss in result.misses}
    terms = (term for term in terms_of(metric) if term.covers(result.sample.slices))
    return {term.score for term in terms if result.scores.get(term.score) is not None}


def _worst_scores(benchmark: BenchmarkRun) -> dict[str, float]:
    """A cost stays as it is, and so does a count of one fault, which wrong letters don't have."""
    worst = {}
    for score, metric in sample_metrics(benchmark).items():
        if metric.kind == "cost" or (metric.yes_or_no and not metric.higher_is_better):
            continue
        if not metric.higher_is_better:
            worst[score] = 1.0 if metric.is_fraction else _VERY_BAD
        else:  # A user's metric that goes below 0 has no floor.
            has_a_floor = all((r.scores.get(score) or 0) >= 0 for r in benchmark.results)
            worst[score] = 0.0 if has_a_floor else -_VERY_BAD
    return worst


def _blank(result: Result, worst: dict[str, float]) -> Result:
    changed = {name: bad for name, bad in worst.items() if result.scores.get(name) is not None}
    counts = {
        name: (changed[name] * max(pair[1], 1), pair[1]) if name in changed else pair
        for name, pair in result.counts.items()
    }
    test: Outcome = "xfailed" if result.test == "xfailed" else "passed"
    return Result(result.sample, result.prediction, {**result.scores, **changed}, counts, test=test)


def _unseen_fault(
    benchmark: BenchmarkRun, result: Result, guards: set[str], seen: set[str], gates: Sequence[Gate]
) -> str | None:
    """Name the metric in which an answer is plainly wrong, if nothing would count that."""
    if result.outcome not in ("passed", "xfailed"):
        return None
    accepted = {gate.metric for gate in gates if gate.accepted} if result.broken else set()
    if result.sample.checks and result.broken and "checks" not in guards | accepted:
        return "checks"
    leading = leading_metric(benchmark.metrics, result)
    if leading is None or not is_collapsed(benchmark.metrics, result):
        return None
    watched = {gate.metric for gate in gates if gate.slice in result.sample.parts}
    if COLLAPSED in watched and result.sample.id in benchmark.baseline:
        return None
    flags = [flag for flag in result.flags if flag in COLLAPSE_FLAGS]
    if flags and COLLAPSE_FLAGS.isdisjoint(result.causes):  # It cost no score.
        return None if f"{flags[0]}_rate" in watched | guards else f"{flags[0]}_rate"
    return None if seen else leading.name
