"""What runs over a page break costs a right answer nothing, and hides no fault."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import real_data

from pytest_ocrbench import score
from pytest_ocrbench.scoring.page_breaks import joined_pages, pages_of

HEAD = ["Crop", "Tonnes"]
ROWS = [[crop, f"{n}1.5"] for n, crop in enumerate(["Barley", "Oats", "Rye", "Spelt", "Flax"], 2)]


def pipes(*rows):
    first, *rest = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([first, "|---|---|", *rest])


def html(*rows):
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    return f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>"


def worst(pages, gold, **options):
    scores = score("markdown", joined_pages(pages), gold, **options)
    return min(1 - scores["cer"], scores["document"])


@given(st.lists(st.sampled_from(["", " ", "a", "b\n"]), min_size=2, max_size=5))
def test_joining_pages_can_be_undone(pages):
    assert pages_of(joined_pages(pages)) == pages


@pytest.mark.parametrize("scorer", ["text", "markdown"])
@pytest.mark.parametrize("normalize", ["", "none"])
@pytest.mark.parametrize(
    ("pages", "gold"),
    [
        (["The mill stood by\n", "the river."], "The mill stood by the river."),
        (["The mill stood.", "", "It fell."], "The mill stood.\n\nIt fell."),
        (["The gra-", "nary fell."], "The granary fell."),
        (["A well-", "known mill."], "A well-known mill."),
        (["Go into town and give in", "to it."], "Go into town and give in to it."),
        (["水车在河", "边转动。"], "水车在河边转动。"),
    ],
)
def test_a_paragraph_may_run_over(scorer, normalize, pages, gold):
    assert score(scorer, joined_pages(pages), gold, normalize=normalize)["cer"] == 0


def test_a_break_excuses_no_lost_sign_or_letter():
    assert score("text", "It fell by\f5 points", "It fell by -5 points")["cer"] > 0
    assert score("text", "from 5-\f7 hours", "from 57 hours")["cer"] > 0
    assert score("text", "The gra-\fary fell.", "The granary fell.")["cer"] > 0


@pytest.mark.parametrize("table", [pipes, html])
@pytest.mark.parametrize("head", [[HEAD], [["", ""]], []], ids=["repeated", "empty", "none"])
@pytest.mark.parametrize("cut", [0, 1, 3])
def test_a_table_may_run_over(table, head, cut):
    gold = f"# Harvest\n\n{pipes(HEAD, *ROWS)}\n\nThe end."
    pages = [
        f"```markdown\n# Harvest\n\n{table(HEAD, *ROWS[:cut])}\n```",
        table(*head, *ROWS[cut:4]),
        f"{table(*head, ROWS[4])}\n\nThe end.",
    ]
    assert worst(pages, gold) == 1
    assert worst([page.replace("Flax", "Flux") for page in pages], gold) < 1
    assert worst([pages[0], pages[2]], gold) < 0.9


def test_a_page_may_go_on_with_rows_alone():
    gold = pipes(HEAD, *ROWS)
    lines = gold.split("\n")
    for cut in range(2, len(lines)):
        assert worst(["\n".join(lines[:cut]), "\n".join(lines[cut:])], gold) == 1
    assert worst(html(HEAD, *ROWS).replace("<tr><td>Rye", "\f<tr><td>Rye").split("\f"), gold) == 1


@pytest.mark.parametrize("second", [ROWS[2:], ROWS[:2]], ids=["like", "the same"])
def test_two_tables_stay_two(second):
    pages = [pipes(HEAD, *ROWS[:2]), pipes(HEAD, *second)]
    assert worst(pages, "\n\n".join(pages)) == 1


def test_a_table_that_the_next_page_repeats_still_costs():
    assert worst([pipes(HEAD, *ROWS)] * 2, pipes(HEAD, *ROWS)) < 0.5


def test_a_header_stays_repeated_where_the_gold_repeats_it():
    pages = [pipes(HEAD, *ROWS[:2]), pipes(HEAD, *ROWS[2:])]
    assert worst(pages, pipes(HEAD, *ROWS[:2], HEAD, *ROWS[2:])) == 1


def test_a_page_number_between_the_halves_costs_only_its_text():
    pages = [f"{pipes(HEAD, *ROWS[:2])}\n\nPage 1", pipes(HEAD, *ROWS[2:])]
    scores = score("markdown", joined_pages(pages), pipes(HEAD, *ROWS))
    assert (scores["teds"], scores["cer"] > 0) == (1, True)


def test_a_table_that_is_split_within_a_page_still_costs():
    split = f"{pipes(HEAD, *ROWS[:2])}\n\n{pipes(HEAD, *ROWS[2:])}"
    assert worst([split, "The end."], f"{pipes(HEAD, *ROWS)}\n\nThe end.") < 0.9


def test_a_fence_that_one_page_leaves_open_spares_the_next():
    gold = f"print(1)\n\n# Harvest\n\n{pipes(HEAD, *ROWS)}"
    assert worst(["```python\nprint(1)", f"# Harvest\n\n{pipes(HEAD, *ROWS)}"], gold) == 1


def test_real_tables_may_break_below_any_row():
    cuts = 0
    for path in real_data("dp-bench-markdown").glob("gold/*.md"):
        gold = path.read_text("utf-8")
        for row in () if "rowspan" in gold else re.finditer(r"(?<=</tr>)\s*<tr>", gold):
            cuts += 1
            assert (
                worst([f"{gold[: row.start()]}</table>", f"<table>{gold[row.start() :]}"], gold)
                == 1
            )
    assert cuts > 80


def test_real_pages_score_as_their_document():
    golds = sorted(real_data("dp-bench-markdown").glob("gold/*.md"))
    pages = [path.read_text("utf-8") for path in golds]
    assert len(pages) == 100
    for start in range(0, 100, 10):
        some = pages[start : start + 10]
        assert worst(some, "\n\n".join(some)) == 1
