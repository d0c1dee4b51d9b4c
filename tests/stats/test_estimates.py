import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import aggregate_of, judged, languages, result, run_of
from scipy import stats

from pytest_ocrbench.evaluation.subsets import shard, subset
from pytest_ocrbench.records import Metric
from pytest_ocrbench.stats.aggregate import Blame

OLD = np.random.default_rng(1).uniform(0.02, 0.06, 30)


def overall(results, metric="cer"):
    return judged(run_of(results)).benchmarks["pages"].overall.estimates[metric]


def test_each_kind_of_aggregate():
    results = [
        result("a", 0.1, 100, page="p", kind="x"),
        result("b", 0.5, 300, page="p", kind="x"),
        result("c", 0.9, 100, page="q", kind="y"),
    ]
    x = Metric("cer", False, where={"kind": ["x"]})
    y = Metric("similarity", True, where={"kind": ["y"]})
    expected = [
        (Metric("cer", False), 0.5),
        (Metric("cer", False, pooled=True), 250 / 500),
        (Metric("cer", False, across="kind"), (0.3 + 0.9) / 2),
        (Metric("cer", False, pooled=True, across="page"), (0.4 + 0.9) / 2),
        (Metric("both", True, terms=[x, y]), (0.7 + 0.1) / 2),
    ]
    assert [aggregate_of(m, results) for m, _ in expected] == pytest.approx(
        [v for _, v in expected]
    )
    assert aggregate_of(expected[-1][0], results[:2]) is None


def test_a_blank_page_adds_its_edits_and_no_length():
    blank = replace(result("blank", 7), counts={"cer": (7, 0), "wer": (1, 0)})
    assert overall([blank]).value == 7
    assert overall([blank, result("a", 0.03)]).value == pytest.approx(0.1)


def test_an_interval_agrees_with_students_t():
    found = overall(languages(a=OLD))
    low, high = stats.ttest_1samp(OLD, 0).confidence_interval()
    assert found.high - found.low == pytest.approx(high - low, rel=0.06)
    rate = overall(languages(a=OLD), "pass_rate")
    assert rate.low == pytest.approx(stats.binomtest(30, 30).proportion_ci(method="wilson").low)


def test_a_composite_with_one_page_in_a_term_has_no_interval():
    terms = [Metric("cer", False, where={"language": [name]}) for name in "ab"]
    run = judged(run_of(languages(a=OLD, b=[0.1]), [Metric("both", True, terms=terms)]))
    assert run.benchmarks["pages"].overall.estimates["both"].low is None


def test_samples_of_one_page_are_resampled_together():
    copies = [result(f"{n}/{k}", cer, page=str(n)) for n, cer in enumerate(OLD) for k in range(8)]
    assert overall(copies).high == pytest.approx(overall(languages(a=OLD)).high, abs=5e-4)


def test_one_page_that_drives_a_mean_is_named():
    results = languages(a=[0.01] * 9 + [3])
    assert overall(results).driver == "a/9"
    assert overall(results[:9]).driver is None
    benchmark = judged(run_of(results)).benchmarks["pages"]
    shares = Blame(benchmark).error(benchmark.headline)
    assert shares["a/9"] == pytest.approx(3 / 3.09)


def test_the_order_of_results_changes_no_digit():
    results = languages(a=OLD, b=OLD[::-1] * 2)
    shuffled = random.Random(0).sample(results, len(results))
    assert judged(run_of(results)).benchmarks == judged(run_of(shuffled)).benchmarks


def test_a_figures_interval_does_not_depend_on_the_other_metrics():
    results = languages(a=OLD, b=OLD + 0.3)
    plain, clustered = Metric("cer", False), Metric("similarity", True, across="language")

    def figures(*metrics):
        return judged(run_of(results, metrics)).benchmarks["pages"].overall.estimates

    together = figures(clustered, plain)
    for metric in (plain, clustered):
        assert together[metric.name].high == pytest.approx(figures(metric)[metric.name].high)


SAMPLES = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xy")), min_size=1).map(
    lambda pairs: [
        result(str(n), 0, page=str(n // 2), a=a, b=b).sample for n, (a, b) in enumerate(pairs)
    ]
)


@given(SAMPLES, st.integers(1, 9), st.integers(0, 3))
def test_a_subset_is_stable_and_spread(samples, limit, seed):
    drawn = subset(samples, limit, seed)
    assert len(drawn) == min(limit, len(samples))
    assert drawn == subset(samples[::-1], limit, seed)[::-1]
    if limit >= 4:
        assert {p for s in drawn for p in s.slices.items()} == {
            p for s in samples for p in s.slices.items()
        }


@given(SAMPLES, st.integers(1, 5))
def test_shards_hold_each_page_once(samples, count):
    parts = [shard(samples, index + 1, count) for index in range(count)]
    assert sorted(s.id for part in parts for s in part) == sorted(s.id for s in samples)
    assert sum(len({s.page for s in part}) for part in parts) == len({s.page for s in samples})
