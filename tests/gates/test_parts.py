"""A part that the user chose exits with 0 only if it was judged, and is fine."""

import numpy as np
import pytest
from runs import accepted, judged, languages, outcomes, run_of

from pytest_ocrbench.evaluation.subsets import census, draw

RNG = np.random.default_rng(3)
SKEWED = {"easy": RNG.exponential(0.02, 150), "hard": RNG.uniform(0.3, 0.6, 12), "rare": [0.2]}
WHOLE = languages(**SKEWED)
OWN = "[pages.aggregate]\ncer.max = 0.06\n"
PARTS = ["--ocr-limit=4", "--ocr-shard=1/2", "--ocr-sample=a/003", "-k 001", "-k not gate"]


def drawn(results, limit, seed=0):
    samples = [one.sample for one in results]
    chosen = {sample.id for sample in draw(samples, limit, seed)}
    some = [one for one in results if one.sample.id in chosen]
    return run_of(some, total=len(results), census=census(samples))


@pytest.fixture(scope="module")
def limits():
    return accepted(run_of(WHOLE), OWN)


@pytest.mark.parametrize("part", PARTS)
def test_the_exit_code_of_a_part(weekly, ocrbench, part):
    words = part.split(" ", 1)
    assert weekly.add("a", 12).add("b", 12).run(0.03, *words).ret == 1, "nothing judges it"
    weekly.accept(0.03)
    done = weekly.run(0.03, *words)
    assert (done.ret, done.run["verdict"]) == (0, "incomplete")
    is_whole = part == "-k not gate"
    assert ocrbench("compare", "baseline.json", "run.json")[0] == 0
    assert ocrbench("compare", "baseline.json", "run.json", "--require-pass")[0] != is_whole
    assert weekly.run(0.03, *words, "--ocr-require-pass").ret == 1
    assert weekly.run(0.11, *words).ret == 1
    assert ocrbench("compare", "baseline.json", "run.json")[0] == 1


@pytest.mark.parametrize("limit", [1, 2, 6, 20, 100])
def test_no_seed_stops_the_unchanged_model(limits, limit):
    runs = [judged(drawn(WHOLE, limit, seed), limits, run_of(WHOLE)) for seed in range(12)]
    assert {(run.verdict, run.part_is_fine) for run in runs} == {("incomplete", True)}
    assert {outcomes(run)["pages.accepted.samples"] for run in runs} == {"passed"}


def test_without_a_baseline_a_draw_past_a_limit_is_neither_failed_nor_fine():
    run = judged(drawn(WHOLE, 20), OWN)
    assert (outcomes(run), run.part_is_fine) == ({"pages.aggregate.cer": "inconclusive"}, False)


def test_a_slightly_worse_model_fails_against_the_drawn_pages_of_the_baseline(limits):
    results = languages(**{name: np.add(cers, 0.02) for name, cers in SKEWED.items()})
    assert (
        outcomes(judged(drawn(results, 12), limits, run_of(WHOLE)))["pages.accepted.cer"]
        == "failed"
    )


def test_a_draw_of_added_pages_alone_is_not_fine(limits):
    run = judged(drawn(WHOLE, 3), limits, run_of(languages(old=[0.1])))
    assert (outcomes(run)["pages.accepted.cer"], run.part_is_fine) == ("inconclusive", False)


def test_a_slice_that_is_drawn_whole_is_held_to_its_limit():
    assert judged(drawn(WHOLE, 6), "[pages.by.language.rare]\ncer.max = 0.19").verdict == "fail"
