"""What guessing costs and saves, counted in passes against a scripted answer."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench.models.hf.drafts import LONGEST_GUESS, Drafter

CPU = 1 / 25


def text(length, seed=0):
    return random.Random(seed).choices(range(50_000), k=length)


def decode(answer, *drafts, example=(), price=CPU):
    """Return the passes that it takes to write `answer`, and the tokens guessed on the way."""
    drafter, written, passes, guessed = Drafter(drafts, example), 0, 0, 0
    while written < len(answer):
        room = len(answer) - written - 1
        guess = drafter.guess(room, price)
        assert len(guess) <= min(room, LONGEST_GUESS)
        passes, guessed = passes + 1, guessed + len(guess)
        for token in [*guess, None]:
            drafter.saw(answer[written])
            written += 1
            if token != answer[written - 1]:
                break
    return passes, guessed


ANSWER = text(1000)


@pytest.mark.parametrize(
    ("draft", "most_passes"),
    [
        pytest.param(ANSWER, 16, id="right"),
        pytest.param([0 if at % 50 == 25 else t for at, t in enumerate(ANSWER)], 50, id="2% off"),
        pytest.param(text(300, seed=1) + ANSWER, 20, id="a header was skipped"),
        pytest.param(ANSWER[500:] + ANSWER[:500], 24, id="columns swapped"),
        pytest.param(ANSWER[400:], 420, id="useless at first"),
    ],
)
def test_a_draft_is_followed_through_its_faults(draft, most_passes):
    assert decode(ANSWER, draft)[0] <= most_passes


def test_a_useless_draft_is_dropped():
    passes, guessed = decode(ANSWER, text(1000, seed=1))
    assert passes + guessed * CPU < 1.005 * len(ANSWER)


def test_a_long_right_passage_buys_no_long_guesses_in_a_garbled_one():
    draw = random.Random(1)
    garbled = [token for at in draw.choices(range(998), k=100) for token in ANSWER[at : at + 2]]
    clean, mixed = decode(ANSWER, ANSWER)[1], decode(ANSWER + garbled, ANSWER + text(200, 1))[1]
    assert mixed - clean < 3 * len(garbled)


def test_the_better_of_two_drafts_is_followed():
    poor = [0 if at % 4 == 3 else token for at, token in enumerate(ANSWER)]
    assert decode(ANSWER, poor, ANSWER)[0] <= 20


def test_markup_is_guessed_from_the_answer_to_another_page():
    tags = text(30, seed=2)
    answer, example = tags + ANSWER[:50], tags + text(50, seed=3)
    assert decode(answer, ANSWER[:50], example=example)[0] < decode(answer, ANSWER[:50])[0] / 3


def test_a_loop_is_guessed_from_the_answer_itself():
    assert decode(ANSWER[:50] + ANSWER[50:57] * 3000)[0] < 200


def test_guesses_are_longer_where_tokens_are_cheap():
    assert decode(ANSWER, ANSWER, price=1 / 400)[0] < decode(ANSWER, ANSWER, price=1 / 4)[0] / 3


@given(st.lists(st.integers(0, 3), min_size=1, max_size=80), st.lists(st.integers(0, 3)))
def test_no_draft_adds_a_pass(answer, draft):
    assert decode(answer, draft)[0] <= len(answer)
