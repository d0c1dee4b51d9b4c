"""TABMEpp: scanned business documents with Azure's OCR, in Parquet."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.parquet import ParquetSet, Row, RowGroup, split_of
from pytest_ocrbench.errors import InputError, OptionError, unknown
from pytest_ocrbench.files import decode, parse_json
from pytest_ocrbench.images import image_size
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Page, Span

REPO = "rootsautomation/TABMEpp"
HUB_PAGES = 500

_COLUMNS = ("doc_id", "pg_id", "ocr")
_IMAGE = "img"
_SPLITS = ("test", "validation", "val", "dev", "train")


def is_tabme(table: ParquetSet) -> bool:
    files = table.files()
    return bool(files) and table.columns(files[0]).keys() >= {*_COLUMNS, _IMAGE}


def read_tabme(table: ParquetSet, options: Options) -> Dataset:
    """Read the first pages of a split, with their images, whose sizes the boxes need."""
    source = table.source
    by_split: dict[str, list[str]] = {}
    for name in table.files():
        by_split.setdefault(split_of(name, _SPLITS) or "", []).append(name)
    split = options.text("split", next((s for s in _SPLITS if s in by_split), "")).strip().lower()
    if split not in by_split:
        raise OptionError(f"{source}: " + unknown("split", split, filter(None, by_split)))

    most = options.integer("pages", HUB_PAGES if source.remote else 0)
    rows = table.rows(_first_groups(table, by_split[split], most), _COLUMNS, _IMAGE)[: most or None]
    if not rows:
        raise InputError(f"{source}: its Parquet files have no row. Check the path.")
    table.fetch((row.image for row in rows), neighbours=False)
    pages = [_page(row, f"{source.place(row.file)}, row {row.number}") for row in rows]

    notes = ["TABMEpp's labels are machine OCR, and the GutenOCR models were trained on its pages."]
    if others := [name or "unnamed" for name in by_split if name != split]:
        notes.append(f"Read the split {split}, and not {', '.join(others)}.")
    settings = {**source.settings, "split": split or "all", "pages": str(len(pages))}
    return Dataset(pages, settings, notes)


def _first_groups(table: ParquetSet, files: Sequence[str], most: int) -> list[RowGroup]:
    groups, rows = [], 0
    for file in files:
        for group in table.groups([file]):
            groups.append(group)
            rows += group.rows
            if 0 < most <= rows:
                return groups
    return groups


def _page(row: Row, place: str) -> Page:
    size = width, height = image_size(row.image)
    ocr = row.values["ocr"]
    ocr = decode(ocr, place) if isinstance(ocr, bytes) else ocr
    ocr = parse_json(ocr, place) if isinstance(ocr, str) else ocr
    try:
        lines = []
        for entry in ocr["lines_data"]:
            xs, ys = ([float(entry[f"{axis}{corner}"]) for corner in "1234"] for axis in "XY")
            box = min(xs) * width, min(ys) * height, max(xs) * width, max(ys) * height
            x1, y1, x2, y2 = map(int, box)
            lines.append(Span(entry["Word"].strip(), (x1, y1, x2, y2)))
        name = f"{row.values['doc_id']}_{int(row.values['pg_id']):04d}"
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{place}: expected a pg_id, and ocr.lines_data with Word, X1 to X4 and Y1 to Y4 "
            f"({error!r}). Check that the file is TABMEpp's."
        ) from None
    return Page(name, row.image, "", lines=lines, size=size)
