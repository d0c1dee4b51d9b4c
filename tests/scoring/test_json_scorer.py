"""The `json` scorer: equal values, paired rows, faults, joined pages and limits."""

import json
import random
from itertools import permutations

import pytest
from extraction import invoice
from hypothesis import given
from hypothesis import strategies as st
from support import real_data

from pytest_ocrbench import OcrbenchError, score
from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import Prediction, Sample

RECEIPT = {
    "shop": "Müller",
    "total": 1250.0,
    "items": [{"name": "tea", "price": "3.50"}, {"name": "bread", "price": "2.10"}],
}


def result(answer, gold, finish_reason=None, **context):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    sample = Sample("a", None, gold, protocol="json-record", context=context)
    found, _ = Scoring().score(sample, Prediction(text, finish_reason=finish_reason))
    assert found.prediction.error is None
    return found


def is_right(answer, gold, **context):
    return score("json", json.dumps({"x": answer}), {"x": gold}, **context)["fields"] == 1


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *[(1250.0, "1250.00"), (1250, 1250.0), (-0.5, "-0.50"), (1e21, "1" + "0" * 21), (0, "0.0")],
        *[("Mu\u0308ller", "Müller"), (" a\n b", "a b"), (True, True)],
        *[(None, ""), (" ", []), ({}, [None, {"y": ""}])],
    ],
)
def test_equal_values(a, b):
    assert is_right(a, b)
    assert is_right(b, a)
    assert is_right([a, "b", "c"], ["c", b, "b"])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *[("1,25", "125"), ("1,250", 1250), (7250, 1250), ("1250.0", "1250.00"), ("007", 7)],
        *[("1e3", 1000), ("٣", 3), (10**20, 10**20 + 1), (100, "1"), ("$5", 5), (-5, 5)],
        *[("Müller", "Muller"), ("a", "A"), (True, 1), (True, "true"), (False, None), (0, None)],
        *[("null", None), (["a"], "a"), ({"y": "a"}, "a"), ([["a"]], ["a"])],
    ],
)
def test_unequal_values(a, b):
    assert not is_right(a, b)
    assert not is_right(b, a)
    assert not is_right([a, "b"], ["b", b])


def test_a_key_with_a_dot_is_not_a_nested_one():
    assert score("json", '{"a.b": 1}', {"a": {"b": 1}})["field:a.b"] == 0


@pytest.mark.parametrize(
    ("rules", "a", "b", "expected"),
    [
        ("x:case", "ACME", "Acme", True),
        ("X:Case, x:marks", "MULLER", "Müller", True),
        ("y:case", "ACME", "Acme", False),
        ("x:case", {"y": ["A"]}, {"y": ["a"]}, True),
        ("*:spaces", "DE89 3704", "DE893704", True),
        ("x:decimal-comma", "1.250,50", 1250.5, True),
        ("x:decimal_comma", "1 250,50", "1250.5", True),
        ("x:decimal-comma", "1,25", "125", False),
        ("x:decimal-comma", "1,25", "1.250", False),
        ("x:%d/%m/%Y", "11/03/2018", "2018-03-11", True),
        ("x:%d/%m/%Y", "11/03/2018", "03/11/2018", False),
        ("x:%B %d, %Y,x:%d.%m.%y", "March 11, 2018", "11.3.18", True),
        ("x:%d/%m/%Y %H:%M", "11/03/2018 9:30", "11/03/2018 09:31", False),
        ("x:%d/%m/%Y", "soon", "later", False),
        ("x:ordered", ["a", "b"], ["b", "a"], False),
        ("x:ordered", ["a", "b"], ["a", "b", None], True),
        ("x:ordered", [["tea", None, 3]], [["tea", 3, None]], False),
        ("x:%Y%m%d", "20180311", 20180311, True),
        ("x.y:ordered", [{"y": [1, 2]}, {"y": [3]}], [{"y": [3]}, {"y": [1, 2]}], True),
    ],
)
def test_rules_loosen_only_what_they_name(rules, a, b, expected):
    assert is_right(a, b, field_rules=rules) == expected


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("x", "not PATH:RULE"),
        ("x:cases", 'mean "case"'),
        ("x:%Q", "no date fits"),
        ("x:date", "%d"),
    ],
)
def test_a_bad_rule_is_refused(rules, words):
    with pytest.raises(OcrbenchError, match=words):
        is_right(1, 1, field_rules=rules)


