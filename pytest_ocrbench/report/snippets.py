"""A few lines of plain text that show where two texts differ most."""

from __future__ import annotations

import unicodedata

from pytest_ocrbench.diagnosis.characters import bones, describe_text
from pytest_ocrbench.report.alignment import Difference, differences, graphemes
from pytest_ocrbench.report.plain import escape, printable

_CONTEXT = 16
_SPAN = 40  # differences within so many characters share a pair of lines
_LONGEST = 44


def compact_diff(
    gold: str, answer: str, places: int = 3, labels: tuple[str, str] = ("gold", "answer")
) -> list[str]:
    """Return a pair of lines for each of the worst places, with what differs in [brackets]."""
    groups = _grouped(differences(gold, answer))
    worst = sorted(groups, key=lambda group: -sum(place.size for place in group))[:places]
    width = max(map(len, labels))
    lines = []
    for group in sorted(worst):
        # The context stops short of the differences that these lines don't mark.
        index = groups.index(group)
        before = group[0].gold - (groups[index - 1][-1].gold_end if index else 0)
        following = groups[index + 1][0].gold if index + 1 < len(groups) else len(gold)
        context = before, following - group[-1].gold_end
        lines += [
            f"at character {group[0].gold + 1:,}{_hidden(gold, answer, group)}:",
            f"  {labels[0]:<{width}}  {_excerpt(gold, [place[:2] for place in group], *context)}",
            f"  {labels[1]:<{width}}  {_excerpt(answer, [place[2:] for place in group], *context)}",
        ]
    if rest := len(groups) - len(worst):
        lines.append(f"and {rest:,} more {'place' if rest == 1 else 'places'}")
    return [printable(line) for line in lines]


def _grouped(places: list[Difference]) -> list[list[Difference]]:
    groups: list[list[Difference]] = []
    for place in places:
        if (
            groups
            and max(place.gold_end - groups[-1][0].gold, place.answer_end - groups[-1][0].answer)
            <= _SPAN
        ):
            groups[-1].append(place)
        else:
            groups.append([place])
    return groups


def _excerpt(text: str, spans: list[tuple[int, int]], before: int, after: int) -> str:
    start, end = spans[0][0], spans[-1][1]
    lead = "".join(graphemes(text[start - min(before, 4 * _CONTEXT) : start])[-_CONTEXT:])
    trail = "".join(graphemes(text[end : end + min(after, 4 * _CONTEXT)])[:_CONTEXT])
    parts, at = ["…" * (len(lead) < start), lead], start
    for first, stop in spans:
        parts += [text[at:first], f"[{_shortened(text[first:stop])}]"]
        at = stop
    parts += [trail, "…" * (end + len(trail) < len(text))]
    return "".join(parts).replace("\n", "\\n")


def _shortened(text: str) -> str:
    if len(text) > _LONGEST + 20:
        head = "".join(graphemes(text[: 2 * _LONGEST])[: _LONGEST * 2 // 3])
        tail = "".join(graphemes(text[-_LONGEST:])[-_LONGEST // 3 :])
        if (rest := len(text) - len(head) - len(tail)) > 0:
            text = f"{head}… {rest:,} more …{tail}"
    return "".join(c if c.isprintable() else escape(c) for c in text)


def _hidden(gold: str, answer: str, group: list[Difference]) -> str:
    """Name the first swap that the eye could miss: look-alikes, marks, invisible characters."""
    for place in group:
        left, right = gold[place.gold : place.gold_end], answer[place.answer : place.answer_end]
        if place.size > 3 or (left + right).isascii():
            continue
        if left and right and left[0] == right[0]:
            left, right = left[1:], right[1:]
        scripts = {unicodedata.name(c, "").partition(" ")[0] for c in left + right if c.isalpha()}
        if len(left) <= 2 >= len(right) and (len(scripts) > 1 or bones(left) == bones(right)):
            return f", {describe_text(left)} became {describe_text(right)}"
        if len(left + right) == 1 and not scripts:
            return f", {describe_text(left)} became {describe_text(right)}"
    return ""
