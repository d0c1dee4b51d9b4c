import pytest
from apted import APTED, Config
from hypothesis import given
from hypothesis import strategies as st
from pages import ROWS, as_html
from rapidfuzz.distance import Levenshtein
from support import conformance

from pytest_ocrbench import OcrbenchError, score
from pytest_ocrbench.scoring.tables.teds import Node, distances


@pytest.mark.parametrize("case", conformance("teds.jsonl"), ids=lambda case: case["id"])
def test_conformance(case):
    assert score("teds", case["prediction"], case["gold"]) == pytest.approx(
        case["scores"], abs=1e-9
    )


class Costs(Config):
    """For trees of (label, content, children)."""

    def __init__(self, with_content):
        self.with_content = with_content

    def rename(self, a, b):
        return (
            1 if a[0] != b[0] else self.with_content * Levenshtein.normalized_distance(a[1], b[1])
        )

    def children(self, node):
        return node[2]


def flat(tree, depth=0):
    return [Node(depth, *tree[:2]), *(node for child in tree[2] for node in flat(child, depth + 1))]


LEAVES = st.tuples(st.sampled_from("cd"), st.text("ab", max_size=3), st.just([])).map(list)
TREES = st.lists(
    st.recursive(
        LEAVES,
        lambda inner: st.tuples(
            st.sampled_from("rs"), st.just(""), st.lists(inner, max_size=4)
        ).map(list),
    ),
    max_size=4,
).map(lambda children: ["table", "", children])


@given(TREES, TREES)
def test_the_distance_is_apteds_on_any_trees(a, b):
    expected = [APTED(a, b, Costs(content)).compute_edit_distance() for content in (1, 0)]
    assert distances(flat(a), flat(b)) == pytest.approx(expected, abs=1e-9)


def test_two_thousand_cells_are_scored_exactly():
    rows = [[f"{row}.{column}" for column in range(10)] for row in range(200)]
    scores = score("teds", as_html(rows[:50] + rows[51:]), as_html(rows))
    assert list(scores.values()) == pytest.approx([1 - 11 / 2200] * 2, abs=1e-12)


def test_a_looping_table_counts_all_its_cells():
    scores = score("teds", as_html(ROWS + [["x"] * 10] * 10_000), as_html(ROWS))
    assert scores["teds"] == pytest.approx(12 / 110_012)


def test_a_gold_table_past_the_limit_is_refused():
    with pytest.raises(OcrbenchError, match="over the limit of about 10,000 cells"):
        score("teds", as_html(ROWS), as_html([["x"] * 10] * 2000))
