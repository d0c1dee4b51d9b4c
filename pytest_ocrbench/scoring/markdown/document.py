"""A page without its markup: its text in pieces, and which of them are tables and formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_ocrbench.scoring.formulas.typeset import Formula
from pytest_ocrbench.scoring.tables.grid import Table

Piece = str | Formula | Table


@dataclass(frozen=True)
class Document:
    pieces: Sequence[Piece]
    headings: Sequence[str]
    blocks: int
    """How many paragraphs, headings, list items and tables it has."""
    latex: Sequence[str]
    """Every formula as it was written, those in tables too."""

    @property
    def tables(self) -> dict[int, Table]:
        """By their place among the pieces."""
        return {at: piece for at, piece in enumerate(self.pieces) if isinstance(piece, Table)}

    @property
    def formulas(self) -> dict[int, Formula]:
        """By their place among the pieces. Those in a table are part of its cells."""
        return {at: piece for at, piece in enumerate(self.pieces) if isinstance(piece, Formula)}

    def text(self, replaced: Mapping[int, str] | None = None) -> str:
        """Return all its text, with other texts for the pieces at these places."""
        others = replaced or {}
        return "".join(others.get(at, text_of(piece)) for at, piece in enumerate(self.pieces))

    @property
    def unrepeated_tables(self) -> dict[int, str]:
        """For `text` to put in the tables' places."""
        return {at: table.unrepeated_text for at, table in self.tables.items()}


def text_of(piece: Piece) -> str:
    return piece if isinstance(piece, str) else piece.text
