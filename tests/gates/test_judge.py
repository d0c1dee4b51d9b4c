"""Gates against a baseline: a worse model fails or is undecided, and noise does neither often."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import judged, languages, outcomes, result, run_of
from scipy import stats

from pytest_ocrbench.records import Metric, Prediction
from pytest_ocrbench.stats.aggregate import Blame
from pytest_ocrbench.stats.paired import chance

OVERALL = "[pages.regression]\ncer.tolerance = 0.01\n"
BY_LANGUAGE = OVERALL + 'cer.by = ["language"]\n'
STRICT = "cer.strict = true\n"
RNG = np.random.default_rng(1)
OLD, NOISE = RNG.uniform(0.02, 0.06, 30), RNG.normal(0, 0.005, 30)


def compared(old, new, text=BY_LANGUAGE):
    return judged(run_of(languages(**new)), text, run_of(languages(**old)))


def not_passed(run):
    return {name: outcome for name, outcome in outcomes(run).items() if outcome != "passed"}


def many_languages(seed, noise=0.0):
    rng = np.random.default_rng(seed)
    return {f"l{n:02}": OLD + 0.1 + rng.normal(0, noise, 30) for n in range(39)}


@pytest.mark.parametrize("last", [0.05, 1, 50])
def test_one_looping_page_does_not_hide_that_all_got_worse(last):
    run = compared({"a": [0.02] * 200}, {"a": [0.05] * 199 + [last]}, OVERALL)
    assert (run.verdict, outcomes(run)["pages.regression.cer"]) == ("fail", "failed")
    assert run.benchmarks["pages"].overall.changes["cer"].low == pytest.approx(0.03)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_nine_empty_pages_of_one_language_among_39_fail(noise):
    old, new = many_languages(1, noise), many_languages(2, noise)
    new["l07"][:9] = 1
    run = compared(old, new)
    assert (run.verdict, outcomes(run)["pages.regression.collapsed"]) == ("fail", "failed")
    assert outcomes(run)["pages.regression.language.l07.cer"] != "passed"
    assert run.gates[-1].message.startswith("9 pages broke, against 0 mended: l07/0, ")


def test_pages_that_recover_elsewhere_do_not_hide_a_language_that_collapses():
    old, new = many_languages(1, 0.01), many_languages(2, 0.01)
    new["l07"][:9] = 1
    for number in range(10, 25):
        old[f"l{number}"][0] = 1
    assert outcomes(compared(old, new))["pages.regression.language.l07.cer"] != "passed"


@pytest.mark.parametrize(
    ("lost", "won", "outcome"),
    [
        (0, 0, "passed"),
        (1, 0, "inconclusive"),
        (6, 0, "inconclusive"),
        (7, 0, "failed"),
        (2, 1, "passed"),
        (24, 20, "passed"),
        (33, 20, "inconclusive"),
        (40, 20, "failed"),
    ],
)
def test_collapsed_pages_are_held_against_recovered_ones(lost, won, outcome):
    old, new = [0.0] * lost + [1.0] * won + [0.0], [1.0] * lost + [0.0] * won + [0.0]
    run = compared({"a": old}, {"a": new}, OVERALL.replace("0.01", "0.99"))
    assert outcomes(run)["pages.regression.collapsed"] == outcome
    assert (outcome == "failed") == (stats.binom.sf(lost - 1, lost + won, 0.5) <= 0.0125)


def test_the_samples_of_one_page_collapse_as_one():
    def crops(cer):
        return run_of([result(f"p/{n}", cer, page="p") for n in range(20)])

    assert judged(crops(1), OVERALL, crops(0)).gates[-1].value == 1


def test_a_slice_that_gets_worse_fails_while_the_mean_improves():
    old = {"Arabic": OLD[:10], "English": OLD, "French": OLD}
    new = {"Arabic": OLD[:10] + 0.06 + NOISE[:10], "English": OLD - 0.02, "French": OLD}
    run = compared(old, new)
    assert not_passed(run) == {"pages.regression.language.Arabic.cer": "failed"}
    pages = run.benchmarks["pages"]
    assert {name[:6] for name in Blame(pages).regression(pages.headline)} == {"Arabic"}


@pytest.mark.parametrize(
    ("change", "lenient", "verdict", "strict"),
    [
        (0 * NOISE, "passed", "pass", "passed"),
        (0.005 + NOISE / 10, "passed", "pass", "passed"),
        (np.resize([0.03, -0.025], 30), "passed", "pass", "passed"),
        (np.eye(30)[0] * 0.4, "inconclusive", "incomplete", "failed"),
        (np.resize([0.08, -0.055], 30), "inconclusive", "incomplete", "failed"),
        (0.02 + NOISE, "failed", "fail", "failed"),
    ],
)
def test_outcomes_of_a_regression_gate(change, lenient, verdict, strict):
    old, new = {"a": OLD + 0.1}, {"a": OLD + 0.1 + change}
    run = compared(old, new, OVERALL)
    assert (run.gates[0].outcome, run.verdict) == (lenient, verdict)
    assert ("more pages would settle it" in run.gates[0].message) == (lenient == "inconclusive")
    assert compared(old, new, OVERALL + STRICT).gates[0].outcome == strict


@pytest.mark.parametrize(
    ("drops", "others", "verdict"),
    [
        ([0.2, 0.25, 0.3], 0, "incomplete"),
        ([0.05] * 7, -0.1, "fail"),
        ([0.3], 0, "incomplete"),
        ([0.1, 0, 0, 0], 0, "incomplete"),
        ([0.03, 0.03, 0.03], -0.1, "incomplete"),
        ([0.3, 0, 0, -0.01], -0.1, "incomplete"),
    ],
)
def test_a_small_slice_that_gets_worse_never_passes(drops, others, verdict):
    old = {"small": np.full(len(drops), 0.1), "large": np.full(100, 0.1)}
    run = compared(old, {"small": old["small"] + drops, "large": old["large"] + others})
    assert (run.verdict, "pages.regression.language.small.cer" in not_passed(run)) == (
        verdict,
        True,
    )


def test_gains_in_other_languages_do_not_excuse_one():
    old = dict.fromkeys("abcde", [0.1] * 5)
    for others in (0.1, 0.05):
        run = compared(old, dict.fromkeys("bcde", [others] * 5) | {"a": [0.15] * 4 + [0.1]})
        assert not_passed(run) == {"pages.regression.language.a.cer": "inconclusive"}


def test_a_mended_loop_does_not_hide_from_a_users_line_that_the_rest_got_worse():
    run = compared({"a": [7] + [0.03] * 49}, {"a": [0.06] * 50}, OVERALL)
    assert not_passed(run) == {"pages.regression.cer": "failed"}


@pytest.mark.parametrize(("times", "verdict"), [(1.04, "pass"), (1.06, "fail")])
def test_a_tolerance_may_be_a_share_of_the_baselines_error(times, verdict):
    text = OVERALL.replace("0.01", '"5%"')
    assert compared({"a": OLD}, {"a": OLD * times}, text).verdict == verdict


def test_errors_of_the_baseline_do_not_lower_the_bar():
    old = languages(a=[1.0, *OLD[1:]])
    old[0] = replace(old[0], prediction=Prediction(error="lost"))
    assert judged(run_of(languages(a=OLD + 0.02)), BY_LANGUAGE, run_of(old)).verdict == "fail"
    old[:4] = [replace(one, prediction=Prediction(error="lost")) for one in old[:4]]
    (reason,) = judged(run_of(languages(a=OLD)), BY_LANGUAGE, run_of(old)).reasons
    assert "no answer to over a tenth of the samples: a/0, " in reason


def test_blank_pages_that_start_to_hallucinate_fail():
    def blanks(edits):
        counts = {"cer": (edits, 0), "wer": (edits, 0)}
        return run_of([replace(result(str(n), edits), counts=counts) for n in range(6)])

    assert judged(blanks(20), OVERALL, blanks(0)).verdict == "fail"


def test_a_loop_that_dilutes_a_pooled_rate_does_not_make_the_other_pages_better():
    """OmniDocBench divides by the longer text, so a loop adds to the denominator."""
    old = [result(f"{n:02}", 0.1) for n in range(30)]
    new = [*(result(f"{n:02}", 0.13) for n in range(29)), result("29", 0.99, length=50_000)]
    assert judged(run_of(new), OVERALL, run_of(old)).gates[0].outcome == "failed"


@pytest.mark.parametrize("pages", [6, 11, 30, 300])
def test_the_sign_flip_test_agrees_with_scipys(pages):
    drops = np.random.default_rng(pages).normal(1.5 / pages**0.5, 1, pages)
    found = chance(drops / pages, 0.001)
    expected = stats.permutation_test(
        [drops],
        np.mean,
        permutation_type="samples",
        alternative="greater",
        vectorized=True,
        n_resamples=2048,
        random_state=0,
    )
    assert found == pytest.approx(expected.pvalue, abs=1e-12 if pages < 14 else 0.03)


def test_the_interval_of_a_change_agrees_with_students_t():
    found = compared({"a": OLD}, {"a": OLD + NOISE}).benchmarks["pages"].overall.changes
    low, high = stats.ttest_1samp(NOISE, 0).confidence_interval()
    assert (found["cer"].low, found["cer"].high) == pytest.approx((low, high), abs=2e-4)
    mirrored = found["similarity"]
    assert (mirrored.low, mirrored.high) == pytest.approx((-found["cer"].high, -found["cer"].low))


METRICS = [
    Metric("cer", False, pooled=True, maximum=None),
    Metric("wer", False, maximum=None),
    Metric("similarity", True, across="language"),
]
CERS = st.sampled_from([0, 0.02, 0.05, 0.1, 0.3, 0.6, 1, 4, 50])
PAGES = st.lists(
    st.tuples(CERS, CERS, st.sampled_from([10, 100, 3000]), st.sampled_from("aaabc")),
    min_size=1,
    max_size=40,
)


def scored(pages, column):
    return run_of(
        [
            result(f"{n:02}", page[column], page[2], page=str(n * 3 // 4), language=page[3])
            for n, page in enumerate(pages)
        ],
        METRICS,
    )


def table(*metrics, strict=False):
    line = f'{{ tolerance = 0.02, by = ["language"], strict = {str(strict).lower()} }}'
    return "\n".join(["[pages.regression]", *(f"{metric} = {line}" for metric in metrics)])


@given(PAGES, st.sampled_from(METRICS))
def test_adding_a_metric_never_changes_anothers_gate(pages, metric):
    def gates(metrics):
        old, new = (scored(pages, column).benchmarks["pages"].results for column in (0, 1))
        text = table(*(one.name for one in metrics))
        return judged(run_of(new, metrics, rates=()), text, run_of(old, metrics, rates=())).gates

    others = [one for one in METRICS if one is not metric]
    together = gates([metric, *others])
    assert all(judgement in together for judgement in gates([metric]))
    assert all(judgement in together for judgement in gates(others)[:-1])


@given(PAGES, st.booleans())
def test_a_run_passes_against_itself(pages, strict):
    run = scored([*pages, (0.3, 0.3, 100, "of one page")], 0)
    text = table("cer", "wer", "similarity", "loop_rate", strict=strict).replace("0.02", "0")
    assert judged(run, text, run).verdict == "pass"
