"""`changed` and `identical`: the gate for a quantised or served copy."""

import json

import pytest
from weekly import LOOP, gold, misread

from pytest_ocrbench.diagnosis.parity import distance
from pytest_ocrbench.records import Sample

PAGES = {f"{folder}/{n:02}": gold(f"{folder}{n}") for folder in "ab" for n in range(30)}
LIMIT = "[prod.aggregate]\nchanged = { max = 0.01 }\n"
AGAINST = "--ocr-baseline=old.json"


def in_folder(folder, change):
    return {name: change(text) if name[0] == folder else text for name, text in PAGES.items()}


@pytest.mark.parametrize(
    ("form", "old", "new", "expected"),
    [
        ("text", "modern times", "modem times", (2, 12)),
        ("text", "Café au\nlait", " Cafe\u0301 au lait\n", (0, 12)),
        ("text", "", "", (0, 0)),
        ("text", "", "text", (4, 4)),
        ("markdown", "|a|\n|-|\n", " |a|\n|-|", (0, 7)),
        ("markdown", "|a|\n|-|", "|a| |-|", (1, 7)),
        ("json", '{"a": "xy", "b": [1, 2]}', '```json\n{"b": [2, 1.0],\n"a": "xy"}\n```', (0, 6)),
        ("json", '{"a": "xy", "b": 10}', '{"a": "xz", "b": 10}', (1, 4)),
        ("json", '{"a": "xy", "b": 10}', '{"a": "xy", "b": 10', (4, 4)),
        ("json", '{"a": true}', '{"a": "true"}', (1, 4)),
        ("json", "No.", "No!", (1, 3)),
    ],
)
def test_the_distance_of_two_answers(form, old, new, expected):
    sample = Sample("1", None, None, form=form)
    assert distance(sample, old, new) == distance(sample, new, old) == expected


def test_a_limit_on_changed_passes_a_copy_and_fails_another_model(prod, ocrbench, workers):
    prod.limit(LIMIT + '[prod.by.folder."*"]\nchanged = { max = 0.01 }')
    assert prod.run("old", PAGES, "--ocr-accept").ret == 0
    copy = prod.run("new", in_folder("a", lambda text: misread(text, 0.005)), workers)
    scores = copy.run["benchmarks"]["prod"]
    assert (copy.ret, copy.run["verdict"], scores["aggregate"]["identical"]) == (0, "pass", 0.5)
    changed = [scores["slices"]["folder"][folder]["changed"] for folder in "ab"]
    assert changed == [pytest.approx(0.005, abs=0.0005), 0]
    assert ocrbench("compare", "old.json", "new.json")[0] == 0

    answers = in_folder("b", lambda text: text.replace("ll", "II")) | {
        "b/07": misread(PAGES["b/07"], 0.3)
    }
    other = prod.run("new", answers, workers)
    assert (other.ret, other.gates["prod.by.folder.b.changed"]) == (1, "failed")
    assert other.gates["prod.by.folder.a.changed"] == "passed"
    times = 2 * sum(
        text.count("ll") for name, text in PAGES.items() if name[0] == "b" and name != "b/07"
    )
    assert f'why: Commonest changes: "l" became "I" ×{times:,}' in other.output
    assert "look first: b/07 (changed 0." in other.output


def test_each_run_is_measured_against_its_own_baseline_alone(prod, ocrbench, pytester):
    prod.limit(LIMIT)
    prod.run("first", in_folder("a", str.upper), "--ocr-score-only")
    far = prod.run("old", PAGES, "--ocr-baseline=first.json", "--ocr-score-only")
    assert far.run["benchmarks"]["prod"]["aggregate"]["identical"] == 0.5
    near = prod.run("new", PAGES, AGAINST)
    assert (near.ret, near.run["benchmarks"]["prod"]["changes"]["aggregate"].get("changed")) == (
        0,
        None,
    )
    assert ocrbench("compare", "first.json", "new.json")[0] == 1
    assert ocrbench("compare", "new.json", "old.json")[0] == 0
    assert ocrbench("accept", "new.json")[0] == 0
    assert (pytester.path / "thresholds.toml").read_text().count("changed") == 1


def test_pages_that_broke_count_whatever_the_limit_allows(prod):
    prod.limit("[prod.aggregate]\nchanged = { max = 0.2 }")
    prod.run("old", PAGES, "--ocr-score-only")
    done = prod.run("new", PAGES | {f"a/{n:02}": "" for n in range(8)}, AGAINST)
    assert done.gates == {"prod.aggregate.changed": "passed", "prod.regression.collapsed": "failed"}


@pytest.mark.parametrize("answer", ["", LOOP], ids=["empty", "loop"])
def test_to_be_like_a_baseline_that_read_nothing_is_no_pass(prod, answer):
    prod.limit(LIMIT)
    prod.run("old", dict.fromkeys(PAGES, answer), "--ocr-score-only")
    done = prod.run("new", dict.fromkeys(PAGES, answer), AGAINST)
    assert (done.ret, "no readable answer" in done.run["reasons"][0]) == (1, True)


