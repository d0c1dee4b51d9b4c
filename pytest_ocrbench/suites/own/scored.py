"""A third party's benchmark with a scorer of its choice, and gold of any shape."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import digest
from pytest_ocrbench.records import ImageRef, Sample
from pytest_ocrbench.scoring import BUILT_IN, SHORT_NAMES
from pytest_ocrbench.scoring.code_digest import code_digest
from pytest_ocrbench.scoring.declarations import check_scorer
from pytest_ocrbench.stats.aggregate import COMMON_METRICS
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.own.benchmark import call_loader
from pytest_ocrbench.suites.prompts import READ_ALL, choose_prompt


def scored_benchmark(
    load_samples: Callable[[Path | None], Iterable[Sample]],
    scorer: str,
    about: str = "",
    prompt: str = READ_ALL,
) -> BenchmarkDefinition:
    """Declare a benchmark from a function that gives its samples, and the name of their scorer.

    The function is passed the PATH of `--ocr-data=NAME=PATH`, or None.
    """
    if not isinstance(scorer, str):
        raise InputError("scored_benchmark takes the name under which the scorer was added.")

    def load(setup: Setup) -> BenchmarkData:
        kind = setup.scorers[scorer]
        check_scorer(scorer, kind, [metric.name for metric in COMMON_METRICS])
        usual_prompt, label = choose_prompt(setup.options, prompt)
        samples = [_usable(one, setup.name) for one in call_loader(load_samples, setup)]
        if own_prompts := sorted((one.id, one.prompt) for one in samples if one.prompt):
            label += f"+data@{digest(own_prompts)[:8]}"
        long_name = SHORT_NAMES.get(scorer, scorer)
        protocol = long_name if kind is setup.scorers[long_name] else scorer
        version = scorer if protocol in BUILT_IN else f"{scorer}@{code_digest(kind)}"
        return BenchmarkData(
            samples=[
                replace(s, protocol=protocol, prompt=s.prompt or usual_prompt) for s in samples
            ],
            metrics=kind.METRICS,
            settings={"scorer": version, "prompt": label},
        )

    return BenchmarkDefinition(about, load, (), {"prompt_file": "a text file with the prompt"})


def _usable(sample: object, benchmark: str) -> Sample:
    if not (
        isinstance(sample, Sample)
        and isinstance(sample.image, ImageRef)
        and isinstance(sample.id, str)
        and sample.id
    ):
        raise InputError(
            f"{benchmark}: its function must give Sample(id: str, image: ImageRef, gold), "
            f"but gave {sample!r:.200}."
        )
    try:
        # The scorer gets now what it would get from the run file, such as lists for tuples.
        gold, context = json.loads(json.dumps([sample.gold, sample.context], allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{benchmark}/{sample.id}: the gold is not plain JSON ({error}). "
            "Use strings, numbers, lists and dicts."
        ) from None
    slices = {str(name): str(value) for name, value in sample.slices.items()}
    return replace(sample, image=sample.image.absolute(), gold=gold, context=context, slices=slices)
