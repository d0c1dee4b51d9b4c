"""Pairs a page's tables with the gold's, and computes TEDS from raw HTML, as the toolkit does."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import lxml.etree
import lxml.html

from pytest_ocrbench.benchmarks.omnidocbench.e2e.matching import MOST_PIECES, assign, edit_shares
from pytest_ocrbench.benchmarks.omnidocbench.e2e.pieces import Piece
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.base import Compared, Measured, Scorer
from pytest_ocrbench.scoring.delimiters import cut_out, delimited
from pytest_ocrbench.scoring.normalize import unicode_form
from pytest_ocrbench.scoring.tables.grid import Cell, Table, laid_out, span_of
from pytest_ocrbench.scoring.tables.readers import first_tags, soup_of
from pytest_ocrbench.scoring.tables.teds import GOLD_TOO_LARGE, MOST_GOLD_CELLS, Node, distances

_MOST_TAGS = 3 * MOST_GOLD_CELLS
_OPENING_TAG = re.compile("<[a-zA-Z]")


class Similarity(NamedTuple):
    teds: float = 0.0
    teds_structure: float = 0.0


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
        return Measured(similarity(compared.gold or "", compared.answer or "")._asdict())


def pair_tables(
    gold: Sequence[str], pieces: Sequence[Piece]
) -> tuple[list[tuple[str, str]], list[Piece]]:
    """Return each gold table with the answer's or "", and the other tables' cells as text."""
    given = sorted((piece for piece in pieces if piece.kind == "html"), key=lambda p: p.position)
    # The toolkit discards tables where the gold has none, and never reaches its LaTeX converter.
    if not gold or sum(piece.kind == "latex" for piece in pieces) > len(given):
        given = []
    partners = dict(assign(edit_shares(gold, [piece.content for piece in given])))
    pairs = [(t, given[partners[i]].content if i in partners else "") for i, t in enumerate(gold)]
    paired = set(partners.values())
    cells = (cell for j, piece in enumerate(given) if j not in paired for cell in _cells(piece))
    return pairs, list(islice(cells, MOST_PIECES))


def similarity(gold: str, answer: str) -> Similarity:
    wanted, given = _tree(gold), _tree(answer)
    if wanted is None or given is None:
        return Similarity()
    if wanted.unread:
        raise InputError(GOLD_TOO_LARGE)
    if not (size := max(wanted.elements, given.elements + given.unread)):
        return Similarity()
    edits = distances(wanted.nodes, given.nodes)
    return Similarity(*(1 - (count + given.unread) / size for count in edits))


def as_scored(table: str) -> Table | None:
    """Return the cells as TEDS sees them, with any spaces and tags that it charges for."""
    if (tree := _tree(table)) is None:
        return None
    rows: list[list[Cell]] = [[]]
    for _, label, content in tree.nodes:
        if label == "tr":
            rows.append([])
        elif isinstance(label, tuple):
            rows[-1].append(Cell("".join(content), span_of(label[1]), span_of(label[0])))
    return laid_out(rows if rows[0] else rows[1:])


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


def _cells(table: Piece) -> Iterator[Piece]:
    for cell in soup_of(first_tags(table.content, 3 * MOST_PIECES)).find_all("td"):
        try:
            text = cell.string
        except RecursionError:  # Empty cells that are never closed.
            return
        if text:
            yield Piece("text", text.replace("$\\cdot$", "").strip(), table.position)
