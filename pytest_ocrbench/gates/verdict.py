"""The verdict: "pass" if everything ran, nothing failed, and something could have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_ocrbench.diagnosis.parity import with_parity_metrics
from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.baseline import changes_since_the_baseline, unlike_the_baseline
from pytest_ocrbench.gates.blank import unjudged
from pytest_ocrbench.gates.judge import Judge, assess
from pytest_ocrbench.gates.planning import Rules, plan_gates
from pytest_ocrbench.gates.review import JUDGEMENTS
from pytest_ocrbench.model_names import snapshots_among
from pytest_ocrbench.records import BenchmarkRun, Run, Verdict
from pytest_ocrbench.stored.thresholds import Thresholds

ONLY_SCORED = "nothing was judged, because of --ocr-score-only"


def conclude(run: Run, all_rules: Mapping[str, Rules], thresholds: Thresholds) -> Run:
    """Give the verdict of a run whose benchmarks are assessed, with every reason against it."""
    failures = list(_failures(run))
    chosen = list(_chosen_part(run, all_rules))
    gaps = [*run.gaps, *_gaps(run, all_rules, thresholds)]
    if not failures:
        gaps += undecided(run, all_rules)
    verdict: Verdict = "fail" if failures else "incomplete" if gaps or chosen else "pass"
    notes = [note for rules in all_rules.values() for note in rules.notes]
    for name, benchmark in run.benchmarks.items():
        notes += _on_the_data(benchmark)
        for score, limit in all_rules[name].sample.limits.items():
            if {result.scores.get(score) for result in benchmark.results} == {None}:
                notes.append(f"{limit.origin}: {score} limited nothing, as no sample had it.")
    return replace(
        run,
        verdict=verdict,
        reasons=[*failures, *gaps, *chosen],
        part_is_fine=verdict == "incomplete" and not gaps,
        notes=[*notes, *run.notes],
    )


def only_scored(run: Run) -> Run:
    """Conclude a run that was held to nothing. Only an error or a user's own test can fail it."""
    failures = list(_failures(run))
    reasons = [*failures, *run.gaps, ONLY_SCORED]
    notes = [note for benchmark in run.benchmarks.values() for note in _on_the_data(benchmark)]
    verdict: Verdict = "fail" if failures else "incomplete"
    return replace(run, verdict=verdict, reasons=reasons, notes=[*notes, *run.notes])


def is_success(run: Run, require_pass: bool) -> bool:
    """Tell whether a judged run earns the exit code 0."""
    return run.verdict == "pass" or (run.part_is_fine and not require_pass)


def rejudge(run: Run, thresholds: Thresholds, real: Sequence[str] | None = None) -> Run:
    """Judge a stored run in full. With the `real` names, its tables are checked for typos."""
    model = run.model.name
    notes = [] if real is None else thresholds.unused_tables(model, run.benchmark_names, real)
    all_rules, benchmarks, judgements = {}, {}, []
    for name, benchmark in run.benchmarks.items():
        benchmark = replace(benchmark, metrics=with_parity_metrics(benchmark.metrics))
        all_rules[name] = rules = plan_gates(thresholds, model, benchmark)
        benchmarks[name], judged = assess(rules.sample.judge_all(benchmark), rules.gates)
        judgements += judged
    stored = (thresholds.name, thresholds.text) if thresholds.text else None
    run = replace(run, benchmarks=benchmarks, gates=judgements, notes=notes, thresholds=stored)
    return conclude(run, all_rules, thresholds)


def failed(run: Run, why: str) -> Run:
    """Fail a run whose verdict was already given."""
    faults, reasons = [why, *run.faults], [why, *run.reasons]
    return replace(run, verdict="fail", part_is_fine=False, faults=faults, reasons=reasons)


def _failures(run: Run) -> Iterator[str]:
    yield from run.faults
    results = (result for benchmark in run.benchmarks.values() for result in benchmark.results)
    if len(snapshots := snapshots_among(result.prediction.served for result in results)) > 1:
        yield f"several models answered: {listed(snapshots)}. Ask for one by its full name"
    yield from tallies(run)


def tallies(run: Run) -> Iterator[str]:
    """Give the reasons that only count failed samples and gates, which the reports tell in full."""
    for name, benchmark in run.benchmarks.items():
        outcomes = Counter(result.outcome for result in benchmark.results)
        if outcomes["error"]:
            yield f"{name}: {counted(outcomes['error'], 'sample')} got no usable answer"
        if outcomes["failed"]:
            yield f"{name}: {counted(outcomes['failed'], 'sample')} failed"
    if gates := [judgement.gate.id for judgement in run.gates if judgement.outcome == "failed"]:
        yield f"{counted(len(gates), 'gate')} failed: {listed(gates)}"


