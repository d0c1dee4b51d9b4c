import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import table_of
from simulation import NOISES, simulate_rankings

from pytest_ocrbench.ranking.leaderboard import Board
from pytest_ocrbench.ranking.ranks import flips, leads, slides, standings
from pytest_ocrbench.stats.paired import interval_at


def ranks(cers):
    return [(one.column.ranked.label, one.rank) for one in standings(table_of(cers))]


def noisy(*means, pages=60, spread=0.002, seed=0):
    rng = np.random.default_rng(seed)
    return [mean + rng.normal(0, spread, pages) for mean in means]


@pytest.mark.parametrize("noise", list(NOISES)[:4])
def test_equal_checkpoints_rarely_get_different_ranks(noise):
    assert simulate_rankings(200, noise=noise) <= 0.05


def test_a_worse_checkpoint_is_found():
    assert simulate_rankings(40, drop=6) >= 0.9


def test_ties_share_a_rank_and_the_next_one_counts_them():
    same, worse, worst = noisy(0.1, 0.2, 0.3)
    assert ranks([worst, same, worse, same]) == [("w1", 1), ("w3", 1), ("w2", 3), ("w0", 4)]


def test_a_run_that_is_clearly_behind_the_first_never_shares_its_rank():
    first = noisy(0.1)[0]
    erratic = first + 0.004 + np.resize([0.05, -0.05], 60)
    board = Board(table_of([first, erratic, first + 0.005]))
    assert [one.rank for one in board.standings] == [1, 1, 3]
    assert board.notes == [
        "w2 can't be told from w1, but has a lower rank as it is clearly behind w0."
    ]


def test_the_first_is_called_best_only_if_it_is_clearly_ahead_of_all():
    first = noisy(0.1)[0]
    erratic = first + 0.02 + np.resize([0.1, -0.1], 60)
    assert Board(table_of([first, first + 0.005])).conclusion.startswith("w0 is best.")
    said = Board(table_of([first, first + 0.005, erratic])).conclusion
    assert said.startswith("w0 is first, but can't be told from w2.")


def test_a_few_pages_tell_nothing_apart():
    assert ranks([[0.0] * 4, [0.5] * 4]) == [("w0", 1), ("w1", 1)]


def test_very_many_runs_can_still_be_told_apart():
    found = ranks(noisy(*[0.1] * 69, 0.2, pages=80))
    assert {rank for _, rank in found[:-1]} == {1}
    assert found[-1] == ("w69", 70)


def test_the_bound_for_fine_levels_is_wider_than_the_sets_and_holds_the_change():
    drops, weights = noisy(0.01, pages=200, spread=0.02)[0] / 200, np.full(200, 1 / 200)
    low, high = interval_at(drops, weights, 6e-5)
    exact_low, exact_high = interval_at(drops, weights, 6.2e-5)
    assert 0 < low < exact_low < drops.sum() < exact_high < high


@given(st.lists(st.lists(st.floats(0, 1), min_size=12, max_size=12), min_size=1, max_size=5))
def test_ranks_follow_the_values_whatever_the_order_of_the_files(cers):
    found, backwards = standings(table_of(cers)), standings(table_of(cers[::-1]))
    assert [one.value for one in found] == sorted(one.value for one in found)
    assert [one.rank for one in found] == sorted(one.rank for one in found)
    assert [one.value for one in found] == [one.value for one in backwards]


def test_each_slice_has_its_winner():
    a, b = noisy(0.1, 0.1, pages=90)
    a[:30] += 0.1
    b[30:60] += 0.1
    found = leads(table_of([a, b], slices=lambda n: {"s": "xyz"[n // 30], "all": "one"}))
    assert [(lead.part[1], lead.is_clear) for lead in found] == [
        ("x", True),
        ("y", True),
        ("z", False),
    ]
    assert [lead.order[0][0].ranked.label for lead in found[:2]] == ["w1", "w0"]


def slid(*means, **keys):
    found = slides(table_of(noisy(*means), **keys))
    return [(one.runs[0][0].ranked.label, one.runs[-1][0].ranked.label) for one in found]


def test_a_slide_is_several_steps_that_add_up_and_last():
    assert slid(0.11, 0.1, 0.106, 0.112, 0.118) == [("w1", "w4")]
    assert slid(0.1, 0.12, 0.14, 0.16) == [("w0", "w3")]
    assert slid(0.1, 0.106, 0.112, 0.118, 0.2) == [("w0", "w4")]
    assert slid(0.1, 0.106, 0.112, 0.118, 0.1) == []
    assert slid(0.1, 0.1, 0.15, 0.15) == []
    assert slid(0.118, 0.112, 0.106, 0.1) == []
    assert slid(*[0.1] * 12) == []


def test_a_slide_goes_by_the_users_tolerance():
    assert slid(0.1, 0.12, 0.14, 0.16, tolerance=0.03) == [("w0", "w3")]
    assert slid(0.1, 0.106, 0.112, 0.118, tolerance=0.03) == []


def test_a_few_pages_that_worsen_at_each_of_six_steps_are_sliding():
    [slide] = slides(table_of([[0.01 * (1 + 0.08 * week)] * 3 for week in range(7)]))
    assert (slide.worse_steps, slide.rise) == (6, pytest.approx(0.48))


def test_equal_runs_are_seldom_said_to_slide():
    draw = np.random.default_rng(0)
    tables = (
        table_of(0.1 * draw.lognormal(0, 0.5, (8, 40)), slices=lambda n: {"s": str(n % 5)})
        for _ in range(100)
    )
    assert sum(bool(slides(table)) for table in tables) <= 5


def test_a_slice_slides_while_the_whole_improves():
    weeks = noisy(*[0.1 - 0.004 * n for n in range(5)])
    for n, cers in enumerate(weeks):
        cers[:20] += 0.01 * n
    found = slides(table_of(weeks, slices=lambda n: {"script": "ar" if n < 20 else "de"}))
    assert [(one.part, len(one.runs)) for one in found] == [(("script", "ar"), 5)]


@pytest.mark.parametrize(
    ("scores", "count"),
    [
        ([0, 0.5, 0, 0.5], 3),
        ([0, 0.2, 0.4, 0.6], 1),
        ([0, 0.06, 0.12, 0.06, 0], 2),
        ([0.1, 0.15, 0.1, 0.15], 0),
        ([0, None, 1, None, 0], 2),
        ([None], 0),
    ],
)
def test_flips_are_turns_and_not_steps(scores, count):
    assert flips(scores, [True] * len(scores)) == count


def test_a_page_that_hovers_at_its_limit_flips():
    assert flips([0.09, 0.11, 0.09], [True, False, True]) == 2
