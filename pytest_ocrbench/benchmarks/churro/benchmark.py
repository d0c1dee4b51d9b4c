"""CHURRO-DS: whole pages of historical print and handwriting, in 29 languages.

CHURRO-DS: its Parquet shards, and the outputs.json that its official runner writes.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_ocrbench.benchmarks.base import (
    BenchmarkData,
    BenchmarkDefinition,
    Official,
    Setup,
    choose_prompt,
)
from pytest_ocrbench.benchmarks.churro.scorer import Churro, forgiving_text, strict_text
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.columns import Layout, with_unique_ids
from pytest_ocrbench.datasets.parquet import ParquetSet, split_of
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import parse_json, read_text
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Page, Prediction, Sample

LAYOUT = Layout(
    "churro",
    {
        "id": ("example_id", "file_name"),
        "image": ("image",),
        "text": ("cleaned_transcription", "transcription"),
        "language": ("main_language",),
        "document_type": ("document_type",),
        "script": ("main_script",),
    },
    optional={"script"},
)
_OUTPUT_KEYS = ("gold_text", "predicted_text", "main_language", "document_type")
_SHARD = re.compile(r"(?i)(.*)-(\d{5})-of-(\d{5})(?:-\w+)?\.parquet")


def read_split(table: ParquetSet, split: str, options: Options) -> Dataset:
    files, notes = _files_of(table, split)
    gaps = _missing_shards(files)
    if gaps and not table.source.is_one_file:
        raise InputError(
            f"{table.source}: {gaps[0]}. Fetch the rest, or name one file to score it alone."
        )
    place = table.source.place
    columns = LAYOUT.match(table.columns(files[0]), options, place(files[0]))
    image = columns.pop("image")
    pages = []
    for row in table.rows(table.groups(files), columns.values(), image):
        where = f"{place(row.file)}, row {row.number}"
        values = {part: row.values[column] for part, column in columns.items()}
        name = str(values["id"]) if isinstance(values["id"], int) else values["id"]
        slices = _slices(
            LAYOUT.text(values["language"] or None, "language", where),
            LAYOUT.text(values["document_type"] or None, "document_type", where),
            values.get("script"),
        )
        text = LAYOUT.text(values["text"], "text", where)
        pages.append(Page(LAYOUT.text(name or None, "id", where), row.image, text, slices))
    if not pages:
        raise InputError(
            f"{place(files[0])}: the table has no rows. Check that it is the right one."
        )
    pages, renamed = with_unique_ids(pages)
    return Dataset(pages, table.source.settings, notes + renamed, gaps=gaps)


def _files_of(table: ParquetSet, split: str) -> tuple[list[str], list[str]]:
    """Return the split's files and any notes. A copy that names no split is taken whole."""
    source = table.source
    splits = {
        name: split_of(name, ("dev", "test", "train", "validation")) for name in table.files()
    }
    if not splits:
        raise InputError(
            f"{source}: no Parquet file. Found: {listed(source.files()) or 'nothing'}. "
            "Name CHURRO-DS's folder, or one of its .parquet files."
        )
    named = sorted({name for name in splits.values() if name})
    files = [name for name in splits if splits[name] == split or not named]
    if not files:
        raise InputError(
            f'{source}: no file of the split "{split}", only of {", ".join(named)}. '
            "Choose dev or test with --ocr-option=churro.split=NAME."
        )
    strays = [name for name in splits if named and not splits[name]]
    return files, [f"Left out, since they name no split: {listed(strays)}."] if strays else []


def _missing_shards(files: list[str]) -> list[str]:
    series: dict[tuple[str, int], set[int]] = {}
    for shard in filter(None, map(_SHARD.fullmatch, files)):
        series.setdefault((shard[1], int(shard[3])), set()).add(int(shard[2]))
    return [
        f"the data have only {len(numbers)} of the {count} files {name}-*-of-{count:05}"
        for (name, count), numbers in series.items()
        if len(numbers) < count
    ]


def _slices(language: str, document_type: str, script: object) -> dict[str, str]:
    # The scorer's Arabic step goes by the exact name, which "arabic" would miss in silence.
    language, document_type = language.strip(), document_type.strip().lower()
    language = language.title() if language.islower() or language.isupper() else language
    return {
        "language": language,
        "document_type": document_type,
        "cluster": f"{language}_{document_type}",
        "script": str(script or "").strip() or "unknown",
    }


def read_outputs(path: Path) -> tuple[Dataset, dict[str, Prediction]] | None:
    """Return the pages, without images, and the answers. None for any other kind of file."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    text = read_text(path)
    if not text.lstrip().startswith("[") or not (
        '"gold_text"' in text or '"predicted_text"' in text
    ):
        return None
    pages, answers = [], []
    for number, entry in enumerate(parse_json(text, path), 1):
        fields = entry if isinstance(entry, dict) else {}
        error = _failure(fields)
        for key in _OUTPUT_KEYS:
            if not isinstance(fields.get(key), str) and not (error and key == "predicted_text"):
                raise InputError(
                    f'{path}, entry {number}: no text under "{key}". Each entry of CHURRO\'s '
                    f"outputs.json needs {', '.join(_OUTPUT_KEYS)}; this one has "
                    f"{listed(fields, 20) or 'no keys'}."
                )
        name = str(fields.get("example_id") or fields.get("file_name") or f"entry-{number}")
        slices = _slices(entry["main_language"], entry["document_type"], entry.get("main_script"))
        pages.append(Page(name, ImageRef(str(path)), entry["gold_text"], slices))
        answers.append(Prediction(error=error) if error else Prediction(entry["predicted_text"]))
    pages, notes = with_unique_ids(pages)
    by_id = {page.id: answer for page, answer in zip(pages, answers, strict=True)}
    return Dataset(pages, notes=notes), by_id


def _failure(entry: Mapping[str, Any]) -> str | None:
    metadata = entry.get("metadata")
    failure = metadata.get("benchmark_error") if isinstance(metadata, dict) else None
    if failure is None:
        return None
    words = (
        [failure.get("type"), failure.get("message")] if isinstance(failure, dict) else [failure]
    )
    return ": ".join(["the request failed in the official run", *map(str, filter(None, words))])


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
    extra="benchmarks",
)
