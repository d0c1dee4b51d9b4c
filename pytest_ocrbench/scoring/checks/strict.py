"""The checks on users' own pages, without the official rules' ways of passing a wrong answer."""

from __future__ import annotations

from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.scoring.checks.judge import Judge
from pytest_ocrbench.scoring.checks.text import start_of
from pytest_ocrbench.scoring.formulas.symbols import SCRIPT_CHARACTERS
from pytest_ocrbench.scoring.formulas.typeset import formulas_in

_MOST_CHARACTERS = 200_000
"""Of an answer's formulas. Later ones are not looked at."""


class StrictJudge(Judge):
    def holds(self, text: str, page: str, max_diffs: int) -> bool:
        """Officially, an answer that is a mere fragment of the text has it."""
        return start_of(text, page, max_diffs) is not None

    def is_cell(self, text: str, cell: str, max_diffs: int) -> bool:
        return Levenshtein.distance(text.strip(), cell, score_cutoff=max_diffs) <= max_diffs

    def has_formula(self, math: str, candidates: list[str]) -> bool:
        """Officially, n = 125 passes for n = 12, and k_2 for k^2."""
        lines, room = [], _MOST_CHARACTERS
        for candidate in candidates:
            if (room := room - len(candidate)) >= 0:
                lines += [(*line.tokens, *line.after[:1]) for line in formulas_in(candidate)]
        wanted = formulas_in(math)
        return all(any(_is_part(formula.tokens, line) for line in lines) for formula in wanted)

    def ending(self) -> str:
        """Officially, a final line break hides a loop."""
        return super().ending().rstrip()


def _is_part(part: Sequence[str], line: Sequence[str]) -> bool:
    """Tell whether the line has the part, and neither a number nor a script goes on beyond it."""
    for start in range(len(line) - len(part) + 1):
        end = start + len(part)
        if line[start : start + 1] != part[:1] or line[start:end] != part:
            continue
        before, after = "".join(line[max(0, start - 2) : start]), "".join(line[end : end + 2])
        is_raised = before.endswith(("^", "_")) or after[:1] in {"^", "_", *SCRIPT_CHARACTERS}
        starts_late = "".join(part[:1]).isdigit() and before.rstrip(".")[-1:].isdigit()
        ends_early = "".join(part[-1:]).isdigit() and after.lstrip(".")[:1].isdigit()
        if not (is_raised or starts_late or ends_early):
            return True
    return False
