import json
import shutil
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from pytest_ocrbench import evaluate, read_run
from pytest_ocrbench.model_names import default_label, is_among, told_apart
from pytest_ocrbench.paths import Places
from pytest_ocrbench.records import ModelInfo
from pytest_ocrbench.stored.upgrade import upgrade_run


@pytest.mark.parametrize(
    ("spec", "options", "label"),
    [
        ("hf:./runs/exp7/checkpoint-500/", {}, "checkpoint-500"),
        ("hf:C:\\runs\\v1.5", {}, "v1.5"),
        (f"hf:hub/models--org--ocr/snapshots/{'ab' * 20}", {}, "ocr@abababab"),
        ("hf:.", {}, "weekly"),
        ("hf:Qwen/Qwen2.5-VL-3B", {"revision": "ab" * 20}, "Qwen2.5-VL-3B@abababab"),
        ("qwen2.5-vl-7b", {}, "qwen2.5-vl-7b"),
        ("qwen2.5-vl-7b", {"weights": "out/step-40"}, "step-40"),
        ("openai:org/served", {}, "org/served"),
        ("openai:org/served", {"revision": "june"}, "june"),
        ("python:model:read", {}, "model:read"),
        ("python:model:read", {"revision": "step-40"}, "step-40"),
        ("python:model:read", {"revision": "40"}, "model:read@40"),
        ("replay:out/week.3.jsonl", {}, "week.3"),
        ("replay:out/v1.5", {}, "v1.5"),
        ("live:__main__:<lambda>", {}, "weekly"),
    ],
)
def test_a_label_comes_from_the_weights_and_a_stored_run_gets_the_same(spec, options, label):
    model = ModelInfo("weekly", "f", spec)
    assert default_label(model, options) == label
    command = " ".join(f"--ocr-model-option={key}={value}" for key, value in options.items())
    stored = {"model": asdict(model), "command": f"pytest {command}", "gates": [], "benchmarks": {}}
    upgrade_run(stored, Places(""))
    assert stored["model"]["label"] == label


def test_a_link_to_the_latest_checkpoint_is_followed(tmp_path):
    (tmp_path / "latest").symlink_to(tmp_path / "step-900")
    assert default_label(ModelInfo("weekly", "f", "hf:latest"), {}, tmp_path) == "step-900"


def test_equal_labels_are_told_apart():
    assert told_apart(["a", "b", "a"], ["x", "y", "x"], ["1", "2", "3"]) == ["a (1)", "b", "a (3)"]
    assert told_apart(["a", "a"], ["x", "x"]) == ["a (1)", "a (2)"]
    assert len(set(told_apart(["a", "a", "a (x)"], ["x", "y", "z"]))) == 3


def test_every_output_goes_by_the_label_and_limits_by_the_name(bench, site, ocrbench, monkeypatch):
    site.pages().thresholds("[model.weekly.pages.aggregate]\ncer = { max = 0.1 }")
    common = site.MODEL, site.DATA, "--ocr-name=weekly"
    bench(*common, "--ocr-model-option=revision=step-1", to="old.json")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(site.path / "summary.md"))
    done = bench(*common, "--ocr-label=June", "--ocr-baseline=old.json", "--ocr-report=r.html")
    assert done.gates == {"pages.aggregate.cer": "passed"}
    assert (done.run["model"]["label"], done.run["baseline"]["label"]) == ("June", "step-1")
    done.result.stdout.fnmatch_lines(["ocrbench: June *", "model: June, against step-1"])
    assert "(June against step-1)" in (site.path / "summary.md").read_text()
    page = (site.path / "r.html").read_text()
    assert ": June · OCR report</title>" in page
    assert "the baseline <b>step-1</b>" in page
    assert "now this run of June" in ocrbench("accept", "run.json")[1]


def test_other_weights_under_one_label_do_not_read_as_the_same(bench, site):
    site.pages()
    bench(site.REPLAY, site.DATA, to="old.json")
    site.pages(s01="other")
    run = bench(site.REPLAY, site.DATA, "--ocr-baseline=old.json", "--ocr-report=r.html").run
    page = (site.path / "r.html").read_text()
    for model in (run["model"], run["baseline"]):
        assert f"<b>answers ({model['fingerprint'][:6]})</b>" in page


def test_a_run_of_format_1_has_a_label_and_can_be_ranked_and_exported(ocrbench, pytester):
    stored = shutil.copy(ROOT / "tests/stored/format-1/stored.json", pytester.path)
    command = json.loads((pytester.path / "stored.json").read_text())["command"]
    revision = command.partition("revision=")[2].split()[0]
    assert read_run(stored).label == revision
    assert f"Only {revision} can be ranked" in ocrbench("rank", stored)[1]
    assert ocrbench("export", stored, "-o", "rows.csv") == (0, "Wrote 4 rows to rows.csv.\n")


def test_a_function_without_a_label_keeps_its_name(site):
    site.pages(2)
    assert evaluate(lambda image, prompt: "", "pages.jsonl", name="weekly").label == "weekly"


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("openai/gpt-4o", "openai/gpt-4o-2024-08-06"),
        ("sonnet-latest", "sonnet-20241022"),
        ("sonnet", "sonnet@20241022"),
        ("Org/Reader", "org/reader@main"),
        ("org/reader:q8.gguf", "org/reader@main:q8.gguf"),
        ("reader", "reader:latest"),
        ("reader:latest", "reader"),
        ("reader", None),
        ("reader", ""),
    ],
)
def test_another_spelling_or_a_dated_snapshot_is_no_swap(asked, served):
    assert is_among(served, [asked])


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("ckpt-400", "ckpt-4000"),
        ("ckpt-4000", "ckpt-400"),
        ("ckpt", "ckpt-1010"),
        ("ckpt", "ckpt-20000000"),
        ("x", "x-mini"),
        ("x", "x-mini-2024-07-18"),
        ("x-latest", "x"),
        ("x-2024-05-13", "x-2024-08-06"),
        ("x-2024-05-13", "x"),
        ("x:7b", "x:3b"),
        ("x:7b", "x:latest"),
        ("org/x@dev", "org/x@main"),
        ("org/x", "org/x@maintenance"),
        ("mine/x", "x"),
        ("run1/ckpt", "run2/ckpt"),
    ],
)
def test_a_near_name_is_a_swap_unless_the_user_vouches_for_it(asked, served):
    assert not is_among(served, [asked])
    assert is_among(served, [asked, served])


@given(st.integers(0, 10**7), st.integers(0, 10**7), st.sampled_from(["", "@main", ":latest"]))
def test_no_checkpoint_passes_for_another_or_for_its_base(asked, served, ending):
    assert is_among(f"ckpt-{served}{ending}", [f"ckpt-{asked}"]) == (asked == served)
    assert not is_among(f"ckpt-{served}{ending}", ["ckpt"])
