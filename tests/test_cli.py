"""The `ocrbench` command, and the weekly release that it serves."""

import json
import subprocess
import sys

import numpy as np
import pytest
from fakes import BAD, GOLD, TYPO, junit
from runs import judged, languages, run_of

from pytest_ocrbench.report.markdown import markdown
from pytest_ocrbench.stored.run_file import write_run

LIMITS = """
[pages.sample]
cer = { max = 0.5 }
[pages.aggregate]
cer = { max = 0.2 }
[pages.regression]
cer = { tolerance = 0.01, by = ["language"] }
"""
WORSE_ARABIC = {f"s{number:02}": BAD for number in range(0, 16, 2)}
CERS = np.random.default_rng(0).uniform(0.02, 0.06, 20)


def test_a_worse_slice_fails_by_name_everywhere(bench, site, ocrbench, monkeypatch):
    bench(site.pages(16).thresholds(LIMITS).REPLAY, site.DATA, to="old.json")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    site.pages(16, **WORSE_ARABIC, s01=GOLD[:30])
    done = bench(site.REPLAY, site.DATA, "--ocr-baseline=old.json", "--junitxml=j.xml")
    assert (done.ret, done.gates) == (
        1,
        {
            "pages.aggregate.cer": "passed",
            "pages.regression.cer": "failed",
            "pages.regression.language.Arabic.cer": "failed",
            "pages.regression.language.German.cer": "inconclusive",
            "pages.regression.collapsed": "failed",
        },
    )
    assert "1 inconclusive" in done.result.outlines[-1]
    case = junit(site.path / "j.xml")[1]["test_pages[gate:pages.regression.language.Arabic.cer]"]
    assert "cer went from 0.000 to 0.214" in case.find("failure").text
    summary = (site.path / "summary.md").read_text()
    assert "### FAILED pages.regression.language.Arabic.cer\n" in summary

    code, output = ocrbench("compare", "old.json", "run.json", "-v", "-o", "compared.json")
    assert code == 1
    assert "look first" in output
    assert json.loads((site.path / "compared.json").read_text())["gates"] == done.run["gates"]


def test_merged_shards_equal_one_run(bench, site, ocrbench):
    bench(site.pages(16).thresholds(LIMITS).REPLAY, site.DATA, to="old.json")
    site.pages(16, **WORSE_ARABIC)
    command = site.REPLAY, site.DATA, "--ocr-baseline=old.json", "--ocr-new-images"
    whole = bench(*command).run
    for index in (1, 2, 3):
        part = bench(*command, f"--ocr-shard={index}/3", to=f"{index}.json")
        assert (part.ret, part.run["verdict"], part.gates) == (0, "incomplete", {})
    site.pages(16, s01=TYPO)
    bench(*command, "--ocr-shard=3/3", to="foreign.json")

    (site.path / "thresholds.toml").rename(site.path / "release.toml")
    bench(*command, "--ocr-shard=1/1", "--ocr-thresholds=release.toml", to="named.json")
    site.thresholds("")
    assert "made with release.toml" in ocrbench("merge", "named.json", "-o", "all.json")[1]

    # A job that only merges may have no checkout, and must still judge the gates.
    (site.path / "thresholds.toml").unlink()
    assert ocrbench("merge", "3.json", "1.json", "2.json", "-o", "all.json")[0] == 1
    merged = json.loads((site.path / "all.json").read_text())
    for key in ("verdict", "benchmarks", "gates"):
        assert merged[key] == whole[key]

    for files, message in [
        (["1.json", "3.json"], "Shards are missing: 2/3"),
        (["1.json", "2.json", "2.json", "3.json"], "shard 2/3 is repeated"),
        (["1.json", "2.json", "foreign.json"], "differ in the model"),
        (["1.json", "2.json", "run.json"], "run.json: not a shard"),
    ]:
        code, output = ocrbench("merge", *files, "-o", "refused.json")
        assert (code, message in output) == (4, True)
    assert not (site.path / "refused.json").exists()


