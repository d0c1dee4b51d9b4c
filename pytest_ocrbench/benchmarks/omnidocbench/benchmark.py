"""OmniDocBench v1.5 as the GutenOCR paper uses it: span detection, cropped text and formulas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from pytest_ocrbench.benchmarks.base import (
    READ_ALL,
    BenchmarkData,
    BenchmarkDefinition,
    Official,
    Setup,
    choose_prompt,
)
from pytest_ocrbench.benchmarks.grounded.official_csv import DETECT_LINES
from pytest_ocrbench.benchmarks.omnidocbench import data
from pytest_ocrbench.benchmarks.omnidocbench.data import Copy, open_copy, wants_cdm
from pytest_ocrbench.benchmarks.omnidocbench.scorer import CDM, CER, NORMALIZATIONS, RECALL
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import ImageRef, Metric, Prediction, Sample, Task

MAX_NEW_TOKENS = 4096
_PROMPTS = {
    "detection": DETECT_LINES,
    "text": READ_ALL,
    "formula": "Transcribe the formula in this image as LaTeX. Answer with the LaTeX only.",
}
_ASKS: dict[str, Task] = {"detection": "detect_lines", "text": "text", "formula": "formula"}
_NO_SPANS = "no page has a text_span in its line_with_spans, so there is nothing to detect"
_SLICE_VALUES: dict[str, dict[str, tuple[str, ...]]] = {
    "text": {"background": ("white", "single_colored", "multi_colored")},
    "formula": {"formula_type": ("print", "handwriting")},
}

_DETECTION, _TEXT, _FORMULA = ({"task": (task,)} for task in _PROMPTS)
_CROPS = {"task": ("text", "formula")}
_POOLED_CER = replace(CER, source="cer", pooled=True, where=_CROPS)
METRICS = (
    replace(RECALL, where=_DETECTION),
    replace(CER, name="text_cer", about="cer of the text crops", source="cer", where=_TEXT),
    replace(
        CER, name="formula_cer", about="cer of the formula crops", source="cer", where=_FORMULA
    ),
    replace(CDM, where=_FORMULA),
    Metric(
        "exp_rate",
        True,
        "share of formulas with a cdm of 1",
        source="cdm",
        pooled=True,
        where=_FORMULA,
        yes_or_no=True,
    ),
    Metric(
        "recall_pooled",
        True,
        "found spans over all spans",
        source="recall",
        pooled=True,
        where=_DETECTION,
    ),
    replace(
        _POOLED_CER, name="cer_page", about="cer pooled in each page; their mean", across="page"
    ),
    replace(_POOLED_CER, name="cer_pooled", about="summed edits over summed lengths"),
    replace(CER, where=_CROPS),
)


def load(setup: Setup) -> BenchmarkData:
    choices = _Choices(setup, setup.options.choices("tasks", _PROMPTS, _PROMPTS))
    copy = open_copy(setup)
    return _benchmark(copy.pages, copy, choices, setup)


def read_official(path: Path, setup: Setup) -> Official | None:
    if not (stored := data.read_predictions(path)):
        return None
    answered = [(page, crop) for page in stored for crop in page.crops if crop.answer is not None]
    held = {crop.task for _, crop in answered}
    tasks = setup.options.choices("tasks", _PROMPTS, held)
    if absent := [task for task in tasks if task not in held]:
        raise setup.options.refuse("tasks", f"{path} has no answer for {', '.join(absent)}.")
    choices = _Choices(setup, tasks)
    copy = open_copy(setup) if setup.data else None
    # An id goes by the block's place in its page, so the file's page replaces the data's whole.
    annotated = {page.id: page for page in (copy.pages if copy else ())}
    pages = annotated | {page.id: page for page in stored}
    own = _benchmark(pages.values(), copy, choices, setup)
    texts = {_id(page, crop.task, crop): crop.answer or "" for page, crop in answered}
    answers = {s.id: Prediction(texts[s.id]) for s in own.samples if s.id in texts}

    notes, gaps = list(own.notes), []
    if empty := sum(not answer.text for answer in answers.values()):
        notes.append(f"Empty answers, which the toolkit skips, score a cer of 1: {empty:,} here.")
    # That must not hide any of the data's samples.
    retagged, thinned = [], []
    for page in stored:
        theirs = annotated.get(page.id, page)
        if choices.keeps(theirs) and not choices.keeps(page):
            retagged.append(page.id)
        if choices.keeps(page) and any(_count(page, task) < _count(theirs, task) for task in tasks):
            thinned.append(page.id)
    if retagged:
        notes.append(f"Left out, as the predictions give another language: {listed(retagged)}.")
    if thinned:
        gaps.append(f"the predictions lack blocks that the data have on {listed(thinned)}")
    return Official(answers, replace(own, notes=notes, gaps=gaps), gold="file")


class _Choices:
    """The options, which are checked before anything is downloaded."""

    def __init__(self, setup: Setup, tasks: Sequence[str]) -> None:
        options = setup.options
        self.tasks = tasks
        self.normalize = options.choice("normalize", NORMALIZATIONS, "toolkit")
        self.languages = options.choices("language", [*data.LANGUAGES, "all"], ["english"])
        self.english_blocks = options.switch("english_blocks", False)
        self.prompts = {
            t: choose_prompt(options, _PROMPTS[t], f"{t}_prompt_file") for t in _PROMPTS
        }
        self.cdm = wants_cdm(setup, ("cdm", "exp_rate")) and "formula" in tasks
        if self.cdm:
            from pytest_ocrbench.benchmarks.omnidocbench.cdm import check_tool_chain

            check_tool_chain()

    def keeps(self, page: data.AnnotatedPage) -> bool:
        return "all" in self.languages or page.slices["language"] in self.languages


def _benchmark(
    pages: Iterable[data.AnnotatedPage], copy: Copy | None, choices: _Choices, setup: Setup
) -> BenchmarkData:
    pages, tasks, notes = list(filter(choices.keeps, pages)), list(choices.tasks), []
    # A page without spans has a recall of 1, whatever the boxes.
    if "detection" in tasks and pages and not any(page.spans for page in pages):
        if "tasks" in setup.options:
            raise setup.options.refuse(
                "tasks", f"{_NO_SPANS}. Choose text or formula, or other data."
            )
        tasks.remove("detection")
        notes.append(f"Detection is left out: {_NO_SPANS}.")
    contexts: dict[str, Mapping[str, object]] = {
        "detection": {},
        "text": {"normalize": choices.normalize},
        "formula": {"normalize": choices.normalize, "cdm": choices.cdm},
    }
    samples = [
        Sample(
            id=_id(page, task, crop),
            image=ImageRef(copy.image(page), crop=crop.box if crop else None) if copy else None,
            gold=crop.gold if crop else [list(box) for box in page.spans],
            slices={"task": task, **page.slices, **(crop.slices if crop else {})},
            protocol=f"omnidocbench-{task}",
            context=contexts[task],
            task=_ASKS[task],
            prompt=choices.prompts[task][0],
            max_new_tokens=MAX_NEW_TOKENS,
            page=page.id,
        )
        for page in pages
        for task, crop in _questions(page, tasks, choices.english_blocks)
    ]
    if not samples:
        raise InputError(
            f"{setup.name}: no page in {', '.join(choices.languages)} has a sample for "
            f"{', '.join(tasks)}. Try --ocr-option={setup.name}.language=all."
        )
    notes += copy.notes() if copy else ()
    left_out = {"task": tuple(task for task in _PROMPTS if task not in tasks)}
    for task in left_out["task"]:
        left_out |= _SLICE_VALUES.get(task, {})
    libraries = [f"{name} {version(name)}" for name in ("json-repair", "pylatexenc")]
    blocks = " (English blocks)" if choices.english_blocks else ""
    settings = {
        **(copy.source.settings if copy else {}),
        "normalize": choices.normalize,
        "language": ",".join(choices.languages) + blocks,
        "prompt": ",".join(choices.prompts[task][1] for task in tasks),
        # With CDM signed, scores that lack it are never stored or merged beside those that have it.
        "libraries": ", ".join([*libraries, "CDM"] if choices.cdm else libraries),
    }
    fetch = copy.fetch if copy else None
    return BenchmarkData(samples, METRICS, settings, notes, left_out, fetch=fetch)


def _id(page: data.AnnotatedPage, task: str, crop: data.Crop | None) -> str:
    return f"{page.id}/{task}" + (f"-{crop.index}" if crop else "")


def _count(page: data.AnnotatedPage, task: str) -> int:
    return sum(crop.task == task for crop in page.crops)


def _questions(
    page: data.AnnotatedPage, tasks: Sequence[str], english_blocks: bool
) -> Iterator[tuple[str, data.Crop | None]]:
    if "detection" in tasks:
        yield "detection", None
    for crop in page.crops:
        if crop.task in tasks and (crop.english or not english_blocks):
            yield crop.task, crop


BENCHMARK = BenchmarkDefinition(
    "OmniDocBench v1.5: text-span recall, cropped text and cropped formulas",
    load,
    METRICS,
    {
        "tasks": f"any of {', '.join(_PROMPTS)} (default all)",
        "language": f"pages to keep: any of {', '.join(data.LANGUAGES)}, or all (default english)",
        "english_blocks": "on: also drop the crops that are tagged as Chinese or mixed",
        "normalize": "toolkit (the default), or paper, which is NFKC and collapsed whitespace",
        "cdm": "on: compute CDM, which needs TeX (default: when the thresholds name it)",
        **{f"{task}_prompt_file": f"a text file with the prompt for {task}" for task in _PROMPTS},
        **hub.OPTIONS,
    },
    read_official,
)
