"""An output replaces only an earlier one of its own kind, and never an input or the baseline."""

import shutil
import subprocess
import sys

import pytest
from fakes import BAD, GOLD, TYPO

from pytest_ocrbench import evaluate, read_run
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.snapshots import Snapshots

NAME = "--ocr-name=weekly"
LIMIT = "[pages.aggregate]\ncer = { max = 0.1 }\n"
KEPT = ("pages.jsonl", "thresholds.toml", "baseline.json", "images/s00.png", "labels.csv")


def files(folder):
    kept = (path for path in folder.rglob("*") if path.is_file())
    return {
        path: path.read_bytes() for path in kept if "cache" not in str(path.relative_to(folder))
    }


@pytest.fixture
def accepted(bench, site):
    site.pages(4).thresholds(LIMIT)
    assert bench(site.REPLAY, site.DATA, NAME, "--ocr-accept").ret == 0
    bench(site.pages(4, s01=BAD).REPLAY, site.DATA, NAME, to="old.json")
    bench(site.REPLAY, site.DATA, NAME, "--ocr-shard=1/1", to="shard.json")
    bench(site.REPLAY, site.DATA, NAME)
    (site.path / "labels.csv").write_text("label,image\nx,a.png\n")
    return site


def test_no_command_replaces_what_is_not_its_own(accepted, ocrbench, pytester):
    before = files(accepted.path)
    for command in (
        ("export", "run.json", "-o"),
        ("report", "run.json", "-o"),
        ("compare", "old.json", "run.json", "-o"),
        ("merge", "shard.json", "-o"),
        ("rank", "old.json", "run.json", "--csv"),
    ):
        for name in KEPT:
            code, output = ocrbench(*command, name)
            assert (code, "would overwrite" in output) == (4, True), (command, name)
    for name in set(KEPT) - {"thresholds.toml"}:
        assert ocrbench("calibrate", "run.json", "-o", name)[0] == 4
    for name in KEPT:
        for flag in ("--ocr-json", "--ocr-report", "--junitxml"):
            done = pytester.runpytest(accepted.REPLAY, accepted.DATA, f"{flag}={name}")
            assert done.ret == 4, (flag, name)
        for write in (read_run("run.json").save, read_run("run.json").report):
            with pytest.raises(InputError, match="would overwrite"):
                write(name)
    assert files(accepted.path) == before


def test_each_replaces_its_own_kind_and_an_empty_file(accepted, ocrbench, bench):
    for name in ("a.csv", "a.parquet", "a.html", "a.json", "b.csv", "a.xml"):
        (accepted.path / name).touch()
    for _ in range(2):
        assert ocrbench("export", "run.json", "-o", "a.csv")[0] == 0
        assert ocrbench("export", "run.json", "-o", "a.parquet")[0] == 0
        assert ocrbench("report", "run.json", "-o", "a.html")[0] == 0
        assert ocrbench("compare", "old.json", "run.json", "-o", "a.json")[0] != 4
        assert ocrbench("rank", "old.json", "run.json", "--csv", "b.csv")[0] == 0
        assert bench(accepted.REPLAY, accepted.DATA, "--junitxml=a.xml").ret == 1
    assert ocrbench("export", "run.json", "-o", "b.csv")[0] == 4


def test_the_accepted_baseline_is_known_wherever_it_is_kept(accepted, ocrbench):
    assert ocrbench("accept", "run.json", "--loosen", "--baseline", "kept/good.json")[0] == 0
    shutil.copy("kept/good.json", "copy.json")
    run = evaluate("replay:answers.jsonl", "pages.jsonl", baseline="old.json")
    for name in ("kept/good.json", "old.json"):
        with pytest.raises(InputError, match="would overwrite"):
            run.save(name)
    run.save("copy.json")
    assert read_run("copy.json").metrics() == run.metrics()


def test_a_baseline_that_an_earlier_release_accepted_is_known_by_its_place(bench, site, pytester):
    bench(site.pages(2).thresholds(LIMIT).REPLAY, site.DATA, to="baseline.json")
    assert pytester.runpytest(site.REPLAY, site.DATA, "--ocr-json=baseline.json").ret == 4


@pytest.mark.parametrize("part", ["--ocr-limit=2", "-vks01", "-oocr_limit=1", "--ocr-shard=1/2"])
def test_a_part_leaves_the_whole_runs_files_alone(site, pytester, part):
    pytester.makeini(
        "[pytest]\nocr_json = run.json\nocr_report = r.html\naddopts = --junitxml=j.xml"
    )
    words = site.pages(4).thresholds(LIMIT).REPLAY, site.DATA
    outputs = [site.path / name for name in ("run.json", "r.html", "j.xml")]
    for whole, is_written in ((False, True), (False, True), (True, True), (False, False)):
        before = [path.exists() and path.read_bytes() for path in outputs]
        assert pytester.runpytest(*words, *[part] * (not whole)).ret == 0
        changed = [old != path.read_bytes() for old, path in zip(before, outputs, strict=True)]
        assert changed[0] == changed[2] == is_written
    assert not changed[1]
    pytester.runpytest(*words, "-k", "pages")  # That chooses every sample.
    assert outputs[0].read_bytes() != before[0]


