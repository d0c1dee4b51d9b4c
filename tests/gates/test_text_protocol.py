import unicodedata

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench import OcrbenchError, score
from pytest_ocrbench.scoring.normalize import unicode_form

WORDS = st.lists(st.text("abcé字ب", min_size=1, max_size=4), min_size=1).map(" ".join)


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
    assert tuple(score("text", answer, gold).values()) == expected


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
    assert min(scores.values()) >= 0
    assert score("text", gold, gold) == {"cer": 0, "wer": 0, "similarity": 1}


@given(st.lists(st.text("\u0651\u064e\u0301\u0323\u0344\u0f73\uff9e…", min_size=33) | st.text()))
def test_presorting_marks_changes_no_normal_form(parts):
    text = "".join(parts)
    for form in ("NFC", "NFD", "NFKC"):
        assert unicode_form(form, text) == unicodedata.normalize(form, text)
