"""CHURRO-DS: whole pages of historical print and handwriting, in 29 languages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.errors import listed
from pytest_ocrbench.records import Page, Sample
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.churro.data import LAYOUT, read_outputs, read_split
from pytest_ocrbench.suites.churro.scorer import Churro
from pytest_ocrbench.suites.churro.xml_text import forgiving_text, strict_text
from pytest_ocrbench.suites.official import Official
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
    prompt, prompt_label = choose_prompt(setup.options, PROMPT)
    table = ParquetSet(hub.open_source(setup.data, REPO, setup.options, setup.progress))
    dataset = read_split(table, _split(setup), setup.options)
    benchmark = _benchmark(dataset, setup, prompt, prompt_label)
    return replace(benchmark, fetch=lambda samples: table.fetch(s.image for s in samples))


def read_official(path: Path, setup: Setup) -> Official | None:
    if not (outputs := read_outputs(path)):
        return None
    dataset, answers = outputs
    return Official(answers, _benchmark(dataset, setup), gold="data", prompt_label="unknown")


def _split(setup: Setup) -> str:
    return setup.options.choice("split", ("dev", "test"), "test")


def _benchmark(dataset: Dataset, setup: Setup, prompt: str = "", label: str = "") -> BenchmarkData:
    scorer = setup.options.choice("scorer", PROTOCOLS, "churro")
    tag = next((tag for tag in ("answer", "output") if f"<{tag}>" in prompt), "")
    context = {"tag": tag} if tag and scorer == "paper" else {}
    return BenchmarkData(
        samples=[
            Sample(
                id=page.id,
                image=replace(page.image, max_side=MAX_SIDE),
                gold=page.text,
                slices=page.slices,
                protocol=PROTOCOLS[scorer],
                context={"language": page.slices["language"], **context},
                prompt=prompt,
                max_new_tokens=MAX_NEW_TOKENS,
            )
            for page in dataset.pages
        ],
        metrics=Churro.METRICS,
        settings={**dataset.settings, "split": _split(setup), "scorer": scorer, "prompt": label},
        notes=[*dataset.notes, *_doubts(dataset.pages, scorer)],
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
    read_official,
)
