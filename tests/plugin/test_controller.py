"""A failure's rerun command works as pasted, and leaves the whole run's files alone."""

import json
import subprocess
import sys

import pytest
from fakes import BAD, TYPO

from pytest_ocrbench.report.rerun import typed_name

LIMIT = "[pages.sample]\ncer = { max = 0.1 }"


def rerun_command(done, number=0):
    commands = [line for line in done.result.outlines if line.startswith("rerun: ")]
    return commands[number].removeprefix("rerun: ")


@pytest.fixture
def pasted(pytester, monkeypatch):
    """Have a shell read a rerun command, and run in this process what it would have started."""

    def run(done, folder, number=0):
        change, _, command = rerun_command(done, number).partition(" && ")
        script = f"{change} && printf '%s\\0' \"$PWD\" {command}"
        printed = subprocess.check_output(["/bin/sh", "-c", script], cwd=folder, text=True)
        there, _, *words = printed.split("\0")[:-1]
        monkeypatch.chdir(there)
        return str(pytester.runpytest(*words[2 * (words[0] == "-m") :]).stdout)

    return run


def ran_one(output):
    return "1 failed, " in output.splitlines()[-1] and " passed" not in output.splitlines()[-1]


def test_a_rerun_overwrites_no_file_of_the_whole_run(bench, site, pasted, pytester):
    site.pages(4, s01=BAD).thresholds(LIMIT)
    pytester.makeini(
        "[pytest]\nocr_json = run.json\naddopts = --ocr-report=report.html --junitxml=junit.xml"
    )
    done = bench(site.REPLAY, site.DATA)
    files = [site.path / name for name in ("run.json", "report.html", "junit.xml")]
    files.append(site.path / ".ocrbench" / "last.json")
    before = [file.read_bytes() for file in files]
    assert ran_one(pasted(done, site.path))
    assert [file.read_bytes() for file in files] == before


def test_a_rerun_writes_the_files_that_its_own_command_line_names(bench, site):
    done = bench(site.pages(4).REPLAY, site.DATA, "--ocr-sample=s01", "--ocr-report=one.html")
    assert list(done.samples("pages")) == ["s01"]
    assert (site.path / "one.html").is_file()


def test_a_rerun_keeps_the_ini_file_and_works_in_any_folder(bench, site, tmp_path_factory):
    site.pages(4, s01=BAD).thresholds(LIMIT)
    (site.path / "weekly run.ini").write_text("[pytest]\nocr_data = pages.jsonl")
    done = bench("-c", "weekly run.ini", site.REPLAY)
    rerun = subprocess.run(
        ["/bin/sh", "-c", rerun_command(done)],
        cwd=tmp_path_factory.mktemp("elsewhere"),
        capture_output=True,
        text=True,
    )
    assert ran_one(rerun.stdout)


@pytest.mark.parametrize("name", ["صفحة\u200f1", "it's $HOME; `id` *", "-x", "a\\u200fb::c"])
def test_a_rerun_finds_any_id(bench, site, pasted, name):
    site.pages(3, s01=BAD).edit("s01", id=name).thresholds(LIMIT)
    assert ran_one(pasted(bench(site.MODEL, site.DATA), site.path))


def test_a_rerun_takes_one_of_two_samples_with_the_same_id(bench, site, pasted):
    site.pages(3, s01=BAD).thresholds(f"{LIMIT}\n{LIMIT.replace('pages', 'more')}")
    (site.path / "more.jsonl").write_text((site.path / "pages.jsonl").read_text())
    done = bench(site.REPLAY, site.DATA, "--ocr-data=more.jsonl")
    outputs = [pasted(done, site.path, number) for number in range(2)]
    assert all(map(ran_one, outputs))
    assert sorted(("more/s01" in one, "pages/s01" in one) for one in outputs) == [
        (False, True),
        (True, False),
    ]


def test_a_rerun_of_a_users_test_file_runs_that_test(bench, site, pasted, pytester):
    site.pages(3, s01=BAD).thresholds(LIMIT)
    pytester.makepyfile(test_mine=OWN_TEST)
    done = bench("test_mine.py", site.REPLAY, site.DATA)
    assert "test_mine.py" in pasted(done, sys.prefix)


OWN_TEST = """
import pytest

@pytest.mark.ocr_benchmark("pages")
def test_pages(ocr_result):
    ocr_result.check()
"""


def test_typed_names_are_printable_and_keep_outer_spaces():
    assert typed_name("set", " a\u200f\n") == "set:: a\\u200f\\n"
    assert typed_name(None, "a b ") == "a\\x20b\\x20"
    assert json.dumps(typed_name(None, "\ud800")) == '"\\\\ud800"'


def test_a_rerun_from_a_subfolder_finds_the_paths_of_an_ini_override(
    bench, site, pasted, pytester, monkeypatch
):
    site.pages(3, s01=BAD).thresholds(LIMIT)
    pytester.makeini("[pytest]")
    monkeypatch.chdir(site.path / "images")
    model = f"--ocr-model=replay:{site.path / 'answers.jsonl'}"
    done = bench(model, "-o", f"ocr_data={site.path / 'pages.jsonl'}", to=site.path / "run.json")
    assert ran_one(pasted(done, sys.prefix))


def test_a_known_failure_that_got_worse_than_its_baseline_fails_its_rerun_too(bench, site, pasted):
    site.pages(3, s01=TYPO).thresholds(
        '[pages.sample]\ncer = { max = 0.001 }\nknown_failures = ["s01"]'
    )
    bench(site.REPLAY, site.DATA, to="old.json")
    done = bench(site.pages(3, s01=BAD).REPLAY, site.DATA, "--ocr-baseline=old.json")
    assert ran_one(pasted(done, site.path))
