import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import aggregate_of
from support import conformance

from pytest_ocrbench import score
from pytest_ocrbench.benchmarks.sard import scorer as sard
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Prediction, Result, Sample

SARD = conformance("sard.jsonl")


def exactly(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize("case", SARD, ids=lambda case: case["id"])
def test_sard_agrees_with_the_recipe(case):
    assert score("sard", case["prediction"], case["gold"]) == exactly(case["expected"])


def test_sard_aggregates():
    def figures(results):
        return {metric.name: aggregate_of(metric, results) for metric in sard.Sard.METRICS}

    expected = conformance("sard.aggregate.json")
    results = [
        Result(
            Sample("", None, "", c["group"]),
            Prediction(),
            score("sard", c["prediction"], c["gold"]),
        )
        for c in SARD
    ]
    assert figures(results) == exactly(expected["overall"])
    for font, means in expected["by_font"].items():
        pages = [result for result in results if result.sample.slices["font"] == font]
        assert figures(pages) | {"count": len(pages)} == exactly(means)


@given(st.text().filter(str.split))
def test_sard_gold_scores_perfectly(gold):
    assert score("sard", gold, gold) == {"cer": 0, "wer": 0, "bleu": len(gold.split()) >= 4}


def test_sard_counts_line_breaks_and_vowel_marks_unless_told_otherwise():
    gold, answer = "العِلم نور", "العلم\nنور"
    assert score("sard", answer, gold)["cer"] == 2 / 10
    assert score("sard", answer, gold, normalize="whitespace")["cer"] == 1 / 10
    assert score("sard", answer, gold, normalize="whitespace,arabic-marks")["cer"] == 0


def test_a_gold_without_words_has_no_error_rate():
    with pytest.raises(InputError, match="no words"):
        score("sard", "one", " ")
