"""Joins what a comparison of the texts shows with the faults that only the scorer can see."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from pytest_ocrbench.diagnosis.causes import Diagnosis, diagnose
from pytest_ocrbench.scoring.base import Compared, Measured

_OF_THE_WHOLE_PAGE = ("empty", "refusal", "truncated")


def explain_faults(compared: Compared, measured: Measured, truncated: bool) -> Diagnosis:
    answer = compared.answer if measured.unexplained is None else measured.unexplained
    found = diagnose(compared.gold or "", answer or "", truncated)
    flags = {*found.flags, *measured.flags}
    if not measured.causes:
        return replace(found, flags=tuple(flags))

    causes, of_the_parts = Counter(found.causes), Counter(measured.causes)
    main = next(iter(found.causes), None)
    if main in _OF_THE_WHOLE_PAGE or "empty" in flags:
        # That the page's tables and headings are missing too says nothing new.
        main = main if main in _OF_THE_WHOLE_PAGE else "empty"
        flags -= of_the_parts.keys() - {main}
        of_the_parts = Counter({main: of_the_parts.total()})
    return Diagnosis(tuple(flags), dict((causes + of_the_parts).most_common()), found.confusions)
