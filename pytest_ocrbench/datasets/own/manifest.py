"""Data sets that list their images and texts in tables, chat records or label lists."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

from pytest_ocrbench import extras
from pytest_ocrbench.datasets.formats.layout import are_classes, numbers
from pytest_ocrbench.datasets.formats.text import unix_lines
from pytest_ocrbench.datasets.own import cells, chats, columns
from pytest_ocrbench.datasets.own.columns import LAYOUT
from pytest_ocrbench.datasets.own.inventory import Inventory, sample_id
from pytest_ocrbench.datasets.own.reading import (
    NO_IMAGE,
    NOT_READ,
    WAY_OUT,
    Reading,
    in_folder,
    pages_of,
)
from pytest_ocrbench.datasets.own.roots import ImageRoot
from pytest_ocrbench.datasets.source import is_image, is_paged
from pytest_ocrbench.datasets.tables import SWAPPED, Row, column_name, first_row, read_rows
from pytest_ocrbench.errors import InputError, OptionError, listed
from pytest_ocrbench.files import digest, fold
from pytest_ocrbench.records import ImageRef, Page, Span

_NAME = " name"
"""The key for the id of an image that lies in the table. No column's name has a space."""
_NO_SLICES = ("lines", "paragraphs", "", _NAME, chats.SYSTEM, chats.QUESTIONS)
_WHOLE_SETS = {"data_list": "MMOCR", "annotations": "COCO", "anns": "COCO", "shapes": "LabelMe"}
_FILE = re.compile(r"\S+\.(?:json|txt|xml|md|png|jpe?g)")
_ANGLES = {"0", "90", "180", "270"}


def is_image_folder_table(name: str) -> bool:
    """Tell the table of a Hugging Face image folder."""
    return f"/{name.lower()}".endswith(("/metadata.jsonl", "/metadata.csv", "/metadata.parquet"))


def _is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def find(files: Inventory, is_all_there_is: bool) -> list[str]:
    """Return the one manifest, or the Parquet shards or metadata files that make up one."""
    tables = [name for name in files.tables if is_all_there_is or not files.is_namesake(name)]
    is_alone = is_all_there_is and len(tables) == 1
    found = [name for name in tables if _is_manifest(files, name, is_alone)]
    are_parts = all(map(_is_parquet, found)) or all(map(is_image_folder_table, found))
    if len(found) > 1 and not are_parts:
        raise InputError(
            f"{files.source}: it has several manifests ({listed(found)}). Name one in --ocr-data."
        )
    if found or not is_all_there_is:
        return found
    # Reading a table that lacks a column says which.
    return tables if is_alone else list(filter(_is_parquet, tables))


def _is_manifest(files: Inventory, name: str, is_alone: bool) -> bool:
    """Refuse the layouts that we know and don't read, where nothing else could be meant."""
    place, is_header = files.source.place(name), partial(columns.lists_pages, options=files.options)
    if _is_parquet(name):
        # Unread, it could hide pages from a run that passes.
        extras.require("benchmarks", f"{place} (if it is no data: --ocr-option=ignore=*.parquet)")
        return is_header(list(map(column_name, files.parquet.columns(name))))
    (path,) = files.source.download([name])
    row = first_row(path, is_header, files.encoding)
    if "layout_dets" in row:
        step = f"Pass --ocr-data=omnidocbench={path.parent}"
        raise InputError(f"{place}: these are OmniDocBench's annotations. {step}")
    if is_header(row):  # The image and the text of a check would pass for a page's.
        return str(row.get("type")).strip().lower() not in ("present", "absent")
    whose = next((f" in {tool}'s layout" for key, tool in _WHOLE_SETS.items() if key in row), "")
    if is_alone and path.suffix == ".json" and (whose or any(map(is_image, row))):
        raise InputError(
            f"{place}: it is one JSON object{whose}, with the keys "
            f"{listed(repr(key[:40]) for key in row)}, which is not read. {WAY_OUT}"
        )
    return False


def read(files: Inventory, names: Sequence[str], unpaired: list[str]) -> Reading:
    """Read tables into one list of pages. `unpaired` are the files that have lost their images."""
    tables = {name: list(_rows(files, name)) for name in names}
    embedded = [row[_NAME] for rows in tables.values() for _, row in rows if _NAME in row]
    if "" in embedded or len(set(embedded)) < len(embedded):  # Their paths don't tell them apart.
        for name, rows in tables.items():
            prefix = f"{name.rpartition('.')[0]}/" if len(tables) > 1 else ""
            for number, (_, row) in enumerate(rows, 1):
                row[_NAME] = f"{prefix}{number}"

    reading, images = Reading(files.options), set[str]()
    reading.kinds |= set() if reading.is_unlabelled else {"manifest"}
    reading.lost[NO_IMAGE] = unpaired
    for name, rows in tables.items():
        manifest = _Manifest(files, name, rows, reading)
        manifest.add_pages()
        images |= manifest.images
    for image in files.images:
        if fold(image) not in images and files.split.has_image(image):
            reading.no_truth_for(files.source, image)
    reading.choose_slices(is_a_manifest=True)
    return reading


