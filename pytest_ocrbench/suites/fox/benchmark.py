"""Fox: reading a page, a region, the line at a point, or the text in a coloured box."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import digest
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Prediction, Sample, Task
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.fox.data import LANGUAGES, REPO, TASKS, Item, read_fox, read_predictions
from pytest_ocrbench.suites.fox.scorer import GUTENOCR_METRICS, OFFICIAL_METRICS
from pytest_ocrbench.suites.official import Official

MAX_NEW_TOKENS = 4096
METRICS = {"fox": GUTENOCR_METRICS, "fox-official": OFFICIAL_METRICS}
_LIBRARIES = {"fox": ("markdown2", "beautifulsoup4"), "fox-official": ("jieba",)}
_ASKS: dict[str, Task] = {"page": "text", "region": "region", "line": "point", "color": "color"}
_SPELLINGS = {"en": "en", "cn": "cn", "zh": "cn", "english": "en", "chinese": "cn"}


def load(setup: Setup) -> BenchmarkData:
    return _from_data(_choose(setup.options, TASKS, ["en"]), setup)


def read_official(path: Path, setup: Setup) -> Official | None:
    if not (stored := read_predictions(path)):
        return None
    held = {(item.language, item.task) for item in stored}
    asked = _choose(setup.options, {task for _, task in held}, {language for language, _ in held})
    parts = [part for part in asked if part in held]
    if absent := set(chain(*asked)) - set(chain(*parts)):
        raise InputError(
            f"{path}: no answer for {', '.join(sorted(absent))}. Choose other tasks or "
            "languages, or name each file after what it holds, as in en_box_ocr.json."
        )
    stored = [item for item in stored if (item.language, item.task) in parts]
    expected = _from_data(parts, setup).samples if setup.data else []

    gaps = []
    if unanswered := ["/".join(part) for part in asked if part not in parts]:
        gaps.append(f"the predictions have no file for {listed(unanswered)}")
    # GutenOCR's runner drops a sample whose image it can't read, which leaves a hole in the ids.
    known = {item.id for item in stored} | {sample.id for sample in expected}
    before = (replace(item, index=item.index - 1).id for item in stored if item.index > 0)
    if skipped := [name for name in before if name not in known]:
        gaps.append(f"the predictions skip samples, such as {listed(skipped)}")
    answers = {item.id: Prediction(item.answer) for item in stored if item.answer is not None}
    own = replace(_benchmark(stored, setup, {}), gaps=gaps)
    return Official(answers, own, gold="file", expected=expected)


def _choose(
    options: Options, tasks: Collection[str], languages: Collection[str]
) -> list[tuple[str, str]]:
    """Return (language, task) pairs. `tasks` and `languages` are the defaults."""
    tasks = options.choices("tasks", TASKS, tasks)
    chosen = {_SPELLINGS[name] for name in options.choices("language", _SPELLINGS, languages)}
    return [(language, task) for language in LANGUAGES if language in chosen for task in tasks]


def _from_data(parts: Sequence[tuple[str, str]], setup: Setup) -> BenchmarkData:
    source = hub.open_source(setup.data, REPO, setup.options, setup.progress)
    items = read_fox(source, parts)
    prompts = digest([item.prompt for item in items])
    return _benchmark(items, setup, {**source.settings, "prompt": f"data@{prompts[:8]}"})


def _benchmark(items: Sequence[Item], setup: Setup, signed: Mapping[str, str]) -> BenchmarkData:
    scorer = setup.options.choice("scorer", METRICS, "fox")
    # Limits on the other scorer's metrics stay in force, whichever scorer is chosen.
    others = [metric for name in METRICS if name != scorer for metric in METRICS[name]]
    both = any(metric.name in setup.gated for metric in others)
    libraries = _libraries(METRICS if both else [scorer])
    tasks = {item.task for item in items}
    languages = [name for name in LANGUAGES if any(item.language == name for item in items)]
    settings = {"scorer": scorer, "language": ",".join(languages), "libraries": libraries}
    return BenchmarkData(
        samples=[_sample(item, scorer, both) for item in items],
        metrics=[*METRICS[scorer], *(others if both else ())],
        settings={**settings, **signed},
        notes=["METEOR is left out: it needs WordNet."] if scorer == "fox-official" else [],
        left_out={
            "task": tuple(task for task in TASKS if task not in tasks),
            "language": tuple(language for language in LANGUAGES if language not in languages),
        },
    )


def _sample(item: Item, scorer: str, both: bool) -> Sample:
    return Sample(
        id=item.id,
        image=item.image,
        gold=item.gold,
        slices={"task": item.task, "language": item.language},
        protocol=scorer,
        context={"both": True} if both else {},
        task=_ASKS[item.task],
        prompt=item.prompt,
        pointers="0-1000",
        max_new_tokens=MAX_NEW_TOKENS,
        page=f"{item.language}/{item.page}" if item.page else None,
    )


def _libraries(scorers: Iterable[str]) -> str:
    """These also sign which scorers ran, so that scores of one never stand in for both."""
    return ", ".join(f"{name} {version(name)}" for one in scorers for name in _LIBRARIES[one])


BENCHMARK = BenchmarkDefinition(
    "Fox: page, region, line and colour-guided reading of English or Chinese documents",
    load,
    [metric for metrics in METRICS.values() for metric in metrics],
    {
        "tasks": f"any of {', '.join(TASKS)} (default all)",
        "language": "en (the default), cn, or en,cn",
        "scorer": "fox, the GutenOCR paper's (the default), or fox-official, the Fox authors'",
        **hub.OPTIONS,
    },
    read_official,
)