def test_the_metrics_of_one_record():
    answer = {"shop": "Muller", "tip": 1, "items": [{"name": "bread", "price": 2.1}], "n": None}
    assert score("json", json.dumps(answer), RECEIPT, ignore_fields="total") == {
        **{"fields": 2 / 6, "field_precision": 2 / 4, "field_recall": 2 / 5},
        **{"not_invented": 3 / 4, "exact_match": 0, "valid_json": 1, "valid_schema": None},
        **{"field:shop": 0, "field:tip": 0, "field:items.name": 0.5, "field:items.price": 0.5},
    }


@pytest.mark.parametrize(
    "form", ["{}", "\ufeff {}\n", "```json\n{}\n```", "Here it is:\n```\n{}```\nDone.", "```JSON{}"]
)
def test_fences_and_indentation_are_free(form):
    gold = RECEIPT | {"note": "``` and {}"}
    text = form.format(json.dumps(gold, indent=3, sort_keys=True))
    if form != "```JSON{}":  # Without its end, the value's fence would pass for that.
        assert score("json", text, gold)["exact_match"] == 1
    assert score("json", form.format(json.dumps(RECEIPT)), json.dumps(RECEIPT))["fields"] == 1


@pytest.mark.parametrize(
    ("answer", "reason", "cause"),
    [
        (json.dumps(RECEIPT)[:-1], None, "invalid_json"),
        (json.dumps(RECEIPT)[:-1], "length", "truncated"),
        (str(RECEIPT), None, "invalid_json"),
        ("1250", None, "invalid_json"),
        (f"Sure: {json.dumps(RECEIPT)}", None, "invalid_json"),
        (f"```json\n{json.dumps(RECEIPT)}\n```\nor\n```json\n{{}}\n```", None, "invalid_json"),
        ('{"total": NaN}', None, "invalid_json"),
        ("", None, "empty"),
        ("I'm sorry, but I can't read this.", None, "refusal"),
        ('{"items": [' + '{"name": "tea", "price": "3.50"}, ' * 100, "length", "loop"),
    ],
)
def test_an_answer_that_does_not_parse_has_no_right_leaf(answer, reason, cause):
    found = result(answer, RECEIPT, reason, schema={"type": "object"})
    assert set(found.scores.values()) == {0, None}
    assert (found.counts["fields"], found.causes) == ((0, 6), {cause: 6})
    assert {"invalid_json", cause} <= set(found.flags)
    assert found.wrong_fields["items.name"] == {cause: 2}


def test_a_blank_gold_wants_a_blank_record():
    assert score("json", "{}", {"a": None})["fields"] == 1
    assert score("json", "no", {"a": None})["fields"] == score("json", '{"a":1}', {})["fields"] == 0


def with_items(*items):
    return RECEIPT | {"items": [dict(zip(("name", "price"), one, strict=False)) for one in items]}


@pytest.mark.parametrize(
    ("answer", "faults"),
    [
        (RECEIPT | {"total": 7250}, {"total": {"misread": 1}}),
        (RECEIPT | {"total": ""}, {"total": {"missing": 1}}),
        (RECEIPT | {"tip": 1250}, {"tip": {"invented": 1}}),
        (RECEIPT | {"total": "3.50"}, {"total": {"wrong_field": 1}}),
        (
            RECEIPT | {"total": None, "sum": 1250},
            {"total": {"wrong_field": 1}, "sum": {"wrong_field": 1}},
        ),
        (with_items(["tea", "2.10"], ["bread", "3.50"]), {"items.price": {"wrong_row": 2}}),
        (
            with_items(["bread", "2.10"], *[["tea", "3.50"]] * 20),
            {"items.name": {"loop": 19}, "items.price": {"loop": 19}},
        ),
    ],
)
def test_each_wrong_leaf_has_its_fault(answer, faults):
    assert result(answer, RECEIPT).wrong_fields == faults


def test_a_common_value_is_not_taken_for_another_rows():
    gold = {
        "items": [
            {"name": name, "count": n}
            for name, n in zip(["tea", "jam", "bread", "beer"], "1122", strict=True)
        ]
    }
    answer = {"items": [row | {"count": n} for row, n in zip(gold["items"], "2112", strict=True)]}
    assert result(answer, gold).causes == {"misread": 2}