def test_a_shard_that_did_not_finish_fails_the_merge(bench, site, ocrbench):
    bench(site.pages(2).REPLAY, site.DATA, "--ocr-shard=1/3", to="1.json")
    bench(site.REPLAY, site.DATA, "--ocr-shard=2/3", "-k", "nothing", to="2.json")
    assert bench(site.REPLAY, site.DATA, "--ocr-shard=3/3", to="3.json").ret == 0
    code, output = ocrbench("merge", "1.json", "2.json", "3.json", "-o", "all.json")
    assert (code, "incomplete: 1 of 2" in output) == (1, True)


def test_a_change_that_could_be_noise_is_marked():
    old = run_of(languages(steady=CERS, noisy=CERS))
    new = run_of(languages(steady=CERS + 0.01, noisy=[0.9, *CERS[1:]]))
    rows = {
        row.split()[2]: row for row in markdown(judged(new, "", old)).splitlines() if "| " in row
    }
    assert (rows["steady"].split()[-2], rows["noisy"].split()[-2]) == ("worse", "worse?")


def test_writing_keeps_a_link_and_a_mode_and_trimming_spares_other_files(ocrbench, pytester):
    write_run(judged(run_of(languages(a=CERS))), pytester.path / "run.json")
    real = pytester.mkdir("scores") / "real.json"
    real.touch(0o600)
    (pytester.path / "thresholds.toml").symlink_to(real)
    assert ocrbench("calibrate", "run.json")[0] == ocrbench("cache", ".", "--max-mb=0")[0] == 0
    assert ("[pages.accepted]" in real.read_text(), real.stat().st_mode & 0o777) == (True, 0o600)


def test_markdown_shows_users_text_as_text():
    name = "a|b <img src=x> [c](http://d) @e `f` *g* :smile:"
    text = markdown(judged(run_of(languages(**{name: CERS, "plain_name": CERS}))))
    escaped = "a\\|b \\<img src=x\\> \\[c\\](http:\u200b//d) @\u200be \\`f\\` \\*g\\* \\:smile:"
    assert f"| language {escaped} |" in text
    assert "| language plain_name |" in text


def test_help_needs_none_of_the_heavy_libraries():
    script = "import sys; from pytest_ocrbench.cli import main; print(main(['-h']), *sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    code, *modules = done.stdout.splitlines()[-1].split()
    assert (code, {"numpy", "PIL", "pytest", "rich"} & set(modules)) == ("0", set())


@pytest.mark.parametrize("words", [[], ["compar"], ["merge", "a.json"], ["cache", "--max-mb=x"]])
def test_a_mistyped_command_is_a_usage_error(ocrbench, words):
    code, output = ocrbench(*words)
    assert (code, "Usage: ocrbench" in output) == (4, True)


def test_an_interrupt_exits_as_in_pytest(ocrbench, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr("pytest_ocrbench.cli.read_run", interrupt)
    assert ocrbench("prune")[0] == 2


def test_list_names_benchmarks_presets_and_metrics(ocrbench):
    code, output = ocrbench("list")
    assert code == 0
    for name in ("churro", "omnidocbench", "qwen2.5-vl-7b", "similarity", "loop_rate", "psm"):
        assert name in output


@pytest.mark.parametrize("home", [".", "../elsewhere"])
def test_accept_finds_the_project_of_a_run_in_a_subfolder(bench, site, ocrbench, monkeypatch, home):
    monkeypatch.setenv("HOME", str((site.path / home).resolve()))
    site.thresholds("[pages.aggregate]\ncer = { max = 0.5 }")
    (site.path / "pytest.ini").write_text("[pytest]")
    for folder in ("gold", "answers"):
        (site.path / "sub" / folder).mkdir(parents=True)
        (site.path / "sub" / folder / "a.txt").write_text(GOLD)
    monkeypatch.chdir(site.path / "sub")
    bench("--ocr-model=replay:answers", "--ocr-data=pages=gold", to="sub/r.json", judged=True)
    assert ocrbench("accept", "r.json")[0] == 0
    assert (site.path / "baseline.json").exists()
