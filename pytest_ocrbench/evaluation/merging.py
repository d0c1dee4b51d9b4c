"""Joins the shards of one run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.gates.baseline import differing, why_incomparable
from pytest_ocrbench.records import Pairing, Run, Runtime, SnapshotUse


def merge(shards: Sequence[tuple[str, Run]]) -> Run:
    """Join runs, each given with its file's name. The result is not yet judged."""
    first_place, first = shards[0]
    places: dict[int, str] = {}
    for place, run in shards:
        if run.shard is None:
            raise InputError(f"{place}: not a shard. Give the run files of --ocr-shard=I/N.")
        if why := _why_unlike(first, run):
            raise InputError(
                f"{place}: a shard of another run than {first_place}: {why}. Run all shards with "
                "the same release and command."
            )
        index, count = run.shard
        if index in places:
            raise InputError(
                f"{place}: shard {index}/{count} is repeated, after {places[index]}. Give it once."
            )
        places[index] = place
    if absent := [f"{index}/{count}" for index in range(1, count + 1) if index not in places]:
        raise InputError(f"Shards are missing: {listed(absent)}. Give the run file of every shard.")

    runs = [run for _, run in shards]
    faults = list(dict.fromkeys(fault for run in runs for fault in run.faults))
    unloaded = {name: why for run in runs for name, why in run.unloaded.items()}
    benchmarks = {}
    for name, benchmark in first.benchmarks.items():
        if name in unloaded:
            continue
        parts = [run.benchmarks[name] for run in runs]
        results = [result for part in parts for result in part.results]
        times = Counter(result.sample.id for result in results)
        if repeated := [sample for sample, seen in times.items() if seen > 1]:
            raise InputError(f"{name}: in several shards: {listed(repeated)}. Run them again.")
        if lost := sorted(benchmark.planned.keys() - times.keys()):
            faults.append(
                f"{name}: incomplete: {len(results):,} of {len(benchmark.planned):,} samples are "
                "in the shards"
            )
        baseline = {sample: old for part in parts for sample, old in part.baseline.items()}
        benchmarks[name] = replace(
            benchmark,
            results=results,
            lost=lost,
            baseline=baseline,
            pairing=_joined([part.pairing for part in parts]),
            snapshots=min((part.snapshots for part in parts), key=get_args(SnapshotUse).index),
        )
    usage = {key: sum(run.usage.get(key, 0) for run in runs) for run in runs for key in run.usage}
    gaps = list(dict.fromkeys(gap for run in runs for gap in run.gaps))
    if len(runs) > 1 and not first.model.knows_weights:
        gaps.append(
            "nothing shows that one checkpoint answered all shards. Run them with "
            "--ocr-model-option=revision=NAME"
        )
    return replace(
        first,
        model=replace(first.model, runtime=Runtime.of_all(run.model.runtime for run in runs)),
        created=max(run.created for run in runs),
        new_images=all(run.new_images for run in runs),
        last_failed=False,
        benchmarks=benchmarks,
        shard=None,
        faults=faults,
        gaps=gaps,
        usage=usage,
        unloaded=unloaded,
    )


def _joined(pairings: Sequence[Pairing]) -> Pairing:
    """Each shard has scored the baseline's answers again for its own samples only."""
    return replace(
        pairings[0],
        corrected=sorted(name for one in pairings for name in one.corrected),
        replaced=sorted(name for one in pairings for name in one.replaced),
        review=None,
        lost_snapshots=any(one.lost_snapshots for one in pairings),
    )


def _why_unlike(a: Run, b: Run) -> str:
    def traits(run: Run) -> dict[str, str]:
        return {
            "the number of shards": str(run.shard and run.shard[1]),
            "the model": f"{run.model.name} {run.model.fingerprint}",
            "the label": run.model.called,
            "the baseline": f"{run.baseline.fingerprint} {run.baseline_created}".strip()
            if run.baseline
            else "none",
            "the benchmarks": ", ".join(sorted(run.benchmark_names)),
        }

    found = differing(traits(a), traits(b))
    if (a.thresholds or ("", ""))[1].split() != (b.thresholds or ("", ""))[1].split():
        found.append("the thresholds")
    for name in a.benchmarks.keys() & b.benchmarks.keys():
        one, other = a.benchmarks[name], b.benchmarks[name]
        if why := why_incomparable(one, other, must_agree=[*one.settings, *other.settings]):
            return f"in {name}, {why}"
        if one.scored_by != other.scored_by:
            found.append(f"the release of pytest-ocrbench that scored {name}")
        if one.planned != other.planned:
            found.append(f"{name}'s sample set or slices")
    return f"they differ in {'; '.join(found)}" if found else ""