def test_rows_without_a_right_leaf_are_paired_by_their_text():
    found = result(with_items(["bred", "2.70"], ["tee", "8.50"], ["jam"]), RECEIPT)
    assert found.details == (
        'items[0].name: "tea" was read as "tee"',
        'items[0].price: "3.50" was read as "8.50"',
        'items[1].name: "bread" was read as "bred"',
        'items[1].price: "2.10" was read as "2.70"',
        'items[+1].name: "jam" was added',
    )


def test_a_schema_is_held_apart_from_the_values(tmp_path):
    total = {"$ref": "#/$defs/amount"}
    schema = {"properties": {"total": total}, "$defs": {"amount": {"type": "number"}}}
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    assert score("json", json.dumps(RECEIPT), RECEIPT, schema=tmp_path / "schema.json")[
        "valid_schema"
    ]
    found = result(RECEIPT | {"total": "1250"}, RECEIPT, schema=schema)
    assert (found.scores["fields"], found.scores["valid_schema"]) == (1, 0)
    assert "$.total: '1250' is not of type 'number'" in found.hint


@pytest.mark.parametrize(
    ("total", "fits"), [("19.99", 1), ("19.995", 0), ("9" * 400, 1), ("1e999", 0)]
)
def test_a_schemas_numbers_are_decimal(total, fits):
    schema = {"properties": {"total": {"multipleOf": 0.01}}}
    assert result(f'{{"total": {total}}}', RECEIPT, schema=schema).scores["valid_schema"] == fits


def test_a_list_may_be_the_whole_record():
    tea, bread = RECEIPT["items"]
    found = result(pages([bread], [tea | {"price": 1}]), [tea, bread], schema={"type": "array"})
    assert (found.scores["field:rows.price"], found.scores["valid_schema"]) == (0.5, 1)
    assert result([RECEIPT], RECEIPT).scores["fields"] == 0


def pages(*records):
    return "\f".join(one if isinstance(one, str) else json.dumps(one) for one in records)


def test_the_pages_of_a_document_are_joined():
    tea, bread = RECEIPT["items"]
    first = {"shop": "Müller", "total": None, "items": [tea], "page": 1}
    last = (
        f"```json\n{json.dumps({'shop': 'Müller ', 'total': 1250, 'items': [bread], 'page': 3})}```"
    )
    found = result(
        pages(first, {}, last), RECEIPT, ignore_fields="page", schema={"required": ["total"]}
    )
    assert (found.scores["exact_match"], found.scores["valid_schema"], found.flags) == (1, 1, ())


@pytest.mark.parametrize("totals", [(1250, 3.5), (3.5, 1250)])
def test_pages_that_disagree_have_the_value_wrong(totals):
    found = result(pages(RECEIPT | {"total": totals[0]}, {"total": totals[1]}), RECEIPT)
    assert (found.counts["fields"], found.flags) == ((5, 6), ("conflict",))
    assert f'was read as "{totals[0]} | {totals[1]}" (conflict)' in found.details[0]


def test_a_page_that_does_not_parse_costs_its_own_leaves():
    found = result(pages(RECEIPT | {"total": None}, '{"total": 1250'), RECEIPT)
    assert (found.scores["valid_json"], found.causes) == (0, {"invalid_json": 1})
    assert "page 2" in found.hint


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda n: nested(32 * n + 1), "levels"),
        (lambda n: {"a": [1] * (4000 * n + 1)}, "rows"),
        (lambda n: {"a": [{"b": [1, 2]}] * (2000 * n + 1)}, "rows"),
        (lambda n: {"a": [dict.fromkeys(map(str, range(100)), 1)] * (1000 * n)}, "values"),
        (lambda n: dict.fromkeys(map(str, range(1000 * n + 1)), 1), "paths"),
        (lambda n: {"a" * 300 * n: {"b" * 300 * n: 1}}, "characters"),
    ],
)
def test_limits(make, words):
    with pytest.raises(OcrbenchError, match=f"too large to compare: it has over .* {words}"):
        score("json", "{}", make(1))
    assert "too_large" not in result(make(1), RECEIPT).flags
    refused = result(make(2), RECEIPT)
    assert (refused.scores["fields"], "too_large" in refused.flags) == (0, True)
    assert words in refused.hint


def test_a_loop_of_100_000_rows_is_named():
    found = result(RECEIPT | {"items": RECEIPT["items"] * 50_000}, RECEIPT)
    assert (found.scores["fields"], found.causes) == (0, {"loop": 6})


def test_a_models_keys_make_printable_names():
    scores = score("json", '{"a\\u001b\\ud800": 1}', {})
    assert all(name.isprintable() for name in scores)