def _rows(files: Inventory, name: str) -> Iterator[Row]:
    if _is_parquet(name):
        return _parquet_rows(files, name)
    options, (path,) = files.options, files.source.download([name])
    quoting = options.switch("quoting", True) if "quoting" in options else None
    return read_rows(path, partial(columns.lists_pages, options=options), files.encoding, quoting)


def _parquet_rows(files: Inventory, name: str) -> Iterator[Row]:
    """An image in the table is not read. Its cell becomes an ImageRef."""
    table, place = files.parquet, files.source.place(name)
    types = {column: str(kind) for column, kind in table.columns(name).items()}
    spelled = {column_name(column): column for column in types}
    if columns.is_chat(spelled, files.options):
        raise InputError(
            f"{place}: chat records in Parquet are not read. Save the images as files, and the "
            'records as JSON Lines with the paths in "images".'
        )
    image = spelled[LAYOUT.find("image", spelled, files.options, place)]
    wanted = [column for column in types if "binary" not in types[column]]
    is_embedded = image not in wanted
    if is_embedded and "path: " in types[image]:
        wanted.append(f"{image}.path")
    for row in table.rows(table.groups([name]), wanted, image):
        values = {column_name(column): value for column, value in row.values.items()}
        if is_embedded:
            path = (row.values.get(image) or {}).get("path") or ""
            stored = path and sample_id(posixpath.normpath(path.replace("\\", "/")).lstrip("/"))
            ref = row.image and replace(row.image, all_pages=is_paged(path) or not path)
            values |= {column_name(image): ref, _NAME: stored}
        yield f"row {row.number}", values


