"""Data sets that list their images and texts in tables, chat records or label lists."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

from pytest_ocrbench.datasets import cells, chats
from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats.layout import are_classes, numbers
from pytest_ocrbench.datasets.formats.text import unix_lines
from pytest_ocrbench.datasets.own import columns, slices
from pytest_ocrbench.datasets.own.discovery import file_rows
from pytest_ocrbench.datasets.own.inventory import Inventory
from pytest_ocrbench.datasets.own.names import FOLDER, folder_of, is_parquet, pages_of, sample_id
from pytest_ocrbench.datasets.own.parquet_rows import Embedded, embedded_ids, parquet_rows
from pytest_ocrbench.datasets.own.reading import NO_IMAGE, Reading
from pytest_ocrbench.datasets.own.roots import ImageRoot
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.datasets.source import is_paged
from pytest_ocrbench.datasets.tables import Row
from pytest_ocrbench.errors import InputError, OptionError
from pytest_ocrbench.files import digest, fold
from pytest_ocrbench.records import ImageRef, Page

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