LEAVES = st.sampled_from([None, "", "a", "b", "ab", "1", "2.50", 1, 2.5, True])
RECORDS = st.dictionaries(
    st.sampled_from("pqr"),
    st.recursive(
        LEAVES,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("xyz"), inner),
        max_leaves=20,
    ),
)
ROWS = st.lists(
    st.fixed_dictionaries(
        {},
        optional={
            "x": LEAVES,
            "y": LEAVES,
            "z": st.lists(st.dictionaries(st.sampled_from("vw"), LEAVES), max_size=3),
        },
    ),
    max_size=4,
)
SOME = RECORDS | st.fixed_dictionaries({"p": ROWS})


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    if isinstance(value, list):
        return [shuffled(row, rng) for row in rng.sample(value, len(value))]
    return value


@given(SOME, SOME, st.randoms(use_true_random=False))
def test_reordering_keys_or_rows_changes_nothing(answer, gold, rng):
    before, after = result(answer, gold), result(shuffled(answer, rng), shuffled(gold, rng))
    assert (before.scores, before.wrong_fields) == (after.scores, after.wrong_fields)
    assert result(shuffled(gold, rng), gold).scores["exact_match"] == 1


def places(value):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(member, dict | list):
            yield from places(member)
        elif member not in (None, ""):
            yield value, key


@given(SOME, st.randoms(use_true_random=False))
def test_spoiling_a_leaf_never_raises_a_score(gold, rng):
    answer = shuffled(gold, rng)
    before, leaves = score("json", json.dumps(answer), gold), list(places(answer))
    for holder, key in rng.sample(leaves, len(leaves)):
        holder[key] = "#"
        after = score("json", json.dumps(answer), gold)
        assert after["fields"] < before["fields"]
        assert all(after[name] <= before[name] for name in after if after[name] is not None)
        before = after


def most_right(answer, gold):
    """Try every pairing."""
    if isinstance(gold, dict) and isinstance(answer, dict):
        return sum(most_right(answer[key], gold[key]) for key in gold.keys() & answer.keys())
    if isinstance(gold, list) and isinstance(answer, list):
        padded = answer + [None] * (len(gold) - len(answer))
        return max(sum(map(most_right, rows, gold)) for rows in permutations(padded, len(gold)))
    are_leaves = not isinstance(gold, dict | list) and not isinstance(answer, dict | list)
    return are_leaves and gold not in (None, "") and is_right(answer, gold)


@given(ROWS, ROWS)
def test_no_pairing_has_more_right_leaves(answer, gold):
    assert result({"p": answer}, {"p": gold}).counts["fields"][0] == most_right(answer, gold)


def test_a_long_list_with_lost_and_misread_rows():
    rng = random.Random(3)
    gold = invoice(rng, 300)
    rows = [row | {"price": "0"} if n % 3 else row for n, row in enumerate(gold["items"][30:])]
    found = result(shuffled(gold | {"items": rows}, rng), gold)
    assert found.causes == {"misread": 180, "missing": 150}
    assert found.scores["field:items.code"] == 0.9


def test_real_cards_differ_from_omnis_scores_only_by_what_it_folds():
    cards = real_data("rise-library-cards")
    folded = {"normalize": "nfkc,case,marks,punctuation", "field_rules": "*:spaces"}
    unlike, ours, theirs = [], {}, {}
    for model, expected in json.loads((cards / "expected.json").read_text()).items():
        lines = (cards / "answers" / f"{model}.jsonl").read_text("utf-8").splitlines()
        for row in map(json.loads, lines):
            gold = (cards / "gold" / f"{row['id']}.json").read_text("utf-8")
            text = row["text"] or json.dumps(row["parsed"])
            omni = expected["documents"][row["id"]]["omni_accuracy"]
            assert score("json", text, gold)["fields"] <= omni + 1e-6
            loose = score("json", text, gold, **folded)["fields"]
            unlike += [(model, row["id"])] * (abs(loose - omni) > 1e-6)
            ours[model], theirs[model] = ours.get(model, 0) + loose, theirs.get(model, 0) + omni
    assert len(unlike) == 11  # Each frees some punctuation that the other does not.
    swapped = {a for a in ours for b in ours if (ours[a] - ours[b]) * (theirs[a] - theirs[b]) < 0}
    assert swapped == {"gpt-4.1-january", "gpt-4.1-october"}