@pytest.mark.parametrize("more", [[], ["-ks01"], ["--ocr-limit=2"]])
def test_a_run_that_misses_its_limits_replaces_no_snapshot(bench, site, ocrbench, more):
    words = site.pages(4).thresholds(LIMIT).REPLAY, site.DATA, NAME, "--snapshot-update"
    assert bench(*words).ret == 0
    site.pages(4, **dict.fromkeys(["s00", "s01", "s02", "s03"], ""))
    done = bench(*words, *more)
    assert (done.ret, "not replaced" in done.output) == (1, True)
    assert set(Snapshots(site.path, "weekly", "pages", {}).recorded.values()) == {GOLD}
    site.pages(4, s01=TYPO)
    assert bench(*words, *more).ret == 0


@pytest.mark.parametrize("unjudged", ["--ocr-shard=1/1", "--ocr-score-only"])
def test_nor_does_one_that_is_not_held_to_them(bench, site, unjudged):
    words = site.pages(2).thresholds(LIMIT).REPLAY, site.DATA, NAME, "--snapshot-update"
    bench(*words)
    site.pages(2, s00="", s01="")
    assert bench(*words, unjudged).ret == 1
    assert set(Snapshots(site.path, "weekly", "pages", {}).recorded.values()) == {GOLD}


def test_snapshots_that_name_no_split_are_the_baselines(bench, site, ocrbench):
    site.pages(2).edit("s00", split="test").edit("s01", split="val")
    words = site.REPLAY, site.DATA, NAME
    bench(*words, "--ocr-option=split=test", "--snapshot-update", "--ocr-accept")
    file = site.path / "ocr_snapshots/weekly/pages.ambr"
    file.write_text(before := file.read_text().replace("# answers to: split-test\n", ""))
    bench(*words, "--ocr-option=split=val", "--ocr-score-only")
    assert (ocrbench("accept", "--loosen")[0], file.read_text()) == (0, before)


@pytest.mark.parametrize("records_val", [False, True])
def test_each_split_keeps_its_snapshots(bench, site, ocrbench, records_val):
    site.pages(4).thresholds(LIMIT)
    for number, split in enumerate(["test", "test", "val", "val"]):
        site.edit(f"s0{number}", split=split)
    test, val = ((site.REPLAY, site.DATA, NAME, f"--ocr-option=split={s}") for s in ("test", "val"))
    bench(*test, "--snapshot-update")
    before = (site.path / "ocr_snapshots/weekly/pages.ambr").read_bytes()
    assert bench(*val, *["--snapshot-update"] * records_val).ret == 0
    assert ocrbench("accept", "--baseline", "val.json")[0] == ocrbench("prune")[0] == 0
    assert (site.path / "ocr_snapshots/weekly/pages.ambr").read_bytes() == before
    site.thresholds(LIMIT).pages(4, s01=TYPO)
    for number, split in enumerate(["test", "test", "val", "val"]):
        site.edit(f"s0{number}", split=split)
    assert (bench(*val).run["benchmarks"]["pages"].get("snapshots") == "checked") == records_val
    assert "differs from its snapshot" in bench(*test).output


def test_accept_removes_only_snapshots_that_its_baseline_had(bench, site, ocrbench):
    words = site.REPLAY, site.DATA, NAME

    def recorded():
        return sorted(Snapshots(site.path, "weekly", "pages", {}).recorded)

    site.pages(4)
    bench(*words, "--snapshot-update")
    for pages, left in ((3, ["s00", "s01", "s02", "s03"]), (2, ["s00", "s01", "s03"])):
        site.pages(pages)
        bench(*words)
        assert (ocrbench("accept", "--loosen")[0], recorded()) == (0, left)


def test_a_full_disk_fails_the_run_and_keeps_the_old_files(site, pytester):
    resource = pytest.importorskip("resource")
    words = [site.pages(30).REPLAY, site.DATA, "--snapshot-update", "--ocr-json=run.json"]
    assert pytester.runpytest(*words).ret == 0
    files = [pytester.path / "run.json", *pytester.path.glob("ocr_snapshots/*/*")]
    before = [file.read_bytes() for file in files]
    site.pages(30, s00=BAD)
    full = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-pno:cacheprovider", *words],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert full.returncode == 1
    assert "run.json: can't be written (File too large)" in full.stdout
    assert "the snapshots can't be written" in full.stdout
    assert "Traceback" not in full.stdout + full.stderr
    assert [file.read_bytes() for file in files] == before
    assert not list(pytester.path.rglob("*.tmp"))
