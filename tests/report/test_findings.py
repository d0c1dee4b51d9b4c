from dataclasses import replace

import pytest
from triage_runs import benchmark_of, run_of
from triage_texts import HOSTILE, PROSE

from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import FLAGS, Prediction, Sample
from pytest_ocrbench.report.blame import Blamer, sample_causes
from pytest_ocrbench.report.findings import percent, why
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.terminal import summary_lines
from pytest_ocrbench.scoring.checks.scorer import CHECKS

LOOP = " and so on" * 30


def judged(*answers, slices=()):
    rows = [
        (Sample(f"p{n}", None, PROSE, {"source": slices[n]} if slices else {}), *answer)
        for n, answer in enumerate(answers)
    ]
    return run_of(benchmark_of("scans", rows)).benchmarks["scans"]


def findings(benchmark):
    return [one.text for one in why(Blamer(benchmark).headline)]


def test_the_error_is_split_by_cause():
    benchmark = judged([PROSE + LOOP], [PROSE + LOOP], [PROSE[:-200]], [PROSE])
    assert findings(benchmark) == [
        "75% of the error is 2 looping pages.",
        "25% of the error is text missing from 1 page.",
    ]


def test_a_regression_is_blamed_on_what_is_new():
    short = PROSE[200:]
    benchmark = judged([short + LOOP, short], [short, short], [PROSE, PROSE[:-40]])
    assert findings(benchmark) == ["100% of the regression is 1 looping page."]


def test_an_improvement_is_not_called_a_regression():
    benchmark = judged([PROSE + LOOP, PROSE], [PROSE, ""])
    assert findings(benchmark) == ["100% of the error is 1 looping page."]


def test_a_failed_model_is_not_blamed_for_an_empty_answer():
    benchmark = judged([Prediction(error="out of memory")], [PROSE])
    assert findings(benchmark) == ["100% of the error is 1 page without an answer."]


def test_a_slice_and_the_confusions_are_named():
    answer = PROSE.replace("P", "\u0420")
    benchmark = judged([answer], [answer], [PROSE], [PROSE], [PROSE], slices="aabbb")
    assert findings(benchmark)[1:] == [
        "100% of the error is in source a, which has 2 of the 5 pages.",
        'Commonest confusions: "P" read as "\u0420" (U+0420 CYRILLIC CAPITAL LETTER ER) ×2.',
    ]


def test_boxes_at_the_wrong_scale_come_with_the_setting_that_fits():
    benchmark = judged([""])
    result = replace(benchmark.results[0], flags=("box_scale",), hint="Try coordinates=0-1000")
    assert findings(replace(benchmark, results=[result])) == [
        "100% of the error is 1 page with boxes at the wrong scale.",
        "Try coordinates=0-1000.",
    ]


def test_a_perfect_or_empty_run_has_no_findings():
    benchmark = judged([PROSE])
    assert findings(benchmark) == findings(replace(benchmark, results=[])) == []


@pytest.mark.parametrize("flag", FLAGS)
def test_every_flag_can_be_worded(flag):
    benchmark = judged([""])
    result = replace(benchmark.results[0], flags=(flag,), causes={flag: 5})
    assert findings(replace(benchmark, results=[result]))[0].startswith("100% of the error is ")


def test_blame_adds_up_and_the_terminal_shows_a_hostile_slice_as_text():
    benchmark = judged([HOSTILE], [PROSE + LOOP], [PROSE], [PROSE], slices=[HOSTILE, *"bbb"])
    causes = Blamer(benchmark).headline_error.causes
    assert sum(cause.share for cause in causes) == pytest.approx(1)
    sentences = [text for text, _ in summary_lines(run_of(benchmark), verbose=True)]
    assert any("\\x1b" in sentence for sentence in sentences)
    assert all(printable(sentence) == sentence for sentence in sentences)


def test_rounding_hides_neither_a_little_nor_the_rest():
    assert [percent(share) for share in (0, 0.001, 0.62, 0.999, 1)] == [
        "0%",
        "<1%",
        "62%",
        "99%",
        "100%",
    ]


ROW = {"type": "table", "id": "row", "cell": "12", "left": "oak"}
PAID = {"type": "present", "id": "paid", "text": "paid"}


@pytest.mark.parametrize(
    ("protocol", "gold", "checks", "answer", "cause"),
    [
        ("olmocr-page", {"tables": [ROW]}, [], "oak 12", "table"),
        ("checks-only", None, [ROW], "oak 12", "table"),
        ("text", "oak, paid", [PAID], "0ak", "checks"),
        ("json-record", {"wood": "oak"}, [PAID], '{"wood": "0ak"}', "checks"),
        ("json-record", [{"wood": "oak"}], [PAID], '[{"wood": "0ak"}]', "checks"),
    ],
)
def test_a_broken_check_is_not_blamed_on_other_faults_and_keeps_its_own(
    protocol, gold, checks, answer, cause
):
    sample = Sample("p", None, gold, protocol=protocol, checks=checks)
    result = Scoring().score(sample, Prediction(answer))[0]
    assert sample_causes(result, CHECKS) == {cause: 1.0}
