"""The text of one failed sample: what missed, why, where, and how to run it again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pytest_ocrbench.diagnosis.alignment import Stretch, differences, graphemes
from pytest_ocrbench.diagnosis.causes import EXPLANATIONS
from pytest_ocrbench.diagnosis.characters import describe_text, look_alike
from pytest_ocrbench.diagnosis.parity import CHANGED, IDENTICAL
from pytest_ocrbench.errors import counted, explain
from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.gates.limits import breach, number
from pytest_ocrbench.records import Metric, Result
from pytest_ocrbench.report.plain import escape, printable
from pytest_ocrbench.scoring.base import Compared
from pytest_ocrbench.scoring.fields import FIELD

_MOST_CHECKS = 30
_CONTEXT = 16
_SPAN = 40  # differences within so many characters share a pair of lines
_LONGEST = 44


def missed_limits(result: Result) -> list[str]:
    lines = []
    for miss in result.misses:
        bounds = (miss.limit, None) if miss.side == "min" else (None, miss.limit)
        part, whole = result.counts.get(miss.metric, (0, 0))
        detail = f"{part:.0f} in {whole:.0f}; " if whole > 1 else ""
        lines.append(
            f"{miss.metric} {breach(miss.value, *bounds)} ({detail}limit from {miss.origin})"
        )
    return lines


def broken_checks(result: Result, baseline: Result | None, most: int) -> list[str]:
    """Give a line for each, those first that the baseline's answer did not break."""
    new = result.broken.keys() - baseline.broken.keys() if baseline else set()
    lines = [
        f"check {name} {'newly fails' if name in new else 'fails'}: {result.broken[name]}"
        for name in sorted(result.broken, key=lambda name: name not in new)
    ]
    rest = len(lines) - most
    return [*lines[:most], f"and {rest:,} more checks"] if rest > 0 else lines


def describe_break(metrics: Sequence[Metric], old: Result, new: Result) -> str:
    """Tell what became of a page that is far worse than in the baseline."""
    metric = leading_metric(metrics, old)
    assert metric is not None
    before, after = (number(one.scores.get(metric.score) or 0.0) for one in (old, new))
    flags = f" ({', '.join(new.flags)})" * bool(new.flags)
    return f"broke since the baseline: {metric.score} went from {before} to {after}{flags}"


def describe_failure(
    benchmark: str,
    result: Result,
    compared: Compared,
    baseline: Result | None,
    rerun: str,
    own_flags: Mapping[str, str],
) -> str:
    sample, error = result.sample, result.prediction.error
    complaints = [error] if error is not None else [*missed_limits(result), result.failure]
    lines = [f"{benchmark}/{sample.id}: {complaint}" for complaint in complaints if complaint]
    try:
        if error is None and result.misses:
            lines += _causes(result, {**EXPLANATIONS, **own_flags})
            if baseline:
                missed = {miss.metric for miss in result.misses}
                known = (
                    f"{name} {score:.3f}"
                    for name, score in baseline.scores.items()
                    if score is not None and (name in missed or not name.startswith(FIELD))
                )
                lines.append(f"in the baseline: {', '.join(known)}")
            lines += broken_checks(result, baseline, _MOST_CHECKS)
            lines += [*result.details, *_differences(compared)]
            if baseline and any(
                miss.metric in (CHANGED.name, IDENTICAL.name) for miss in result.misses
            ):
                texts = baseline.prediction.text, result.prediction.text
                lines += compact_diff(*texts, labels=("baseline", "answer"))
        if result.snapshot and (recorded := result.snapshot.recorded) is not None:
            lines += compact_diff(recorded, result.prediction.text, labels=("snapshot", "answer"))
    except Exception as fault:  # No fault of a view may cost the run.
        lines.append(f"The differences can't be shown: {explain(fault)}")
    if sample.image is not None:
        lines.append(f"image: {sample.image}")
    lines.append(f"rerun: {rerun}")
    return printable("\n".join(lines))


def _causes(result: Result, meanings: Mapping[str, str]) -> list[str]:
    lines = [f"cause: {flag}: {meanings[flag]}" for flag in result.flags]
    if not result.flags and result.causes:
        main = max(result.causes, key=result.causes.__getitem__)
        words = f"{main}: {meanings[main]}" if main in meanings else "misread characters"
        lines.append(f"cause: {words}")
    return [*lines, f"hint:  {result.hint}"] if result.hint else lines


def _differences(compared: Compared) -> list[str]:
    lines = []
    if boxes := compared.boxes:
        matched = len(boxes.pairs)
        lines.append(
            f"boxes: {matched} matched, {len(boxes.gold) - matched} missed, "
            f"{len(boxes.answer) - matched} spurious"
        )
    if compared.gold is not None and compared.answer is not None:
        lines += compact_diff(compared.gold, compared.answer)
    return lines


def compact_diff(
    gold: str, answer: str, places: int = 3, labels: tuple[str, str] = ("gold", "answer")
) -> list[str]:
    """Return a pair of lines for each of the worst places, with what differs in [brackets]."""
    groups = _grouped(differences(gold, answer))
    sizes = [sum(place.size for place in group) for group in groups]
    worst = sorted(range(len(groups)), key=lambda index: -sizes[index])[:places]
    width = max(map(len, labels))
    lines = []
    for index in sorted(worst):
        group = groups[index]
        # The context stops short of the differences that these lines don't mark.
        before = group[0].gold - (groups[index - 1][-1].gold_end if index else 0)
        following = groups[index + 1][0].gold if index + 1 < len(groups) else len(gold)
        context = before, following - group[-1].gold_end
        lines += [
            f"at character {group[0].gold + 1:,}{_hidden(gold, answer, group)}:",
            f"  {labels[0]:<{width}}  {_excerpt(gold, [place[:2] for place in group], *context)}",
            f"  {labels[1]:<{width}}  {_excerpt(answer, [place[2:] for place in group], *context)}",
        ]
    if rest := len(groups) - len(worst):
        lines.append(f"and {counted(rest, 'more place')}")
    return [printable(line) for line in lines]


def _grouped(places: list[Stretch]) -> list[list[Stretch]]:
    groups: list[list[Stretch]] = []
    for place in places:
        first = groups[-1][0] if groups else None
        if first and max(place.gold_end - first.gold, place.answer_end - first.answer) <= _SPAN:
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


def _hidden(gold: str, answer: str, group: list[Stretch]) -> str:
    """Name the first swap that the eye could miss: look-alikes, marks, invisible characters."""
    for place in group:
        left, right = gold[place.gold : place.gold_end], answer[place.answer : place.answer_end]
        if left and right and left[0] == right[0]:
            left, right = left[1:], right[1:]
        if look_alike(left, right):
            return f", {describe_text(left)} became {describe_text(right)}"
    return ""
