"""No pass on incomplete evidence. A chosen part exits with 0 only if it was judged and is fine."""

import numpy as np
import pytest
from fakes import BAD, GOLD, TYPO, draw
from runs import accepted, judged, languages, outcomes, run_of

from pytest_ocrbench.evaluation.subsets import census, subset

GATE = "[pages.aggregate]\ncer = { max = 0.5 }\n"
TIGHT = "[pages.aggregate]\ncer = { max = 0.001 }\n"
XFAIL = "@pytest.mark.xfail"
WEIGHTS = "--ocr-model-option=revision=v1"
RNG = np.random.default_rng(3)
SKEWED = {"easy": RNG.exponential(0.02, 150), "hard": RNG.uniform(0.3, 0.6, 12), "rare": [0.2]}
WHOLE = languages(**SKEWED)
OWN = "[pages.aggregate]\ncer.max = 0.06\n"
PARTS = ["--ocr-limit=4", "--ocr-shard=1/2", "--ocr-sample=a/003", "-k 001", "-k not gate"]


def marked(pytester, body, marks=""):
    pytester.makepyfile(
        test_own=f"""
        import os, pytest

        {marks}
        @pytest.mark.ocr_benchmark("pages")
        def test_pages(ocr_result):
            {body}
        """
    )
    return "test_own.py"


def test_a_whole_run_within_its_limits_passes(bench, site):
    done = bench(site.pages().thresholds(GATE).REPLAY, site.DATA)
    assert (done.ret, done.run["verdict"], done.run["format"]) == (0, "pass", 2)
    pages = done.run["benchmarks"]["pages"]
    assert (pages["expected"], pages["scored"], pages["aggregate"]["pass_rate"]) == (6, 6, 1)
    assert pages["slices"]["language"]["Arabic"].items() >= {"count": 3, "cer": 0}.items()


def test_nothing_excuses_an_error(bench, site, pytester):
    site.pages(4, s01="raise", s02="none")
    site.thresholds('[pages.sample]\ncer = { max = 1 }\nblocking = false\nknown_failures = ["s01"]')
    test = marked(pytester, "pass", XFAIL)
    done = bench(site.MODEL, site.DATA, WEIGHTS, test)
    assert (done.ret, done.run["verdict"], done.result.parseoutcomes()["errors"]) == (1, "fail", 2)
    assert done.run["benchmarks"]["pages"]["aggregate"]["cer"] == 0.5
    assert "RuntimeError: out of ink (at " in done.samples("pages")["s01"]["error"]
    assert "returned NoneType" in done.samples("pages")["s02"]["error"]
    bench(site.MODEL, site.DATA, WEIGHTS)
    assert site.calls("read").count("'raise'") == 2, "an error must not be cached"


def test_a_missing_answer_and_a_corrupt_image_are_errors(bench, site, pytester):
    site.pages(3, s01=None)
    done = bench(site.REPLAY, site.DATA)
    done.result.assert_outcomes(passed=2, errors=1)
    assert "no stored answer" in done.samples("pages")["s01"]["error"]
    (pytester.path / "images/s00.png").write_bytes(b"\x89PNG broken")
    done = bench(site.MODEL, site.DATA, WEIGHTS)
    done.result.assert_outcomes(passed=2, errors=1)
    assert "s00.png" in done.samples("pages")["s00"]["error"]


def test_known_failures_xfail_and_count_against_the_pass_rate(bench, site):
    site.pages(4, s01=BAD).thresholds(
        '[pages.sample]\ncer = { max = 0.1 }\nknown_failures = ["s01"]\n'
        "[pages.aggregate]\npass_rate = { min = 0.75 }"
    )
    done = bench(site.REPLAY, site.DATA)
    done.result.assert_outcomes(passed=4, xfailed=1)
    assert (done.run["verdict"], done.run["gates"][0]["value"]) == ("pass", 0.75)


