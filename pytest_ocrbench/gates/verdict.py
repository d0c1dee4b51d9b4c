"""The verdict: "pass" if everything ran, nothing failed, and something could have.

The test of the limits themselves: answers with nothing right must not pass.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_ocrbench.errors import counted, listed
from pytest_ocrbench.gates.baseline import A_FEW, unlike_the_baseline
from pytest_ocrbench.gates.collapse import (
    COLLAPSE_FLAGS,
    COLLAPSED,
    MOSTLY,
    is_collapsed,
    leading_metric,
)
from pytest_ocrbench.gates.judge import Judge, Plan, assess, is_on_copies, plan_gates
from pytest_ocrbench.gates.limits import (
    limit_metrics,
    lost_overrides,
    sample_metrics,
    unused_tables,
)
from pytest_ocrbench.model_names import snapshots_among
from pytest_ocrbench.records import BenchmarkRun, Gate, Metric, Outcome, Result, Run, Verdict
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS, SAMPLES, terms_of
from pytest_ocrbench.stored.thresholds import Thresholds

_VERY_BAD = 1e9


def unjudged(benchmark: BenchmarkRun, plan: Plan) -> Iterator[str]:
    """Look at the originals, and at each kind of degraded copy that the user has a limit on."""
    for part in dict.fromkeys([None, *(g.slice for g in plan.gates if is_on_copies(g, benchmark))]):
        gates = [g for g in plan.gates if (g.slice if is_on_copies(g, benchmark) else None) == part]
        results = [result for result in benchmark.results if part in result.sample.parts]
        if not results or (part and any(gate.accepted for gate in gates)):
            continue
        guards = _guards(benchmark, plan, results, gates)
        table = ".".join([benchmark.name, *(["by", *part] if part else ["aggregate"])])
        advice = f"Add a limit to [{table}] in the thresholds; `ocrbench accept` writes some"
        whole = {m.score for m in benchmark.metrics if not m.partial}
        seen = {
            r.sample.id: guards[r.sample.id] & _of_the_page(benchmark, r, whole) for r in results
        }
        # Where the user judges whole pages, a limit on their numbers can't stand in for that.
        counting = seen if any(whole & names for names in seen.values()) else guards
        bare = {name for name, names in counting.items() if not names}
        excused = {r.sample.id for r in results if r.test == "xfailed"}
        unexcused = sorted(bare - excused - plan.rules.sample.known_failures)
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
    benchmark: BenchmarkRun, plan: Plan, results: Sequence[Result], gates: Sequence[Gate]
) -> dict[str, set[str]]:
    """Name, for each sample, the scores by which its blank answer would count against the run."""
    rules, metrics = plan.rules.sample, limit_metrics(benchmark)
    worst = _worst_scores(benchmark)
    blanks = {result.sample.id: rules.judge(_blank(result, worst)) for result in results}
    guards = {
        name: {miss.metric for miss in blank.misses if blank.outcome == "failed"}
        for name, blank in blanks.items()
    }
    if benchmark.snapshots == "checked" and plan.rules.snapshot_tolerance < MOSTLY:
        for result in results:
            if result.test != "xfailed" and not result.sample.original:
                guards[result.sample.id] |= {*result.scores, *(f"{f}_rate" for f in COLLAPSE_FLAGS)}

    # A part of a benchmark is tried as if it were the whole.
    ran = [blanks.get(result.sample.id, result) for result in benchmark.results]
    planned = {result.sample.id: result.sample.slices for result in ran}
    judge = Judge(replace(benchmark, results=ran, planned=planned, total=0, census=(), lost=()))
    for gate in gates:
        if gate.metric in (SAMPLES.name, COLLAPSED):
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


def conclude(run: Run, plans: Mapping[str, Plan], thresholds: Thresholds) -> Run:
    """Give the verdict of a run whose benchmarks are assessed, with every reason against it."""
    failures = [*run.faults, *_failures(run)]
    chosen, gaps = list(_chosen_part(run, plans)), [*run.gaps, *_gaps(run, plans, thresholds)]
    if not failures:
        gaps += undecided(run, plans)
    verdict: Verdict = "fail" if failures else "incomplete" if gaps or chosen else "pass"
    notes = [note for plan in plans.values() for note in plan.notes]
    for name, benchmark in run.benchmarks.items():
        notes += _on_the_data(benchmark)
        for score, limit in plans[name].rules.sample.limits.items():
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
    failures = [*run.faults, *_failures(run)]
    reasons = [*failures, *run.gaps, "nothing was judged, because of --ocr-score-only"]
    notes = [note for benchmark in run.benchmarks.values() for note in _on_the_data(benchmark)]
    verdict: Verdict = "fail" if failures else "incomplete"
    return replace(run, verdict=verdict, reasons=reasons, notes=[*notes, *run.notes])


def is_success(run: Run, require_pass: bool) -> bool:
    """Tell whether a judged run earns the exit code 0."""
    return run.verdict == "pass" or (run.part_is_fine and not require_pass)


def rejudge(run: Run, thresholds: Thresholds, real: Collection[str]) -> Run:
    """Judge a stored run in full. `real` is as for `unused_tables`."""
    notes = unused_tables(thresholds, run.model.name, run.benchmark_names, real)
    plans, benchmarks, judgements = {}, {}, []
    for name, benchmark in run.benchmarks.items():
        plans[name] = plan = plan_gates(thresholds, run.model.name, benchmark)
        benchmarks[name], judged = assess(plan.rules.sample.judge_all(benchmark), plan.gates)
        judgements += judged
    stored = (thresholds.name, thresholds.text) if thresholds.text else None
    run = replace(run, benchmarks=benchmarks, gates=judgements, notes=notes, thresholds=stored)
    return conclude(run, plans, thresholds)


def failed(run: Run, why: str) -> Run:
    """Fail a run whose verdict was already given."""
    faults, reasons = [why, *run.faults], [why, *run.reasons]
    return replace(run, verdict="fail", part_is_fine=False, faults=faults, reasons=reasons)


def _failures(run: Run) -> Iterator[str]:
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


def _chosen_part(run: Run, plans: Mapping[str, Plan]) -> Iterator[str]:
    if run.shard is not None:
        yield f"shard {run.shard[0]} of {run.shard[1]}: the verdict waits for `ocrbench merge`"
        return
    if run.last_failed:
        yield "--lf ran only what had failed"
    judged = {judgement.gate.id for judgement in run.gates}
    for name, benchmark in run.benchmarks.items():
        if (ran := len(benchmark.results) + len(benchmark.lost)) < benchmark.total:
            yield f"{name}: {ran:,} of {benchmark.total:,} samples were chosen. Run all to pass"
        elif idle := [gate.id for gate in plans[name].gates if gate.id not in judged]:
            yield f"{name}: {counted(len(idle), 'gate')} not judged: {listed(idle)}. Run them too"


def _gaps(run: Run, plans: Mapping[str, Plan], thresholds: Thresholds) -> Iterator[str]:
    has_results = any(benchmark.results for benchmark in run.benchmarks.values())
    if not run.benchmarks:
        yield "no benchmark ran"
    elif not (has_results or run.shard or any(one.value is not None for one in run.gates)):
        yield "no sample ran"
    dropped = [name for name in run.baseline_benchmarks if name not in run.benchmark_names]
    if dropped and not run.last_failed:
        yield f"in the baseline, but not in this run: {listed(dropped)}"
    for name, benchmark in run.benchmarks.items():
        plan = plans[name]
        gaps = [*plan.gaps, *_not_run(benchmark, plan)]
        if run.baseline and benchmark.compared:
            gaps += unlike_the_baseline(benchmark, plan.rules, run)
            old, new = run.baseline.name, run.model.name
            if lost := lost_overrides(thresholds, old, new, name):
                gaps.append(
                    f"the baseline's name {old} has overrides that {new} lacks: {listed(lost, 3)}. "
                    f"Give --ocr-name={old}, or write them for {new} too"
                )
        yield from (f"{name}: {gap}" for gap in gaps or unjudged(benchmark, plan))


def _not_run(benchmark: BenchmarkRun, plan: Plan) -> Iterator[str]:
    skipped = [result.sample.id for result in benchmark.results if result.outcome == "skipped"]
    if idle := [*benchmark.lost, *skipped]:
        yield f"{counted(len(idle), 'sample')} skipped or lost: {listed(idle)}. Run them too"
    # A function that forgets its `return`, or a back end that counts no tokens, must not pass.
    answered = [result for result in benchmark.results if result.prediction.error is None]
    limited = plan.rules.sample.limits.keys()
    gated = {*limited, *(gate.metric for gate in plan.gates)}
    for metric in (one for one in benchmark.metrics if one.name in gated):
        due = [result for result in answered if metric.covers(result.sample.slices)]
        lacking = [one.sample.id for one in due if one.scores.get(metric.score) is None]
        has_none = len(lacking) == len(due) and len(benchmark.results) == benchmark.total
        if lacking and (metric.kind == "cost" or (metric.name in limited and has_none)):
            yield (
                f"{metric.name} is limited, but unknown for {listed(lacking)}. Remove the limit, "
                "or see that they get one: cached answers may need --ocr-no-cache"
            )


def undecided(run: Run, plans: Mapping[str, Plan]) -> Iterator[str]:
    """A part is fine only if the gates that were not chosen with it have nothing against it."""
    if ids := [one.gate.id for one in run.gates if one.outcome == "inconclusive" and not one.waits]:
        yield (
            f"{counted(len(ids), 'gate')} inconclusive: {listed(ids)}. Add pages, or look at "
            "those that changed and agree to them with `ocrbench accept`"
        )
    judged = {judgement.gate.id for judgement in run.gates}
    # Shards share the chance of a false alarm, and leave what is in doubt to their merge.
    shards = run.shard[1] if run.shard else 1
    against = ("failed",) if run.shard else ("failed", "inconclusive")
    for name, benchmark in run.benchmarks.items():
        gates = [gate for gate in plans[name].gates if gate.id not in judged]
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
    has_digests = any(result.prediction.image_digest for result in benchmark.results)
    olds = benchmark.baseline.values()
    if olds and has_digests and not any(old.prediction.image_digest for old in olds):
        yield f"{benchmark.name}: the baseline has no digests, so the images were not compared."
    pairing, originals = benchmark.pairing, benchmark.originals.planned
    added = [name for name in pairing.added if name in originals]
    for what, some in (
        ("added since the baseline, and not compared", added),
        ("changed since the baseline, whose answers were scored again", pairing.corrected),
    ):
        if some:
            yield f"{benchmark.name}: {counted(len(some), 'sample')} {what}: {listed(some, 10)}."
