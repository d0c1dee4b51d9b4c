"""Tells a folder's manifest from its other tables, and opens it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial

from pytest_ocrbench.datasets.delimited import column_name
from pytest_ocrbench.datasets.own import columns
from pytest_ocrbench.datasets.own.inventory import Inventory
from pytest_ocrbench.datasets.own.names import is_image_folder_table, is_parquet
from pytest_ocrbench.datasets.own.reading import WAY_OUT
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.datasets.source import is_image
from pytest_ocrbench.datasets.tables import Row, read_columns, read_rows
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.options import Options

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