@pytest.mark.parametrize(
    "body",
    ["assert ocr_result.text", "with pytest.raises(BaseException): ocr_result.check(); 1 / 0"],
)
def test_a_test_cannot_switch_the_limits_off(bench, site, pytester, body):
    site.pages(2, s01=BAD).thresholds("[pages.sample]\ncer = { max = 0.1 }")
    done = bench(site.REPLAY, site.DATA, marked(pytester, body))
    assert (done.ret, done.run["verdict"]) == (1, "fail")


def test_selecting_samples_exits_0_but_is_incomplete(bench, site):
    site.pages(s01=BAD).thresholds(TIGHT + '[pages.by.language."*"]\ncer = { max = 0.01 }')
    done = bench(site.REPLAY, site.DATA, "-k", "Arabic")
    assert (done.ret, done.run["verdict"]) == (0, "incomplete")
    assert list(done.samples("pages")) == ["s00", "s02", "s04"]
    assert done.gates == {"pages.by.language.Arabic.cer": "passed"}


def test_deselecting_a_gate_that_would_fail_is_no_way_to_exit_0(bench, site):
    done = bench(site.pages(s01=BAD).thresholds(TIGHT).REPLAY, site.DATA, "-k", "not gate")
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")


def test_a_gate_is_judged_on_the_samples_that_were_chosen(bench, site):
    done = bench(site.pages().thresholds(GATE).REPLAY, site.DATA, "-k", "not s03", "--ocr-no-cache")
    assert (done.ret, done.run["verdict"]) == (0, "incomplete")
    assert "judged on 5 of 6 samples" in done.run["gates"][0]["message"]


def test_skipped_samples_do_not_make_a_pass(bench, site, pytester):
    site.pages(2).thresholds(GATE)
    done = bench(site.REPLAY, site.DATA, marked(pytester, "pass", "@pytest.mark.skip"))
    assert done.ret == 1
    assert "incomplete: 0 of 2" in done.output
    done = bench(site.REPLAY, site.DATA, marked(pytester, "pytest.skip()"))
    assert done.run["verdict"] == "incomplete"


def test_last_failed_judges_a_gate_from_stored_results(bench, site):
    site.pages(s01=TYPO).thresholds(TIGHT)
    command = site.MODEL, site.DATA, WEIGHTS
    value = bench(*command).run["gates"][0]["value"]
    again = bench(*command, "--lf")
    again.result.assert_outcomes(failed=1)
    assert again.run["gates"][0]["value"] == value
    assert "6 of 6 samples from stored results" in again.output
    site.thresholds(GATE)
    loosened = bench(*command, "--lf")
    assert (loosened.ret, loosened.run["verdict"]) == (0, "incomplete")


@pytest.mark.parametrize("change", ["weights", "unknown weights", "image"])
def test_answers_of_anything_else_are_not_used(bench, site, pytester, change):
    site.pages().thresholds(GATE)
    first = [] if change == "unknown weights" else [WEIGHTS]
    assert bench(site.MODEL, site.DATA, *first).ret == 0
    if change == "image":
        draw(pytester.path / "images/s02.png", BAD)
    second = ["--ocr-model-option=revision=v2"] if change == "weights" else first
    done = bench(site.MODEL, site.DATA, *second, "-k", "gate")
    assert done.ret == (change != "image")
    assert f"judged on {5 if change == 'image' else 0} of 6" in done.run["gates"][0]["message"]


@pytest.mark.parametrize("restarts", ["0", "2"])
def test_a_dead_worker_fails_the_gate(bench, site, pytester, restarts):
    site.pages(8).thresholds(GATE)
    test = marked(pytester, "ocr_result.sample.id != 's03' or os._exit(1)")
    done = bench(site.MODEL, site.DATA, test, "-n2", f"--max-worker-restart={restarts}")
    assert (done.ret, done.run["verdict"]) == (1, "fail")
    assert done.gates == {"pages.aggregate.cer": "failed"}
    reported = len(done.samples("pages"))
    assert "s03" not in done.samples("pages")
    assert f"incomplete: {reported} of 8 samples reported" in done.output
    if restarts != "0":
        assert reported == 7


