"""Data sets that list their images and texts in tables, chat records or label lists.

Tells a folder's manifest from its other tables, and opens it.

The rows of a Parquet manifest, whose images may lie in the table itself.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.delimited import column_name
from pytest_ocrbench.datasets.formats.layout import are_classes, numbers
from pytest_ocrbench.datasets.formats.text import unix_lines
from pytest_ocrbench.datasets.own import cells, columns
from pytest_ocrbench.datasets.own import cells as chats
from pytest_ocrbench.datasets.own import columns as slices
from pytest_ocrbench.datasets.own.columns import LAYOUT, is_chat
from pytest_ocrbench.datasets.own.inventory import (
    FOLDER,
    Inventory,
    folder_of,
    is_image_folder_table,
    is_parquet,
    pages_of,
    sample_id,
)
from pytest_ocrbench.datasets.own.reading import NO_IMAGE, WAY_OUT, Reading
from pytest_ocrbench.datasets.own.roots import ImageRoot
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.datasets.source import is_image, is_paged
from pytest_ocrbench.datasets.tables import Row, read_columns, read_rows
from pytest_ocrbench.errors import InputError, OptionError, listed
from pytest_ocrbench.files import digest, fold
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Page

_WHOLE_SETS = {"data_list": "MMOCR", "annotations": "COCO", "anns": "COCO", "shapes": "LabelMe"}


def find_manifests(files: Inventory, is_all_there_is: bool) -> list[str]:
    """Return the one manifest, or the Parquet shards or metadata files that make up one."""
    tables = [name for name in files.tables if is_all_there_is or not files.is_namesake(name)]
    found = [name for name in tables if _lists_pages(_columns(files, name), files.options)]
    are_parts = all(map(is_parquet, found)) or all(map(is_image_folder_table, found))
    if len(found) > 1 and not are_parts:
        raise InputError(
            f"{files.source}: it has several manifests ({listed(found)}). Name one in --ocr-data."
        )
    if found or not is_all_there_is:
        return found
    # Reading a table that lacks a column says which.
    return list(filter(is_parquet, tables)) or (tables if len(tables) == 1 else [])


def file_rows(files: Inventory, name: str) -> list[Row]:
    options, path = files.options, files.source.download([name])[0]
    if path.suffix == ".json":
        _refuse_a_whole_set(files, name)
    quoting = options.switch("quoting", True) if "quoting" in options else None
    return list(read_rows(path, partial(_lists_pages, options=options), files.encoding, quoting))


def _refuse_a_whole_set(files: Inventory, name: str) -> None:
    names = _columns(files, name)
    whose = next((f" in {tool}'s layout" for key, tool in _WHOLE_SETS.items() if key in names), "")
    if (whose or any(map(is_image, names))) and not _lists_pages(names, files.options):
        raise InputError(
            f"{files.source.place(name)}: it is one JSON object{whose}, with the keys "
            f"{listed(repr(key[:40]) for key in names)}, which is not read. {WAY_OUT}"
        )


def _lists_pages(names: Collection[str], options: Options) -> bool:
    # The image and the text of a check would pass for a page's.
    kind = str(names.get("type") if isinstance(names, Mapping) else "").strip().lower()
    is_manifest = columns.is_header(names, options) or columns.is_chat(names, options)
    return is_manifest and kind not in ("present", "absent")


def _columns(files: Inventory, name: str) -> Collection[str]:
    if is_parquet(name):
        return list(map(column_name, ParquetSet(files.source).columns(name)))
    path, is_header = files.source.download([name])[0], partial(_lists_pages, options=files.options)
    if "layout_dets" in (names := read_columns(path, is_header, files.encoding)):
        step = f"Pass --ocr-data=omnidocbench={path.parent}"
        raise InputError(
            f"{files.source.place(name)}: these are OmniDocBench's annotations. {step}"
        )
    return names


class Embedded(NamedTuple):
    """Stands in a row for the image's bytes, which are not read."""

    ref: ImageRef
    id: str


def embedded_ids(table: ParquetSet, files: Sequence[str], options: Options) -> dict[str, list[str]]:
    """Name the images inside each file: by their stored paths if all differ, else by row."""

    def stored_paths(file: str) -> list[str] | None:
        image, kind = _image_column(table, file, options)
        if "binary" not in kind:
            return None
        paths = table.stored_paths(file, image) if "path: " in kind else []
        return paths or [""] * sum(group.rows for group in table.groups([file]))

    found = zip(files, table.source.each("files", stored_paths, files), strict=True)
    ids = {file: list(map(_id, paths)) for file, paths in found if paths is not None}
    everything = [name for names in ids.values() for name in names]
    if "" not in everything and len(set(everything)) == len(everything):
        return ids
    prefixes = {file: f"{file.rpartition('.')[0]}/" if len(files) > 1 else "" for file in ids}
    return {
        file: [f"{prefixes[file]}{number}" for number in range(1, len(names) + 1)]
        for file, names in ids.items()
    }


