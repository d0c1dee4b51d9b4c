"""The docs' examples, run as they stand."""

import json
import re
import shlex

import pytest
from fakes import draw
from support import ROOT, example, need_module

import pytest_ocrbench


@pytest.fixture
def scans(pytester):
    for name, words in (("a1", "TOTAL 9.50"), ("b1", "TOTAL 9.60")):
        draw(pytester.path / "scans" / f"{name}.png", "")
        (pytester.path / "scans" / f"{name}.label").write_text(json.dumps({"words": words}))


def check_extension_commands(bench, workers):
    commands = example("--ocr-model=shout").splitlines()
    for command, name in zip(commands, ["scans", "receipts"], strict=True):
        done = bench(*shlex.split(command, comments=True)[1:], workers)
        assert (done.ret, done.run["benchmarks"][name]["aggregate"]["cer"]) == (0, 0.05)


@pytest.mark.usefixtures("scans")
def test_extending_from_conftest(bench, pytester, workers):
    pytester.makeconftest(example("def shout"))
    check_extension_commands(bench, workers)


@pytest.mark.usefixtures("scans")
def test_extending_through_entry_points(bench, pytester):
    source = example("def shout")
    source += 'LABEL = Format([".label"], read_label)\nRECEIPTS = text_benchmark(receipts)\n'
    pytester.makepyfile(my_ocr=source)
    installed = pytester.mkdir("my_ocr-1.dist-info")
    (installed / "METADATA").write_text("Name: my-ocr\nVersion: 1\n")
    points = example("entry-points").replace("project.entry-points.", "")
    (installed / "entry_points.txt").write_text(points.replace('"', ""))
    check_extension_commands(bench, "-n0")


def test_scoring_without_pytest_and_the_stable_names():
    exec(example("text2d("))
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for name in pytest_ocrbench.__all__:
        assert getattr(pytest_ocrbench, name)
        assert re.search(rf"\b{name}\b", page)


def test_the_example_test_file_passes_the_example_thresholds(bench, pytester):
    need_module("rapidocr", "rapidocr")
    pytester.makepyfile(test_demo=example("def test_demo"))
    (pytester.path / "thresholds.toml").write_text(example("[demo.sample]"))
    done = bench("--ocr-model=rapidocr", "-n2", "--ocr-limit=4")
    done.result.assert_outcomes(passed=12, failed=1)
    assert "there is no baseline" in done.run["reasons"][0]


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        text = re.sub(r"`[^`\n]+`", "", page.read_text(encoding="utf-8"))
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                heads = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", head).lower().replace(" ", "-") for head in heads]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"


def test_the_reference_is_what_the_code_says():
    from make_reference import PAGE, reference

    assert PAGE.read_text(encoding="utf-8") == reference(), "Run python tests/make_reference.py"


def test_the_files_that_the_architecture_names_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?:\w+/)*\w+\.py)`", page)
    assert paths
    assert [path for path in paths if not (ROOT / "pytest_ocrbench" / path).exists()] == []
