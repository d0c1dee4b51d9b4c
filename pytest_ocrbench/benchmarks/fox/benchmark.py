"""Fox: reading a page, a region, the line at a point, or the text in a coloured box.

Fox's annotations and images, zipped or not, and its predictions files.
"""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_ocrbench.benchmarks.base import BenchmarkData, BenchmarkDefinition, Official, Setup
from pytest_ocrbench.benchmarks.fox.scorer import GUTENOCR_METRICS, OFFICIAL_METRICS
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import MEGABYTE, decode, digest, parse_json, read_text
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Prediction, Sample, Task

REPO = "ucaslcl/Fox_benchmark_data"
TASKS = {"page": "page", "region": "box", "line": "line", "color": "onbox"}
"""Each task, and its word in the names of files."""
LANGUAGES = ("en", "cn")

_ARCHIVE = "focus_benchmark_test.zip"
_JSON_LIMIT = 256 * MEGABYTE
_NAMED = re.compile(r"(?<![a-z])(en|cn)_(page|box|line|onbox)(?![a-z])")
_SHAPES = {
    "region": re.compile(r"\[\d+(,\s*\d+){3}\]"),
    "line": re.compile(r"\[\d+,\s*\d+\]"),
    "color": re.compile(r"\b(red|green|blue)\b|[红绿蓝]", re.IGNORECASE),
}


@dataclass(frozen=True)
class Item:
    language: str
    task: str
    index: int
    """In its annotation file, from 0. An image can have several."""
    page: str
    prompt: str
    gold: str
    image: ImageRef | None = None
    answer: str | None = None

    @property
    def id(self) -> str:
        return f"{self.language}/{self.task}/{self.index}"


def read_fox(source: DataFiles, parts: Sequence[tuple[str, str]]) -> list[Item]:
    """Read these (language, task) pairs."""
    return [item for language, task in parts for item in _read_part(source, language, task)]


def _read_part(source: DataFiles, language: str, task: str) -> Iterator[Item]:
    text, place, archive, folder = _open(source, f"{language}_{TASKS[task]}_ocr.json")
    images = folder / f"{language}_pdf_png{'_onbox' if task == 'color' else ''}"
    for index, record in enumerate(_records(text, place)):
        match record:
            case {
                "image": str(name),
                "conversations": [{"value": str(prompt)}, {"value": str(gold)}, *_],
            }:
                file = images / PurePosixPath(name).name
                path = archive or source.path(str(file))
                image = ImageRef(str(path), member=str(file) if archive else None)
                prompt = prompt.replace("<image>\n", "").strip()
                yield Item(language, task, index, file.stem, prompt, gold, image)
            case _:
                raise InputError(
                    f'{place}, record {index + 1}: expected "image", and "conversations" with the '
                    "prompt and the gold. Check that the file is Fox's."
                )


def _open(source: DataFiles, wanted: str) -> tuple[str, str, Path | None, PurePosixPath]:
    """Return an annotation file's text and place, the archive if it is in one, and its folder."""
    files = list(source.files())
    if not source.remote and (name := _named(files, wanted, source)):
        return read_text(source.path(name)), source.place(name), None, PurePosixPath(name).parent
    zips = [name for name in files if name.lower().endswith(".zip")]
    if archive := _named(zips, _ARCHIVE, source) or (zips[0] if len(zips) == 1 else None):
        (path,) = source.download([archive])
        try:
            with zipfile.ZipFile(path) as opened:
                if name := _named(opened.namelist(), wanted, path):
                    place = f"{path}, {name}"
                    if opened.getinfo(name).file_size > _JSON_LIMIT:
                        raise InputError(f"{place}: over the limit of {_JSON_LIMIT >> 20} MB.")
                    return decode(opened.read(name), place), place, path, PurePosixPath(name).parent
        except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError) as error:
            raise InputError(f"{path}: not a whole zip file ({error}). Fetch it again.") from None
    raise InputError(
        f"{source}: there is no {wanted}. Name {_ARCHIVE} or the folder that it unpacks to, or "
        "choose what you have with --ocr-option=fox.tasks=... and fox.language=..."
    )


def _named(names: Sequence[str], wanted: str, place: object) -> str | None:
    found = [name for name in names if PurePosixPath(name).name.lower() == wanted]
    if len(found) > 1:
        raise InputError(f"{place}: both {found[0]} and {found[1]} are there. Name one's folder.")
    return found[0] if found else None


def _records(text: str, place: object) -> list[Any]:
    records = parse_json(text, place)
    if not isinstance(records, list) or not records:
        raise InputError(f"{place}: expected a JSON array of records. Check that it is whole.")
    return records


def read_predictions(path: Path) -> list[Item]:
    """Read `path`, or the files in it, where they are Fox's predictions. Otherwise return none."""
    items: dict[str, Item] = {}
    origins: dict[str, Path] = {}
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.suffix.lower() != ".json" or file.name.startswith("."):
            continue
        text = read_text(file)
        if text.lstrip().startswith("[") and '"label"' in text and '"answer"' in text:
            for item in _read_answers(_records(text, file), file):
                if item.id in items:
                    raise InputError(
                        f"{file}: a second answer to {item.id}, after {origins[item.id]}. Replay "
                        "one model's files at a time, with names such as en_box_ocr.json."
                    )
                items[item.id], origins[item.id] = item, file
    return list(items.values())


def _read_answers(records: Sequence[Any], file: Path) -> Iterator[Item]:
    named = _NAMED.search(file.name.lower())
    for position, record in enumerate(records):
        if not (
            isinstance(record, dict)
            and isinstance(record.get("label"), str)
            and isinstance(record.get("answer"), str | None)
            and type(record.get("sample_id", 0)) is int
        ):
            raise InputError(
                f'{file}, record {position + 1}: expected the strings "label" and "answer", and '
                'a whole number as any "sample_id". Mend it there.'
            )
        page = PurePosixPath(str(record.get("image", ""))).stem
        prompt = str(record.get("question") or "")
        if named:
            language, task = named[1], next(task for task in TASKS if TASKS[task] == named[2])
        else:
            language = "cn" if page.startswith("cn") else "en"
            task = next((task for task in _SHAPES if _SHAPES[task].search(prompt)), "page")
        index = record.get("sample_id", position)
        answer = record.get("answer")
        yield Item(language, task, index, page, prompt, gold=record["label"], answer=answer)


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
    extra="benchmarks",
)