def parquet_rows(
    table: ParquetSet, file: str, options: Options, ids: Sequence[str] | None
) -> Iterator[Row]:
    """`ids` is from `embedded_ids`: None where the image column holds paths."""
    image, _ = _image_column(table, file, options)
    wanted = [name for name, kind in table.columns(file).items() if "binary" not in str(kind)]
    for row in table.rows(table.groups([file]), wanted, image):
        values = {column_name(name): value for name, value in row.values.items()}
        if ids is not None:
            values[column_name(image)] = Embedded(row.image, ids[row.number - 1])
        yield f"row {row.number}", values


def _image_column(table: ParquetSet, file: str, options: Options) -> tuple[str, str]:
    """Return its name as the file spells it, and its type."""
    types = table.columns(file)
    spelled = {column_name(name): name for name in types}
    if is_chat(spelled, options):
        raise InputError(
            f"{table.source.place(file)}: chat records in Parquet are not read. Save the images "
            'as files, and the records as JSON Lines with the paths in "images".'
        )
    image = spelled[LAYOUT.find("image", spelled, options, table.source.place(file))]
    return image, str(types[image])


def _id(path: str) -> str:
    return path and sample_id(posixpath.normpath(path.replace("\\", "/")).lstrip("/"))


_BOXES = ("lines", "paragraphs")
_FILE = re.compile(r"\S+\.(?:json|txt|xml|md|png|jpe?g)")
_ANGLES = {"0", "90", "180", "270"}


