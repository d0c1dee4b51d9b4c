"""OmniDocBench v1.5 end to end: a model writes each whole page as Markdown."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pytest_ocrbench.benchmarks import published
from pytest_ocrbench.benchmarks.base import READ_MARKDOWN, BenchmarkData, BenchmarkDefinition, Setup
from pytest_ocrbench.benchmarks.omnidocbench import data
from pytest_ocrbench.benchmarks.omnidocbench.e2e.pieces import trimmed
from pytest_ocrbench.benchmarks.omnidocbench.e2e.scorer import CDM, TEDS, TEXT_EDIT, WholePage
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.records import ImageRef, Metric, Sample

MAX_NEW_TOKENS = 16384
_TERMS = TEXT_EDIT, TEDS, CDM
OVERALL = Metric("overall", True, "mean of 1 - text_edit, table_teds and formula_cdm", terms=_TERMS)
METRICS = (OVERALL, *WholePage.METRICS)
_NO_OVERALL = "There is no overall without CDM, which needs TeX: --ocr-option=cdm=on."


def load(setup: Setup) -> BenchmarkData:
    prompt, label = setup.prompt(READ_MARKDOWN)
    languages = setup.options.choices("language", [*data.LANGUAGES, "all"], ["all"])
    with_cdm = data.wants_cdm(setup, (OVERALL.name, CDM.name))
    copy = data.open_copy(setup)

    def sample(page: data.AnnotatedPage) -> Sample:
        with published.in_layout(page.place, "OmniDocBench"):
            issues = page.annotation["page_info"]["page_attribute"].get("special_issue") or ()
            # The toolkit makes no slice of the issues that are about a table.
            sliced = [issue for issue in issues if issue != "None" and "table" not in issue]
            return Sample(
                id=page.id,
                image=ImageRef(str(copy.image_path(page.image))),
                gold=trimmed(page.annotation),
                slices={**page.slices, **dict.fromkeys(sliced, "yes")},
                protocol="omnidocbench-page",
                context={"cdm": with_cdm},
                prompt=prompt,
                max_new_tokens=MAX_NEW_TOKENS,
                form="markdown",
            )

    samples = [sample(page) for page in copy.pages if page.is_in(languages)]
    if not samples:
        raise setup.options.refuse("language", "no page is in that language. Try all.")
    libraries = published.libraries("pylatexenc") + ", CDM" * with_cdm
    settings = {"language": ",".join(languages), "prompt": label, "libraries": libraries}
    benchmark = BenchmarkData.of(copy.dataset, samples, METRICS, **settings)
    return benchmark if with_cdm else replace(benchmark, notes=[*benchmark.notes, _NO_OVERALL])


def read_official(path: Path, setup: Setup) -> BenchmarkData | None:
    answers = {}
    for page in data.open_copy(setup).pages if path.is_dir() else ():
        # The names that the toolkit tries for an image's answer, and then the sample's id.
        stem = page.image[:-4]
        bare = stem.replace(".pdf", "")
        names = f"{stem}.md", f"{bare}.mmd", f"{bare}.md", f"{page.image}.md", f"{page.id}.md"
        if files := [path / name for name in names if (path / name).is_file()]:
            answers[page.id] = published.read_answer(files[:1])
    return published.replayed_on_the_data(load, answers, setup) if answers else None


BENCHMARK = BenchmarkDefinition(
    "OmniDocBench v1.5 end to end: text, tables, formulas and reading order of whole pages",
    load,
    METRICS,
    {
        "language": f"pages to keep: any of {', '.join(data.LANGUAGES)}, or all (the default)",
        "cdm": "on: compute CDM and overall, which need TeX (default: when a limit names either)",
        "prompt_file": "a text file with the prompt",
        **hub.OPTIONS,
    },
    read_official,
)
