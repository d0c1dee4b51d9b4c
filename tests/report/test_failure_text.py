from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from triage_texts import ARABIC, HOSTILE, OTHER, PROSE, book, misread

from pytest_ocrbench.report.failure import compact_diff
from pytest_ocrbench.report.plain import printable

ANY_TEXT = st.text(st.characters(exclude_categories=()))


def test_printable_shows_what_a_terminal_would_obey():
    assert printable("a\x1b[2J\x00\r\u202e\ud800\nب") == "a\\x1b[2J\\x00\\r\\u202e\\ud800\nب"


@given(ANY_TEXT | st.just(HOSTILE))
def test_printable_text_survives_utf8_and_xml(text):
    element = ElementTree.Element("failure")
    element.text = safe = printable(text)
    assert (ElementTree.fromstring(ElementTree.tostring(element, "utf-8")).text or "") == safe
    assert printable(safe) == safe


def test_differences_are_bracketed():
    assert compact_diff("Total due $236.00", "Tota1 due $23.00") == [
        "at character 5:",
        "  gold    Tota[l] due $23[6].00",
        "  answer  Tota[1] due $23[].00",
    ]
    assert compact_diff(PROSE, PROSE) == []


def test_the_worst_place_is_shown_and_the_rest_counted():
    answer = PROSE.replace("harbour", "harbor").replace("oranges", "0ranges")
    answer = answer.replace("He would not hear of it. ", "")
    lines = compact_diff(PROSE, answer, places=1, labels=("snapshot", "now"))
    assert lines[1:] == [
        "  snapshot  … be struck out. [He would not hear of it. ]Rope was ordered…",
        "  now       … be struck out. []Rope was ordered…",
        "and 2 more places",
    ]


def test_a_long_loop_takes_a_few_short_lines():
    lines = compact_diff(PROSE, misread(PROSE[:400], 0.02) + " and the ships" * 7000)
    assert len(lines) <= 10
    assert max(map(len, lines)) < 130
    assert any(" more …" in line and "and the ships" in line for line in lines)


def test_a_mark_stays_on_its_letter_and_is_named():
    lines = compact_diff(ARABIC, ARABIC.replace("\u064e", "\u064f", 1))
    assert "[كَ]" in lines[1]
    assert "[كُ]" in lines[2]
    assert "U+064E ARABIC FATHA became U+064F ARABIC DAMMA" in lines[0]


def test_look_alikes_and_invisibles_can_be_seen():
    assert "CYRILLIC SMALL LETTER A" in compact_diff("bank", "b\u0430nk")[0]
    assert "[\\xa0]" in compact_diff("a b", "a\xa0b")[2]
    assert "ZERO WIDTH SPACE" in compact_diff("ab", "a\u200bb")[0]


@given(ANY_TEXT, ANY_TEXT | st.just(HOSTILE))
def test_any_difference_gives_safe_single_lines(gold, answer):
    lines = compact_diff(gold, answer)
    assert bool(lines) == (gold != answer)
    assert all(printable(line) == line and "\n" not in line for line in lines)


def test_the_worst_place_of_a_long_page_is_found_at_its_end():
    gold = book(120_000)
    lines = compact_diff(gold + " " + OTHER, misread(gold, 0.02), places=1)
    assert "before spring.]" in lines[1]
