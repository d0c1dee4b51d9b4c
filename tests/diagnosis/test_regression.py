"""A regression is put down to what changed, whatever else is wrong on the page."""

import json
import random
from collections import Counter

import pytest
import triage_scenes as scenes
from hypothesis import given
from hypothesis import strategies as st
from triage_runs import benchmark_of, run_of, scored
from triage_texts import OTHER, PROSE, misread

from pytest_ocrbench.diagnosis.regression import explain_shift
from pytest_ocrbench.records import Prediction, Sample
from pytest_ocrbench.report.explain import Triage
from pytest_ocrbench.report.findings import why
from pytest_ocrbench.scoring.markdown import MARKDOWN_METRICS
from pytest_ocrbench.scoring.text import Text

LIMITS = """
[scans.regression]
cer = { tolerance = 0, strict = true }
wer = { tolerance = 0, strict = true }
"""
SWAPS = [{"e": "c", "E": "F", "ة": "ه", "ي": "ى"}, {"n": "u", "a": "o", "T": "I", "ر": "ز"}]
PAGE = Sample("p", None, PROSE)


def long_line(lines, draw):
    """One with a bar could pass for a table's spanning cell when it repeats."""
    fit = (n for n, line in enumerate(lines) if sum(map(str.isalpha, line)) >= 16)
    return draw.choice([n for n in fit if "|" not in lines[n]])


def swapped_letters(lines, draw, other):
    return [line.translate(str.maketrans(SWAPS[draw.randrange(2)])) for line in lines]


def dropped_line(lines, draw, other):
    at = long_line(lines, draw)
    return lines[:at] + lines[at + 1 :]


def added_text(lines, draw, other):
    at, start = draw.randrange(len(lines) + 1), draw.randrange(len(other) - 100)
    return [*lines[:at], other[start : start + draw.randint(40, 200)], *lines[at:]]


def swapped_paragraphs(lines, draw, other):
    size = len(lines) // 5
    a = draw.randrange(len(lines) - 2 * size)
    b, c = a + size, a + size + draw.randint(size // 2 + 1, size)
    return lines[:a] + lines[b:c] + lines[a:b] + lines[c:]


def loop(lines, draw, other):
    at = long_line(lines, draw)
    return lines[:at] + [lines[at]] * draw.randint(5, 30) + lines[at + 1 :] * draw.randrange(2)


def noisy(script):
    pages = scenes.real_arabic() if script == "Arabic" else scenes.real_latin()
    pages = [page for page in pages if 0.05 <= scored(*page).scores["cer"] <= 0.4]
    assert len(pages) >= 3
    return pages


def damaged(pages, damage, seed):
    draw, rows = random.Random(seed), []
    for number, (sample, answer) in enumerate(pages):
        lines = list(filter(str.strip, answer.splitlines()))
        rows.append((sample, "\n".join(damage(lines, draw, pages[number - 1][0].gold)), answer))
    return run_of(benchmark_of("scans", rows), thresholds=LIMITS)


KINDS = [
    (swapped_letters, "misread"),
    (dropped_line, "omission"),
    (added_text, "insertion"),
    (swapped_paragraphs, "reading_order"),
    (loop, "loop"),
]


def test_planted_damage_on_real_noisy_answers_is_named_and_no_other(show):
    """One test, since each worker would read the pages again."""
    for script in ("Latin", "Arabic"):
        for damage, kind in KINDS:
            for seed in range(8):
                run = damaged(noisy(script), damage, seed)
                failures = Triage(run).failures
                assert failures, (script, kind, seed)
                for blame in (failure.blame for failure in failures):
                    first = blame.causes[0]
                    assert (first.name, first.share >= 0.9) == (kind, True), (script, seed, first)
                    assert {one.cause for one in why(blame)} - {None} == {kind}
            links = show(run).evaluate(
                """() => [...document.querySelectorAll("a[href*='cause=']")]
                  .filter((link) => link.getBoundingClientRect().top < innerHeight)
                  .map((link) => new URLSearchParams(link.hash).get("cause"))"""
            )
            assert set(links) == {kind}


TEXTS = st.text("ab c\n", max_size=80)


@given(TEXTS, TEXTS, TEXTS, st.booleans())
def test_losses_less_gains_are_the_change_in_edits(gold, old, new, is_cut):
    sample = Sample("p", None, gold)
    before = scored(sample, old)
    after = scored(sample, Prediction(new, finish_reason="length" if is_cut else None))
    shift = explain_shift(before, after)
    change = after.counts["cer"][0] - before.counts["cer"][0]
    assert sum(shift.lost.values()) - sum(shift.won.values()) == change


def shift_of(old, new, sample=PAGE):
    return explain_shift(scored(sample, old), scored(sample, new))


def test_a_gain_and_a_loss_on_one_page_are_both_told():
    shift = shift_of(PROSE.replace("brig", "prig") + " and so on" * 30, PROSE[:300] + PROSE[380:])
    assert (shift.lost, shift.won) == ({"omission": 80}, {"loop": 300, "misread": 1})
    assert shift.confusions == {("b", "p"): -1}


def test_misreadings_that_only_moved_are_no_cause():
    old, new = (misread(PROSE[:400], 0.05, seed) + PROSE[400:] for seed in (1, 2))
    shift = shift_of(old, new[:-200])
    assert shift.grown["omission"] / sum(shift.grown.values()) > 0.95


def test_a_loop_that_grew_is_a_loop():
    assert shift_of(PROSE + " and so on" * 30, PROSE + " and so on" * 40).lost == {"loop": 100}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("", "empty"),
        ("I'm sorry, I can't read this image.", "refusal"),
        (Prediction(PROSE[:200], finish_reason="length"), "truncated"),
        (Prediction(error="out of memory"), "no_answer"),
    ],
)
def test_a_fault_of_the_whole_page_keeps_its_name(answer, cause):
    shift = shift_of(misread(PROSE, 0.1), answer)
    assert shift.grown[cause] / sum(shift.grown.values()) > 0.9


