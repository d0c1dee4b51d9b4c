"""An answer's flags and causes: those of its text, its scorer's, and how its generation ended."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import groupby

from rapidfuzz.fuzz import partial_ratio, partial_ratio_alignment

from pytest_ocrbench.diagnosis.causes import (
    MISREAD,
    STRETCH,
    Diagnosis,
    diagnose,
    is_refusal,
    largest_first,
)
from pytest_ocrbench.diagnosis.characters import letters
from pytest_ocrbench.records import Prediction
from pytest_ocrbench.scoring.base import Compared, Measured
from pytest_ocrbench.scoring.fields import UNREAD
from pytest_ocrbench.scoring.loops import loops_anywhere, runaway_end, runs_away
from pytest_ocrbench.scoring.page_breaks import pages_of

_OF_THE_WHOLE_PAGE = ("empty", "refusal", "truncated")
_IS_IN_THE_GOLD = 70
"""Percent of a few lines' characters."""
_LONGEST_REFUSAL = 500


def explain_faults(
    compared: Compared, measured: Measured, prediction: Prediction, gold: object
) -> Diagnosis:
    """`prediction` and `gold` are as they were before the scorer prepared them."""
    if compared.leaves is not None:
        return _of_a_record(measured, prediction)
    found = diagnose(compared.gold or "", unexplained(compared, measured), prediction.was_cut)
    return name_faults(found, compared, measured, prediction, gold)


def unexplained(compared: Compared, measured: Measured) -> str:
    """Give the answer without the faults that its scorer has named."""
    return (compared.answer if measured.unexplained is None else measured.unexplained) or ""


def name_faults(
    found: Diagnosis, compared: Compared, measured: Measured, prediction: Prediction, gold: object
) -> Diagnosis:
    """Add to what was `found` in the texts, and rename what a fault of the whole page explains."""
    flags, causes = {*found.flags, *measured.flags}, defaultdict(int, found.causes)

    main = next(iter(causes), None)
    whole = main if main in _OF_THE_WHOLE_PAGE else "empty" if "empty" in flags else None
    for part, edits in measured.causes.items():
        causes[whole or part] += edits
        if whole and part != whole:  # That its tables and headings are missing says nothing new.
            flags.discard(part)
    if "invalid_json" in flags:  # The answer is not blank, though no text came of it.
        flags.discard("empty")
        causes["invalid_json"] += causes.pop("empty", 0)
    if "loop" not in flags and _hides_a_loop(compared, prediction, gold):
        flags.add("loop")
    if prediction.was_cut and "loop" in flags and not causes["loop"]:
        causes["loop"] = causes.pop("truncated", 0) + causes.pop("empty", 0)
    if lost := _lost_page(prediction.text, gold, "omission" in flags):
        flags = flags - {"omission"} | {lost}
        causes[lost] += causes.pop("omission", 0) or causes.pop(MISREAD, 0)
    if prediction.reduced_image:
        flags.add("reduced_image")
    if prediction.was_refused:  # Whatever is missing or stands in its place, the refusal is why.
        flags = flags - {"omission", "insertion", "invalid_json"} | {"refusal"}
        return Diagnosis(tuple(flags), largest_first({"refusal": sum(causes.values())}))
    return Diagnosis(tuple(flags), largest_first(causes), found.confusions)


def flag_alone(measured: Measured, prediction: Prediction, is_a_record: bool) -> Diagnosis:
    """Find what needs no gold. The first fault is the cause, and the others follow from it."""
    pages = [page for page in pages_of(prediction.text) if page.strip()]
    is_text = not is_a_record or bool(measured.flags)
    # A long answer that opens with an apology is more likely a letter.
    short = (page for page in pages if is_text and len(page) <= _LONGEST_REFUSAL)
    is_blank = not pages and prediction.blank_image and not measured.flags
    faults = {
        "refusal": prediction.was_refused or any(is_refusal("", page) for page in short),
        "loop": loops_anywhere(prediction.text)
        or any(map(_ends_in_a_loop, pages_of(prediction.raw or prediction.text))),
        "truncated": prediction.was_cut,
        "empty": not pages and not is_blank,
    }
    flags = [*filter(faults.get, faults), *measured.flags]
    causes = dict.fromkeys(flags[:1], 1)
    return Diagnosis((*flags, *["reduced_image"] * prediction.reduced_image), causes)


def _ends_in_a_loop(page: str) -> bool:
    """Also where a record's brackets, or a fence, were closed after it."""
    return runs_away(page) or runs_away(page.rstrip("]}` \n"))


def _lost_page(answer: str, gold: object, lacks_text: bool) -> str | None:
    """Flag a document one of whose pages was refused, or left empty though the gold goes on."""
    if not isinstance(gold, str) or len(pages := pages_of(answer)) == 1:
        return None
    openings = (page[:160] for page in pages if is_refusal("", page))
    if any(partial_ratio(opening, gold) < _IS_IN_THE_GOLD for opening in set(openings)):
        return "refusal"

    def place(words: str, at_its_end: bool) -> int:
        found = partial_ratio_alignment(words, gold)
        return 0 if found is None else found.dest_end if at_its_end else found.dest_start

    runs = [list(some) for _, some in groupby(map(str.strip, pages), key=bool)]
    for number in (n for n, run in enumerate(runs) if lacks_text and not run[0]):
        start = place(runs[number - 1][-1][-60:], True) if number else 0
        end = place(runs[number + 1][0][:60], False) if runs[number + 1 :] else len(gold)
        if len(letters(gold[start:end])) >= STRETCH:
            return "empty"
    return None


def _of_a_record(measured: Measured, prediction: Prediction) -> Diagnosis:
    """The scorer has named each leaf's fault. Where it could not read the answer, this says why."""
    is_unread = not set(UNREAD).isdisjoint(measured.flags)
    pages = pages_of(prediction.text) if is_unread else ()
    whys = {
        "refusal": prediction.was_refused
        or any("{" not in page and is_refusal("", page) for page in pages),
        "loop": any(map(_ends_in_a_loop, pages)),
        "truncated": prediction.was_cut,
        "empty": any(not page.strip() for page in pages),
    }
    flags = [flag for flag, is_so in whys.items() if is_so]

    def renamed(faults: Mapping[str, int]) -> dict[str, int]:
        named: Counter[str] = Counter()
        for fault, count in faults.items():
            named[flags[0] if flags and fault in UNREAD else fault] += count
        return largest_first(named)

    return Diagnosis(
        flags=(*flags, *measured.flags, *["reduced_image"] * prediction.reduced_image),
        causes=renamed(measured.causes),
        wrong_fields={path: renamed(faults) for path, faults in measured.wrong_fields.items()},
    )


def _hides_a_loop(compared: Compared, prediction: Prediction, gold: object) -> bool:
    """Look for a loop in the model's own words that converting or normalising them took out."""
    words = prediction.text if prediction.raw is None else prediction.raw
    if words == compared.answer:
        return False
    end = runaway_end(words, gold if isinstance(gold, str) else "", prediction.was_cut)
    if end is None:
        return False
    # What is left of it in the scored answer has been judged against the gold already.
    looped = letters(end.partition(">")[2] or end)
    return not looped or looped not in letters(compared.answer or "")
