"""The rows of a Parquet manifest, whose images may lie in the table itself."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_ocrbench.datasets.delimited import column_name
from pytest_ocrbench.datasets.own.columns import LAYOUT, is_chat
from pytest_ocrbench.datasets.own.names import sample_id
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.datasets.tables import Row
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef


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
