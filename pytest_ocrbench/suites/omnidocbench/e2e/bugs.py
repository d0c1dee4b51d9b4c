"""The toolkit's bugs. The scores keep them, as the leaderboard's do.

Each can be mended by itself, which shows what it did to a page.
"""

from __future__ import annotations

from enum import Enum


class Bug(Enum):
    LOOSE_ROWS = "misreads a pipe table whose rows end in spaces or lack their outer bars"
    COLON_CELLS = "deletes a pipe table's cells with : or --- in them, and keeps a short rule line"
    LINE_ABOVE = "deletes the line above a pipe table"
    CODE_LANGUAGE = "misreads the fences of a code block"
    POSITIONS = "counts the positions of paragraphs without their line breaks"
    CHAINS = "repeats the middle part of a paragraph that the gold has in three"
    TABLE_DISCARDED = "discards a table, with its text, where the gold has none"
    LATEX_TABLES = "scores tables in LaTeX as 0"
    INNER_ELEMENTS = "counts the tags inside cells towards a table's size"
    OUTSIDE_ARRAY = "loses all of a formula that is outside a one-column array"
    SHIFT = "gives pieces the kind and place of their neighbours after one without letters"
    FREE_TEXT = "charges nothing for text that matches no part of the gold"
    FORMULA_AS_TEXT = "scores a formula that was written as text with the text, not the formulas"


class Bugs:
    """Which bugs one scoring of a page has met."""

    def __init__(self, mended: Bug | None = None) -> None:
        self._mended = mended
        self.met: set[Bug] = set()

    def keeps(self, bug: Bug) -> bool:
        """Ask this only where the bug would change something."""
        self.met.add(bug)
        return bug is not self._mended