def test_a_run_without_a_benchmark_replaces_an_old_pass(bench, site, pytester):
    pytester.makepyfile(test_plain="def test_plain(): assert 1")
    done = bench(site.pages().REPLAY, "--ocr-report=report.html", judged=True)
    assert (done.ret, done.run["reasons"]) == (1, ["no benchmark ran"])


def test_exit_first_writes_a_failed_run_without_gates(bench, site):
    site.pages(s01=BAD).thresholds(GATE + "[pages.sample]\ncer = { max = 0.1 }")
    done = bench(site.REPLAY, site.DATA, "-x")
    assert (done.ret, done.run["verdict"], done.gates) == (1, "fail", {})
    assert done.run["benchmarks"]["pages"]["scored"] == 2


def test_a_draw_is_judged_says_so_and_is_incomplete(bench, site):
    done = bench(site.pages(20).thresholds(GATE).REPLAY, site.DATA, "--ocr-limit=4")
    assert (done.ret, done.run["verdict"]) == (0, "incomplete")
    assert "judged on 4 of 20" in done.run["gates"][0]["message"]
    slices = done.run["benchmarks"]["pages"]["slices"]["language"]
    assert [group["count"] for group in slices.values()] == [2, 2]


def test_the_summary_names_what_did_not_gate(bench, site):
    site.pages(2, s00=GOLD[:5]).thresholds(
        "[churro.aggregate]\nsimilarity.min = 0.7\n[pages.regression]\ncer.tolerance = 0"
    )
    done = bench(site.REPLAY, site.DATA)
    done.result.stdout.fnmatch_lines(
        [
            "note: thresholds.toml has tables for benchmarks that did not run: churro.",
            "verdict: incomplete",
            "  pages: there is no baseline. Give --ocr-base*",
        ]
    )


def test_one_tests_xfail_does_not_excuse_what_another_holds_to_the_limits(bench, site, pytester):
    site.pages(2, s01=BAD).thresholds("[pages.sample]\ncer.max = 0.1")
    pytester.makepyfile(test_lax=(pytester.path / marked(pytester, "assert 0", XFAIL)).read_text())
    done = bench(site.REPLAY, site.DATA, "test_lax.py", marked(pytester, "pass"))
    assert (done.run["verdict"], done.samples("pages")["s01"]["outcome"]) == ("fail", "failed")


def test_the_last_run_is_kept_while_it_is_the_baseline(bench, site):
    bench(site.pages().thresholds("[pages.regression]\ncer.tolerance = 0").REPLAY, site.DATA)
    site.pages(**{f"s0{number}": BAD for number in range(6)})
    command = site.REPLAY, site.DATA, "--ocr-baseline=.ocrbench/last.json"
    assert [bench(*command).ret, bench(*command).ret] == [1, 1]


def test_a_benchmark_that_vanishes_leaves_the_run_incomplete(bench, site, pytester):
    site.thresholds("[pages.regression]\ncer.tolerance = 0")
    bench(site.pages(2).REPLAY, site.DATA, "--ocr-data=more=pages.jsonl", to="old.json")
    test = marked(pytester, "pass", "pytest.importorskip('nothing')")
    assert bench(site.REPLAY, site.DATA, test, "--ocr-baseline=old.json").run["reasons"] == [
        "test_own.py has a benchmark, but was skipped",
        "in the baseline, but not in this run: more",
    ]


def test_named_data_runs_beside_a_node_id_of_something_else(bench, site, pytester):
    with (pytester.path / marked(pytester, "pass")).open("a") as file:
        file.write("\ndef test_unit(): assert 1")
    done = bench(site.pages(2).REPLAY, site.DATA, "test_own.py::test_unit")
    done.result.assert_outcomes(passed=3)


def test_data_in_the_ini_file_does_not_hide_the_tests(bench, site, pytester):
    pytester.makeini("[pytest]\nocr_data = pages.jsonl")
    marked(pytester, "assert 0")
    bench(site.pages(2).REPLAY).result.assert_outcomes(failed=2)


