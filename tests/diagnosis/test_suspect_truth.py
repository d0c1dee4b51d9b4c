import itertools
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import need_tesseract, real_data
from triage_runs import scored
from triage_texts import ARABIC, CHINESE, PROSE, book, misread

from pytest_ocrbench.diagnosis.consensus import agreements
from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.records import Sample


def found(golds, answers, **fields):
    samples = [Sample(str(n), None, gold, **fields) for n, gold in enumerate(golds)]
    return {(int(s.id), int(s.other), s.mutual) for s in swaps(list(map(scored, samples, answers)))}


@pytest.mark.parametrize("like", [PROSE, ARABIC, CHINESE])
@pytest.mark.parametrize("length", [40, 1500])
def test_swapped_and_shifted_labels_are_named_and_misread_pages_are_not(like, length):
    golds = [book(length, like, seed) for seed in range(40)]
    assert found(golds, [misread(gold, 0.5, 1) for gold in golds]) == set()
    answers = [misread(gold, 0.1, 1) for gold in golds]
    answers[3], answers[17], answers[20] = answers[17], answers[3], answers[21]
    assert found(golds, answers) == {(3, 17, True), (17, 3, True), (20, 21, False)}


def test_forms_that_differ_in_a_few_fields_are_told_apart():
    golds = [f"{PROSE[:500]} {book(120, seed=n)}" for n in range(60)]
    answers = [misread(gold, 0.02, n) for n, gold in enumerate(golds)]
    assert found(golds, [misread(gold, 0.15) for gold in golds]) == set()
    answers[0], answers[1] = answers[1], answers[0]
    assert found(golds, answers) == {(0, 1, True), (1, 0, True)}


def test_a_model_error_that_happens_to_fit_another_page_is_no_swap():
    assert found(["TOTAL 12", "TOTAL 13"], ["TOTAL 13", "TOTAL 13"]) == set()
    assert found([PROSE, PROSE[:100]], [PROSE[:100], PROSE[:100]]) == set()
    assert found([PROSE, PROSE], [misread(PROSE, 0.3), ""]) == set()
    assert found([PROSE[:400], PROSE[400:]], [PROSE[400:], PROSE[:400]], page="one") == set()


def test_short_labels_are_named_if_the_match_is_mutual():
    assert found(["TOTAL", "CASH"], ["CASH", "TOTAL"]) == {(0, 1, True), (1, 0, True)}


def test_two_swapped_arabic_pages_are_named_and_none_of_the_untouched(bench, pytester):
    need_tesseract("ara")
    (source,) = (real_data("muqtabas-arabic-pages") / "transkribus").iterdir()
    pages = pytester.mkdir("pages")
    for file in [*source.glob("*.tif"), *source.glob("txt/*.txt")]:
        shutil.copyfile(file, pages / file.name)
    words = "--ocr-model=tesseract", "--ocr-model-option=lang=ara", "--ocr-data=pages"
    assert "Suspect" not in bench(*words).output
    a, b = sorted(pages.glob("*.txt"))[2:8:5]
    texts = a.read_bytes(), b.read_bytes()
    b.write_bytes(texts[0])
    a.write_bytes(texts[1])
    (line,) = (line for line in bench(*words).output.splitlines() if "Suspect" in line)
    assert f"{a.stem} and {b.stem} may be swapped" in line


def agreed(gold, *answers):
    return [(one.gold, one.reading, one.models) for one in agreements(gold, answers, len(answers))]


def test_a_typo_in_the_gold_is_where_the_models_agree():
    gold = PROSE.replace("ledgers", "lodgers")
    answers = [misread(PROSE[60:], 0.03, seed) for seed in range(3)]
    assert agreed(gold, *(PROSE[:60] + text for text in answers)) == [("lodgers", "ledgers", 3)]
    (place,) = agreements(gold, [PROSE, PROSE], 2)
    assert (place.before, place.after) == ("harbour master kept two", "one for the ships")
    assert agreed(CHINESE.replace("女儿", "文儿"), CHINESE, CHINESE) == [("文", "女", 2)]


def test_words_that_the_gold_lacks_or_has_too_many():
    assert agreed(PROSE.replace("two ", ""), PROSE, PROSE) == [("", "two", 2)]
    assert agreed(PROSE, PROSE + " Finis", PROSE + " finis.") == [("", "Finis", 2)]
    assert agreed(PROSE.replace("two", "two stout"), PROSE, PROSE) == [("stout", "", 2)]


def test_one_model_that_reads_the_gold_clears_it():
    typo = PROSE.replace("brig", "prig")
    for answers in ([typo, typo, PROSE], [PROSE, typo, typo], [typo, typo.replace("prig", "trig")]):
        assert agreed(PROSE, *answers) == []
    assert agreed(PROSE, "", typo, typo) == [("brig", "prig", 2)]


def test_it_also_clears_words_before_and_after_the_gold():
    for longer in (f"Incipit {PROSE}", f"{PROSE} Finis"):
        for answers in itertools.permutations([longer, longer, PROSE]):
            assert agreed(PROSE, *answers) == []
        assert len(agreed(PROSE, "", longer, longer)) == 1


def test_format_marks_order_and_empty_answers_are_no_agreement():
    bare = "".join(letter for letter in ARABIC if not "\u064b" <= letter <= "\u0652")
    moved = PROSE[-60:] + " " + PROSE[:-60]
    for gold, answer in [
        (PROSE, f"<p>**{PROSE.upper()}**</p>"),
        (PROSE.replace("harbour", "har-\nbour"), PROSE),
        (f"{PROSE} $$\\frac{{one}}{{two}}$$", PROSE),
        (ARABIC, bare),
        (PROSE, moved),
        (PROSE, ""),
        ("", ""),
    ]:
        assert agreed(gold, answer, answer) == []


@given(st.integers(0, 10_000))
def test_the_order_of_the_models_does_not_matter(seed):
    gold = misread(PROSE, 0.01, seed)
    answers = [misread(PROSE, 0.02, seed + n) for n in range(1, 6)]
    shuffled = random.Random(seed).sample(answers, 5)
    assert [(g, r.lower(), n) for g, r, n in agreed(gold, *answers)] == [
        (g, r.lower(), n) for g, r, n in agreed(gold, *shuffled)
    ]
