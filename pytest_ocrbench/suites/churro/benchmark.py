"""CHURRO-DS: whole pages of historical print and handwriting, in 29 languages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import Page, Sample
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.churro.data import LAYOUT, read_outputs, read_split
from pytest_ocrbench.suites.churro.scorer import Churro
from pytest_ocrbench.suites.churro.xml_text import forgiving_text, strict_text
from pytest_ocrbench.suites.prompts import choose_prompt

REPO = "stanford-oval/churro-dataset"
PAGES, CLUSTERS = 1170, 39
MAX_SIDE = 2500
MAX_NEW_TOKENS = 25_000
PROTOCOLS = {"churro": "churro", "paper": "churro-paper"}
PROMPT = (
    "This is a page of a historical document. Copy out everything that is printed or handwritten "
    "on it, in reading order, letter for letter. Keep its language, spelling, abbreviations and "
    "punctuation as they are. Say nothing about pictures. Reply with the copied text alone."
)


def load(setup: Setup) -> BenchmarkData:
    split = setup.options.choice("split", ("dev", "test"), "test")
    scorer = setup.options.choice("scorer", PROTOCOLS, "churro")
    prompt, prompt_label = choose_prompt(setup.options, PROMPT)
    outputs = read_outputs(setup.replay) if setup.replay else None
    if outputs and setup.data is None:
        dataset, table = outputs[0], None
    else:
        table = ParquetSet(hub.open_source(setup.data, REPO, setup.options, setup.progress))
        dataset = read_split(table, split, setup.options)
    notes = [*dataset.notes, *_doubts(dataset.pages, scorer)]
    if outputs:
        prompt, prompt_label = "", "unknown"
        known = {page.id for page in dataset.pages}
        if strange := [name for name in outputs[1] if name not in known]:
            if len(strange) == len(outputs[1]):
                raise InputError(
                    f"{setup.replay}: none of its pages is in the {split} split of {setup.data}. "
                    "Leave out --ocr-data, as the file has its own gold, or name the right split."
                )
            notes.append(f"Answers left out, since the data have no such page: {listed(strange)}.")
    tag = next((tag for tag in ("answer", "output") if f"<{tag}>" in prompt), "")
    context = {"tag": tag} if tag and scorer == "paper" else {}
    return BenchmarkData(
        samples=[
            Sample(
                page.id,
                replace(page.image, max_side=MAX_SIDE) if table else None,
                page.text,
                page.slices,
                PROTOCOLS[scorer],
                {"language": page.slices["language"], **context},
                prompt=prompt,
                max_new_tokens=MAX_NEW_TOKENS,
            )
            for page in dataset.pages
        ],
        metrics=Churro.METRICS,
        settings={**dataset.settings, "split": split, "scorer": scorer, "prompt": prompt_label},
        notes=notes,
        answers=outputs[1] if outputs else None,
        fetch=(lambda samples: table.fetch(s.image for s in samples)) if table else None,
        gaps=dataset.gaps,
    )


def _doubts(pages: Sequence[Page], scorer: str) -> list[str]:
    notes = []
    clusters = {page.slices["cluster"] for page in pages}
    if (len(pages), len(clusters)) != (PAGES, CLUSTERS):
        notes.append(
            f"Not a whole official split, so not comparable with published figures: pages "
            f"{len(pages):,} (official: {PAGES:,}), clusters {len(clusters)} ({CLUSTERS})."
        )
    read = forgiving_text if scorer == "paper" else strict_text
    if blank := [page.id for page in pages if not read(page.text).strip()]:
        notes.append(
            "The scorer finds no text in the gold (blank, or broken XML), so only an empty answer "
            f"scores above 0: {listed(blank)}."
        )
    return notes


BENCHMARK = BenchmarkDefinition(
    "CHURRO-DS: 1,170 pages of historical print and handwriting in 29 languages",
    load,
    Churro.METRICS,
    {
        "split": "test (the default) or dev",
        "scorer": "churro (the default: upstream's current scorer) or paper",
        "prompt_file": "a text file with the prompt, such as the official one",
        **hub.OPTIONS,
        **LAYOUT.options,
    },
)