def test_thresholds_are_not_missed_in_a_subfolder_or_with_a_spaced_path(
    bench, site, pytester, monkeypatch, tmp_path
):
    pytester.makeini("[pytest]\nocr_seed = 1")
    site = type(site)(pytester.mkdir("sub")).pages(s01=BAD).thresholds(TIGHT)
    monkeypatch.chdir(site.path)
    assert bench(site.REPLAY, site.DATA).ret == 1
    (tmp_path / "report.html").touch()
    done = bench(site.REPLAY, site.DATA, "--ocr-report", tmp_path / "report.html")
    assert (done.ret, "made pytest miss" in done.output) == (4, True)
    (pytester.path / "thresholds.toml").touch()
    assert "Choose with --ocr-thresholds" in bench(site.REPLAY, site.DATA).output


def test_losing_a_pages_image_does_not_make_a_pass(bench, site, pytester):
    draw(pytester.path / "pages/a.png", GOLD)
    for name in "ab":
        (pytester.path / f"pages/{name}.gt.txt").write_text(GOLD)
    done = bench(site.thresholds(TIGHT).MODEL, "--ocr-data=pages")
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    assert done.run["reasons"][0].endswith("b.gt.txt")


def drawn(results, limit, seed=0):
    samples = [one.sample for one in results]
    chosen = {sample.id for sample in subset(samples, limit, seed)}
    some = [one for one in results if one.sample.id in chosen]
    return run_of(some, total=len(results), census=census(samples))


@pytest.fixture(scope="module")
def limits():
    return accepted(run_of(WHOLE), OWN)


@pytest.mark.parametrize("part", PARTS)
def test_the_exit_code_of_a_part(weekly, ocrbench, part):
    words = part.split(" ", 1)
    assert weekly.add("a", 12).add("b", 12).run(0.03, *words).ret == 1, "nothing judges it"
    weekly.accept(0.03)
    done = weekly.run(0.03, *words)
    assert (done.ret, done.run["verdict"]) == (0, "incomplete")
    is_whole = part == "-k not gate"
    assert ocrbench("compare", "baseline.json", "run.json")[0] == 0
    assert ocrbench("compare", "baseline.json", "run.json", "--require-pass")[0] != is_whole
    assert weekly.run(0.03, *words, "--ocr-require-pass").ret == 1
    assert weekly.run(0.11, *words).ret == 1
    assert ocrbench("compare", "baseline.json", "run.json")[0] == 1


@pytest.mark.parametrize("limit", [1, 2, 6, 20, 100])
def test_no_seed_stops_the_unchanged_model(limits, limit):
    runs = [judged(drawn(WHOLE, limit, seed), limits, run_of(WHOLE)) for seed in range(12)]
    assert {(run.verdict, run.part_is_fine) for run in runs} == {("incomplete", True)}
    assert {outcomes(run)["pages.accepted.samples"] for run in runs} == {"passed"}


def test_without_a_baseline_a_draw_past_a_limit_is_neither_failed_nor_fine():
    run = judged(drawn(WHOLE, 20), OWN)
    assert (outcomes(run), run.part_is_fine) == ({"pages.aggregate.cer": "inconclusive"}, False)


def test_a_slightly_worse_model_fails_against_the_drawn_pages_of_the_baseline(limits):
    results = languages(**{name: np.add(cers, 0.02) for name, cers in SKEWED.items()})
    assert (
        outcomes(judged(drawn(results, 12), limits, run_of(WHOLE)))["pages.accepted.cer"]
        == "failed"
    )


def test_a_draw_of_added_pages_alone_is_not_fine(limits):
    run = judged(drawn(WHOLE, 3), limits, run_of(languages(old=[0.1])))
    assert (outcomes(run)["pages.accepted.cer"], run.part_is_fine) == ("inconclusive", False)


def test_a_slice_that_is_drawn_whole_is_held_to_its_limit():
    assert judged(drawn(WHOLE, 6), "[pages.by.language.rare]\ncer.max = 0.19").verdict == "fail"
