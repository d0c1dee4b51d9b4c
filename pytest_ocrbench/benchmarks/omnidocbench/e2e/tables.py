"""Pairs a page's tables with the gold's, as the toolkit does.

TEDS as the toolkit computes it, from two tables of raw HTML.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from itertools import islice
from typing import Any, NamedTuple

import lxml.etree
import lxml.html

from pytest_ocrbench.benchmarks.omnidocbench.e2e.matching import MOST_PIECES, assign, edit_shares
from pytest_ocrbench.benchmarks.omnidocbench.e2e.pieces import Bug, Bugs, Piece
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.delimiters import cut_out, delimited
from pytest_ocrbench.scoring.markdown.parser import parse
from pytest_ocrbench.scoring.normalize import unicode_form
from pytest_ocrbench.scoring.tables.readers import first_tags, soup_of
from pytest_ocrbench.scoring.tables.teds import GOLD_TOO_LARGE, MOST_GOLD_CELLS, Node, distances

_MOST_TAGS = 3 * MOST_GOLD_CELLS
_OPENING_TAG = re.compile("<[a-zA-Z]")


class Similarity(NamedTuple):
    teds: float = 0.0
    structure: float = 0.0


class _Tree(NamedTuple):
    nodes: list[Node]
    elements: int
    """All below the table, those inside its cells too."""
    unread: int
    """The elements of a runaway table that lie past the limit."""


class Teds(Scorer):
    METRICS = (
        Metric("teds", True, "1 - tree edits over the larger table's elements"),
        Metric("teds_structure", True, "the same without the cells' text"),
    )

    def prepare(self, prediction: str, gold: str) -> Compared:
        return Compared(gold, prediction)

    def measure(self, compared: Compared) -> Measured:
        found = similarity(compared.gold or "", compared.answer or "")
        return Measured({"teds": found.teds, "teds_structure": found.structure})


def similarity(gold: str, answer: str, counts_inner_elements: bool = True) -> Similarity:
    wanted, given = _tree(gold), _tree(answer)
    if wanted is None or given is None:
        return Similarity()
    if wanted.unread:
        raise InputError(GOLD_TOO_LARGE)
    size = max(
        (tree.elements if counts_inner_elements else len(tree.nodes) - 1) + tree.unread
        for tree in (wanted, given)
    )
    if not size:
        return Similarity()
    return Similarity(*(1 - (edits + given.unread) / size for edits in _distances(gold, answer)))


def has_inner_elements(table: str) -> bool:
    tree = _tree(table)
    return tree is not None and tree.elements >= len(tree.nodes)


@lru_cache(maxsize=64)  # A page is scored again for each bug that it meets.
def _distances(gold: str, answer: str) -> tuple[float, float]:
    wanted, given = _tree(gold), _tree(answer)
    assert wanted is not None
    assert given is not None
    return distances(wanted.nodes, given.nodes)


@lru_cache(maxsize=16)
def _tree(table: str) -> _Tree | None:
    """Return None for what the toolkit scores as 0."""
    if "<table" not in table:
        return None
    start = first_tags(table, _MOST_TAGS)
    page = f"<html><body><table>{_normalised(start)}</table></body></html>"
    parser = lxml.html.HTMLParser(remove_comments=True, encoding="utf-8")
    try:
        root = lxml.html.fromstring(page.encode(errors="replace"), parser=parser).find("body/table")
        if root is None:
            return None
        unread = len(_OPENING_TAG.findall(table, len(start)))
        return _Tree(list(_nodes(root, 0)), len(root.xpath(".//*")), unread)
    except (ValueError, lxml.etree.LxmlError):  # Such as a span that is no number.
        return None


def _normalised(table: str) -> str:
    """Return what is inside the table's own tags."""
    soup = soup_of(table)
    for heading in soup.find_all("th"):
        heading.name = "td"
    for formula in soup.find_all("math"):
        formula.replace_with(f"${formula.get('alttext', '')}$")
    # Unwrapped in the text, as Beautiful Soup takes quadratic time for that.
    text = re.sub(r"</?(?:thead|span)(?: [^<>]*)?>", "", str(soup))
    text = unicode_form("NFKC", html.unescape(text).replace("\n", ""))
    opening, end = re.search(r"<table\b[^>]*>", text), text.rfind("</table>")
    text = text[opening.end() : end] if opening and end >= 0 else ""
    for name in ("style", "height", "width", "align", "class"):
        text = re.sub(f' {name}="[^"]*"', "", text)
    text = re.sub(r"\s+", " ", re.sub("</?tbody>", "", text))
    text = re.sub("</?(?:sup|sub|span|div|p)>", "", text)
    return cut_out(text, list(delimited(text, {"<colgroup>": "</colgroup>"})))


def _nodes(element: Any, depth: int) -> Iterator[Node]:
    if element.tag != "td":
        yield Node(depth, str(element.tag))
        for child in element:
            yield from _nodes(child, depth + 1)
        return
    spans = int(element.get("colspan", "1")), int(element.get("rowspan", "1"))
    content = tuple(_tokens(element))[1:-1] if len(element) else element.text or ""
    yield Node(depth, spans, content)


def _tokens(element: Any) -> Iterator[str]:
    yield f"<{element.tag}>"
    yield from element.text or ""
    for child in element:
        yield from _tokens(child)
    yield f"</{element.tag}>"
    if element.tag != "td":
        yield from element.tail or ""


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
