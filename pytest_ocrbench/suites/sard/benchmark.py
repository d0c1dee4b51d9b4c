"""SARD: clean, synthetic pages of Arabic books, scored font by font."""

from __future__ import annotations

from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.errors import listed
from pytest_ocrbench.records import Sample
from pytest_ocrbench.scoring.normalize import apply_steps, pick_steps
from pytest_ocrbench.suites.base import BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.suites.prompts import choose_prompt
from pytest_ocrbench.suites.sard.data import LAYOUT, draw
from pytest_ocrbench.suites.sard.scorer import Sard

REPO = "riotu-lab/SARD"
PAGES = 200
MAX_NEW_TOKENS = 8192
# The gold is one line, and the recipe counts each line break as an error.
PROMPT = (
    "Transcribe the Arabic text on this page exactly, with any vowel marks that are printed. "
    "Write it as one line, with a space where a printed line ends. Reply with the text alone."
)


def load(setup: Setup) -> BenchmarkData:
    count = setup.options.integer("pages", PAGES)
    steps = pick_steps(setup.options.text("normalize"))
    prompt, prompt_label = choose_prompt(setup.options, PROMPT)
    table = ParquetSet(hub.open_source(setup.data, REPO, setup.options, setup.progress))
    dataset = draw(table, count, setup.seed, setup.options)
    if emptied := [page.id for page in dataset.pages if not apply_steps(page.text, steps).strip()]:
        raise setup.options.refuse(
            "normalize", f"this leaves no word in the gold of {listed(emptied)}. Use fewer steps."
        )
    return BenchmarkData(
        samples=[
            Sample(
                page.id,
                page.image,
                page.text,
                page.slices,
                "sard",
                {"normalize": steps},
                prompt=prompt,
                max_new_tokens=MAX_NEW_TOKENS,
            )
            for page in dataset.pages
        ],
        metrics=Sard.METRICS,
        settings={
            **dataset.settings,
            "pages": str(count),
            "seed": str(setup.seed),
            "normalize": ",".join(steps) or "none",
            "prompt": prompt_label,
        },
        notes=dataset.notes,
        fetch=lambda samples: table.fetch((s.image for s in samples), neighbours=False),
        gaps=dataset.gaps,
    )


BENCHMARK = BenchmarkDefinition(
    "SARD: a seeded draw of 200 synthetic Arabic book pages for each font",
    load,
    Sard.METRICS,
    {
        "pages": f"how many pages to draw for each font (default: {PAGES})",
        "normalize": "steps that the recipe doesn't take, such as whitespace,arabic-marks",
        "prompt_file": "a text file with the prompt",
        **hub.OPTIONS,
        **LAYOUT.options,
    },
)
