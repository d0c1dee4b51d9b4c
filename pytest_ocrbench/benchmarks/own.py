"""A third party's benchmark with a scorer of its choice, and gold of any shape.

Users' own ground truth, and the benchmarks that third parties declare.

Users' own ground truth, and the benchmarks that third parties declare.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pytest_ocrbench.benchmarks.base import (
    OWN_PROMPTS,
    READ_ALL,
    READ_MARKDOWN,
    BenchmarkData,
    BenchmarkDefinition,
    Setup,
    choose_prompt,
)
from pytest_ocrbench.datasets import own
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.equivalences import read_equivalences
from pytest_ocrbench.datasets.own.reading import Reading
from pytest_ocrbench.errors import InputError, OcrbenchError, blaming_the_option, explain
from pytest_ocrbench.files import digest, typed_path
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Form, ImageRef, Metric, Page, Sample
from pytest_ocrbench.scoring import BUILT_IN, SHORT_NAMES
from pytest_ocrbench.scoring.base import check_scorer
from pytest_ocrbench.scoring.markdown import DOCUMENT_METRICS, MARKDOWN_METRICS
from pytest_ocrbench.scoring.normalize import STEPS, replacer
from pytest_ocrbench.scoring.text import Text
from pytest_ocrbench.scoring.user_metrics import code_digest
from pytest_ocrbench.stats.aggregate import COMMON_METRICS

_PROTOCOLS = {"text": "text", "markdown": "markdown-page"}
_OPTIONS = {
    "scorer": "text, or markdown for tables, formulas and headings (the default for .md files)",
    "normalize": f"more steps before scoring: {', '.join(STEPS)}; none drops the default ones",
    "equivalences": "a table of characters that count as others, with rows such as U+F502,ch",
    "prompt_file": "a file with the prompt; with tasks, wordings in GutenOCR's tasks.csv layout",
    "tasks": "run these grounded tasks on the ground truth's boxes, such as composite or lines",
}


def text_suite(
    read: Callable[[Setup], Dataset],
    about: str,
    options: Mapping[str, str] | None = None,
    prompt: str = READ_ALL,
    metrics: Sequence[Metric] = Text.METRICS,
) -> BenchmarkDefinition:
    """Declare a benchmark that reads whole pages, or with `tasks` runs the grounded tasks."""

    def load(setup: Setup) -> BenchmarkData:
        dataset = read(setup)
        if "tasks" in setup.options:
            benchmark = _grounded(dataset, setup)
        else:
            benchmark = _whole_pages(dataset, setup, prompt)
        if not dataset.has_images:
            return replace(benchmark, samples=[replace(s, image=None) for s in benchmark.samples])
        if (fetch := dataset.fetch) is None:
            return benchmark
        return replace(benchmark, fetch=lambda samples: fetch(s.image for s in samples))

    return BenchmarkDefinition(about, load, metrics, {**_OPTIONS, **(options or {})})


def text_benchmark(
    load_pages: Callable[[Path | None], Iterable[Page]], about: str = "", prompt: str = READ_ALL
) -> BenchmarkDefinition:
    """Declare a benchmark from a function that gives its pages.

    The function is passed the PATH of `--ocr-data=NAME=PATH`, or None. The benchmark has the
    metrics of the `text` scorer, and the options normalize, prompt_file and tasks.
    """

    def read(setup: Setup) -> Dataset:
        reading = Reading(Options())
        reading.pages = [_usable(page, setup.name) for page in call_loader(load_pages, setup)]
        if not reading.pages:
            raise InputError(f"{setup.name}: its function gave no page. Check its data.")
        reading.check(setup.name)
        return Dataset(reading.pages, notes=reading.notes())

    return text_suite(read, about, prompt=prompt)


def call_loader(load: Callable[[Path | None], Iterable[object]], setup: Setup) -> list[object]:
    try:
        return list(load(setup.data))
    except OcrbenchError:
        raise
    except Exception as error:
        step = f" It was given no path: add --ocr-data={setup.name}=PATH." if not setup.data else ""
        raise InputError(f"{setup.name}: its function failed: {explain(error)}.{step}") from error


def _usable(page: object, benchmark: str) -> Page:
    if not (
        isinstance(page, Page)
        and isinstance(page.image, ImageRef)
        and isinstance(page.id, str)
        and isinstance(page.text, str)
    ):
        raise InputError(
            f"{benchmark}: its function must give Page(id: str, image: ImageRef, text: str), "
            f"but gave {repr(page)[:200]}."
        )
    slices = {name: str(value) for name, value in page.slices.items()}
    return replace(page, image=page.image.absolute(), slices=slices)


@blaming_the_option()
def _scorer_settings(options: Options) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the scorer's arguments, and what the signature says of them."""
    steps = Text(options.text("normalize")).steps
    context: dict[str, Any] = {}
    settings = {"normalize": ",".join(steps) or "none"}
    if steps != Text().steps:
        context["normalize"] = ",".join(["none", *steps])
    if "equivalences" in options:
        path = typed_path(options.text("equivalences"))
        table = context["equivalences"] = read_equivalences(path)
        try:
            replacer(table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        settings["equivalences"] = f"{len(table)}@{digest(table)[:8]}"
    return context, settings


def _whole_pages(dataset: Dataset, setup: Setup, text_prompt: str) -> BenchmarkData:
    context, of_the_scorer = _scorer_settings(setup.options)
    usual = "markdown" if dataset.has_markdown or not dataset.pages else "text"
    form = cast(Form, setup.options.choice("scorer", _PROTOCOLS, usual))
    asks_for_markdown = form == "markdown" and text_prompt == READ_ALL
    prompt, label = choose_prompt(
        setup.options, READ_MARKDOWN if asks_for_markdown else text_prompt
    )
    protocol = _PROTOCOLS[form]
    metrics = MARKDOWN_METRICS if form == "markdown" else Text.METRICS

    own_prompts = {(p.system, p.prompt) for p in dataset.pages if p.prompt is not None}
    uses_own_prompts = bool(own_prompts) and "prompt_file" not in setup.options
    if uses_own_prompts:
        label = f"{OWN_PROMPTS}@{digest(sorted(own_prompts))[:8]}"
    first_ids = {p.image: p.id for p in reversed(dataset.pages)} if own_prompts else {}

    def sample(page: Page) -> Sample:
        one = Sample(
            page.id, page.image, page.text, page.slices, protocol, context, prompt=prompt, form=form
        )
        if page.prompt is None:
            return one
        # Several questions about one image are resampled together.
        one = replace(one, page=first_ids.get(page.image), system=page.system)
        return replace(one, prompt=page.prompt) if uses_own_prompts else one

    settings = {"scorer": form, **of_the_scorer, "prompt": label}
    return BenchmarkData(
        samples=list(map(sample, dataset.pages)),
        metrics=metrics if dataset.pages else [],
        settings={**dataset.settings, **settings},
        notes=dataset.notes,
        gaps=dataset.gaps,
        untranscribed=[
            replace(sample(page), gold=None, protocol="checks-only", context={})
            for page in dataset.untranscribed
        ],
    )


def _grounded(dataset: Dataset, setup: Setup) -> BenchmarkData:
    from pytest_ocrbench.benchmarks.grounded.pages import fit_boxes
    from pytest_ocrbench.benchmarks.grounded.tasks import grounded_benchmark

    for key in ("normalize", "equivalences", "scorer"):
        if key in setup.options:
            raise setup.options.refuse(key, "the grounded tasks have their own. Drop one.")
    return grounded_benchmark(fit_boxes(dataset), setup)


OWN = text_suite(
    lambda setup: own.read_own(
        setup.data, setup.options, setup.formats, setup.progress, setup.replay
    ),
    "your own images and ground truth",
    own.OPTIONS,
    metrics=[*Text.METRICS, *DOCUMENT_METRICS],
)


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
        samples = [_usable_sample(one, setup.name) for one in call_loader(load_samples, setup)]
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


def _usable_sample(sample: object, benchmark: str) -> Sample:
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
