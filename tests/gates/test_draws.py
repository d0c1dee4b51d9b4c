"""A quick check on a draw fails a broken model, and not an unchanged one."""

from dataclasses import replace

import numpy as np
import pytest
from fakes import BAD
from hypothesis import given
from hypothesis import strategies as st
from runs import judged, languages, outcomes, run_of

from pytest_ocrbench.evaluation.selection import census, draw
from pytest_ocrbench.gates.calibrate import calibrate
from pytest_ocrbench.gates.draws import disproves
from pytest_ocrbench.stored.thresholds import Thresholds

RNG = np.random.default_rng(3)
SKEWED = {"easy": RNG.exponential(0.02, 150), "hard": RNG.uniform(0.3, 0.6, 12), "rare": [0.2]}


def drawn(results, limit, seed=0):
    samples = [one.sample for one in results]
    chosen = {sample.id for sample in draw(samples, limit, seed)}
    some = [one for one in results if one.sample.id in chosen]
    return run_of(some, total=len(results), census=census(samples))


@pytest.fixture(scope="module")
def limits():
    return calibrate(judged(run_of(languages(**SKEWED))), Thresholds()).text


@pytest.mark.parametrize("limit", [1, 2, 6, 20, 100])
def test_no_seed_fails_the_unchanged_model(limits, limit):
    whole = languages(**SKEWED)
    runs = [judged(drawn(whole, limit, seed), limits, run_of(whole)) for seed in range(12)]
    assert {run.verdict for run in runs} == {"incomplete"}
    assert {outcomes(run)["pages.aggregate.samples"] for run in runs} == {"passed"}
    assert all(len(run.reasons) == 1 for run in runs)


def test_a_draw_that_misses_a_limit_by_luck_says_so(limits):
    gate = judged(drawn(languages(**SKEWED), 20), limits).gates[0]
    assert (gate.gate.id, gate.outcome) == ("pages.aggregate.cer", "inconclusive")
    assert "could be the luck of the draw" in gate.message


@pytest.mark.parametrize(("limit", "worse"), [(4, 0.9), (20, 0.15)])
def test_a_much_worse_model_fails_a_whole_set_limit(limit, worse):
    results = languages(**{name: np.add(cers, worse) for name, cers in SKEWED.items()})
    run = judged(drawn(results, limit), "[pages.aggregate]\ncer.max = 0.06")
    assert (run.verdict, "beyond the draw's noise" in run.gates[0].message) == ("fail", True)


def test_a_slightly_worse_model_fails_against_the_drawn_pages_of_the_baseline(limits):
    results = languages(**{name: np.add(cers, 0.02) for name, cers in SKEWED.items()})
    run = judged(drawn(results, 12), limits, run_of(languages(**SKEWED)))
    assert outcomes(run)["pages.regression.cer"] == "failed"


def test_a_draw_of_added_pages_alone_is_undecided(limits):
    run = judged(drawn(languages(**SKEWED), 3), limits, run_of(languages(old=[0.1])))
    assert (run.verdict, outcomes(run)["pages.regression.cer"]) == ("incomplete", "inconclusive")


def test_one_drawn_page_disproves_a_rate_of_0():
    results = [replace(one, flags=("loop",)) for one in languages(**SKEWED)]
    assert judged(drawn(results, 1), "[pages.aggregate]\nloop_rate.max = 0").verdict == "fail"


def test_a_slice_that_is_drawn_whole_is_held_to_its_limit():
    run = judged(drawn(languages(**SKEWED), 6), "[pages.by.language.rare]\ncer.max = 0.19")
    assert run.verdict == "fail"


@pytest.mark.parametrize("pages", [2, 10, 50])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_set_that_is_just_within_its_limit_is_rarely_disproved(pages, share):
    rng, weights = np.random.default_rng(pages), np.full(pages, 1 / pages)
    draws = (rng.random((1000, pages)) < share) * weights
    assert np.mean([disproves(losses, weights, share, 0.025) for losses in draws]) <= 0.025


@given(st.lists(st.floats(0, 2), min_size=1, max_size=12), st.floats(0, 50), st.integers(0, 11))
def test_making_a_drawn_page_worse_never_clears_a_failure(cers, more, row):
    def fails():
        run = run_of(languages(a=cers), total=100, census=[({"language": "a"}, 100)])
        return judged(run, "[pages.aggregate]\ncer.max = 0.1").verdict == "fail"

    before = fails()
    cers[row % len(cers)] += more
    assert fails() >= before


def test_a_draw_is_compared_with_a_whole_baseline(bench, site, ocrbench, workers):
    bench(site.pages(20).REPLAY, site.DATA, to="first.json")
    ocrbench("accept", "first.json")
    command = site.REPLAY, site.DATA, "--ocr-baseline=baseline.json", "--ocr-limit=8", workers
    done = bench(*command)
    assert (done.ret, done.run["verdict"], set(done.gates.values())) == (
        0,
        "incomplete",
        {"passed"},
    )
    site.pages(20, **{f"s{number:02}": BAD for number in range(20)})
    done = bench(*command)
    assert (done.ret, done.gates["pages.regression.cer"]) == (1, "failed")
    assert ocrbench("compare", "baseline.json", "run.json", "-o", "again.json")[0] == 1
    assert '"census"' in (site.path / "again.json").read_text()
