"""Which samples a subset or a shard holds. Both depend on ids alone, not on order or machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pytest_ocrbench.files import digest
from pytest_ocrbench.records import DEGRADATION, Sample


def subset(samples: Sequence[Sample], limit: int, seed: int) -> list[Sample]:
    """Choose the originals as if they had no copies, and add their copies."""
    originals = [sample for sample in samples if sample.original is None]
    if len(originals) < len(samples):
        originals = [replace(sample, slices=_own_slices(sample)) for sample in originals]
    kept = _subset_ids(originals, limit, seed)
    return [sample for sample in samples if (sample.original or sample.id) in kept]


def _own_slices(sample: Sample) -> dict[str, str]:
    return {name: value for name, value in sample.slices.items() if name != DEGRADATION}


def _subset_ids(samples: Sequence[Sample], limit: int, seed: int) -> set[str]:
    """Take a sample for each slice value first, then from each combination of values in turn."""
    shuffled = sorted(samples, key=lambda sample: digest(seed, sample.id))
    # Slices with few values are covered first, so that one with many can't use up the limit.
    firsts: dict[str, dict[str, Sample]] = {}
    for sample in shuffled:
        for name, value in sample.slices.items():
            firsts.setdefault(name, {}).setdefault(value, sample)
    chosen: dict[str, None] = {}
    covered: set[tuple[str, str]] = set()
    for name, values in sorted(firsts.items(), key=lambda entry: (len(entry[1]), entry[0])):
        for value, sample in values.items():
            if (name, value) not in covered:
                chosen[sample.id] = None
                covered.update(sample.slices.items())

    taken: dict[object, int] = {}
    turns = {}
    for sample in sorted(shuffled, key=lambda sample: sample.id not in chosen):
        stratum = frozenset(sample.slices.items())
        turns[sample.id] = taken[stratum] = taken.get(stratum, 0) + 1
    rest = sorted((name for name in turns if name not in chosen), key=turns.__getitem__)
    return set([*chosen, *rest][:limit])


def census(samples: Sequence[Sample]) -> list[tuple[dict[str, str], int]]:
    """Count the samples that have each combination of slice values."""
    sizes = Counter(tuple(sorted(sample.slices.items())) for sample in samples)
    return [(dict(slices), size) for slices, size in sorted(sizes.items())]


def shard(samples: Sequence[Sample], index: int, count: int) -> list[Sample]:
    """Deal whole pages out in turn. `index` counts from 1."""
    mine = set(sorted({sample.page_id for sample in samples})[index - 1 :: count])
    return [sample for sample in samples if sample.page_id in mine]
