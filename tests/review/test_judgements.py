"""From `ocrbench review` to `ocrbench compare --judgements`."""

import json

import pytest
from production import by_the_gold, review_of
from weekly import LOOP, gold, misread

GOLDS = {f"{folder}/{n:02}": gold(f"{folder}{n}") for folder in "ab" for n in range(30)}
LENGTH = sum(map(len, GOLDS.values()))


def spoiled(letters, seed=0):
    """Each page has so many wrong letters."""
    return {name: misread(text, letters / len(text), seed) for name, text in GOLDS.items()}


def test_a_better_run_passes_and_a_worse_one_fails(prod, ocrbench):
    prod.pair(spoiled(3), spoiled(1, seed=1))
    code, output, run = prod.compare(by_the_gold(prod.ask(), GOLDS))
    review = review_of(run)["rise"]
    assert (code, run["verdict"], review_of(run)["asked"]) == (0, "pass", 100)
    assert review["low"] < -120 / LENGTH < review["high"] < 0
    assert f"cer changed by {review['value']:+.4f} (95% interval {review['low']:+.4f} to" in output

    prod.pair(spoiled(1), spoiled(5, seed=1))
    code, output, run = prod.compare(by_the_gold(prod.ask(), GOLDS))
    assert (code, run["verdict"], "That proves a loss beyond 0.001" in output) == (1, "fail", True)
    assert '" became "' in output
    assert prod.compare(by_the_gold(prod.ask(), GOLDS), "--tolerance=0.02")[0] == 0
    assert ocrbench("report", "judged.json", "-o", "r.html")[0] == 0


def test_the_questions_are_blind_and_a_longer_draw_goes_on_from_the_shorter(prod):
    prod.pair(GOLDS, spoiled(4))
    first, longer = prod.ask(20), prod.ask(200)
    assert (longer[:20], list(first[0])) == (
        first,
        ["question", "sample", "before", "a", "b", "after"],
    )
    assert len({row["question"] for row in longer}) == 200
    assert 70 < sum("x" in row["a"] for row in longer) < 130
    assert [row["sample"] for row in longer] != sorted(row["sample"] for row in longer)


def test_a_round_that_does_not_settle_it_says_how_many_more_should(prod, ocrbench):
    prod.pair(spoiled(3), spoiled(2, seed=1))
    code, output, run = prod.compare(by_the_gold(prod.ask(10), GOLDS))
    assert (code, run["verdict"], "more judgements should settle it" in output) == (
        1,
        "incomplete",
        True,
    )
    (prod.path / "j.jsonl").replace(prod.path / "first.jsonl")
    more = prod.ask(200, "--judgements=first.jsonl")
    assert more == prod.ask(200)[10:]
    code, _, run = prod.compare(by_the_gold(more, GOLDS), "--judgements=first.jsonl")
    assert (code, review_of(run)["asked"], review_of(run)["skipped"]) == (0, 200, 0)


@pytest.mark.parametrize("others", [{}, {"loops": LOOP * 20}], ids=["plain", "beside a loop"])
def test_once_every_place_is_judged_the_change_is_known(prod, others):
    olds = GOLDS | {"a/01": GOLDS["a/01"].replace("e", "x", 1)}
    news = GOLDS | {name: GOLDS[name].replace("r", "x", 1) for name in ("a/02", "b/02", "b/03")}
    prod.pair(olds | others, news | others)
    review = review_of(prod.compare(by_the_gold(prod.ask(), GOLDS))[2])
    assert [review["rise"][key] for key in ("low", "value", "high")] == pytest.approx(
        [2 / LENGTH] * 3
    )


def test_a_dropped_paragraph_outweighs_many_mended_letters(prod):
    news = GOLDS | {name: " ".join(GOLDS[name].split()[50:]) for name in ("a/01", "b/01", "b/02")}
    prod.pair(spoiled(1) | {name: GOLDS[name] for name in ("a/01", "b/01", "b/02")}, news)
    rows = [
        {"question": q["question"], "choice": "ab"[len(q["b"]) > len(q["a"]) or "x" in q["a"]]}
        for q in prod.ask(30)
    ]
    code, _, run = prod.compare(rows)
    lost = LENGTH - sum(map(len, news.values()))
    assert (code, run["verdict"], review_of(run)["worse"]) == (1, "fail", 3)
    assert review_of(run)["rise"]["value"] == pytest.approx((lost - 57) / LENGTH, rel=0.05)


