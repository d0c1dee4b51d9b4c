"""Small invented sets, each of a kind that public data sets and bug reports have shown."""

import shutil
from pathlib import Path

import pytest

from pytest_ocrbench.scoring.boxes import Locator

CASES = Path(__file__).with_name("cases")
REPLAY = "--ocr-model=replay:answers.jsonl"
LOOK = "--ocr-model=python:m:look"


@pytest.fixture
def case(bench, pytester):
    def run(name, *words):
        shutil.copytree(CASES / name, pytester.path, dirs_exist_ok=True)
        (pytester.path / "thresholds.toml").write_text("[data.sample]\ncer = { max = 0.01 }")
        return bench(*words)

    return run


@pytest.mark.parametrize(
    ("name", "samples", "words"),
    [
        ("page-stale-text", 1, [REPLAY]),
        ("page-stale-order", 1, [REPLAY]),
        ("page-duplicate-id", 1, [REPLAY]),
        ("alto-idnext", 1, [REPLAY]),
        ("cjk-word-spaces", 1, [REPLAY]),
        ("cjk-line-breaks", 1, [REPLAY]),
        ("equivalences", 1, [REPLAY, "--ocr-option=equivalences=table.csv"]),
        ("dim-16-bit", 1, [LOOK]),
        ("white-on-transparent", 1, [LOOK]),
        ("stray-txt-incomplete", 1, [REPLAY]),
        ("label-list", 2, [REPLAY]),
        ("label-list-boxes", 2, [REPLAY]),
        ("chat-jsonl", 2, [REPLAY]),
        ("markdown-truth", 2, [REPLAY]),
        ("think-block", 1, [REPLAY]),
    ],
)
def test_a_right_answer_passes_with_no_error(case, name, samples, words):
    done = case(name, "--ocr-data=data", *words)
    assert [one["scores"]["cer"] for one in done.samples("data").values()] == [0] * samples
    assert done.run["verdict"] == "pass"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("boxes-as-text", ["box labels or a page's text", "labels/val/p.txt", "truth=text"]),
        ("json-object-labels", ["labels.json", "MMOCR's layout", "Write a JSON Lines file"]),
    ],
)
def test_what_is_not_read_is_refused_by_name(case, name, words):
    done = case(name, "--ocr-data=data", REPLAY)
    assert done.ret == 4
    assert all(word in done.output for word in words)


@pytest.mark.parametrize(
    ("name", "data", "samples", "words"),
    [
        ("donut-gt-parse", "data", 2, []),
        ("boxes-out-of-order", "data", 1, []),
        ("list-in-cell", "data=data/export.csv", 2, []),
        ("trailing-comma-lost", "data", 3, []),
        ("easyocr-labels", "data", 2, []),
        ("headerless-csv", "data", 3, []),
        ("label-list-separator", "data", 2, []),
        ("replay-engine-folders", "data", 2, ["--ocr-model=replay:out"]),
        ("model-tags", "data", 1, ["--ocr-model-option=markup=nanonets"]),
    ],
)
def test_an_ordinary_file_loads_with_no_option(case, name, data, samples, words):
    done = case(name, f"--ocr-data={data}", "--ocr-model=replay:answers", *words)
    assert [one["scores"]["cer"] for one in done.samples("data").values()] == [0] * samples
    assert done.run["verdict"] == "pass"


def test_a_model_is_never_compared_with_its_own_answers(case):
    answers = "--ocr-model=replay:answers"
    done = case("inference-result-as-gold", "--ocr-data=data=data/result.jsonl", answers)
    assert [one["gold"] for one in done.samples("data").values()] == ["GATE 4", "Total 7.50"]
    assert done.run["verdict"] == "fail"

    done = case("rival-gold-column", "--ocr-data=data=data/sheet.csv", answers)
    assert done.ret == 4
    assert all(word in done.output for word in ('"text"', '"ground_truth"', "text_column"))
    chosen = "--ocr-option=text_column=ground_truth"
    assert case("rival-gold-column", "--ocr-data=data=data/sheet.csv", answers, chosen).ret == 1


def test_a_manifests_images_are_found_in_a_folder_beside_it(case):
    done = case("manifest-image-root", "--ocr-data=data", "--ocr-model=python:m:read")
    samples = done.samples("data")
    assert {name: one["image"]["path"] for name, one in samples.items()} == {
        "a": "data/imgs/a.png",
        "b": "data/imgs/b.png",
    }
    assert samples["a"]["scores"]["cer"] == 0


def test_boxes_that_no_score_counts_raise_a_flag_that_can_be_gated(case, pytester):
    (pytester.path / "limits.toml").write_text("[set.aggregate]\ndropped_boxes_rate = { max = 0 }")
    options = "--ocr-option=tasks=detect_lines", "--ocr-thresholds=limits.toml"
    done = case("bad-boxes-uncounted", "--ocr-data=set.jsonl", REPLAY, *options)
    [sample] = done.samples("set").values()
    assert (sample["scores"]["precision"], sample["flags"]) == (1, ["dropped_boxes"])
    assert sample["hint"].startswith("8 of the answer's 10 boxes")
    assert done.run["verdict"] == "fail"


@pytest.mark.parametrize(
    ("answer", "flags"),
    [
        ("[[0, 0, 10, 10], [1, 2, 3]]", ["dropped_boxes"]),
        ('[[0, 0, 10, 10], ["a", "b", "c", "d"]]', ["dropped_boxes"]),
        ("[[0, 0, 10, 10]]", []),
        ("[0, 0, 10, 10]", []),
    ],
)
def test_an_entry_that_is_no_box_counts_as_dropped(answer, flags):
    assert Locator((50, 50), None).boxes(answer, [[0, 0, 10, 10]]).diagnosis()[0] == flags
