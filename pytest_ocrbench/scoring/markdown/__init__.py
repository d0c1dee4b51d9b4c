"""Pages in Markdown, HTML or both. Their metrics are here, to be listed without the parser."""

from __future__ import annotations

from pytest_ocrbench.records import Metric
from pytest_ocrbench.scoring.text import Text


def _of_a_part(name: str, about: str) -> Metric:
    return Metric(name, True, f"{about}; mean of the Markdown pages that have any", partial=True)


DOCUMENT_METRICS = (
    Metric("document", True, "a Markdown page's similarity, less the faults of its structure"),
    _of_a_part("teds", "tables, by their cells and text"),
    _of_a_part("teds_structure", "tables, by their cells alone"),
    _of_a_part("formulas", "formulas, as they typeset"),
    _of_a_part("headings", "headings, at any level"),
    _of_a_part("reading_order", "share of the found words that are in order"),
)
MARKDOWN_METRICS = (DOCUMENT_METRICS[0], Text.METRICS[0], *DOCUMENT_METRICS[1:], *Text.METRICS[1:])
