import pytest
from support import real_data
from triage_runs import scored
from triage_texts import ARABIC, CHINESE, PROSE, book, misread

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.records import Sample


def pages(count, length, like=PROSE):
    text = book(count * length, like)
    return [text[n * length : (n + 1) * length].strip() for n in range(count)]


def found(golds, answers, **fields):
    samples = [Sample(str(n), None, gold, **fields) for n, gold in enumerate(golds)]
    return {(int(s.id), int(s.other), s.mutual) for s in swaps(list(map(scored, samples, answers)))}


@pytest.mark.parametrize("like", [PROSE, ARABIC, CHINESE])
@pytest.mark.parametrize("length", [40, 800])
def test_swapped_and_shifted_labels_are_named_and_misread_pages_are_not(like, length):
    golds = pages(24, length, like)
    assert found(golds, [misread(gold, 0.5, 1) for gold in golds]) == set()
    answers = [misread(gold, 0.1, 1) for gold in golds]
    answers[3], answers[17], answers[20] = answers[17], answers[3], answers[21]
    assert found(golds, answers) == {(17, 3, True), (20, 21, False)}


def test_forms_that_differ_in_a_few_fields_are_told_apart():
    golds = [f"{PROSE[:500]} {fields}" for fields in pages(60, 120)]
    answers = [misread(gold, 0.02, n) for n, gold in enumerate(golds)]
    assert found(golds, [misread(gold, 0.15) for gold in golds]) == set()
    answers[0], answers[1] = answers[1], answers[0]
    assert found(golds, answers) == {(0, 1, True)}


def test_a_model_error_that_happens_to_fit_another_page_is_no_swap():
    assert found(["TOTAL 12", "TOTAL 13"], ["TOTAL 13", "TOTAL 13"]) == set()
    assert found([PROSE, PROSE[:100]], [PROSE[:100], PROSE[:100]]) == set()
    assert found([PROSE, PROSE], [misread(PROSE, 0.3), ""]) == set()
    assert found([PROSE[:400], PROSE[400:]], [PROSE[400:], PROSE[:400]], page="one") == set()


def test_short_labels_are_named_if_the_match_is_mutual():
    assert found(["TOTAL", "CASH"], ["CASH", "TOTAL"]) == {(0, 1, True)}


def test_two_swapped_real_pages_are_named_and_none_of_the_untouched():
    folder = real_data("dp-bench-markdown")
    paths = sorted(folder.glob("answers/markitdown/*.md"))
    answers = [path.read_text("utf-8") for path in paths]
    golds = [(folder / "gold" / path.name).read_text("utf-8") for path in paths]
    assert found(golds, answers) == set()
    golds[0], golds[2] = golds[2], golds[0]
    assert found(golds, answers) == {(0, 2, True)}
