"""Fox: reading a page, a region, the line at a point, or the text in a coloured box."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import digest
from pytest_ocrbench.records import Prediction, Sample, Task
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.fox.data import LANGUAGES, REPO, TASKS, Item, read_fox, read_predictions
from pytest_ocrbench.suites.fox.scorer import GUTENOCR_METRICS, OFFICIAL_METRICS

MAX_NEW_TOKENS = 4096
METRICS = {"fox": GUTENOCR_METRICS, "fox-official": OFFICIAL_METRICS}
_LIBRARIES = {"fox": ("markdown2", "beautifulsoup4"), "fox-official": ("jieba",)}
_ASKS: dict[str, Task] = {"page": "text", "region": "region", "line": "point", "color": "color"}
_SPELLINGS = {"en": "en", "cn": "cn", "zh": "cn", "english": "en", "chinese": "cn"}


def load(setup: Setup) -> BenchmarkData:
    options = setup.options
    scorer = options.choice("scorer", METRICS, "fox")
    # Limits on the other scorer's metrics stay in force, whichever scorer is chosen.
    others = [metric for name in METRICS if name != scorer for metric in METRICS[name]]
    both = any(metric.name in setup.gated for metric in others)

    stored = read_predictions(setup.replay)
    tasks = options.choices("tasks", TASKS, {item.task for item in stored} or TASKS)
    spelt = options.choices("language", _SPELLINGS, {item.language for item in stored} or ["en"])
    languages = [language for language in LANGUAGES if language in map(_SPELLINGS.get, spelt)]
    parts = [(language, task) for language in languages for task in tasks]

    libraries = _libraries(METRICS if both else [scorer])
    settings = {"scorer": scorer, "language": ",".join(languages), "libraries": libraries}
    notes = ["METEOR is left out: it needs WordNet."] if scorer == "fox-official" else []
    items, gaps = [], []
    if stored:
        asked, parts = parts, _stored_parts(stored, parts, setup)
        if unanswered := ["/".join(part) for part in asked if part not in parts]:
            gaps.append(f"the predictions have no file for {listed(unanswered)}")
    if setup.data or not stored:
        source = hub.open_source(setup.data, REPO, options, setup.progress)
        items = read_fox(source, parts)
        settings |= source.settings
    else:
        notes.append(
            "Scored against the gold in the predictions file. Without --ocr-data, samples that "
            "the file lacks go unnoticed."
        )
    stored = [item for item in stored if (item.language, item.task) in parts]
    by_id = {item.id: item for item in items}
    for item in stored:
        same = by_id.get(item.id)
        by_id[item.id] = replace(
            item, image=same.image if same and same.page == item.page else None
        )
    # GutenOCR's runner drops a sample whose image it can't read, which leaves a hole in the ids.
    before = (replace(item, index=item.index - 1).id for item in stored if item.index > 0)
    if skipped := [name for name in before if name not in by_id]:
        gaps.append(f"the predictions skip samples, such as {listed(skipped)}")
    prompts = digest([item.prompt for item in items])
    settings["prompt"] = "replayed" if stored else f"data@{prompts[:8]}"

    answers = {item.id: Prediction(item.answer) for item in stored if item.answer is not None}
    return BenchmarkData(
        [_sample(item, scorer, both) for item in by_id.values()],
        [*METRICS[scorer], *(others if both else ())],
        settings,
        notes,
        left_out={
            "task": tuple(task for task in TASKS if task not in tasks),
            "language": tuple(language for language in LANGUAGES if language not in languages),
        },
        answers=answers if stored else None,
        gaps=gaps,
    )


def _stored_parts(
    stored: Sequence[Item], parts: Sequence[tuple[str, str]], setup: Setup
) -> list[tuple[str, str]]:
    held = {(item.language, item.task) for item in stored}
    found = [part for part in parts if part in held]
    if absent := {name for part in parts for name in part} - {name for p in found for name in p}:
        raise InputError(
            f"{setup.replay}: no answer for {', '.join(sorted(absent))}. Choose other tasks or "
            "languages, or name each file after what it holds, as in en_box_ocr.json."
        )
    return found


def _sample(item: Item, scorer: str, both: bool) -> Sample:
    return Sample(
        item.id,
        item.image,
        item.gold,
        {"task": item.task, "language": item.language},
        scorer,
        {"both": True} if both else {},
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
)