@pytest.mark.parametrize(
    "broken", [lambda text: text + LOOP * 5, lambda text: ""], ids=["loop", "empty"]
)
def test_a_few_mended_pages_do_not_hide_many_worse_ones(prod, broken):
    mended = {name: GOLDS[name] for name in ("a/01", "a/02")}
    prod.pair(GOLDS | {name: broken(text) for name, text in mended.items()}, spoiled(6) | mended)
    code, output, run = prod.compare(by_the_gold(prod.ask(), GOLDS))
    assert review_of(run)["rise"]["value"] < review_of(run)["capped"]["low"]
    assert (code, run["verdict"], "With no page counting for over" in output) == (1, "fail", True)


def test_no_judgement_overrules_ground_truth(weekly, prod):
    weekly.add("a", 20).run(0.002, "--ocr-score-only", to="old.json")
    weekly.run(0.01, "--ocr-score-only", to="new.json")
    run = prod.compare({"question": row["question"], "choice": "same"} for row in prod.ask(999))[2]
    gates = {gate["id"]: gate["outcome"] for gate in run["gates"]}
    assert (gates["scans.review.judgements"], gates["scans.review.cer"]) == ("passed", "failed")


def test_a_shard_is_not_reviewed(prod, ocrbench):
    prod.run("old", GOLDS)
    prod.run("new", spoiled(1), "--ocr-shard=1/2")
    code, output = ocrbench("review", "old.json", "new.json")
    assert (code, "ocrbench merge" in output) == (4, True)


def test_the_places_that_got_worse_are_counted_as_they_are_spelled(prod):
    olds = {str(n): f"total {n}00 due" for n in range(1, 5)}
    prod.pair(olds, {n: f"total {n}{'99' if n == '3' else '90'} due" for n in olds})
    output = prod.compare(by_the_gold(prod.ask(), olds))[1]
    assert 'why: "300" became "399" (1 page)' in output
    assert "look first: 3, 1, 2 and 1 more" in output


def test_no_more_judgements_are_asked_for_where_they_could_not_settle_it(prod):
    prod.pair({"1": f"{gold('a')} {'x' * 200}"}, {"1": f"{gold('a')} {'y' * 200}"})
    output = prod.compare([{"question": prod.ask()[0]["question"], "choice": "same"}])[1]
    assert "more judgements won't settle it" in output


def test_a_typed_value_is_compared_as_the_scorer_would(prod):
    prod.pair({"1": '{"total": 9.5}'}, {"1": '{"total": 9.6}'}, "--ocr-option=scorer=json")
    typed = {"question": prod.ask()[0]["question"], "choice": "neither", "text": "9.50"}
    assert review_of(prod.compare([typed])[2])["rise"]["value"] == 1


def test_what_is_typed_counts_by_its_distance_from_both(prod):
    prod.pair({"1": "a modxrx time"}, {"1": "a xxxxrn time"})
    (asked,) = prod.ask()
    typed = {"question": asked["question"], "choice": "Neither", "text": " modern\n"}
    assert review_of(prod.compare([typed])[2])["rise"]["value"] == pytest.approx(
        2 / len("a modern time")
    )


def test_to_skip_the_bad_places_earns_no_pass(prod):
    prod.pair(spoiled(1), spoiled(4, seed=1))
    asked, news = prod.ask(200), spoiled(4, seed=1)
    judged = zip(asked, by_the_gold(asked, GOLDS), by_the_gold(asked, news), strict=True)
    flattering = [right for _, right, new in judged if right == new]
    code, output, run = prod.compare(flattering)
    assert (code, run["verdict"], review_of(run)["worse"]) == (1, "incomplete", 0)
    assert "that were skipped" in output


def test_good_judgements_excuse_neither_broken_pages_nor_a_limit_nor_an_error(prod):
    def verdict(news):
        prod.run("old", spoiled(12), "--ocr-score-only")
        prod.run("new", news, "--ocr-score-only")
        run = prod.compare(by_the_gold(prod.ask(), GOLDS), "--tolerance=0.5")[2]
        assert [g["outcome"] for g in run["gates"] if g["metric"] == "judgements"] == ["passed"]
        return run["verdict"]

    assert verdict(GOLDS) == "pass"
    assert verdict(GOLDS | {"a/00": "", "a/01": ""}) == "incomplete"
    assert verdict(GOLDS | {f"a/0{n}": "" for n in range(8)}) == "fail"
    assert verdict(GOLDS | {"a/00": {"prediction": "", "error": "no memory"}}) == "fail"
    prod.limit("[prod.aggregate]\nchanged = { max = 0.001 }")
    assert verdict(GOLDS) == "fail"


