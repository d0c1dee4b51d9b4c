import unicodedata
from collections import Counter

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench import OcrbenchError, Scorer, score
from pytest_ocrbench.scoring import scorers
from pytest_ocrbench.scoring.normalize import unicode_form

WORDS = st.lists(st.text("abcé한ب", min_size=1, max_size=4), min_size=1).map(" ".join)


@pytest.mark.parametrize(
    ("answer", "gold", "expected"),
    [
        ("\u202be\u0301 \r\n b\u200f ", "é b", (0, 0, 1)),
        ("Hello", "hello", (0.2, 1, 0.8)),
        ("", "ab cd", (1, 1, 0)),
        ("", "", (0, 0, 1)),
        ("ab cd", " ", (5, 2, 0)),
        ("ab ab ab", "ab", (3, 2, 0.25)),
    ],
)
def test_known_scores(answer, gold, expected):
    scores = score("text", answer, gold)
    assert (scores["cer"], scores["wer"], scores["similarity"]) == expected


@pytest.mark.parametrize(
    ("answer", "gold", "expected"),
    [
        ("TOTAL 12.50", "total RM12.50", 1),
        ("TOTAL 1250", "TOTAL 12.50", 0),
        ("12.5 12,50 112.50 12.500", "12.50", 0),
        ("3 then 1, and 2.", "1 2 3", 1),
        ("9.50", "9.50 9.50", 0.5),
        ("rounding 0.02", "rounding -0.02", 0),
        ("−0.02", "-0.02", 1),
        ("50", ".50", 0),
        ("$5.00", "-$5.00", 0),
        ("5.00", "–5.00", 0),
        ("9.50", "9.50-", 0),
        ("-9.50", "9.50-", 1),
        ("9.50 10.50", "9.50-10.50", 1),
        ("价格5", "价格-5", 0),
        ("５０．１２", "１２．５０", 0),
        ("No. 5 ... 7", "No.5 ...7", 1),
        ("26 12 2025", "26-12-2026", 2 / 3),
        ("\u200f١٢٫٥٠ 3", "١٢٫٥٠ ٣", 0.5),
        ("102", "10²", 0),
        ("", "7", 0),
        ("7", "seven", None),
    ],
)
@pytest.mark.parametrize("normalize", ["", "none", "punctuation,case,nfkc,marks"])
def test_numbers_are_exact_under_any_normalisation(answer, gold, expected, normalize):
    assert score("text", answer, gold, normalize=normalize)["numbers"] == expected


@given(WORDS, WORDS)
def test_word_f1_is_the_f1_of_the_bags(answer, gold):
    found, wanted = Counter(answer.split()), Counter(gold.split())
    f1 = 2 * (found & wanted).total() / (found.total() + wanted.total())
    assert score("text", answer, gold)["word_f1"] == f1
    assert score("text", " ".join(reversed(gold.split())), gold)["word_f1"] == 1


def test_exact_match_is_of_the_normalised_texts():
    assert score("text", "a  b\n", "a b")["exact_match"] == 1
    assert score("text", "A b", "a b")["exact_match"] == 0
    assert score("text", "A b", "a b", normalize="case")["exact_match"] == 1


def test_named_steps_add_to_the_default_ones_or_replace_them():
    assert score("text", "A,  b", "a b", normalize="Case, punctuation")["cer"] == 0
    assert score("text", "a  b", "a b", normalize="none")["cer"] == 1 / 3


@pytest.mark.parametrize(
    ("protocol", "context", "meant"),
    [
        ("txet", {}, "text"),
        ("text", {"normalise": ""}, "normalize"),
        ("text", {"normalize": "cas"}, "case"),
    ],
)
def test_a_wrong_name_gets_a_suggestion(protocol, context, meant):
    with pytest.raises(OcrbenchError, match=f'Did you mean "{meant}"'):
        score(protocol, "", "", **context)


@given(WORDS, WORDS)
def test_it_agrees_with_jiwer(answer, gold):
    scores = score("text", answer, gold)
    assert scores["cer"] == pytest.approx(jiwer.cer(gold, answer))
    assert scores["wer"] == pytest.approx(jiwer.wer(gold, answer))


@given(st.text(), st.text())
def test_bounds_and_identity(answer, gold):
    scores = score("text", answer, gold)
    assert 0 <= scores["similarity"] <= 1
    assert min(value for value in scores.values() if value is not None) >= 0
    perfect = score("text", gold, gold)
    assert perfect.pop("numbers") in (1, None)
    assert perfect == {"cer": 0, "wer": 0, "similarity": 1, "exact_match": 1, "word_f1": 1}


@given(st.lists(st.text("\u0651\u064e\u0301\u0323\u0344\u0f73\uff9e…", min_size=33) | st.text()))
def test_presorting_marks_changes_no_normal_form(parts):
    text = "".join(parts)
    for form in ("NFC", "NFD", "NFKC"):
        assert unicode_form(form, text) == unicodedata.normalize(form, text)


def test_no_plugin_can_pass_for_a_built_in_scorer_in_a_run_file():
    with pytest.raises(OcrbenchError, match='"text", which is built in'):
        scorers({"text": Scorer})
