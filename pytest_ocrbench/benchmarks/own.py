"""Benchmarks made of a user's own ground truth, or of a third party's function."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from pytest_ocrbench.benchmarks.base import (
    OWN_PROMPTS,
    READ_ALL,
    READ_MARKDOWN,
    BenchmarkData,
    BenchmarkDefinition,
    Setup,
)
from pytest_ocrbench.benchmarks.extraction import Extraction, record_prompt
from pytest_ocrbench.datasets import own
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.equivalences import read_equivalences
from pytest_ocrbench.datasets.own.reading import Reading
from pytest_ocrbench.diagnosis.parity import PARITY
from pytest_ocrbench.errors import InputError, OcrbenchError, blaming_the_option, explain
from pytest_ocrbench.files import digest, typed_path
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import UNLABELLED, Form, ImageRef, Metric, Page, Sample
from pytest_ocrbench.scoring import BUILT_IN, SHORT_NAMES, fields
from pytest_ocrbench.scoring.base import check_scorer
from pytest_ocrbench.scoring.markdown import DOCUMENT_METRICS, MARKDOWN_METRICS
from pytest_ocrbench.scoring.normalize import STEPS, pick_steps, replacer
from pytest_ocrbench.scoring.text import Text
from pytest_ocrbench.scoring.unlabelled import UnlabelledText
from pytest_ocrbench.scoring.user_metrics import code_digest
from pytest_ocrbench.stats.aggregate import COMMON_METRICS

T = TypeVar("T", Page, Sample)

_PROTOCOLS = {"text": "text", "markdown": "markdown-page", "json": fields.RECORD}
_OPTIONS = {
    "scorer": "text; markdown for tables, formulas and headings; json for records (as the gold is)",
    "normalize": f"more steps before scoring: {', '.join(STEPS)}; none drops the default ones",
    "equivalences": "a table of characters that count as others, with rows such as U+F502,ch",
    "prompt_file": "a file with the prompt; with tasks, wordings in GutenOCR's tasks.csv layout",
    "tasks": "run these grounded tasks on the ground truth's boxes, such as composite or lines",
}


def page_benchmark(
    read: Callable[[Setup], Dataset],
    about: str,
    options: Mapping[str, str] | None = None,
    prompt: str = READ_ALL,
    metrics: Sequence[Metric] = Text.METRICS,
    limits: Callable[[Options], str] = lambda options: "",
) -> BenchmarkDefinition:
    """Declare a benchmark that reads whole pages, or with `tasks` runs the grounded tasks."""

    def load(setup: Setup) -> BenchmarkData:
        dataset = read(setup)
        if "tasks" in setup.options:
            benchmark = _grounded(dataset, setup)
        else:
            benchmark = _whole_pages(dataset, setup, prompt)
        return benchmark if dataset.has_images else benchmark.without_images()

    return BenchmarkDefinition(about, load, metrics, {**_OPTIONS, **(options or {})}, limits=limits)


@blaming_the_option()
def _scorer_settings(options: Options, form: Form) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the scorer's arguments, and what the signature says of them."""
    usual = fields.USUAL_STEPS if form == "json" else Text().steps
    steps = pick_steps(options.text("normalize"), usual)
    context: dict[str, Any] = {}
    settings = {"normalize": ",".join(steps) or "none"}
    if steps != list(usual):
        context["normalize"] = ",".join(["none", *steps])
    for key in (one for one in fields.OPTIONS if one in options):
        if form != "json":
            raise options.refuse(key, f"it is for JSON records, but the scorer is {form}.")
        context[key] = settings[key] = options.text(key)
    if "schema" in options:
        from pytest_ocrbench.scoring.fields.schema import read_schema

        context["schema"] = read_schema(path := typed_path(options.text("schema")))
        settings["schema"] = f"{path.name}@{digest(context['schema'])[:8]}"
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
    usual = dataset.form if dataset.pages else "markdown"
    if dataset.is_unlabelled and "schema" in setup.options:
        usual = "json"
    form = cast(Form, setup.options.choice("scorer", _PROTOCOLS, usual))
    context, of_the_scorer = _scorer_settings(setup.options, form)
    golds: Mapping[str, Any] = {page.id: page.text for page in dataset.pages}
    metrics: Sequence[Metric] = MARKDOWN_METRICS if form == "markdown" else Text.METRICS
    usual_prompt = READ_MARKDOWN if form == "markdown" else READ_ALL
    protocol = _PROTOCOLS[form]
    if dataset.is_unlabelled:
        protocol, golds = UNLABELLED[form == "json"], {}
        lacks = () if "schema" in context else (fields.VALID_SCHEMA,)
        metrics = [*PARITY, *(m for m in setup.scorers[protocol].METRICS if m not in lacks)]
        usual_prompt = record_prompt(context.get("schema")) if form == "json" else usual_prompt
    elif form == "json":
        records = Extraction(golds, context, setup.name)
        golds, metrics, usual_prompt = records.golds, records.metrics, records.prompt
        context |= {"lists": records.lists} if records.lists else {}
        dataset = replace(dataset, notes=[*dataset.notes, *records.check_paths(setup.options)])
    prompt, label = setup.prompt(usual_prompt if text_prompt == READ_ALL else text_prompt)

    own_prompts = {(p.system, p.prompt) for p in dataset.pages if p.prompt is not None}
    uses_own_prompts = bool(own_prompts) and "prompt_file" not in setup.options
    if uses_own_prompts:
        label = f"{OWN_PROMPTS}@{digest(sorted(own_prompts))[:8]}"
    first_ids = {p.image: p.id for p in reversed(dataset.pages)} if own_prompts else {}
    asked = partial(Sample, protocol=protocol, context=context, prompt=prompt, form=form)

    def sample(page: Page) -> Sample:
        one = asked(page.id, page.image, golds.get(page.id), page.slices, layout=page.layout)
        if page.prompt is None:
            return one
        # Several questions about one image are resampled together.
        one = replace(one, page=first_ids.get(page.image), system=page.system)
        return replace(one, prompt=page.prompt) if uses_own_prompts else one

    settings = {"scorer": form, **of_the_scorer, "prompt": label}
    samples = list(map(sample, dataset.pages))
    untranscribed = [
        replace(sample(page), gold=None, protocol="checks-only", context={})
        for page in dataset.untranscribed
    ]
    benchmark = BenchmarkData.of(dataset, samples, metrics if samples else [], **settings)
    return replace(benchmark, untranscribed=untranscribed)


