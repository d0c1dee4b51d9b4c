"""Which runs of a benchmark can stand in one ranking, and why the others can't."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

from pytest_ocrbench.diagnosis.characters import bones
from pytest_ocrbench.evaluation.entrants import Entry
from pytest_ocrbench.gates.baseline import MUST_AGREE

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
            refused |= {
                one: _unlike(one, chosen[0]) or _unlike(group[0], chosen[0]) for one in group
            }

    # A part of the benchmark would cut every other run down to its own samples.
    most = max((len(entry.originals) for entry in chosen), default=0)
    parts = {entry: why for entry in chosen if (why := _partial(entry, most))}
    if len(chosen) - len(parts) >= 2:
        refused |= parts
    return [entry for entry in entries if entry not in refused], refused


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