def test_a_loop_that_both_have_does_not_dilute_the_change(prod):
    prod.limit(LIMIT)
    looping = {"a/00": LOOP * 20}
    prod.run("old", PAGES | looping, "--ocr-score-only")
    done = prod.run("new", {n: misread(text, 0.02) for n, text in PAGES.items()} | looping, AGAINST)
    assert (done.ret, done.run["gates"][0]["value"]) == (1, pytest.approx(0.02, abs=0.001))


def test_blank_backs_of_pages_in_both_runs_do_no_harm(prod):
    prod.limit(LIMIT)
    answers = in_folder("a", lambda text: "")
    prod.run("old", answers, "--ocr-score-only")
    assert prod.run("new", answers, AGAINST).ret == 0


def test_the_limit_needs_a_baseline_and_is_no_regression_line(prod):
    prod.limit(LIMIT + "[prod.sample]\nchanged = { max = 0.1 }")
    alone = prod.run("old", PAGES)
    assert (alone.run["verdict"], len(alone.run["reasons"])) == ("incomplete", 1)
    assert "there is no baseline" in alone.run["reasons"][0]
    prod.limit("[prod.regression]\nchanged = { tolerance = 0.01 }")
    assert "Give it a limit in [prod.aggregate]" in prod.run("new", PAGES, AGAINST).output


def test_a_page_past_its_own_limit_shows_what_changed(prod):
    prod.limit("[prod.sample]\nidentical = { min = 1 }")
    prod.run("old", PAGES, "--ocr-score-only")
    assert prod.run("new", PAGES, AGAINST).ret == 0
    done = prod.run("new", PAGES | {"a/03": f"{PAGES['a/03']} more"}, AGAINST)
    done.result.stdout.fnmatch_lines(["  baseline  *[[][]]", "  answer    *[[] more[]]"])
    assert [n for n, one in done.samples("prod").items() if one["outcome"] == "failed"] == ["a/03"]


def test_labelled_pages_have_it_too_and_it_is_explained_by_the_change(weekly):
    weekly.add("a", 10).run(0.1, "--ocr-score-only", to="old.json")
    (weekly.path / "thresholds.toml").write_text(LIMIT.replace("prod", "scans"))
    assert weekly.run(0.1, AGAINST).run["verdict"] == "pass"
    done = weekly.run(lambda name, text: misread(text, 0.1).replace("e", "c"), AGAINST)
    assert (done.ret, 'Commonest changes: "e" became "c" ×' in done.output) == (1, True)
    assert '"x"' not in done.output


def test_shards_are_judged_by_their_merge(prod, ocrbench):
    prod.limit(LIMIT)
    prod.run("old", PAGES, "--ocr-score-only")
    for rate, code in ((0.005, 0), (0.03, 1)):
        answers = {name: misread(text, rate) for name, text in PAGES.items()}
        for shard in "12":
            prod.run("new", answers, AGAINST, f"--ocr-shard={shard}/2")
            (prod.path / "new.json").replace(prod.path / f"{shard}.json")
        assert ocrbench("merge", "1.json", "2.json", "-o", "all.json")[0] == code


def test_a_users_metric_of_that_name_stays_theirs(weekly, pytester, ocrbench):
    pytester.makeconftest(
        "from pytest_ocrbench import metric\n"
        "def pytest_ocrbench_metrics():\n"
        "    return {'changed': metric(higher_is_better=False)(lambda answer, sample: 0.25)}"
    )
    weekly.add("a", 3).run(0.1, "--ocr-accept", to="old.json")
    weekly.run(0.01)
    assert ocrbench("compare", "old.json", "run.json", "-o", "judged.json")[0] == 0
    scores = json.loads((pytester.path / "judged.json").read_text())["benchmarks"]["scans"]
    assert (scores["aggregate"]["changed"], "identical" in scores["aggregate"]) == (0.25, False)


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_report_holds_each_answer_against_the_baselines(prod, visit, form):
    olds = {name: json.dumps({"total": "9.50", "shop": name}) for name in ("1", "2", "3")}
    news = olds | {"2": olds["2"].replace("9.50", "8.60"), "3": olds["3"].replace("9", "7")}
    prod.run("old", olds, f"--ocr-option=scorer={form}")
    prod.run("new", news, f"--ocr-option=scorer={form}", AGAINST, "--ocr-report=r.html")
    page = visit(prod.path / "r.html")
    assert page.locator("#list tbody th").all_inner_texts() == ["2", "3", "1"]
    first = {"text": "Commonest changes", "json": "The fields with most of the change"}[form]
    assert page.locator(".findings li").first.inner_text().startswith(first)
    page = visit(prod.path / "r.html", "#sample=3")
    texts = page.locator("#texts")
    assert ("baseline" in texts.inner_text(), "gold" in texts.inner_text()) == (True, False)
    assert [texts.locator(tag).all_inner_texts() for tag in ("del", "ins")] == [["9"], ["7"]]
