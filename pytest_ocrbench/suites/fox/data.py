"""Fox's annotations and images, zipped or not, and its predictions files."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_ocrbench.datasets.source import DataFiles
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, decode, parse_json, read_text
from pytest_ocrbench.records import ImageRef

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
