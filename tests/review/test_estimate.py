"""The estimate and its interval, where a program with the hidden gold is the judge."""

import numpy as np
import pytest
from hidden_gold import Pair, converters, dropped, invented, swapped, trial
from support import need_tesseract, real_data

from pytest_ocrbench import evaluate
from pytest_ocrbench.gates.review import more_needed
from pytest_ocrbench.stats.audit import Audit

ROUNDS = range(40, 161, 40)


def population(seed, count=400):
    rng = np.random.default_rng(seed)
    sizes = np.ceil(rng.pareto(1.2, count)) + 0.0
    return sizes, sizes * rng.choice([-1, 0, 0.5, 1], count, p=[0.4, 0.1, 0.1, 0.4])


def test_the_total_is_unbiased_and_exact_once_all_are_drawn():
    sizes, amounts = population(0)
    audits = [Audit(sizes, str(seed)) for seed in range(2000)]
    totals = [audit.total(amounts[audit.order[:20]]) for audit in audits]
    assert np.mean(totals) == pytest.approx(amounts.sum(), abs=3 * np.std(totals) / 2000**0.5)
    everything = amounts[audits[0].order]
    assert (audits[0].total(everything), *audits[0].interval(everything, audits[0].sizes)) == (
        amounts.sum(),
    ) * 3


def test_the_interval_holds_at_every_look():
    missed = 0
    for seed in range(150):
        sizes, amounts = population(seed)
        audit = Audit(sizes, str(seed))
        looks = (
            audit.interval(amounts[audit.order[:count]], audit.sizes)
            for count in (0, 5, 20, 60, 150, 390)
        )
        missed += any(not low <= amounts.sum() <= high for low, high in looks)
    assert missed <= 0.05 * 150


def test_a_worse_or_skipped_judgement_never_helps():
    rng = np.random.default_rng(1)
    for seed in range(40):
        sizes, amounts = population(seed)
        audit, place = Audit(sizes, str(seed)), rng.integers(50)
        seen = amounts[audit.order[:50]]
        low, high = audit.interval(seen, audit.sizes)
        seen[place] = sizes[audit.order[place]]
        assert np.all(np.array(audit.interval(seen, audit.sizes)) >= np.array([low, high]) - 1e-6)
        seen[place] = np.nan
        assert (
            audit.interval(seen, audit.sizes)[0]
            <= low + 1e-6
            < high
            <= audit.interval(seen, audit.sizes)[1] + 1e-6
        )


@pytest.mark.parametrize(
    "worse",
    [
        {"new": 0.0058},
        {"new": 0.001, "fault": dropped},
        {"new": 0.001, "fault": swapped, "on": 0.1},
    ],
)
def test_a_worse_model_does_not_pass_however_often_one_looks(worse):
    pair = invented(3, **worse)
    verdicts, held, _ = zip(*(trial(pair, pair.draw(n), ROUNDS) for n in range(70)), strict=True)
    assert pair.rise > 0.001
    assert (verdicts.count("pass") <= 0.03 * 70, np.mean(held) >= 0.93) == (True, True)


def test_a_better_model_passes_and_the_number_still_needed_is_about_right():
    pair, needed, settled = invented(0, pages=200, old=0.008, new=0.007), [], []
    for seed in range(15):
        needed.append(60 + more_needed(pair.review(pair.draw(seed), 60)))
        verdict, _, review = trial(pair, pair.draw(seed), range(60, 2000, 60))
        settled.append(review.asked)
        assert verdict == "pass"
    assert 0.5 < np.median(needed) / np.median(settled) < 2


def covers(pair):
    return np.mean([trial(pair, pair.draw(seed), ROUNDS)[1] for seed in range(20)]) >= 0.93


def test_the_interval_covers_the_change_between_two_real_converters():
    assert covers(converters(real_data("dp-bench-markdown"), "docling", "marker"))


def test_the_interval_covers_the_change_between_two_settings_of_tesseract():
    need_tesseract("ara")
    data = {"scans": real_data("muqtabas-arabic-pages")}
    options = ({"lang": "ara", "psm": psm} for psm in (3, 6))
    runs = (evaluate("tesseract", data, model_options=one, limit=4, cache=False) for one in options)
    old, new = (run._run.benchmarks["scans"].results for run in runs)
    answers = ([one.prediction.text for one in some] for some in (old, new))
    assert covers(Pair([one.sample.gold for one in old], *answers))
