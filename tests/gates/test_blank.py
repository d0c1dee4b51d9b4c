"""The verdict is pass only where something could have failed it, and the exit code can say so."""

import json
import shutil
from dataclasses import replace

import pytest
from fakes import BAD, GOLD, TYPO
from runs import judged, languages, run_of

from pytest_ocrbench.evaluation.snapshots import Snapshots
from pytest_ocrbench.records import BenchmarkRun

GATE = "[pages.aggregate]\ncer.max = 0.1\n"
REGRESSION = "[pages.regression]\ncer.tolerance = 0.01\n"
KNOWN = '[pages.sample]\ncer.max = 0.1\nknown_failures = ["b/0"]\n'
REQUIRE, WEEKLY = "--ocr-require-pass", "--ocr-name=weekly"
RUN = run_of(languages(a=[0.01, 0.02]))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[scans.aggregate]\ncer.max = 0.1",
        "[model.other.pages.aggregate]\ncer.max = 0.1",
        "[pages.sample]\ncer.max = 0.1\nblocking = false",
        '[pages.sample]\ncer.max = 0.1\nknown_failures = ["a/0", "a/1"]',
        "[pages.sample]\ncer.max = 1.115",
        "[pages.aggregate]\ncer.max = 5\nwer.min = 0\nsimilarity.min = 0",
        "[pages.aggregate]\nsamples.min = 2\npass_rate.min = 1\nempty_rate.max = 0",
    ],
)
def test_a_benchmark_that_nothing_could_fail_is_incomplete(text):
    run = judged(RUN, text)
    (reason,) = run.reasons
    assert reason.startswith("pages: no limit would stop blank answers to its samples.")
    assert (run.verdict, run.part_is_fine) == ("incomplete", False)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("[pages.by.language.a]\ncer.max = 0.1", "incomplete"),
        ("[pages.aggregate]\nloop_rate.max = 0", "incomplete"),
        ("[pages.aggregate]\ncer.max = 0.6", "pass"),
        (KNOWN, "incomplete"),
        (KNOWN + '[pages.known."b/0"]\ncer.max = 0.95', "pass"),
    ],
)
def test_a_collapsed_page_that_no_limit_sees_gives_no_pass(text, verdict):
    run = judged(run_of(languages(a=[0], b=[0.9])), text)
    assert run.verdict == verdict
    assert all("Add a limit to [pages.aggregate]" in reason for reason in run.reasons)


def test_an_xfail_mark_does_not_hide_a_collapsed_page():
    good, collapsed = languages(a=[0], b=[0.9])
    run = judged(
        run_of([good, replace(collapsed, test="xfailed")]), "[pages.sample]\ncer.max = 0.1"
    )
    assert (run.verdict, "cer is bad on b/0" in run.reasons[0]) == ("incomplete", True)


def test_a_known_failure_that_goes_blank_gives_no_pass(bench, site):
    site.pages(3, s01="").thresholds(KNOWN.replace("b/0", "s01"))
    done = bench(site.REPLAY, site.DATA, REQUIRE)
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    assert "cer is bad on s01" in done.run["reasons"][0]


def test_a_limit_on_loops_alone_does_not_pass_misread_pages(bench, site):
    site.pages(2, s00=TYPO, s01=TYPO).thresholds("[pages.aggregate]\nloop_rate.max = 0")
    done = bench(site.REPLAY, site.DATA, REQUIRE)
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    assert "no limit would stop blank answers" in done.run["reasons"][0]


def test_limits_that_an_xfail_mark_lifts_from_every_sample_are_no_evidence():
    results = [replace(one, test="xfailed") for one in languages(a=[1, 1])]
    run = judged(run_of(results, snapshots="checked"), "[pages.sample]\ncer.max = 0.1")
    assert run.verdict == "incomplete"


@pytest.mark.parametrize(
    ("text", "baseline", "reason"),
    [
        (GATE, None, None),
        (REGRESSION, RUN, None),
        (GATE + REGRESSION, None, "there is no baseline. Give --ocr-baseline"),
        (GATE, RUN, "no gate used the baseline"),
        (GATE + REGRESSION.replace("0.01", "5"), RUN, "no gate used the baseline"),
    ],
)
def test_a_regression_table_and_a_baseline_need_each_other(text, baseline, reason):
    run = judged(RUN, text, baseline)
    assert run.verdict == ("incomplete" if reason else "pass")
    assert all(reason in one for one in run.reasons)


@pytest.mark.parametrize(
    ("name", "more", "verdict"),
    [
        ("M", "", "pass"),
        ("new", "", "incomplete"),
        ("new", "[model.new.pages.aggregate]\nwer.max = 0.5", "incomplete"),
        ("new", "[model.new.pages.aggregate]\ncer.max = 0.5", "pass"),
    ],
)
def test_a_new_name_may_not_drop_the_baselines_overrides(name, more, verdict):
    text = f"{REGRESSION}[model.m.pages.aggregate]\ncer.max = 0.05\n{more}"
    run = judged(run_of(RUN.benchmarks["pages"].results, model=name), text, RUN)
    assert run.verdict == verdict
    assert all("Give --ocr-name=m" in reason for reason in run.reasons)


