"""Pairs a page's tables with the gold's, as the toolkit does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice

from pytest_ocrbench.scoring.markdown.parser import parse
from pytest_ocrbench.scoring.tables.soup import first_tags, soup_of
from pytest_ocrbench.suites.omnidocbench.e2e.bugs import Bug, Bugs
from pytest_ocrbench.suites.omnidocbench.e2e.distances import MOST_PIECES, assign, edit_shares
from pytest_ocrbench.suites.omnidocbench.e2e.pieces import Piece
from pytest_ocrbench.suites.omnidocbench.e2e.teds import Similarity, has_inner_elements, similarity


@dataclass(frozen=True)
class PairedTables:
    pairs: Sequence[tuple[str, str]]
    """The HTML of each gold table, and of the answer's for it or ""."""
    scores: Sequence[Similarity]
    cells: Sequence[Piece]
    """Those of the answer's other tables, which are matched as text."""


def pair_tables(gold: Sequence[str], pieces: Sequence[Piece], bugs: Bugs) -> PairedTables:
    given = [piece for piece in pieces if piece.kind == "html"]
    in_latex = [piece for piece in pieces if piece.kind == "latex"]
    if gold and len(in_latex) > len(given):
        given = [] if bugs.keeps(Bug.LATEX_TABLES) else [*given, *map(_as_html, in_latex)]
    if given and not gold and bugs.keeps(Bug.TABLE_DISCARDED):
        given = []
    given.sort(key=lambda piece: piece.position)

    partners = dict(assign(edit_shares(gold, [piece.content for piece in given])))
    pairs = [(t, given[partners[i]].content if i in partners else "") for i, t in enumerate(gold)]
    scores = []
    for pair in pairs:
        counts_them = not any(map(has_inner_elements, pair)) or bugs.keeps(Bug.INNER_ELEMENTS)
        scores.append(similarity(*pair, counts_them))
    paired = set(partners.values())
    cells = (cell for j, piece in enumerate(given) if j not in paired for cell in _cells(piece))
    return PairedTables(pairs, scores, list(islice(cells, MOST_PIECES)))


def _cells(table: Piece) -> Iterator[Piece]:
    for cell in soup_of(first_tags(table.content, 3 * MOST_PIECES)).find_all("td"):
        try:
            text = cell.string
        except RecursionError:  # Empty cells that are never closed.
            return
        if text:
            yield Piece("text", text.replace("$\\cdot$", "").strip(), table.position)


def _as_html(table: Piece) -> Piece:
    rows = (row for found in parse(table.content).tables.values() for row in found.rows)
    written = (
        "".join(
            f'<td rowspan="{c.rowspan}" colspan="{c.colspan}">{escape(c.text)}</td>' for c in row
        )
        for row in rows
    )
    return Piece("html", f"<table><tr>{'</tr><tr>'.join(written)}</tr></table>", table.position)