class _Manifest:
    """One table, with the columns that play each part."""

    def __init__(self, files: Inventory, name: str, rows: list[Row], reading: Reading) -> None:
        self._files, self._name, self._rows, self._reading = files, name, rows, reading
        self._place = place = files.source.place(name)
        if not rows:
            raise InputError(f"{place}: it has no rows. Give each image one, below any header.")
        options, names = files.options, max((row for _, row in rows[:2]), key=len)
        is_chat = columns.is_chat(names, options)
        self._image = "image" if is_chat else LAYOUT.find("image", names, options, place)
        self._text = text = columns.text_column(names, options, place)
        self._id = LAYOUT.find("id", names, options, place) if "id_column" in options else "id"
        self._used = {self._image, text, self._id, *_NO_SLICES, "text" if text == "lines" else ""}
        if is_chat and text not in names:
            raise InputError(
                f'{place}: it has a "response" and no "{text}", so the assistant may be the model '
                "that was tried. Name the ground truth with --ocr-option=text_column=NAME."
            )
        if is_chat:
            self._rows = rows = list(self._chat_rows())
        if "text_column" not in options and text != "lines" and not reading.is_unlabelled:
            columns.refuse_rivals(text, rows, self._used, place)

        self.images: set[str] = set()
        """Those that it lists, folded."""
        paths = [row.get(self._image) for _, row in rows[:1000]]
        self._root = ImageRoot(files.source, options, name, paths)
        texts = (str(row.get(text)).strip() for _, row in rows)
        if self._root.is_lost and "text_column" not in options and all(map(is_image, texts)):
            raise InputError(f"{place}: {SWAPPED}. Swap them, or their names in the header.")
        self._kind = cells.kind_of(row.get(text) for _, row in rows)
        self._pages_of = cache(partial(pages_of, files.source))
        self._first_prompts: dict[str, tuple[str, str]] = {}
        self._lines_by_id: dict[str, str] = {}

    @contextmanager
    def _at(self, line: str) -> Iterator[None]:
        try:
            yield
        except OptionError:
            raise
        except InputError as error:
            raise InputError(f"{self._place}, {line}: {error}") from None

    def _chat_rows(self) -> Iterator[Row]:
        for line, record in self._rows:
            with self._at(line):
                row = chats.as_row(record, self._text)
            if row["image"] is None:
                self._reading.lost["a record has no image (add one, or remove it)"].append(line)
                continue
            if len(row[chats.QUESTIONS]) > 1:
                self._reading.note("Only the first question is asked of", "record", line)
            yield line, row

    def add_pages(self) -> None:
        before, root = len(self._reading.pages), self._root
        for line, row in self._rows:
            with self._at(line):
                self._add_row(line, row)
        if "text_column" not in self._files.options:
            _refuse_other_labels(self._reading.pages[before:], self._place, self._text)
        if root.is_lost and not self._files.replay:  # Only now: a faulty row is the likelier cause.
            raise root.refusal()
        if root.was_found:
            where = f"Found the images in {root.folder} (--ocr-option=image_root chooses), for"
            self._reading.note(where, "manifest", self._name)

    def _add_row(self, line: str, row: dict[str, Any]) -> None:
        image, ref, name = self._locate(row)
        if not self._files.split.holds(self._name, row, image) or self._files.is_ignored(image):
            return
        name = (cells.plain(row.get(self._id), self._id) or "").strip() or name
        system, prompt = row.get(chats.SYSTEM, ""), row.get(chats.QUESTIONS, [None])[0]
        # Each further question about an image gets an id of its own, made from its prompt.
        if self._first_prompts.setdefault(name, (system, prompt)) != (system, prompt):
            name = f"{name}~{digest((system, prompt))[:6]}"

        lines = cells.spans(row.get("lines"), "lines")
        text: str | None
        ordered: Sequence[Span]
        if self._reading.is_unlabelled:
            text, ordered = "", ()
            if row.get(self._text):
                self._reading.note(NOT_READ, "row", line)
        elif self._text == "lines":
            typed = cells.plain(row.get("text"), "text")
            text, ordered = cells.joined(lines) if typed is None else (typed, ())
        elif prompt is not None:
            text, ordered = cells.plain(row[self._text], self._text), ()
        elif self._text in row:
            text, ordered = cells.gold(row[self._text], self._text, self._kind)
        else:
            raise InputError(f'the row has no "{self._text}". Give it one, "" for a blank page.')

        named = self._reading.named_slices
        wanted = (key for key in row if (key in named if named else key not in self._used))
        slices: Any = {key: _slice_value(row[key]) for key in wanted} | in_folder(image)
        paragraphs = cells.spans(row.get("paragraphs"), "paragraphs")
        gold, lines = unix_lines(text or ""), ordered or lines
        if lines or text is None:  # Boxes and checks are about one page.
            ref = replace(ref, all_pages=False)
        page = Page(name, ref, gold, slices, lines, paragraphs, prompt=prompt, system=system)
        if text is None:
            self._reading.no_truth(replace(page, prompt=None, system=""), name)
        elif (earlier := self._lines_by_id.setdefault(name, line)) != line:
            raise InputError(
                f'duplicate id "{name}", as in {earlier}. '
                'Remove one row, or tell them apart in a column "id".'
            )
        else:
            self._reading.pages.append(page)

    def _locate(self, row: dict[str, Any]) -> tuple[str, ImageRef, str]:
        """Return the name of a row's image, the image and its id."""
        if isinstance(cell := row.get(self._image), ImageRef):
            return self._name, cell, row[_NAME]
        # Ids follow the paths as they are written, wherever the images turn out to be.
        image, found = self._root.locate(cell, self._image)
        self.images.add(fold(found))
        ref, page = ImageRef(self._root.absolute(found)), row.get("page")
        if page in (None, "") or not is_paged(image):
            return image, replace(ref, all_pages=is_paged(image)), sample_id(image)
        if "page" not in self._reading.named_slices:
            del row["page"]
        if len(indices := self._pages_of(found)) == 1:  # The column then numbers a book's pages.
            return image, ref, sample_id(image)
        typed = (numbers([str(page)]) or [0])[0]
        if typed < 1 or typed % 1 or (indices and typed > len(indices)):
            last = f" to {len(indices)}" if indices else ""
            raise InputError(f'{image} has no page "{page}". Its pages count from 1{last}.')
        number = int(typed)
        index = indices[number - 1] if indices else number - 1
        return image, replace(ref, page=index), sample_id(image, number)


def _slice_value(cell: object) -> str | None:
    if cell is None or cell != cell:  # pandas writes NaN for an empty cell.
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, list | dict | bytes):
        return None
    value = " ".join(str(cell).split()).encode(errors="replace").decode()
    return unicodedata.normalize("NFC", value)


def _refuse_other_labels(pages: Collection[Page], place: str, column: str) -> None:
    """Lists for other tasks than reading have the same form."""
    texts = [page.text for page in pages]
    seem = {
        "classes": are_classes(line.text for page in pages for line in page.lines),
        "files": texts and all(map(_FILE.fullmatch, texts)),
        "angles": "180" in texts and _ANGLES.issuperset(texts),
    }
    if what := next(filter(seem.get, seem), None):
        raise InputError(
            f"{place}: its labels could be {what}, such as {texts[0][:60]!r}, and no "
            f"transcription. If they are the texts, give --ocr-option=text_column={column}."
        )