def test_require_pass_turns_a_fine_part_into_exit_1(bench, site):
    command = site.pages(2).REPLAY, site.DATA
    done = bench(*command, REQUIRE)
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    site.thresholds(GATE)
    assert bench(*command, REQUIRE).ret == 0
    assert bench(*command, "-o", "ocr_require_pass=true", "--ocr-limit=1").ret == 1


def test_require_pass_needs_a_model_and_a_verdict(bench, site, pytester):
    pytester.makepyfile(test_plain="def test_plain(): assert 1")
    for given in ([REQUIRE], ["-o", "ocr_require_pass=true", "test_plain.py"]):
        done = bench(*given)
        assert (done.ret, "needs a model: give --ocr-model" in done.output) == (4, True)
    command = site.pages(2).thresholds(GATE).REPLAY, site.DATA, REQUIRE
    assert bench(*command, "--collect-only").ret == 1
    pytester.makeconftest("import pytest\ndef pytest_runtest_call(): pytest.exit('enough', 0)")
    assert bench(*command).ret == 1


def test_thresholds_that_a_subfolder_misses_give_no_pass(bench, site, pytester, monkeypatch):
    site.pages(2, s00=BAD).thresholds(GATE)
    monkeypatch.chdir(pytester.mkdir("sub"))
    done = bench("--ocr-model=replay:../answers.jsonl", "--ocr-data=../pages.jsonl", judged=True)
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    assert "thresholds: none found" in done.output


def test_snapshots_are_evidence_when_checked_and_must_not_get_lost(bench, site, ocrbench):
    command = site.pages(3).REPLAY, site.DATA
    assert bench(*command, WEEKLY, "--snapshot-update").run["verdict"] == "incomplete"
    assert bench(*command, WEEKLY, to="old.json").run["verdict"] == "pass"

    site.pages(4, s03="")
    assert bench(*command, WEEKLY, "--snapshot-update-new-only").run["verdict"] == "incomplete"

    site.pages(3).thresholds(REGRESSION)
    (reason,) = bench(*command, "--ocr-name=new", "--ocr-baseline=old.json").run["reasons"]
    assert "the baseline had snapshots under the name weekly" in reason
    assert ocrbench("compare", "old.json", "run.json", "--require-pass")[0] == 1
    shutil.rmtree(site.path / "ocr_snapshots")
    assert bench(*command, WEEKLY, "--ocr-baseline=old.json").run["reasons"] == [reason]


def test_snapshots_of_pages_that_are_gone_give_no_pass(bench, site, ocrbench):
    bench(site.pages(3).REPLAY, site.DATA, WEEKLY, "--snapshot-update")
    done = bench(site.pages(2).REPLAY, site.DATA, WEEKLY)
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    assert "snapshots of samples that are gone: s02. Restore" in done.run["reasons"][0]
    assert ocrbench("prune", "run.json")[0] == 0
    assert bench(site.REPLAY, site.DATA, WEEKLY).run["verdict"] == "pass"


def test_snapshots_of_tasks_that_were_left_out_are_not_gone(tmp_path):
    snapshots = Snapshots(tmp_path, "m", "pages", {})
    snapshots.recorded = dict.fromkeys(["find/a/text", "find/a/find-1", "find/b/text"], "")
    benchmark = BenchmarkRun("pages", {}, [], {"find/a/text": {}}, 1, left_out={"task": ["find"]})
    assert snapshots.gone(benchmark) == ["find/b/text"]


def test_accepting_is_one_step_also_with_snapshots_and_a_lost_language(bench, site, ocrbench):
    site.pages(5).edit("s04", language="Greek")
    bench(site.REPLAY, site.DATA, WEEKLY, "--snapshot-update")
    assert ocrbench("accept", "run.json")[0] == 0
    command = site.REPLAY, site.DATA, WEEKLY, "--ocr-baseline=baseline.json", REQUIRE
    site.pages(4, s01=TYPO)
    assert bench(*command).gates["pages.accepted.samples"] == "failed"
    code, output = ocrbench("accept", "run.json")
    assert (code, "samples 4 is below the minimum 5" in output) == (4, True)
    assert ocrbench("accept", "run.json", "--loosen")[0] == 0
    recorded = Snapshots(site.path, "weekly", "pages", {}).recorded
    assert recorded == {"s00": GOLD, "s01": TYPO, "s02": GOLD, "s03": GOLD}
    assert bench(*command).ret == 0
    assert json.loads((site.path / "baseline.json").read_text())["verdict"] == "fail"