class Manifests:
    """Reads tables into one list of pages. Ids are relative to the top of the data set."""

    def __init__(self, files: Inventory, paired: Reading) -> None:
        self._files, self._source, self._options = files, files.source, files.options
        self._reading = Reading(files.options)
        self._reading.kinds.add("manifest")
        self._reading.lost[NO_IMAGE] = paired.lost[NO_IMAGE]
        self._parquet = self._reading.parquet = ParquetSet(files.source)
        self._page_indices = cache(partial(pages_of, files.source))
        self._named_slices = slices.named_slices(files.options)
        self._listed_images: set[str] = set()
        self._first_prompts: dict[str, tuple[str, str]] = {}
        self._places: dict[str, str] = {}

    def read(self, tables: Sequence[str]) -> Reading:
        ids = embedded_ids(self._parquet, list(filter(is_parquet, tables)), self._options)
        for file in tables:
            self._read_table(file, ids.get(file))
        for image in self._files.images:
            if fold(image) not in self._listed_images and self._files.split.has_image(image):
                self._reading.no_truth_for(self._source, image)
        slices.choose_slices(self._reading, self._options, is_a_manifest=True)
        return self._reading

    def _read_table(self, file: str, ids: Sequence[str] | None) -> None:
        options, label = self._options, self._source.place(file)
        if is_parquet(file):
            rows = list(parquet_rows(self._parquet, file, options, ids))
        else:
            rows = file_rows(self._files, file)
        if not rows:
            raise InputError(f"{label}: it has no rows. Give each image one, below any header.")
        names, image, key = max((row for _, row in rows[:2]), key=len), "image", "id"
        if not (is_chat := columns.is_chat(names, options)):
            image = columns.LAYOUT.find("image", names, options, label)
        text = columns.text_column(names, options, label)
        if "id_column" in options:
            key = columns.LAYOUT.find("id", names, options, label)
        if is_chat and text not in names:
            raise InputError(
                f'{label}: it has a "response" and no "{text}", so the assistant may be the model '
                "that was tried. Name the ground truth with --ocr-option=text_column=NAME."
            )
        if is_chat:
            rows = list(self._chat_rows(rows, text, label))
        if "text_column" not in options and text != "lines":
            columns.refuse_rivals(text, rows, (image, text, key, *_BOXES), label)

        root = ImageRoot(self._source, options, file, [row.get(image) for _, row in rows[:1000]])
        kind = cells.kind_of(row.get(text) for _, row in rows)
        before = len(self._reading.pages)
        for place, row in rows:
            with _at(label, place):
                self._add_row(row, (image, text, key), root, kind, f"{file}, {place}")
        if "text_column" not in options:
            _refuse_other_labels(self._reading.pages[before:], label, text)
        if root.is_lost and not self._files.replay:  # Only now: a faulty row is the likelier cause.
            raise root.refusal()
        if root.was_found:
            where = f"Found the images in {root.folder} (--ocr-option=image_root chooses), for"
            self._reading.note(where, "manifest", file)

    def _chat_rows(self, rows: Sequence[Row], key: str, label: str) -> Iterator[Row]:
        for place, row in rows:
            with _at(label, place):
                chat = chats.read_chat(row)
            if chat.image is None:
                self._reading.lost["a record has no image (add one, or remove it)"].append(place)
                continue
            if chat.goes_on:
                self._reading.note("Only the first question is asked of", "record", place)
            yield place, chats.as_row(row, chat, key)

    def _add_row(
        self, row: dict[str, Any], parts: Sequence[str], root: ImageRoot, kind: str, place: str
    ) -> None:
        image_column, text_column, id_column = parts
        used = {*parts, *_BOXES, "", chats.CHAT}
        if isinstance(cell := row.get(image_column), Embedded):
            image, ref, name = root.manifest, cell.ref, cell.id
        else:
            # Ids follow the paths as they are written, wherever the images turn out to be.
            image, found = root.locate(cell, image_column)
            self._listed_images.add(fold(found))
            ref, name = ImageRef(root.absolute(found)), sample_id(image)
            if row.get("page") not in (None, "") and is_paged(image):
                used.add("page")
                ref, name = self._turn(ref, image, found, row["page"])
        if not self._files.split.holds(root.manifest, row, image) or self._files.is_ignored(image):
            return
        name = (cells.plain(row.get(id_column), id_column) or "").strip() or name

        lines = cells.spans(row.get("lines"), "lines")
        if chat := row.get(chats.CHAT):
            said = Transcript(cells.plain(row.get(text_column), text_column))
            # Each further question about an image gets an id of its own, made from its prompt.
            asked = chat.system, chat.prompt
            if self._first_prompts.setdefault(name, asked) != asked:
                name = f"{name}~{digest(asked)[:6]}"
        elif text_column == "lines":
            used.add("text")
            typed = cells.plain(row.get("text"), "text")
            said = cells.of_lines(lines) if typed is None else Transcript(typed)
        elif text_column in row:
            said = cells.transcript(row[text_column], text_column, kind)
        else:
            raise InputError(f'the row has no "{text_column}". Give it one, "" for a blank page.')

        labels = slices.labels(row, used, self._named_slices) | {FOLDER: folder_of(image)}
        paragraphs = cells.spans(row.get("paragraphs"), "paragraphs")
        page = Page(name, ref, unix_lines(said.text or ""), labels, said.lines or lines, paragraphs)
        if said.text is None:
            self._reading.no_truth(page, name)
        elif (earlier := self._places.setdefault(name, place)) != place:
            raise InputError(
                f'duplicate id "{name}", as in {earlier}. '
                'Remove one row, or tell them apart in a column "id".'
            )
        else:
            asked_for = replace(page, prompt=chat.prompt, system=chat.system) if chat else page
            self._reading.pages.append(asked_for)

    def _turn(self, ref: ImageRef, image: str, found: str, cell: object) -> tuple[ImageRef, str]:
        indices = self._page_indices(found)
        if len(indices) == 1:  # The column then numbers the pages of a book.
            return ref, sample_id(image)
        typed = (numbers([str(cell)]) or [0])[0]
        if typed < 1 or typed % 1 or (indices and typed > len(indices)):
            last = f" to {len(indices)}" if indices else ""
            raise InputError(f'{image} has no page "{cell}". Its pages count from 1{last}.')
        number = int(typed)
        index = indices[number - 1] if indices else number - 1
        return replace(ref, page=index), sample_id(image, number)


@contextmanager
def _at(label: str, place: str) -> Iterator[None]:
    try:
        yield
    except OptionError:
        raise
    except InputError as error:
        raise InputError(f"{label}, {place}: {error}") from None


def _refuse_other_labels(pages: Collection[Page], label: str, column: str) -> None:
    """Lists for other tasks than reading have the same form."""
    texts = [page.text for page in pages]
    seem = {
        "classes": are_classes(line.text for page in pages for line in page.lines),
        "files": texts and all(map(_FILE.fullmatch, texts)),
        "angles": "180" in texts and _ANGLES.issuperset(texts),
    }
    if what := next(filter(seem.get, seem), None):
        raise InputError(
            f"{label}: its labels could be {what}, such as {texts[0][:60]!r}, and no "
            f"transcription. If they are the texts, give --ocr-option=text_column={column}."
        )
