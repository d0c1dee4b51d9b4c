import json
import random

import pytest
from hidden_gold import dropped, invented, repeated, swapped
from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.records import Sample
from pytest_ocrbench.review.places import differences


def places(old, new, form="text"):
    return [one[:5] for one in differences(Sample("1", None, None, form=form), old, new).places]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("in modern times", "in modem\ntimes", [("in ", "modern", "modem", " times", 2)]),
        ("a b c", "x b y", [("", "a", "x", " b ", 1), (" b ", "c", "y", "", 1)]),
        ("bad word", "bed ward", [("", "bad", "bed", " ", 1), ("", "word", "ward", "", 1)]),
        ("1 red fox 2", "1 BIG CAT 2", [("1 ", "red fox", "BIG CAT", " 2", 6)]),
        ("see the sea", "see sea", [("see ", "the ", "", "sea", 4)]),
        ("to day it is", "today it is", [("", "to day", "today", " it is", 1)]),
        ("", "all new", [("", "", "all new", "", 7)]),
        ("في كَتَبَ الدرس", "في كَتُبَ الدرس", [("في ", "كَتَبَ", "كَتُبَ", " الدرس", 1)]),
        ("今天天气很好", "今天大气很好", [("今天", "天", "大", "气很好", 1)]),
        ("the same\n", " the  same", []),
    ],
)
def test_a_place_is_whole_words_amid_what_both_have(old, new, expected):
    found = places(old, new)
    assert [(before.strip(), *rest) for before, *rest in found] == [
        (before.strip(), *rest) for before, *rest in expected
    ]


def test_a_dropped_paragraph_is_one_place_of_its_own_size():
    lost = "Then the miller took the sacks to the barn and the boy led the horse to the well. "
    old = f"It was late in the year. {lost}the next day all of the grain was sold."
    assert places(old, old.replace(lost, "")) == [
        ("It was late in the year. ", lost, "", "the next day all of the grain ", len(lost))
    ]


def test_markup_is_no_place_in_markdown():
    old = "# Crop\n\n| a | b |\n|---|---|\n| **Barley** | 41.5 |"
    new = "## Crop\n<table><tr><td>a<td>b<tr><td>Barley<td>47.5</table>"
    assert [one[1:3] for one in places(old, new, "markdown")] == [("41.5", "47.5")]


def test_in_a_record_the_place_is_a_field():
    old = {"shop": "Tea Co", "tax": 2, "items": [{"name": "Tea", "price": 3.5}, {"name": "Jam"}]}
    new = {"items": [{"name": "Jam"}, {"name": "Tea", "price": 8.5}], "shop": "Tea Co", "tip": 1}
    assert places(json.dumps(old), json.dumps(new), "json") == [
        ("tax: ", "2", "", "", 1),
        ("tip: ", "", "1", "", 1),
        ("items.price: ", "3.5", "8.5", " (beside items.name: Tea)", 1),
    ]


def test_a_repeated_row_and_another_type_can_be_told():
    tea, milk = {"name": "tea", "qty": 1}, {"name": "milk", "qty": 2}
    old, new = {"paid": True, "items": [tea, milk]}, {"paid": "true", "items": [tea, milk, milk]}
    assert [one[1:4] for one in places(json.dumps(old), json.dumps(new), "json")] == [
        ("true", '"true"', ""),
        ("", "milk", " (beside items.qty: 2, not counting 1 other row with this value)"),
        ("", "2", " (beside items.name: milk, not counting 1 other row with this value)"),
    ]


@pytest.mark.parametrize("fault", [None, dropped, repeated, swapped, lambda text: ""])
def test_the_places_lead_from_one_answer_to_the_other_and_hold_all_edits(fault):
    rate = random.Random(str(fault and fault.__name__)).choice([0.01, 0.1, 0.3])
    pair = invented(1, pages=30, words=40, old=rate, new=rate, fault=fault, on=0.5)
    for raw in zip(pair.olds, pair.news, strict=True):
        found, shared, (old, new) = differences(Sample("1", None, None), *raw)
        mended = old
        for before, was, now, after, _, (start, _), *_ in reversed(found):
            assert (before + was + after in old, before + now + after in new) == (True, True)
            mended = mended[:start] + now + mended[start + len(was) :]
        assert mended == new
        assert sum(place.size for place in found) == Levenshtein.distance(old, new)
        assert shared + sum(place.weight(place.old) for place in found) == len(old)