def _chosen_part(run: Run, all_rules: Mapping[str, Rules]) -> Iterator[str]:
    if run.shard is not None:
        yield f"shard {run.shard[0]} of {run.shard[1]}: the verdict waits for `ocrbench merge`"
        return
    if run.last_failed:
        yield "--lf ran only what had failed"
    judged = {judgement.gate.id for judgement in run.gates}
    for name, benchmark in run.benchmarks.items():
        if (ran := len(benchmark.results) + len(benchmark.lost)) < benchmark.total:
            yield f"{name}: {ran:,} of {benchmark.total:,} samples were chosen. Run all to pass"
        elif idle := [gate.id for gate in all_rules[name].gates if gate.id not in judged]:
            yield f"{name}: {counted(len(idle), 'gate')} not judged: {listed(idle)}. Run them too"


def _gaps(run: Run, all_rules: Mapping[str, Rules], thresholds: Thresholds) -> Iterator[str]:
    has_results = any(benchmark.results for benchmark in run.benchmarks.values())
    if not run.benchmarks:
        yield "no benchmark ran"
    elif not (has_results or run.shard or any(one.value is not None for one in run.gates)):
        yield "no sample ran"
    dropped = [name for name in run.baseline_benchmarks if name not in run.benchmark_names]
    if dropped and not run.last_failed:
        yield f"in the baseline, but not in this run: {listed(dropped)}"
    for name, benchmark in run.benchmarks.items():
        rules = all_rules[name]
        gaps = [*rules.gaps, *_not_run(benchmark, rules)]
        if run.baseline and benchmark.compared:
            gaps += unlike_the_baseline(benchmark, run)
            old, new = run.baseline.name, run.model.name
            if lost := thresholds.lost_overrides(old, new, name):
                gaps.append(
                    f"the baseline's name {old} has overrides that {new} lacks: {listed(lost, 3)}. "
                    f"Give --ocr-name={old}, or write them for {new} too"
                )
        yield from (f"{name}: {gap}" for gap in gaps or unjudged(benchmark, rules))


def _not_run(benchmark: BenchmarkRun, rules: Rules) -> Iterator[str]:
    skipped = [result.sample.id for result in benchmark.results if result.outcome == "skipped"]
    if idle := [*benchmark.lost, *skipped]:
        yield f"{counted(len(idle), 'sample')} skipped or lost: {listed(idle)}. Run them too"
    # A function that forgets its `return`, or a back end that counts no tokens, must not pass.
    answered = [result for result in benchmark.results if result.prediction.error is None]
    limited = rules.sample.limits.keys()
    gated = {*limited, *(gate.metric for gate in rules.gates)}
    for metric in (one for one in benchmark.metrics if one.name in gated):
        due = [result for result in answered if metric.covers(result.sample.slices)]
        lacking = [one.sample.id for one in due if one.scores.get(metric.score) is None]
        has_none = len(lacking) == len(due) and len(benchmark.results) == benchmark.total
        is_idle = metric.name in limited and has_none and metric.kind != "parity"
        if lacking and (metric.kind == "cost" or is_idle):
            yield (
                f"{metric.name} is limited, but unknown for {listed(lacking)}. Remove the limit, "
                "or see that they get one: cached answers may need --ocr-no-cache"
            )


def undecided(run: Run, all_rules: Mapping[str, Rules]) -> Iterator[str]:
    """A part is fine only if the gates that were not chosen with it have nothing against it."""
    unsure = [one.gate for one in run.gates if one.outcome == "inconclusive" and not one.waits]
    for gate in (one for one in unsure if one.metric == JUDGEMENTS):
        yield f"{gate.benchmark}: the judgements don't settle it yet"
    if ids := [gate.id for gate in unsure if gate.metric != JUDGEMENTS]:
        yield (
            f"{counted(len(ids), 'gate')} inconclusive: {listed(ids)}. Add pages, or look at "
            "those that changed and agree to them with `ocrbench accept`"
        )
    judged = {judgement.gate.id for judgement in run.gates}
    # Shards share the chance of a false alarm, and leave what is in doubt to their merge.
    shards = run.shard[1] if run.shard else 1
    against = ("failed",) if run.shard else ("failed", "inconclusive")
    for name, benchmark in run.benchmarks.items():
        gates = [gate for gate in all_rules[name].gates if gate.id not in judged]
        if gates and benchmark.results and not benchmark.lost:
            judge = Judge(benchmark)
            found = (judge.judge(replace(gate, family=gate.family * shards)) for gate in gates)
            if first := next((j for j in found if j.outcome in against and not j.waits), None):
                yield f"the samples that ran don't meet {first.gate.id}: {first.message}"


def _on_the_data(benchmark: BenchmarkRun) -> Iterator[str]:
    blank = (r.sample for r in benchmark.results if r.prediction.blank_image)
    if ids := [one.id for one in blank if one.gold and str(one.gold).strip()]:
        yield (
            f"{benchmark.name}: {counted(len(ids), 'image')} reached the model blank, though the "
            f"ground truth is not: {listed(ids, 10)}. Check the files in a viewer."
        )
    yield from changes_since_the_baseline(benchmark)
