"""Which column of a table plays which part, and ids that tell its rows apart."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_ocrbench.datasets.tables import column_name
from pytest_ocrbench.errors import InputError, listed, unknown
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Page


@dataclass(frozen=True)
class Layout:
    benchmark: str
    """Empty for a user's own manifest, which may go by any name."""
    names: Mapping[str, Sequence[str]]
    """For each part, the names that its column is known by, the likeliest first."""
    optional: Collection[str] = ()
    guesses: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Names to try after those, spelled without separators. Only one of them may occur."""

    @property
    def options(self) -> dict[str, str]:
        return {
            f"{part}_column": f"the column to read in place of {' or '.join(names)}"
            for part, names in self.names.items()
        }

    def knows(self, options: Options, columns: Collection[str]) -> bool:
        return any(self.candidates(part, columns, options) for part in self.names)

    def candidates(self, part: str, columns: Collection[str], options: Options) -> list[str]:
        key = f"{part}_column"
        spellings = {column_name(name): name for name in columns} | {name: name for name in columns}
        named = [options.text(key), column_name(options.text(key))]
        for name in named if key in options else self.names[part]:
            if name in spellings:
                return [spellings[name]]
        guesses = () if key in options else self.guesses.get(part, ())
        return [name for name in columns if re.sub("[_-]", "", name) in guesses]

    def find(self, part: str, columns: Collection[str], options: Options, place: object) -> str:
        key, found = f"{part}_column", self.candidates(part, columns, options)
        if len(found) == 1:
            return found[0]
        shown = listed((f'"{name[:40]}"' for name in found or columns), 30)
        if key in options:
            why = unknown("column", options.text(key), columns)
            raise options.refuse(key, f"{why} The columns of {place} are: {shown}.")
        wanted = " or ".join(f'"{name}"' for name in self.names[part])
        cause = (
            f"any of {shown} could be the {part}" if found else f"no column {wanted} among {shown}"
        )
        raise InputError(f"{place}: {cause}. Name the right one with {self._flag(part)}.")

    def match(self, columns: Collection[str], options: Options, place: object) -> dict[str, str]:
        """Return the column of each part. An optional part without one is left out."""
        return {
            part: self.find(part, columns, options, place)
            for part in self.names
            if part not in self.optional
            or f"{part}_column" in options
            or self.candidates(part, columns, options)
        }

    def text(self, value: Any, part: str, place: object) -> str:
        if isinstance(value, str):
            return value
        raise InputError(
            f"{place}: the {part} is {'missing' if value is None else type(value).__name__}, where "
            f"text is expected. Mend it, or name another column with {self._flag(part)}."
        )

    def _flag(self, part: str) -> str:
        prefix = f"{self.benchmark}." if self.benchmark else ""
        return f"--ocr-option={prefix}{part}_column=NAME"


def with_unique_ids(pages: Iterable[Page]) -> tuple[list[Page], list[str]]:
    """Number the pages whose id is taken, since published data can't be mended. Also give notes."""
    unique: dict[str, Page] = {}
    uses: dict[str, int] = {}
    for page in pages:
        name = page.id
        while name in unique:
            uses[page.id] = uses.get(page.id, 1) + 1
            name = f"{page.id}~{uses[page.id]}"
        unique[name] = replace(page, id=name)
    note = f"Several pages share an id, so the later ones end in ~2, ~3, ...: {listed(uses)}."
    return list(unique.values()), [note] if uses else []
