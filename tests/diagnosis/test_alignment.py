import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from triage_texts import ARABIC, CHINESE, OTHER, PROSE, book, misread, page

from pytest_ocrbench.diagnosis.alignment import differences, edit_runs

WORDS = st.text("abAİΣ \r\n\u0301\u064e\u0e31ب港😀", max_size=60)


def marked(gold, answer):
    """Return the texts of the differences, having checked that all else is the same."""
    pairs, i, j = [], 0, 0
    for place in differences(gold, answer):
        assert i <= place.gold <= place.gold_end
        assert j <= place.answer <= place.answer_end
        assert gold[i : place.gold] == answer[j : place.answer]
        i, j = place.gold_end, place.answer_end
        pairs.append((gold[place.gold : i], answer[place.answer : j]))
    assert gold[i:] == answer[j:]
    return pairs


@given(WORDS, WORDS)
@example("a  \u0301b", "a  b")
@example("a" + "\u0301" * 50 + "\u0e31", "a")
def test_differences_turn_the_gold_into_the_answer_and_split_no_grapheme(gold, answer):
    assert all(left != right for left, right in marked(gold, answer))
    for place in differences(gold, answer):
        for text, cuts in ((gold, place[:2]), (answer, place[2:])):
            for cut in cuts:
                if 0 < cut < len(text) and text[cut - 1] not in "\r\n":
                    assert not unicodedata.combining(text[cut])


@given(WORDS, WORDS)
def test_the_runs_of_edits_add_up_to_the_distance(gold, answer):
    assert sum(run.size for run in edit_runs(gold, answer)) == Levenshtein.distance(gold, answer)


def test_a_short_text_is_found_amid_others():
    pairs = marked("TOTAL 12.50", "The text that I see: TOTAL 12.50 (in all)")
    assert pairs == [("", "The text that I see: "), ("", " (in all)")]


def test_the_cells_of_a_table_in_another_syntax_are_not_marked():
    cells = [str(n * 37 % 91) for n in range(100)]
    pairs = marked(" ".join(cells), "".join(f"<td>{cell}</td>" for cell in cells))
    assert {gold for gold, _ in pairs} == {"", " "}


def test_a_gold_in_capitals_still_lines_up():
    places = differences("SUB TOTAL 65.20 CASH", "Sub Total 65.20 Cash")
    assert places == [(1, 3, 1, 3), (5, 9, 5, 9), (17, 20, 17, 20)]
    assert all(gold == read.upper() for gold, read in marked(PROSE.upper(), PROSE))


def test_unlike_stretches_are_one_difference():
    answer = PROSE[:200] + OTHER + PROSE[400:]
    assert len(marked(PROSE, answer)) == 1


def test_a_misread_word_beside_a_missing_stretch_is_still_found():
    gold = f"The harbour {OTHER} master"
    assert marked(gold, "The harbonr master")[0][0].startswith("ur Quarterly")


def test_a_misread_word_stays_opposite_its_own_among_its_like():
    assert marked("Rope 100 100 100 12", "Rope 1O0 100 100 12") == [("0", "O")]


def test_one_of_two_swapped_columns_is_lined_up():
    left, right = book(5000, seed=1) + " ", book(6000, seed=2) + " "
    pairs = marked(left + right, right + left)
    assert sum(len(gold) for gold, _ in pairs) == pytest.approx(len(left), abs=20)


@pytest.mark.parametrize(
    "gold",
    [page(60_000), book(150_000), book(150_000, ARABIC), book(60_000, CHINESE)],
    ids=["few words", "latin", "arabic", "chinese"],
)
def test_very_long_texts_are_still_lined_up(gold):
    answer = misread(gold[:20_000] + gold[25_000:], 0.01)
    size = sum(max(map(len, pair)) for pair in marked(gold, answer))
    assert 5000 < size < 5000 + len(gold) / 40


def test_a_loop_far_longer_than_its_page_is_one_difference():
    gold = book(3000, CHINESE)
    assert marked(gold, gold + "的船只" * 20_000) == [("", "的船只" * 20_000)]
