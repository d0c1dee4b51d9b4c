"""A run file survives any fault of a view, and makes the same report on another machine."""

import json
import re
import shutil
from pathlib import Path

import pytest
from fakes import BAD, TYPO
from hypothesis import given
from hypothesis import strategies as st
from triage_runs import listed

import pytest_ocrbench
from pytest_ocrbench.images.sources import relocated
from pytest_ocrbench.paths import Places
from pytest_ocrbench.stored.run_file import read_run

LIMIT = "[pages.aggregate]\ncer = { max = 0.1 }"
BREAKING = """
import pytest

def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    patch.setattr({!r}, lambda *args, **kwargs: 1 / 0)
    config.add_cleanup(patch.undo)
"""


@pytest.mark.parametrize(
    ("view", "limit", "verdict"),
    [
        ("report.html.charts.Axis.spanning", 0.5, "pass"),
        ("report.explain._grouped", 0.5, "pass"),
        ("report.explain._grouped", 0.1, "fail"),
        ("report.summary.benchmarks", 0.1, "fail"),
        ("report.failure.compact_diff", 0.1, "fail"),
    ],
)
def test_no_fault_of_a_view_costs_the_run_file_or_the_verdict(
    bench, site, pytester, monkeypatch, view, limit, verdict
):
    site.pages(4, s01=BAD).thresholds(f"[pages.sample]\ncer = {{ max = {limit} }}\n{LIMIT}")
    pytester.makeconftest(BREAKING.format(f"pytest_ocrbench.{view}"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(site.path / "summary.md"))
    (site.path / "report.html").write_text(old := "<!doctype html>Last week's · OCR report</title>")
    done = bench(site.REPLAY, site.DATA, "--ocr-report=report.html")
    assert (done.run["verdict"], done.ret) == (verdict, verdict == "fail")
    assert f"verdict: {verdict}" in done.output
    assert "Traceback" not in done.output
    report = site.path / "report.html"
    assert report.read_text() != old if report.exists() else "no report" in done.output


def test_a_run_file_holds_no_path_of_its_machine(bench, site):
    site.pages(4, s01=BAD, s02="raise").thresholds(LIMIT)
    (site.path / "images" / "s03.png").write_text("no image")
    given = [
        f"--ocr-{key}={site.path / name}"
        for key, name in [("data", "pages.jsonl"), ("thresholds", "thresholds.toml")]
    ]
    bench(site.MODEL, *given, "--snapshot-update", to="old.json")
    bench(site.MODEL, *given, f"--ocr-baseline={site.path / 'old.json'}")
    bench(f"--ocr-model=replay:{site.path / 'answers.jsonl'}", *given, to="replayed.json")
    bench(site.MODEL, "--ocr-benchmark=demo", "--ocr-limit=1", to="demo.json")
    for name in ("old", "run", "replayed", "demo"):
        stored = (site.path / f"{name}.json").read_text()
        assert site.path.name not in stored
        assert str(Path(pytest_ocrbench.__file__).parent) not in stored


def facts(visit, report):
    page = visit(report, "#sample=s01")
    shown = [page.text_content(part) for part in ("main", "#why", "#texts", "#facts")]
    shown[0] = re.sub(r"accept \S*run.json", "accept", shown[0])  # Each names its own file.
    return [*shown, page.locator("#viewport image").count(), listed(page, 4)]


@pytest.mark.parametrize("data", [None, "copy", "copy/images", "pages=copy/pages.jsonl"])
def test_a_colleague_gets_the_same_report(
    bench, site, ocrbench, visit, tmp_path_factory, monkeypatch, data
):
    site.pages(4, s01=BAD, s02=TYPO).thresholds(LIMIT)
    (site.path / "prompt.txt").write_text("Read this with care.")
    prompt = "--ocr-option=prompt_file=prompt.txt"
    bench(site.MODEL, site.DATA, prompt, "--ocr-report=report.html")
    mine = facts(visit, site.path / "report.html")
    assert "Read this with care." in mine[3]
    assert mine[4] == 1

    theirs = tmp_path_factory.mktemp("colleague")
    folder = theirs / "copy" if data else theirs
    folder.mkdir(exist_ok=True)
    shutil.move(site.path / "images", folder)
    shutil.move(site.path / "pages.jsonl", folder)
    shutil.move(site.path / "run.json", theirs)
    monkeypatch.chdir(theirs)
    flags = ["--data", data] if data else []
    assert ocrbench("report", "run.json", "-o", "report.html", *flags)[0] == 0
    assert facts(visit, theirs / "report.html") == mine


def test_images_that_are_not_found_are_counted_with_the_way_out(bench, site, ocrbench):
    bench(site.pages(3).REPLAY, site.DATA)
    (site.path / "images").rename("moved")
    for runs in (["run.json"], ["run.json", "run.json"]):
        code, output = ocrbench("report", *runs, "-o", "report.html")
        assert code == 0
        assert "3 images could not be read. --data PATH" in output
        assert "could not" not in ocrbench("report", *runs, "-o", "report.html", "--data=moved")[1]
    for data, why in [("lost", "no such folder"), ("page=moved", '"pages"')]:
        code, output = ocrbench("report", "run.json", "-o", "report.html", "--data", data)
        assert code == 4
        assert why in output


def test_a_third_partys_texts_are_shown_as_scored_without_its_code(
    bench, site, pytester, ocrbench, visit
):
    pytester.makeconftest(OWN_SCORER)
    bench(site.pages(2, s01=TYPO).REPLAY, "--ocr-benchmark=loud")
    assert ocrbench("report", "run.json", "-o", "report.html")[0] == 0
    page = visit(site.path / "report.html", "#sample=s01")
    assert "QUACK" in page.inner_text("#texts")


OWN_SCORER = """
from pytest_ocrbench import Compared, ImageRef, Measured, Metric, Sample, Scorer, scored_benchmark

class Loud(Scorer):
    METRICS = (Metric("same", True),)

    def prepare(self, prediction, gold):
        return Compared(gold.upper(), prediction.upper())

    def measure(self, compared):
        return Measured({"same": float(compared.gold == compared.answer)})

def pages(folder):
    for name in ("s00", "s01"):
        yield Sample(name, ImageRef(f"images/{name}.png"), "the quick brown fox")

def pytest_ocrbench_scorers():
    return {"loud": Loud}

def pytest_ocrbench_benchmarks():
    return {"loud": scored_benchmark(pages, "loud", prompt="Read.")}
"""

NAMES = st.lists(st.sampled_from(["a", "b c", "~", "{ocrbench}", "ab"]), min_size=1, max_size=4)


@given(NAMES, NAMES)
def test_a_short_path_leads_back_to_its_file(folder, file):
    places = Places(str(Path("/srv/work", *folder)))
    for path in (str(Path("/srv/work", *file, "p.png")), str(Path.home().joinpath(*file))):
        assert places.whole(places.short(path)) == path


def test_paths_from_windows_are_found_in_a_copy(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "1.png").touch()
    found = relocated([r"C:\scans\a\1.png", r"C:\scans\b\1.png"], tmp_path)
    assert found[r"C:\scans\b\1.png"] == str(tmp_path / "b" / "1.png")


def test_an_older_run_files_snapshot_failures_are_still_shown_as_such(bench, site, ocrbench):
    bench(site.pages(3).REPLAY, site.DATA, "--snapshot-update", to="old.json")
    run = bench(site.pages(3, s01=TYPO).REPLAY, site.DATA).run
    del run["benchmarks"]["pages"]["samples"][1]["snapshot"]
    run["format"] = 1
    (site.path / "run.json").write_text(json.dumps(run))
    output = ocrbench("compare", "old.json", "run.json")[1]
    assert "FAILED pages.snapshot: 1 page failed the snapshot" in output


def test_a_run_file_beside_other_images_of_the_same_names_finds_its_own(bench, site, monkeypatch):
    started = site.pages(2).path / "german"
    shutil.copytree(site.path / "images", started / "images")
    for name in ("pages.jsonl", "answers.jsonl"):
        shutil.copy(site.path / name, started)
    monkeypatch.chdir(started)
    bench(site.REPLAY, site.DATA, f"--ocr-cache={site.path / 'cache'}", to=site.path / "run.json")
    monkeypatch.chdir(site.path)
    for file in ("run.json", "cache/last.json"):
        run = read_run(site.path / file)
        assert run.folder == str(started)
        assert run.benchmarks["pages"].results[0].sample.image.path == str(
            started / "images" / "s00.png"
        )


def test_a_run_file_far_from_its_folder_does_not_name_the_way(tmp_path):
    assert Places("/srv/work/a/b").way_from(Path("/srv/work/runs/1.json")) == "../a/b"
    assert Places("/srv/work/a/b").way_from(tmp_path / "run.json") is None
