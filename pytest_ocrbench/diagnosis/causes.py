"""Why one text differs from another: flags, edits by cause, and character confusions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from pytest_ocrbench.diagnosis.alignment import LONG, edit_runs, section_edits
from pytest_ocrbench.diagnosis.characters import (
    bones,
    has_markup,
    letters_by_script,
    without_format,
    without_marks,
)
from pytest_ocrbench.diagnosis.large_faults import UNRELATED, undo_large_faults
from pytest_ocrbench.records import FLAGS
from pytest_ocrbench.scoring.base import BOX_FLAGS
from pytest_ocrbench.scoring.edits import page_edits

MISREAD = "misread"
MOST_CONFUSIONS = 12

EXPLANATIONS = {
    "truncated": "The token limit, the context or a server's check for loops cut the answer off.",
    "loop": "The answer repeats itself where the page doesn't.",
    "empty": "The answer is blank, but the page has text.",
    "refusal": "The model declined to read the page, or its provider's filter blocked it.",
    "omission": "A stretch of the page is missing from the answer.",
    "insertion": "The answer has a stretch that is not in the gold.",
    "reading_order": "The text is there, but in another order.",
    "marks_only": "Edits of accents or vowel marks only, on the right letters.",
    "format_only": "Edits of spacing, letter case, punctuation or markup only.",
    "wrong_script": "Text came out in another writing system than the page's.",
    **BOX_FLAGS,
    "reduced_image": (
        "The server found the image too large, and got it as JPEG or smaller. "
        "To treat all pages alike, set image_format=jpeg or longest_edge."
    ),
}

STRETCH = 16
_REFUSAL = re.compile(
    r"\b(?:i(?:['’]m| am) (?:very |really )?(?:sorry|unable|not able|afraid)|i apologi[sz]e"
    r"|i (?:can ?not|can['’]t|could ?not|couldn['’]t|won['’]t|will not|must decline)"
    r"|i (?:do not|don['’]t) (?:see|have)|as an ai\b|sorry, (?:but|i)\b"
    r"|unable to (?:read|transcribe|process|extract|assist|help)"
    r"|(?:image|text) is too (?:blurry|small|faint|unclear)"
    r"|es tut mir leid|je suis désolé|je ne peux pas|lo siento|no puedo)"
    r"|抱歉|对不起|我无法|申し訳|عذرا|لا أستطيع|لا يمكنني|извините|я не могу",
    re.IGNORECASE,
)

Swaps = Counter[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Diagnosis:
    flags: tuple[str, ...] = ()
    causes: Mapping[str, int] = field(default_factory=dict)
    """Largest first. They add up to the Levenshtein distance."""
    confusions: tuple[tuple[str, str, int], ...] = ()
    wrong_fields: Mapping[str, Mapping[str, int]] = field(default_factory=dict)


def diagnose(gold: str, answer: str, truncated: bool) -> Diagnosis:
    """Explain the difference between two normalised texts.

    Only their distance takes quadratic time, and the scorer has mostly just paid for that.
    """
    if gold == answer:
        return Diagnosis(("truncated",) if truncated else ())
    edits = page_edits(gold, answer)
    # What undoing a fault saves must be counted in the same way before and after.
    counted = section_edits(gold, answer) if len(gold) > LONG else edits
    found = _explain(gold, answer, truncated, counted)
    return found if counted == edits else replace(found, causes=_reduced_to(edits, found.causes))


def _explain(gold: str, answer: str, truncated: bool, edits: int) -> Diagnosis:
    flags = {"truncated"} if truncated else set()
    if gold.strip() and not answer.strip():
        return _diagnosis(flags | {"empty"}, {"empty": edits})

    least = min(STRETCH, max(len(gold) // 3, 5)) if gold else 1
    if not truncated and (edits < least or 8 * edits < len(gold)):
        swaps, widest = small_swaps(gold, answer)
        if edits < least or widest < least * 3 // 4:
            causes = _small_causes(gold, answer, edits, swaps, least)
            return _diagnosis(_named(causes), causes, swaps)

    mended = undo_large_faults(gold, answer, truncated, least)
    faults = mended.faults
    if mended.found < 0.3 and is_refusal(gold, answer):
        return _diagnosis(flags | {"refusal"} | faults.keys() & {"loop"}, {"refusal": edits})
    left = section_edits(mended.gold, mended.answer)
    if not {"loop", "truncated"} & faults.keys():
        moved = _moved_words(gold, answer, edits)
        if moved >= max(least, edits / 2) and edits - moved < left:
            causes = Counter({"reading_order": moved, MISREAD: edits - moved})
            return _diagnosis(flags | {"reading_order"}, causes)
    if "loop" in faults:
        left = min(left, max(edits - faults["loop"], edits // 2))
    faults = _confirmed(faults, edits - left, least)
    if faults:
        gold, answer = mended.gold, mended.answer
    else:
        left = edits

    # In a page that is mostly wrong, the alignment pairs letters by chance.
    aligned = left <= max(len(gold) // 2, 3)
    swaps = small_swaps(gold, answer)[0] if aligned else Counter()
    small = _small_causes(gold, answer, left, swaps if aligned else None, least)
    if mended.found < UNRELATED and 2 * small["wrong_script"] > left:
        # Scripts differ in length, so nothing says that a stretch is missing or added.
        faults["wrong_script"] = faults.pop("omission", 0) + faults.pop("insertion", 0)
    causes = small + share_out(edits - left, +faults)
    return _diagnosis(flags | _named(causes), causes, swaps)


def _diagnosis(flags: set[str], causes: Mapping[str, int], swaps: Swaps | None = None) -> Diagnosis:
    return Diagnosis(
        tuple(flag for flag in FLAGS if flag in flags),
        largest_first(causes),
        tuple((*swap, n) for swap, n in swaps.most_common()[:MOST_CONFUSIONS]) if swaps else (),
    )


def largest_first(causes: Mapping[str, int]) -> dict[str, int]:
    return {cause: n for cause, n in sorted(causes.items(), key=lambda item: -item[1]) if n}


def _reduced_to(edits: int, causes: Mapping[str, int]) -> dict[str, int]:
    """Take the edits that sections counted too many off the largest causes."""
    reduced = Counter(causes)
    for cause, count in reduced.most_common():
        reduced[cause] -= min(reduced.total() - edits, count)
    return largest_first(reduced)


def _named(causes: Counter[str]) -> set[str]:
    """Marks and format may explain some edits of any page, but flag it only if they explain all."""
    named = {cause for cause, count in causes.items() if count}
    slight = {"marks_only", "format_only"}
    return named if named <= slight else named - slight - {MISREAD}


def _confirmed(faults: Counter[str], saved: int, least: int) -> Counter[str]:
    """Keep the faults whose undoing saved edits, and that are no mere fringe of a larger one."""
    if saved <= 0:
        return Counter()
    shares = share_out(saved, faults)
    fringe = min(max(shares.values(), default=0) / 3, 3 * STRETCH)
    return Counter(
        {
            flag: size
            for flag, size in faults.items()
            if flag in ("loop", "truncated") or shares[flag] >= max(least * 3 // 4, fringe, 1)
        }
    )


def is_refusal(gold: str, answer: str) -> bool:
    phrase = _REFUSAL.search(without_marks(answer[:160])) or _REFUSAL.search(answer[:160])
    # A long text says "I cannot" somewhere, so only its opening can account for the phrase.
    if phrase is None or bones(phrase[0]) in bones(gold[:2000] if len(gold) > LONG else gold):
        return False
    return 2 * section_edits(gold[:160], answer[:160]) > len(answer[:160])


def small_swaps(gold: str, answer: str) -> tuple[Swaps, int]:
    """Count the small swaps, and measure the largest cluster of edits."""
    swaps: list[tuple[str, str]] = []
    clusters, last_end = [0], 0
    for i, i_end, j, j_end in edit_runs(gold, answer):
        size, answer_size = i_end - i, j_end - j
        if size + answer_size <= 3:
            swaps.append((gold[i:i_end], answer[j:j_end]))
        elif size == answer_size <= 3:
            swaps += zip(gold[i:i_end], answer[j:j_end], strict=True)
        if i - last_end > 6:
            clusters.append(0)
        clusters[-1] += size if size > answer_size else answer_size
        last_end = i_end
    return Counter(swaps), max(clusters)


@lru_cache(maxsize=4096)
def _misread_edits(swap: tuple[str, str]) -> int:
    """Return the edits of a swap, or 0 for one of marks and format alone."""
    gold, answer = (without_format(without_marks(side)) for side in swap)
    return 0 if gold == answer else max(map(len, swap))


@lru_cache(maxsize=4096)
def _same_script(gold: str, answer: str) -> bool:
    return len(letters_by_script(gold + answer)) <= 1


def _small_causes(
    gold: str, answer: str, edits: int, swaps: Swaps | None, least: int
) -> Counter[str]:
    """Split the edits of two texts without large faults among marks, format, script and misread."""
    causes: Counter[str] = Counter()
    left = edits
    if swaps is None or has_markup(answer) or has_markup(gold) or _worth_folding(swaps, edits):
        plain_gold, plain_answer = without_format(gold), without_format(answer)
        bare = section_edits(without_marks(plain_gold), without_marks(plain_answer))
        unmarked = min(section_edits(without_marks(gold), without_marks(answer)), edits)
        marks = 0 if plain_gold == plain_answer else max(edits - unmarked, int(not bare))
        for cause, count in (("marks_only", marks), ("format_only", edits - marks - bare)):
            if count > 0:
                causes[cause] = count
                left -= count
    if gold.isascii() and answer.isascii():
        foreign = 0
    else:
        foreign = edits - sum(n for swap, n in (swaps or {}).items() if _same_script(*swap))
    if min(left, foreign) >= least:
        before, after = letters_by_script(gold), letters_by_script(answer)
        lost, gained = (before - after).total(), (after - before).total()
        if min(lost, gained) >= max(least, left / 4):
            whole = 2 * lost > before.total()
            causes["wrong_script"] = left if whole else min(max(lost, gained), left)
            left -= causes["wrong_script"]
    causes[MISREAD] = left
    return causes


def _worth_folding(swaps: Swaps, edits: int) -> bool:
    """Folding both texts costs as much as all else, so first see whether it can explain any."""
    misread = sum(map(_misread_edits, swaps.elements()))
    return edits <= 4 or misread < edits


def _moved_words(gold: str, answer: str, edits: int) -> int:
    """Return the edits left after paying in full for each word that only one side has."""
    before, after = Counter(gold.split()), Counter(answer.split())
    before.subtract(after)
    unpaid = edits - sum((len(word) + 1) * abs(count) for word, count in before.items())
    if unpaid <= 0:
        return 0
    spacing = edits - section_edits(" ".join(gold.split()), " ".join(answer.split()))
    return unpaid - max(spacing, 0)


def share_out(edits: int, weights: Counter[str]) -> Counter[str]:
    total = weights.total()
    shares = Counter({cause: edits * weight // total for cause, weight in weights.items()})
    for cause, _ in weights.most_common(edits - shares.total()):
        shares[cause] += 1
    return shares