def test_a_table_that_was_wrong_before_is_not_blamed():
    table = "\n\n| oak | 12 |\n|---|---|\n| ash | 7 |\n\n"
    sample = Sample("p", None, PROSE + table + OTHER, protocol="markdown-page", form="markdown")
    old = PROSE + table.replace("12", "72") + OTHER
    assert shift_of(old, old.replace("brig", "prig"), sample).grown == {"misread": 1}
    assert list(shift_of(old, old.replace("ash", "elm"), sample).grown) == ["table"]


def test_a_leaf_that_is_wrong_in_another_way_is_no_change():
    def answer(*prices):
        return json.dumps({"items": [{"n": n, "price": p} for n, p in enumerate(prices)]})

    sample = Sample("p", None, json.loads(answer("1.50", "2.75")), protocol="json-record")
    shift = shift_of(answer(None, "2.75"), answer("7.00", None), sample)
    assert (shift.lost, shift.won) == ({"missing": 1}, {})
    assert shift.fields == {"items.price": Counter(missing=1)}


def test_a_confusion_counts_its_net_change_over_all_pages():
    rows = [
        (Sample("worse", None, PROSE), PROSE.replace("e", "c", 10)[:-60], PROSE),
        (Sample("better", None, PROSE), PROSE, PROSE.replace("e", "c", 28)),
    ]
    [blamer] = Triage(run_of(benchmark_of("scans", rows))).blamers.values()
    assert blamer.headline_regression.confusions["e", "c"] == -18


def test_short_words_that_are_lost_or_added_are_no_misreadings():
    shorter = PROSE.replace(" the ", " ").replace(" of ", " ")
    lost = len(PROSE) - len(shorter)
    assert shift_of(PROSE, shorter).lost == {"omission": lost}
    assert shift_of(PROSE, PROSE.replace(" the ", " the old ")).grown.keys() == {"insertion"}


def first_causes(rows, limits, metrics=Text.METRICS):
    run = run_of(benchmark_of("scans", rows, metrics), thresholds=limits)
    return [[cause.name for cause in one.blame.causes] for one in Triage(run).failures]


def test_numbers_are_explained_by_the_places_with_digits():
    gold = f"It's 10.50 for {PROSE}"
    rows = [(Sample("p", None, gold), gold.replace("10", "70").replace(". ", ", "), gold)]
    assert first_causes(rows, "[scans.aggregate]\nnumbers = { min = 1 }") == [["misread"]]


def test_order_is_no_cause_where_nothing_moved():
    gold = f"{PROSE}\n\n{OTHER}"
    sample = Sample("p", None, gold, protocol="markdown-page", form="markdown")
    limits = "[scans.aggregate]\nreading_order = { min = 1 }"
    assert first_causes([(sample, "".join(gold.split(" ")), gold)], limits, MARKDOWN_METRICS) == [
        ["format_only"]
    ]