def _grounded(dataset: Dataset, setup: Setup) -> BenchmarkData:
    from pytest_ocrbench.benchmarks.grounded.pages import fit_boxes
    from pytest_ocrbench.benchmarks.grounded.tasks import grounded_benchmark

    for key in ("normalize", "equivalences", "scorer", *fields.OPTIONS):
        if key in setup.options:
            raise setup.options.refuse(key, "the grounded tasks have their own. Drop one.")
    if dataset.is_unlabelled:
        raise setup.options.refuse("tasks", "they need boxes, and truth=none has none. Drop one.")
    return grounded_benchmark(fit_boxes(dataset), setup)


OWN = page_benchmark(
    lambda setup: own.read_own(
        setup.data, setup.options, setup.formats, setup.progress, setup.replay
    ),
    "your own images and ground truth",
    own.OPTIONS | fields.OPTIONS,
    metrics=[
        *Text.METRICS,
        *DOCUMENT_METRICS,
        *fields.RECORD_METRICS,
        *fields.field_metrics(["PATH"]),
        *UnlabelledText.METRICS,
    ],
)


def text_benchmark(
    load_pages: Callable[[Path | None], Iterable[Page]], about: str = "", prompt: str = READ_ALL
) -> BenchmarkDefinition:
    """Declare a benchmark from a function that gives its pages.

    The function is passed the PATH of `--ocr-data=NAME=PATH`, or None. The benchmark has the
    metrics of the `text` scorer, and the options normalize, prompt_file and tasks.
    """

    def read(setup: Setup) -> Dataset:
        reading = Reading(Options())
        reading.pages = _call_loader(load_pages, Page, setup)
        reading.check(setup.name)
        return Dataset(reading.pages, notes=reading.notes())

    return page_benchmark(read, about, prompt=prompt)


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
        samples = [_plain(one, setup.name) for one in _call_loader(load_samples, Sample, setup)]
        long_name = SHORT_NAMES.get(scorer, scorer)
        protocol = long_name if kind is setup.scorers[long_name] else scorer
        metrics, usual_prompt = kind.METRICS, prompt
        if protocol == fields.RECORD:
            records = Extraction({s.id: s.gold for s in samples}, samples[0].context, setup.name)
            metrics = records.metrics
            usual_prompt = records.prompt if prompt == READ_ALL else prompt
            samples = [replace(one, form="json") for one in samples]
        usual_prompt, label = setup.prompt(usual_prompt)
        if own_prompts := sorted((one.id, one.prompt) for one in samples if one.prompt):
            label += f"+data@{digest(own_prompts)[:8]}"
        version = scorer if protocol in BUILT_IN else f"{scorer}@{code_digest(kind)}"
        samples = [replace(s, protocol=protocol, prompt=s.prompt or usual_prompt) for s in samples]
        return BenchmarkData(samples, metrics, {"scorer": version, "prompt": label})

    return BenchmarkDefinition(about, load, (), {"prompt_file": "a text file with the prompt"})


def _call_loader(
    load: Callable[[Path | None], Iterable[T]], kind: type[T], setup: Setup
) -> list[T]:
    """Return what a third party's function gives, with absolute paths and slices of text."""
    try:
        given = list(load(setup.data))
    except OcrbenchError:
        raise
    except Exception as error:
        step = f" It was given no path: add --ocr-data={setup.name}=PATH." if not setup.data else ""
        raise InputError(f"{setup.name}: its function failed: {explain(error)}.{step}") from error
    if not given:
        raise InputError(f"{setup.name}: its function gave no page. Check its data.")
    usable = []
    for one in given:
        is_named = isinstance(one, kind) and isinstance(one.id, str) and one.id
        has_gold = not isinstance(one, Page) or isinstance(one.text, str)
        if not (is_named and has_gold and isinstance(one.image, ImageRef)):
            gold = "text: str" if kind is Page else "gold"
            raise InputError(
                f"{setup.name}: its function must give {kind.__name__}(id: str, image: ImageRef, "
                f"{gold}), but gave {one!r:.200}."
            )
        slices = {str(name): str(value) for name, value in one.slices.items()}
        usable.append(replace(one, image=one.image.absolute(), slices=slices))
    return usable


def _plain(sample: Sample, benchmark: str) -> Sample:
    """The scorer gets now what it would get from the run file, such as lists for tuples."""
    try:
        gold, context = json.loads(json.dumps([sample.gold, sample.context], allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{benchmark}/{sample.id}: the gold is not plain JSON ({error}). "
            "Use strings, numbers, lists and dicts."
        ) from None
    return replace(sample, gold=gold, context=context)
