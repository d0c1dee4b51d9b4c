"""truth=none: which images are pages, and what can be said of them without a gold."""

import json

import pytest
from fakes import GOLD, MODEL, draw
from PIL import Image
from weekly import LOOP, gold

PAGES = {f"{folder}/{n:02}": gold(f"{folder}{n}") for folder in "ab" for n in range(10)}
NONE = "--ocr-option=truth=none"


def read(bench, pytester, data="prod", *words):
    pytester.makepyfile(fake=MODEL)
    return bench("--ocr-model=python:fake:read", f"--ocr-data=prod={data}", *words)


def test_the_refusal_of_bare_images_names_the_option_that_runs_them(bench, pytester, workers):
    draw(pytester.path / "prod/a/1.png", GOLD)
    frames = [Image.new("L", (64, 4), 65 + n) for n in range(2)]
    frames[0].save(pytester.path / "prod/fax.tif", save_all=True, append_images=frames[1:])
    refused = read(bench, pytester)
    assert (refused.ret, NONE in refused.output) == (4, True)
    done = read(bench, pytester, "prod", "--ocr-option=truth=None", workers)
    done.result.assert_outcomes(passed=3)
    assert {n: s["gold"] for n, s in done.samples("prod").items()} == dict.fromkeys(
        ["a/1", "fax/1", "fax/2"]
    )
    assert "cer" not in done.run["benchmarks"]["prod"]["aggregate"]


def test_labelled_and_unlabelled_pages_never_mix_silently(bench, pytester):
    for name in "12":
        draw(pytester.path / f"prod/{name}.png", GOLD)
    (pytester.path / "prod/1.txt").write_text(GOLD)
    (pytester.path / "thresholds.toml").write_text("[prod.aggregate]\ncer = { max = 0.1 }")
    mixed = read(bench, pytester)
    assert (mixed.ret, "a page has no ground truth" in mixed.run["reasons"][0]) == (1, True)
    assert 'unknown metric "cer"' in read(bench, pytester, "prod", NONE).output
    done = read(bench, pytester, "prod", NONE, "--ocr-score-only")
    assert [sample["gold"] for sample in done.samples("prod").values()] == [None, None]
    assert "Not read as ground truth, because of truth=none: 1 file: 1.txt." in done.output


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("pages.csv", "image;language\n1.png;de\n2.png;ar\n"),
        ("pages.csv", "Our pages\n\nfile_name,text,language\n1.png,Haus,de\n2.png,,ar\n"),
        ("p.jsonl", '{"image": "1.png", "language": "de"}\n{"image": "2.png", "language": "ar"}'),
    ],
)
@pytest.mark.parametrize("is_named", [True, False])
def test_a_manifest_needs_no_texts_and_gives_its_slices(bench, pytester, name, table, is_named):
    for number in "12":
        draw(pytester.path / f"prod/{number}.png", GOLD + number)
    (pytester.path / "prod" / name).write_text(table)
    done = read(bench, pytester, f"prod/{name}" if is_named else "prod", NONE)
    slices = {name: sample["slices"] for name, sample in done.samples("prod").items()}
    assert slices == {"1": {"language": "de"}, "2": {"language": "ar"}}


def test_what_needs_no_gold_is_flagged_and_can_be_gated(prod):
    answers = {
        "fine": GOLD,
        "letter": f"I am sorry to hear of your loss. {gold('letter')}",
        "empty": " \n",
        "loop": GOLD + LOOP,
        "inside": GOLD + LOOP + gold("inside"),
        "refusal": "I'm sorry, but I can't read this image.",
        "filtered": {"prediction": "", "finish_reason": "content_filter"},
        "cut": {"prediction": GOLD, "finish_reason": "length", "tokens": 900},
    }
    prod.limit("[prod.aggregate]\nloop_rate = { max = 0 }\nempty_rate = { max = 0.5 }")
    done = prod.run("new", answers)
    assert {name: sample["flags"] for name, sample in done.samples("prod").items()} == {
        **{"fine": [], "letter": [], "empty": ["empty"], "loop": ["loop"], "cut": ["truncated"]},
        **{"inside": ["loop"], "refusal": ["refusal"], "filtered": ["empty", "refusal"]},
    }
    assert done.run["benchmarks"]["prod"]["aggregate"]["usable"] == pytest.approx(2 / 8)
    assert done.gates == {
        "prod.aggregate.loop_rate": "failed",
        "prod.aggregate.empty_rate": "passed",
    }
    assert "100% of the error is 2 looping pages" in done.output


def test_records_are_held_to_json_and_to_their_schema(prod, pytester):
    schema = {"type": "object", "required": ["total"]}
    (pytester.path / "form.json").write_text(json.dumps(schema))
    answers = {
        "1": '```json\n{"total": 3}\n```',
        "2": '{"sum": 3}',
        "3": '{"total": ',
        "4": '{"total": null}',
    }
    done = prod.run("new", answers, "--ocr-option=schema=form.json")
    scores = [sample["scores"] for sample in done.samples("prod").values()]
    assert [(s["valid_json"], s["valid_schema"], s["usable"]) for s in scores] == [
        (1, 1, 1),
        (1, 0, 1),
        (0, 0, 0),
        (1, 1, 0),
    ]
    assert json.dumps(schema) in done.run["benchmarks"]["prod"]["prompts"][0]


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ("", ()),
        ("[prod.aggregate]\nempty_rate = { max = 0 }\nusable = { min = 1 }", ()),
        ("[prod.sample]\nusable = { min = 1 }", ("--snapshot-update",)),
        ("[prod.regression]\nusable = { tolerance = 0 }", ()),
        ("[prod.aggregate]\nchanged = { max = 1 }", ("--snapshot-update",)),
        ("[prod.by.folder.a]\nchanged = { max = 0 }", ()),
    ],
)
def test_without_a_real_limit_on_changed_it_never_passes(prod, ocrbench, limits, words):
    prod.limit(limits)
    assert prod.run("old", PAGES, "--ocr-accept", "--ocr-name=m", *words).ret == 0
    done = prod.run("new", PAGES, "--ocr-name=m")
    assert (done.ret, done.run["verdict"], set(done.gates.values())) == (
        1,
        "incomplete",
        {"passed"},
    )
    assert "changed" in done.run["reasons"][0]
    assert ocrbench("compare", "old.json", "new.json")[0] == 1


def test_checks_work_and_boxes_and_copies_are_refused(prod, pytester):
    check = {"image": "a/00.png", "type": "present", "text": "no such words"}
    (pytester.path / "checks.jsonl").write_text(json.dumps(check))
    done = prod.run("new", PAGES, "--ocr-option=checks=checks.jsonl")
    assert (len(done.samples("prod")), done.samples("prod")["a/00"]["scores"]["checks"]) == (20, 0)
    assert "they need boxes" in prod.run("new", PAGES, "--ocr-option=tasks=lines").output
    assert "no ground truth to show" in prod.run("new", PAGES, "--ocr-option=degrade=blur").output


def test_runs_without_ground_truth_are_not_ranked(prod, ocrbench):
    prod.pair(PAGES, PAGES)
    code, output = ocrbench("rank", "old.json", "new.json")
    assert (code, "no ground truth to rank it by" in output) == (4, True)
