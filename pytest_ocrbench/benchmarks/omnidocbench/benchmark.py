"""OmniDocBench v1.5 as the GutenOCR paper uses it: span detection, cropped text and formulas."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pytest_ocrbench.benchmarks import published
from pytest_ocrbench.benchmarks.base import READ_ALL, BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.benchmarks.grounded.tasks import WORDINGS
from pytest_ocrbench.benchmarks.omnidocbench import data
from pytest_ocrbench.benchmarks.omnidocbench.data import AnnotatedPage, Copy
from pytest_ocrbench.benchmarks.omnidocbench.scorer import CDM, CER, NORMALIZATIONS, RECALL
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import Box, ImageRef, Metric, Prediction, Sample, Task

MAX_NEW_TOKENS = 4096
_PROMPTS = {
    "detection": WORDINGS["detect_lines"],
    "text": READ_ALL,
    "formula": "Transcribe the formula in this image as LaTeX. Answer with the LaTeX only.",
}
_ASKS: dict[str, Task] = {"detection": "detect_lines", "text": "text", "formula": "formula"}
_NO_SPANS = "no page has a text_span in its line_with_spans, so there is nothing to detect"
_NOT_ENGLISH = ("text_simplified_chinese", "text_en_ch_mixed", "equation_ch")
_SLICE_VALUES: dict[str, dict[str, tuple[str, ...]]] = {
    "text": {"background": ("white", "single_colored", "multi_colored")},
    "formula": {"formula_type": ("print", "handwriting")},
}

_DETECTION, _TEXT, _FORMULA = ({"task": (task,)} for task in _PROMPTS)
_RECALL, _CDM = replace(RECALL, where=_DETECTION), replace(CDM, where=_FORMULA)
_CER = replace(CER, where={"task": ("text", "formula")})
_EXACT = replace(_CDM, source="cdm", pooled=True, yes_or_no=True)
_POOLED_RECALL = replace(_RECALL, source="recall", pooled=True)
_POOLED_CER = replace(_CER, source="cer", pooled=True)
_cer = partial(Metric, higher_is_better=False, source="cer")
METRICS = (
    _RECALL,
    _cer("text_cer", about="cer of the text crops", where=_TEXT),
    _cer("formula_cer", about="cer of the formula crops", where=_FORMULA),
    _CDM,
    replace(_EXACT, name="exp_rate", about="share of formulas with a cdm of 1"),
    replace(_POOLED_RECALL, name="recall_pooled", about="found spans over all spans"),
    replace(
        _POOLED_CER, name="cer_page", about="cer pooled in each page; their mean", across="page"
    ),
    replace(_POOLED_CER, name="cer_pooled", about="summed edits over summed lengths"),
    _CER,
)


class _Question(NamedTuple):
    id: str
    task: str
    gold: Any
    slices: Mapping[str, str] = {}
    crop: Box | None = None
    is_english: bool = True
    answer: str | None = None
    """In a predictions file."""


class _Choices:
    """The options, which are checked before anything is downloaded."""

    def __init__(self, setup: Setup, usual_tasks: Collection[str]) -> None:
        options = setup.options
        self.tasks = options.choices("tasks", _PROMPTS, usual_tasks)
        self.normalize = options.choice("normalize", NORMALIZATIONS, "toolkit")
        self.languages = options.choices("language", [*data.LANGUAGES, "all"], ["english"])
        self.english_blocks = options.switch("english_blocks", False)
        self.prompts = {t: setup.prompt(_PROMPTS[t], f"{t}_prompt_file") for t in _PROMPTS}
        self.cdm = data.wants_cdm(setup, ("cdm", "exp_rate"), "formula" in self.tasks)


def load(setup: Setup) -> BenchmarkData:
    choices, copy = _Choices(setup, _PROMPTS), data.open_copy(setup)
    return _benchmark(copy.pages, copy, choices, setup)


def read_official(path: Path, setup: Setup) -> BenchmarkData | None:
    if '"layout_dets"' not in (text := published.json_array(path)):
        return None
    stored = data.read_pages(text, path)
    answered = {q.id: q for page in stored for q in _questions(page) if q.answer is not None}
    if not (held := {question.task for question in answered.values()}):
        raise InputError(f'{path}: no text or formula block has a "pred". Add the answers to them.')
    choices = _Choices(setup, held)
    if absent := [task for task in choices.tasks if task not in held]:
        raise setup.options.refuse("tasks", f"{path} has no answer for {', '.join(absent)}.")
    copy = data.open_copy(setup) if setup.data else Copy([], Path, Dataset([]))
    # An id goes by the block's place in its page, so the file's page replaces the data's whole.
    pages = {page.id: page for page in (*copy.pages, *stored)}
    benchmark = _benchmark(pages.values(), copy, choices, setup)
    ids = [sample.id for sample in benchmark.samples if sample.id in answered]
    answers = {name: Prediction(answered[name].answer or "") for name in ids}

    notes, gaps = list(benchmark.notes), []
    if empty := sum(not answer.text for answer in answers.values()):
        notes.append(f"Empty answers, which the toolkit skips, score a cer of 1: {empty:,} here.")
    # Replacing a page must not hide any of the data's samples.
    retagged, thinned = [], []
    for page in copy.pages:
        ours, theirs = (Counter(q.task for q in _questions(one)) for one in (pages[page.id], page))
        if not pages[page.id].is_in(choices.languages):
            retagged += [page.id] if page.is_in(choices.languages) else []
        elif any(ours[task] < theirs[task] for task in choices.tasks):
            thinned.append(page.id)
    if retagged:
        notes.append(f"Left out, as the predictions give another language: {listed(retagged)}.")
    if thinned:
        gaps.append(f"the predictions lack blocks that the data have on {listed(thinned)}")
    return published.replayed(replace(benchmark, notes=notes, gaps=gaps), answers, setup)


def _benchmark(
    pages: Iterable[AnnotatedPage], copy: Copy, choices: _Choices, setup: Setup
) -> BenchmarkData:
    kept = [page for page in pages if page.is_in(choices.languages)]
    asked = [(page, question) for page in kept for question in _questions(page)]
    tasks, notes = list(choices.tasks), []
    # A page without spans has a recall of 1, whatever the boxes.
    has_spans = any(question.task == "detection" and question.gold for _, question in asked)
    if "detection" in tasks and asked and not has_spans:
        if "tasks" in setup.options:
            raise setup.options.refuse("tasks", f"{_NO_SPANS}. Choose other tasks or data.")
        tasks.remove("detection")
        notes.append(f"Detection is left out: {_NO_SPANS}.")
    normalize = {"normalize": choices.normalize}
    contexts: dict[str, Any] = {"text": normalize, "formula": {**normalize, "cdm": choices.cdm}}
    samples = [
        Sample(
            id=question.id,
            image=ImageRef(str(copy.image_path(page.image)), crop=question.crop),
            gold=question.gold,
            slices={"task": question.task, **page.slices, **question.slices},
            protocol=f"omnidocbench-{question.task}",
            context=contexts.get(question.task, {}),
            task=_ASKS[question.task],
            prompt=choices.prompts[question.task][0],
            max_new_tokens=MAX_NEW_TOKENS,
            page=page.id,
        )
        for page, question in asked
        if question.task in tasks and (question.is_english or not choices.english_blocks)
    ]
    if not samples:
        raise InputError(
            f"{setup.name}: no page in {', '.join(choices.languages)} has a sample for "
            f"{', '.join(tasks)}. Try --ocr-option={setup.name}.language=all."
        )
    left_out = {"task": tuple(task for task in _PROMPTS if task not in tasks)}
    for task in left_out["task"]:
        left_out |= _SLICE_VALUES.get(task, {})
    benchmark = BenchmarkData.of(
        copy.dataset,
        samples,
        METRICS,
        normalize=choices.normalize,
        language=",".join(choices.languages) + " (English blocks)" * choices.english_blocks,
        prompt=",".join(choices.prompts[task][1] for task in tasks),
        # With CDM signed, scores that lack it are never stored or merged beside those that have it.
        libraries=published.libraries("json-repair", "pylatexenc") + ", CDM" * choices.cdm,
    )
    return replace(benchmark, notes=[*notes, *benchmark.notes], left_out=left_out)


def _questions(page: AnnotatedPage) -> Iterator[_Question]:
    with published.in_layout(page.place, "OmniDocBench"):
        blocks = page.annotation["layout_dets"]
        spans = [list(box) for block in blocks for box in _text_spans(block)]
        yield _Question(f"{page.id}/detection", "detection", spans)
        for index, block in enumerate(blocks):
            about = block.get("attribute") or {}
            tags = about.get("text_language"), about.get("equation_language")
            is_english = not any(tag in _NOT_ENGLISH for tag in tags)
            latex = block["category_type"] == "equation_isolated" and block.get("latex")
            for task, gold, slices in (
                ("text", block.get("text"), data.slices_of(about, background="text_background")),
                ("formula", latex, data.slices_of(about, formula_type="formula_type")),
            ):
                if not gold:
                    continue
                if not isinstance(gold, str) or not isinstance(block.get("pred"), str | None):
                    raise TypeError(f"the text, latex or pred of block {index + 1} is no string")
                name, crop = f"{page.id}/{task}-{index}", _box(block["poly"])
                yield _Question(name, task, gold, slices, crop, is_english, block.get("pred"))


def _text_spans(block: Mapping[str, Any]) -> Iterator[Box]:
    if block.get("ignore"):
        return
    for span in block.get("line_with_spans") or ():
        if span["category_type"] == "text_span" and not span.get("ignore"):
            yield _box(span["poly"])
    for child in block.get("merge_list") or ():
        yield from _text_spans(child)


def _box(poly: Sequence[float]) -> Box:
    if len(poly) != 8 or not all(map(math.isfinite, poly)):
        raise ValueError("a poly is not eight numbers")
    (x1, x2), (y1, y2) = sorted((poly[0], poly[2])), sorted((poly[1], poly[5]))
    return x1, y1, x2, y2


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
