"""Which runs of a benchmark can stand in one ranking, and why the others can't."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import Any

from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.errors import listed
from pytest_ocrbench.evaluation.entrants import Entry
from pytest_ocrbench.gates.baseline import MUST_AGREE
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.stats.lineup import Packed

_PROBES = 200


def eligible(entries: Sequence[Entry]) -> tuple[list[Entry], dict[Entry, str]]:
    """Return the largest group of like runs, in their order, and the reason for each other one."""
    refused = {entry: why for entry in entries if (why := _unusable(entry))}
    groups: list[list[Entry]] = []
    for entry in reversed(entries):
        if entry not in refused:
            if group := next((g for g in groups if not _unlike(entry, g[0])), None):
                group.append(entry)
            else:
                groups.append([entry])
    chosen = max(groups, key=len, default=[])
    for group in groups:
        if group is not chosen:
            why = _unlike(group[0], chosen[0])
            refused |= {one: _partial(one, 0) or _unlike(one, chosen[0]) or why for one in group}

    # A part of the benchmark would cut every other run down to its own samples.
    most = max((len(entry.originals) for entry in chosen), default=0)
    parts = {entry: why for entry in chosen if (why := _partial(entry, most))}
    if len(chosen) - len(parts) >= 2:
        refused |= parts
    return [entry for entry in entries if entry not in refused], refused


def unevenly_scored(
    runs: Mapping[Entry, Mapping[str, Packed]], ids: Set[str], metric: Metric
) -> dict[Entry, str]:
    """Name the runs that have a cost or a user's score for other samples than most runs have.

    One that lacks it on its hard pages would seem the better for that.
    """
    protocols = {results[name].scores.sample.protocol for results in runs.values() for name in ids}
    if metric.kind == "rate" or metric.terms or (metric.is_fraction and protocols <= {*BUILT_IN}):
        return {}
    scored = {
        entry: frozenset(n for n in ids if results[n].scores.scores.get(metric.score) is not None)
        for entry, results in runs.items()
    }
    times = Counter(scored.values())
    usual = max(times, key=lambda some: (bool(some), times[some], len(some)))
    advice = "Run it again without errors and with --ocr-no-cache"
    if metric.kind != "cost":
        advice = "If the function or the gold changed, score the older runs again with replay:RUN"
    return {
        entry: f"it or the ranked runs lack {metric.name} for {listed(sorted(odd))}. {advice}"
        for entry, some in scored.items()
        if (odd := some ^ usual)
    }


def shares_too_little(ids: Set[str], others: Set[str]) -> bool:
    return 2 * len(ids & others) < min(len(ids), len(others)) or ids.isdisjoint(others)


def _unusable(entry: Entry) -> str:
    if (shard := entry.entrant.run.shard) and shard[1] > 1:
        return f"it is shard {shard[0]} of {shard[1]}. Join the shards with `ocrbench merge`"
    return "" if entry.originals else "none of its samples reported. Run it again"


def _partial(entry: Entry, most: int) -> str:
    benchmark, size = entry.benchmark.originals, len(entry.originals)
    if benchmark.is_draw:
        return f"it is a draw of {size:,} of {benchmark.total:,} samples. Leave out --ocr-limit"
    if size < benchmark.total:
        return f"only {size:,} of its {benchmark.total:,} samples reported. Run them all"
    if 2 * size < most:
        return f"it has {size:,} samples, where others have {most:,}. Run it on their data"
    return ""


def _unlike(entry: Entry, other: Entry) -> str:
    label, advice = other.entrant.label, "Run both with the same data and options"
    ours, theirs = entry.benchmark.settings, other.benchmark.settings
    for key in MUST_AGREE:
        if ours.get(key) != theirs.get(key):
            mine, its = (settings.get(key, "unset") for settings in (ours, theirs))
            return f"its {key} is {mine}, and that of {label} is {its}. {advice}"
    shared = sorted(entry.originals & other.originals)
    if shares_too_little(entry.originals, other.originals):
        return f"{label} has {len(shared):,} of its {len(entry.originals):,} samples. {advice}"
    probes = shared[:: -(-len(shared) // _PROBES)]
    pairs = [[one.results[name].scores.sample for one in (entry, other)] for name in probes]
    if 2 * sum(not _is_same_gold(a.gold, b.gold) for a, b in pairs) > len(pairs):
        return f"most of its samples have other ground truth than those of {label}. {advice}"
    if forms := next(((a.form, b.form) for a, b in pairs if a.form != b.form), None):
        return f"it was asked for {forms[0]}, and {label} for {forms[1]}. {advice}"
    return ""


def _is_same_gold(a: Any, b: Any) -> bool:
    are_texts = isinstance(a, str) and isinstance(b, str)
    return bool(a == b or (are_texts and bones(a).split() == bones(b).split()))
