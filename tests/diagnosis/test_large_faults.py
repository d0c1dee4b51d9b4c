"""Causes of pages that are too long to be aligned whole."""

import random
from itertools import pairwise
from unittest.mock import Mock

import pytest
from rapidfuzz.distance import Levenshtein
from triage_texts import ARABIC, CHINESE, OTHER, PROSE, book, misread, page

from pytest_ocrbench.diagnosis.alignment import _cuts, section_edits
from pytest_ocrbench.diagnosis.causes import diagnose
from pytest_ocrbench.scoring.edits import char_edits
from pytest_ocrbench.scoring.normalize import strip_marks

LENGTH = 64_000
BOOKS = {
    "latin": book(LENGTH),
    "arabic": book(LENGTH, ARABIC),
    "chinese": book(LENGTH, CHINESE),
    "repeating": " ".join([PROSE] * 75),
}
GOLD = BOOKS["latin"]
FAULTS = ["loop", "omission", "reading_order"]


def diagnosed(gold, answer, truncated=False):
    edits = char_edits(gold, answer)
    found = diagnose(gold, answer, truncated)
    assert sum(found.causes.values()) == edits
    assert all(count > 0 for count in found.causes.values())
    return found


def with_fault(text, flag, share, size):
    at = int((len(text) - size) * share)
    before, stretch, after = text[:at], text[at : at + size], text[at + size :]
    if flag == "loop":
        at = int(len(text) * share)
        return text[:at] + text[1000:1014] * (size // 14) + text[at:]
    rest = before + after
    if flag == "omission":
        return rest
    return rest[: len(rest) // 3] + stretch + rest[len(rest) // 3 :]


@pytest.mark.parametrize("flag", FAULTS)
@pytest.mark.parametrize(
    ("name", "rate", "size", "shares"),
    [
        ("latin", 0.15, 200, (0, 0.7, 1)),
        ("arabic", 0.02, 9000, (0.7, 1, 0)),
        ("chinese", 0.02, 200, (1, 0, 0.7)),
        ("repeating", 0.02, 200, (0.7, 0.7, 0.7)),
    ],
)
def test_a_fault_is_found_wherever_it_lies(name, rate, size, shares, flag):
    """Each fault lies at the start of one page, amid another, and at the end of a third."""
    share = shares[FAULTS.index(flag)]
    answer = with_fault(misread(BOOKS[name], rate), flag, share, size)
    found = diagnosed(BOOKS[name], answer)
    assert found.flags == (flag,)
    assert 0.7 * size < found.causes[flag] < 2.1 * size


@pytest.mark.parametrize(("name", "rate"), list(zip(BOOKS, [0.02, 0.15, 0.15, 0.15], strict=True)))
def test_misread_letters_alone_get_no_flag_and_are_counted_closely(name, rate):
    gold, answer = BOOKS[name], misread(BOOKS[name], rate)
    assert diagnosed(gold, answer).flags == ()
    assert 1 <= section_edits(gold, answer) / char_edits(gold, answer) < 1.001


def test_a_loop_of_a_phrase_that_the_page_often_has_is_a_loop():
    gold = " and the ships ".join(GOLD[at : at + 500] for at in range(0, LENGTH, 500))
    assert diagnosed(gold, gold + " and the ships" * 30).flags == ("loop",)


def test_a_refusal_is_found_although_the_page_has_its_words():
    gold = f"{GOLD} I cannot come today. {OTHER}"
    assert diagnosed(gold, "I cannot transcribe this image.").flags == ("refusal",)


@pytest.mark.parametrize(
    ("answer", "truncated", "flags"),
    [
        ("", False, ("empty",)),
        (misread(GOLD[:55_000], 0.02), True, ("truncated",)),
        (GOLD[:30_000] + " and so on" * 9000, True, ("truncated", "loop")),
        (GOLD + "".join(f" Line {n}." for n in range(200)), False, ("loop",)),
        (GOLD + " ." * 300, False, ("loop",)),
        (" ".join([GOLD] * 3), False, ("loop",)),
        (misread(GOLD, 0.02) + " " + OTHER, False, ("insertion",)),
        (misread(GOLD[32_000:] + GOLD[:32_000], 0.02), False, ("reading_order",)),
        (GOLD.upper(), False, ("format_only",)),
        (book(LENGTH, ARABIC), False, ("wrong_script",)),
    ],
    ids=lambda value: ascii(value)[-20:],
)
def test_the_other_flags_hold(answer, truncated, flags):
    assert diagnosed(GOLD, answer, truncated).flags == flags


def test_lost_marks_dont_hide_an_omission():
    bare = strip_marks(book(2 * LENGTH, ARABIC))
    found = diagnosed(book(2 * LENGTH, ARABIC), bare[:60_000] + bare[60_100:])
    assert "omission" in found.flags
    assert next(iter(found.causes)) == "marks_only"


def test_confusions_are_counted_to_the_end():
    assert diagnosed(GOLD, GOLD.replace("v", "#")).confusions[0] == ("v", "#", GOLD.count("v"))


@pytest.mark.parametrize(
    "answer", [misread(GOLD, 0.15), page(LENGTH), "." * LENGTH, GOLD[::-1] * 2], ids=range(4)
)
def test_sections_cover_both_texts_and_have_a_short_side(answer):
    cuts = _cuts(GOLD, answer)
    assert (cuts[0], cuts[-1]) == ((0, 0), (len(GOLD), len(answer)))
    for (i, j), (i_end, j_end) in pairwise(cuts):
        assert 0 <= min(i_end - i, j_end - j) <= 4000


def test_the_scorers_exact_distance_is_not_computed_again(monkeypatch):
    answer = misread(GOLD[9000:] + GOLD[:9000], 0.02)
    edits, lengths = char_edits(GOLD, answer), []

    def distance(a, b, **hints):
        lengths.append(min(len(a), len(b)))
        return Levenshtein.distance(a, b, **hints)

    counting = Mock(wraps=Levenshtein, distance=distance)
    monkeypatch.setattr("pytest_ocrbench.scoring.edits.Levenshtein", counting)
    assert sum(diagnose(GOLD, answer, False).causes.values()) == edits
    assert 0 < max(lengths) < len(GOLD) / 4


@pytest.mark.parametrize("seed", range(3))
def test_dropped_and_added_letters_dont_hide_an_omission_on_a_reordered_page(seed):
    text = misread(GOLD, 0.15, seed).replace("vo", "voo")
    answer = text[:1000] + text[1300:30_000] + text[30_060:] + text[1000:1300]
    assert diagnosed(GOLD, answer).flags == ("omission", "reading_order")


def test_a_long_unrelated_answer_of_few_words_is_no_loop():
    answer = " ".join(random.Random(0).choices(OTHER.split()[:24], k=1500))
    assert diagnose(PROSE, answer, False).flags == ("insertion",)


@pytest.mark.parametrize("start", ["", PROSE])
@pytest.mark.parametrize(
    "words", [["ja", "nein"], ["und die Frau", "und der Mann", "und das Kind"]]
)
def test_a_few_words_in_any_order_are_a_loop(start, words):
    answer = " ".join([start, *random.Random(0).choices(words, k=120)])
    assert "loop" in diagnose(PROSE, answer, False).flags