def test_judgements_of_other_runs_are_refused_and_never_stay_with_a_run(prod, ocrbench):
    prod.pair(spoiled(3), GOLDS)
    rows = list(by_the_gold(prod.ask(), GOLDS))
    assert prod.compare(rows)[0] == 0
    prod.run("other", spoiled(2))
    assert [ocrbench("compare", old, "judged.json")[0] for old in ("other.json", "old.json")] == [
        1,
        1,
    ]
    for runs in (("new.json", "old.json"), ("old.json", "other.json")):
        code, output = ocrbench("compare", *runs, "--judgements=j.jsonl")
        assert (code, "j.jsonl, line 1: the question" in output, "other runs" in output) == (
            4,
            True,
            True,
        )
    prod.run("new", GOLDS | {"b/29": GOLDS["b/29"][:-1]})
    assert prod.compare(rows)[0] == 4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"choice": "old"}, 'the choice is "old". Give a, b, same or neither'),
        ({"choice": "neither"}, 'give what the page says as a "text"'),
        ({"choice": "same"}, "line 1 judges this question otherwise"),
        ({"question": 7}, 'a judgement needs a "question" and a "choice"'),
    ],
)
def test_a_bad_row_is_named(prod, change, words):
    prod.pair({"1": "a b"}, {"1": "a c"})
    row = {"question": prod.ask()[0]["question"], "choice": "a"}
    code, output, _ = prod.compare([row, row, row | change])
    assert (code, "j.jsonl, line 3: " in output, words in output) == (4, True, True)
    assert "it has no judgement" in prod.compare([])[1]


def test_a_spreadsheet_of_judgements_is_read_alike(prod, ocrbench):
    prod.pair(spoiled(3), GOLDS)
    rows = list(by_the_gold(prod.ask(30), GOLDS))
    lines = [
        "Week 3",
        "Question;Choice;Text",
        *(f"{r['question']};{r['choice'].upper()};" for r in rows),
    ]
    (prod.path / "j.csv").write_text("\r\n".join([*lines, ";;"]), encoding="utf-8-sig")
    assert (
        ocrbench("compare", "old.json", "new.json", "--judgements=j.csv") == prod.compare(rows)[:2]
    )


def test_records_are_judged_field_by_field(prod):
    golds = {f"{n:02}": {"shop": f"Shop {n}", "total": f"{n}.50"} for n in range(40)}
    olds = {name: json.dumps(one) for name, one in golds.items()}
    news = {n: json.dumps(one | {"total": "0"} if n < "10" else one) for n, one in golds.items()}
    prod.pair(olds, news, "--ocr-option=scorer=json")
    asked = prod.ask()
    assert {(row["before"], row["after"]) for row in asked} == {("total: ", "")}
    code, output, _ = prod.compare(
        {"question": q["question"], "choice": "ab"[q["a"] == "0"]} for q in asked
    )
    assert (code, "the share of wrong fields changed by +0.1250" in output) == (1, True)


def test_the_same_answers_leave_nothing_to_judge(prod, ocrbench):
    prod.pair(GOLDS, GOLDS)
    code, output = ocrbench("review", "old.json", "new.json")
    assert (code, "differ in 0 places" in output, (prod.path / "review.html").exists()) == (
        0,
        True,
        False,
    )


def test_no_output_replaces_judgements_or_a_run(prod, ocrbench):
    prod.pair(spoiled(1), GOLDS)
    asked = prod.ask()
    prod.compare(row | {"choice": "a"} for row in asked)
    for flag, file in (("--questions", "j.jsonl"), ("-o", "j.jsonl"), ("-o", "new.json")):
        code, output = ocrbench("review", "old.json", "new.json", flag, file)
        assert (code, "would overwrite" in output) == (4, True)


def test_ids_stay_the_same_so_that_stored_judgements_keep_their_meaning(prod):
    prod.pair({"1": "in modern times", "2": "a b c d"}, {"1": "in modem times", "2": "x b c"})
    assert [(row["question"], row["a"], row["b"]) for row in prod.ask()] == [
        ("q7b3c13c2cc-1", "c d", "c"),
        ("q7b3c13c2cc-2", "modem", "modern"),
        ("q7b3c13c2cc-3", "a", "x"),
    ]
