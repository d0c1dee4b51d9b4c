"""GutenOCR's tasks and metrics, for any data set whose pages have boxes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from pytest_ocrbench.benchmarks.base import BenchmarkData, Setup
from pytest_ocrbench.benchmarks.grounded.official_csv import choose_wordings, fill
from pytest_ocrbench.benchmarks.grounded.scorer import Grounded
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import digest
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Metric, Page, Sample, Size, Span, Task
from pytest_ocrbench.scoring.boxes import clip
from pytest_ocrbench.scoring.layout import as_records, lay_out, reading_order


@dataclass(frozen=True)
class _Kind:
    asks: Task
    output: str
    items: str = "lines"
    """The field of `Page` that it is made from."""


TASKS = {
    "text": _Kind("text", "text"),
    "text2d": _Kind("text2d", "text2d"),
    "lines": _Kind("lines", "lines"),
    "paragraphs": _Kind("paragraphs", "paragraphs", "paragraphs"),
    "latex": _Kind("latex", "latex", "latex"),
    "detect_lines": _Kind("detect_lines", "box"),
    "detect_paragraphs": _Kind("detect_paragraphs", "box", "paragraphs"),
    "detect_math": _Kind("detect_math", "box", "latex"),
    "find": _Kind("find", "box"),
    "region": _Kind("region", "text"),
    "region_paragraphs": _Kind("region", "text", "paragraphs"),
}
_TERMS = {
    "text": "cer",
    "text2d": "cer",
    "lines": "cer_e2e",
    "region": "cer",
    "detect_lines": "f1",
    "find": "f1",
}
_GROUPS = {
    "all": tuple(TASKS),
    "composite": tuple(_TERMS),
    "reading": ("text", "text2d", "lines", "paragraphs", "latex"),
    "detection": ("detect_lines", "detect_paragraphs", "detect_math"),
    "conditional_detection": ("find",),
    "localized_reading": ("region", "region_paragraphs"),
}
OPTIONS = {
    "tasks": f"any of {', '.join(TASKS)}, or the groups {', '.join(_GROUPS)} (default composite)",
    "prompt_file": "wordings in the layout of GutenOCR's tasks.csv",
}
_QUESTIONS = 4
_MAX_NEW_TOKENS = 16_384


def _answered_as(*outputs: str) -> dict[str, tuple[str, ...]]:
    return {"task": tuple(task for task, kind in TASKS.items() if kind.output in outputs)}


_TEXT = _answered_as("text", "text2d")
_RECORDS = _answered_as("lines", "paragraphs", "latex")
_BOXES = _answered_as("box", "lines", "paragraphs", "latex")
_GIVEN_BY = {
    **dict.fromkeys(("cer", "wer", "anls", "exact_match"), _TEXT),
    **dict.fromkeys(("f1", "precision", "recall"), _BOXES),
    **dict.fromkeys(("cer_e2e", "mcer", "matched_cer"), _RECORDS),
}
METRICS = (
    Metric(
        "composite",
        True,
        "mean of 1 - CER on four reading tasks and F1 on two detection tasks",
        terms=tuple(
            Metric(score, score == "f1", where={"task": (task,)}) for task, score in _TERMS.items()
        ),
    ),
    *(replace(metric, where=_GIVEN_BY[metric.name]) for metric in Grounded.METRICS),
)


def grounded_benchmark(dataset: Dataset, setup: Setup) -> BenchmarkData:
    """Ask of each page those of the chosen tasks that its ground truth can answer."""
    pages = dataset.pages
    only_formulas = any(page.latex for page in pages) and not any(page.lines for page in pages)
    tasks = choose_tasks(setup.options, ("latex", "detect_math") if only_formulas else _TERMS)
    samples, prompt = ask_pages(pages, tasks, setup)
    present = {sample.slices["task"] for sample in samples}
    lacking = [task for task in tasks if task not in present]
    needed = named_tasks(setup.options) if samples and any(map(_has_boxes, pages)) else tasks
    if impossible := [task for task in lacking if task in needed]:
        raise InputError(
            f"{setup.name}: no page has the boxes that these tasks need: {', '.join(impossible)}. "
            "Use ground truth with boxes (such as PAGE, ALTO, hOCR or GutenOCR's JSON), or "
            f"choose others with --ocr-option={setup.name}.tasks=..."
        )

    notes = list(dataset.notes)
    if lacking:
        notes.append(f"No page has the boxes for {', '.join(lacking)}.")
    if bare := [page.id for page in pages if page.text.strip() and not _has_boxes(page)]:
        notes.append(f"Pages with text but no boxes take no box task: {listed(bare)}.")
    if off := [page.id for page in pages if _loses_boxes(page)]:
        notes.append(
            "Gold boxes that are reversed, empty or off the page are left out. Check that they are "
            f"[x1, y1, x2, y2] in pixels on: {listed(off)}."
        )
    return BenchmarkData(
        samples,
        METRICS,
        {**dataset.settings, **scorer_settings(), "seed": str(setup.seed), "prompt": prompt},
        notes,
        left_out(tasks),
        gaps=dataset.gaps,
    )


def ask_pages(
    pages: Sequence[Page], tasks: Collection[str], setup: Setup
) -> tuple[list[Sample], str]:
    """Return the samples, page by page, and the label of their prompts."""
    asked = [
        (page, task, index, question)
        for page in pages
        for task in TASKS
        if task in tasks
        for index, question in enumerate(_questions(page, task, setup.seed))
    ]
    wordings, label = choose_wordings(setup.options, dict.fromkeys(task for _, task, _, _ in asked))
    samples = []
    for page, task, index, question in asked:
        choices = wordings[task]
        wording = choices[_draw(len(choices), setup.seed, page.id, task, index, "wording")]
        prompt = fill(wording, question.query or "", question.box)
        samples.append(
            task_sample(task, page.id, index, question.gold, prompt, page, question.query)
        )
    return samples, label


def named_tasks(options: Options) -> set[str]:
    """Return the tasks that the user asked for one by one, and not through a group."""
    return {name.casefold() for name in options.names("tasks")} & TASKS.keys()


def choose_tasks(options: Options, default: Collection[str]) -> list[str]:
    names = options.choices("tasks", [*TASKS, *_GROUPS], default)
    chosen = {task for name in names for task in _GROUPS.get(name, (name,))}
    return [task for task in TASKS if task in chosen]


def left_out(tasks: Collection[str]) -> dict[str, tuple[str, ...]]:
    return {"task": tuple(task for task in TASKS if task not in tasks)}


def scorer_settings() -> dict[str, str]:
    return {"scorer": "grounded", "libraries": f"json-repair {version('json-repair')}"}


def task_sample(
    task: str,
    page_id: str,
    index: int,
    gold: Any,
    prompt: str,
    page: Page | None,
    query: str | None = None,
) -> Sample:
    """`page` is None where stored answers are scored without their data."""
    kind = TASKS[task]
    context: dict[str, Any] = {"output": kind.output}
    if page and page.size:
        context["size"] = list(page.size)
    slices: Mapping[str, str] = page.slices if page else {}
    numbered = index or kind.asks in ("find", "region")
    return Sample(
        id=f"{page_id}/{task}" + (f"-{index}" if numbered else ""),
        image=page.image if page else None,
        gold=gold,
        slices={"task": task} | {"page_task" if k == "task" else k: v for k, v in slices.items()},
        protocol="grounded",
        context=context,
        task=kind.asks,
        prompt=prompt,
        pointers="pixels" if kind.asks == "region" else None,
        query=query,
        max_new_tokens=_MAX_NEW_TOKENS,
        page=page_id,
    )


@dataclass(frozen=True)
class _Question:
    gold: Any
    query: str | None = None
    box: Sequence[int] = ()


def _questions(page: Page, task: str, seed: int) -> list[_Question]:
    kind = TASKS[task]
    if task in ("text", "text2d"):
        gold = _transcript(page, task)
        blank = not (page.text.strip() or _has_boxes(page))
        return [_Question(gold)] if gold.strip() or blank else []
    items = _on_page(getattr(page, kind.items), page.size)
    if kind.asks in ("find", "region"):
        pool = [item for item in items if len(item.text.strip()) >= 4] or items
        pool = [item for item in pool if item.text.strip()]
        indices = range(_QUESTIONS if pool else 0)
        drawn = [pool[_draw(len(pool), seed, page.id, task, index)] for index in indices]
        return [_search(item, items) if task == "find" else _region(item) for item in drawn]
    if kind.output == "box":
        return [_Question([list(item.box) for item in items])] if items else []
    items = items or _on_page(page.latex, page.size)
    return [_Question(as_records(items))] if items else []


def _transcript(page: Page, task: str) -> str:
    if task == "text2d":
        try:
            return page.text2d or lay_out(page.lines)
        except InputError as error:
            raise InputError(f"page {page.id}: {error}") from None
    return page.text or " ".join(line.text for line in reading_order(page.lines))


def _search(line: Span, lines: Sequence[Span]) -> _Question:
    query = line.text.strip()
    hits = [list(other.box) for other in lines if other.text.strip().lower() == query.lower()]
    return _Question(hits, query=query)


def _region(item: Span) -> _Question:
    x1, y1, x2, y2 = item.box
    return _Question(item.text, box=(int(x1), int(y1), math.ceil(x2), math.ceil(y2)))


def _on_page(items: Sequence[Span], size: Size | None) -> list[Span]:
    return reading_order(clip(items, size))


def _loses_boxes(page: Page) -> bool:
    items = [*page.lines, *page.paragraphs, *page.latex]
    return len(clip(items, page.size)) < len(items)


def _has_boxes(page: Page) -> bool:
    return bool(page.lines or page.paragraphs or page.latex)


def _draw(count: int, *key: object) -> int:
    """Pick an index that depends on the key alone: not on the process or on the other pages."""
    return int(digest(*key), 16) % count
