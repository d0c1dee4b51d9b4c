import pytest
from fakes import BAD, GOLD, TYPO, junit, untimed

GATED = """
[pages.sample]
cer = { max = 0.1 }
[pages.aggregate]
cer = { max = 0.02 }
[pages.by.language."*"]
cer = { max = 0.03 }
"""
MARKED = """
import pytest

@pytest.mark.ocr_benchmark("pages")
def test_pages(ocr_result):
    ocr_result.check()
"""


def test_unused_plugin_imports_prints_and_writes_nothing(pytester):
    pytester.makepyfile(
        test_plain="""
        import sys

        def test_modules():
            ours = sorted(name for name in sys.modules if name.startswith("pytest_ocrbench"))
            assert ours == [
                "pytest_ocrbench", "pytest_ocrbench.plugin", "pytest_ocrbench.plugin.hookspecs"
            ]
            assert not {"numpy", "PIL", "rapidfuzz", "torch"} & sys.modules.keys()
        """
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    assert not [s for s in result.outlines if "ocrbench" in s and not s.startswith("plugins:")]
    assert not list(pytester.path.glob("*ocr*"))


def test_benchmark_tests_skip_without_a_model(pytester):
    pytester.makepyfile(test_pages=MARKED + "\ndef test_handle(ocr_model): assert ocr_model")
    result = pytester.runpytest("-rs")
    result.assert_outcomes(skipped=2)
    result.stdout.fnmatch_lines(["*needs a model: give --ocr-model*"])


def test_collecting_lists_samples_and_gates_without_image_or_model(bench, site, pytester):
    site.pages(2).thresholds(GATED)
    for image in pytester.path.glob("images/*"):
        image.write_bytes(b"never read")
    done = bench(site.MODEL, site.DATA, "--collect-only", "-q")
    assert done.result.outlines[:5] == [
        "ocrbench::test_pages[s00]",
        "ocrbench::test_pages[s01]",
        "ocrbench::test_pages[gate:pages.aggregate.cer]",
        "ocrbench::test_pages[gate:pages.by.language.Arabic.cer]",
        "ocrbench::test_pages[gate:pages.by.language.German.cer]",
    ]
    assert (done.ret, done.run, site.calls("load")) == (0, None, [])


def test_workers_change_no_score_verdict_or_total(bench, site, pytester):
    site.pages(8, s01=BAD, s02=TYPO, s05="raise").thresholds(GATED)
    pytester.makepyfile(test_not_collected="raise SystemError")
    runs = [bench(site.MODEL, site.DATA, n, f"--junitxml={n}.xml") for n in ("-n0", "-n2")]
    for done in runs:
        assert (done.ret, done.run["verdict"]) == (1, "fail")
        assert done.gates == {
            "pages.aggregate.cer": "failed",
            "pages.by.language.Arabic.cer": "passed",
            "pages.by.language.German.cer": "failed",
        }
    assert untimed(runs[0].run["benchmarks"]) == untimed(runs[1].run["benchmarks"])
    assert len(site.calls("load")) == 2
    (totals, cases), (other, _) = (junit(pytester.path / f"{n}.xml") for n in ("-n0", "-n2"))
    assert totals == other == {"tests": 11, "failures": 3, "errors": 1, "skipped": 0}
    properties = {p.get("name"): p.get("value") for p in cases["test_pages[s02]"].iter("property")}
    assert float(properties["cer"]) == 1 / len(GOLD)
    assert "quack" not in str(properties)


def test_a_failure_says_what_where_and_how_to_rerun(bench, site):
    site.pages(s01=BAD).thresholds(GATED)
    done = bench(site.MODEL, site.DATA)
    done.result.stdout.fnmatch_lines(
        [
            "pages/s01: cer 0.214 is above the maximum 0.1 (12 in 56; limit from thresholds*",
            "cause: misread characters",
            "*gold*",
            "image: *s01.png",
            "pages.aggregate.cer: cer 0.036 is above the maximum 0.02 (limit from *",
            "pages: 6 of 6 samples scored (1 failed, 5 passed)",
            "  language German * 3 * 0.071 *",
            "verdict: fail",
        ]
    )
    assert "pytest_ocrbench/" not in done.output
    assert (
        "pytest --ocr-model=python:model:read --ocr-data=pages.jsonl --ocr-sample=s01"
        in done.output
    )


def test_marked_tests_take_fixtures_marks_and_assertions(bench, site, pytester, workers):
    site.pages(4, s03=TYPO).thresholds(GATED)
    pytester.makeini("[pytest]\nmarkers = slow\nocr_data = pages.jsonl")
    pytester.makepyfile(
        test_own=f"""
        import pytest
        from pytest_ocrbench import load_image

        @pytest.mark.ocr_benchmark("pages")
        class TestPages:
            def test_words(self, ocr_result, ocr_sample, ocr_model, tmp_path):
                assert ocr_result.sample.id == ocr_sample.id
                assert ocr_sample.gold == {GOLD!r}
                assert ocr_model.predict(load_image(ocr_sample.image), "again") == ocr_result.text
                assert "quick" in ocr_result.text

        @pytest.mark.slow
        @pytest.mark.ocr_benchmark("pages")
        def test_slow():
            assert False
        """
    )
    done = bench(site.MODEL, "test_own.py", "-m", "not slow", workers)
    assert done.result.parseoutcomes().items() >= {"passed": 6, "failed": 1}.items()
    assert "assert 'quick' in" in done.samples("pages")["s03"]["failure"]
    assert len(site.calls("load")) == 1


def test_each_sample_has_the_location_that_pytest_would_give_it(bench, site, pytester):
    pytester.makepyfile(
        test_own="""
        import pytest

        @pytest.mark.ocr_benchmark("pages")
        class TestPages:
            @pytest.mark.parametrize("more", "ab")
            def test_words(self, request, more):
                assert request.node.location == ("test_own.py", *request.node.reportinfo()[1:])
        """
    )
    bench(site.pages(2).REPLAY, site.DATA, "test_own.py").result.assert_outcomes(passed=4)


def test_a_test_cannot_change_a_score(bench, site, pytester):
    pytester.makepyfile(test_own=MARKED + '    ocr_result.scores["cer"] = 0')
    done = bench(site.pages(1, s00=TYPO).REPLAY, site.DATA, "test_own.py")
    assert (done.ret, "TypeError" in done.output) == (1, True)
    assert done.samples("pages")["s00"]["scores"]["cer"] == 1 / len(GOLD)


def test_setting_up_alone_asks_the_model_only_for_a_fixture(bench, site, pytester):
    pytester.makepyfile(test_own=MARKED)
    assert bench(site.pages(1).MODEL, site.DATA, "test_own.py", "--setup-plan").ret == 0
    assert site.calls("load") == []
    assert bench(site.MODEL, site.DATA, "test_own.py", "--setup-only").ret == 0


def test_a_node_id_brings_its_gates_and_named_data_still_runs(bench, site, pytester):
    site.pages(2).thresholds(GATED)
    pytester.makepyfile(test_own=MARKED)
    done = bench(site.REPLAY, site.DATA, "--ocr-data=more=pages.jsonl", "test_own.py::test_pages")
    done.result.assert_outcomes(passed=7, failed=1)
    assert (list(done.run["benchmarks"]), done.run["verdict"]) == (["pages", "more"], "incomplete")
    assert [reason[:14] for reason in done.run["reasons"]] == ["more: no limit"]
    bench(site.REPLAY, site.DATA, "ocrbench::test_pages[s01]").result.assert_outcomes(passed=1)


def test_a_teardown_error_after_the_last_sample_fails_the_run(bench, site, pytester, workers):
    site.pages(2).thresholds(GATED)
    pytester.makepyfile(
        test_own=MARKED
        + """
@pytest.fixture(scope="session", autouse=True)
def leak():
    yield
    raise RuntimeError("leaked")
"""
    )
    done = bench(site.REPLAY, site.DATA, "test_own.py", workers)
    assert (done.ret, done.run["verdict"]) == (1, "fail")
    assert "RuntimeError: leaked" in done.output


def test_hostile_answers_stay_text(bench, site, pytester, workers, monkeypatch):
    site.pages(2, s00="\x1b[2J\x00x\ud800 <b>|@all</b>").thresholds(GATED)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))
    done = bench(site.MODEL, site.DATA, workers, "--junitxml=out.xml", "--snapshot-update")
    assert done.samples("pages")["s00"]["prediction"] == "\x1b[2J\x00x\ud800 <b>|@all</b>"
    assert "\x1b" not in done.output
    assert "\\x1b" in done.output
    assert junit(pytester.path / "out.xml")[0]["failures"] == 3
    assert "\x1b" not in (pytester.path / "summary.md").read_text()
    assert "differs from its snapshot" not in bench(site.MODEL, site.DATA).output


def test_many_failures_are_grouped_and_only_the_worst_shown(bench, site, monkeypatch):
    monkeypatch.setenv("CI", "true")
    answers = {f"s{number:02}": BAD for number in range(40)}
    site.pages(44, **answers, s42=GOLD + " again" * 30).thresholds(GATED)
    done = bench(site.REPLAY, site.DATA)
    done.result.assert_outcomes(failed=44, passed=3)
    assert done.output.count("rerun: ") == 3
    done.result.stdout.fnmatch_lines(
        [
            "pages/s42: *",
            "Not shown in full above: 38 failures*",
            "*misread characters on 40 *",
            "*1 looping page.",
        ]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ocr-model="], "--ocr-model is empty"),
        (["--ocr-model=rapidorc"], 'Did you mean "rapidocr"?'),
        (["--ocr-benchmark=dmeo"], 'Did you mean "demo"?'),
        (["--ocr-option=normalise=case"], 'Did you mean "normalize"?'),
        (["--ocr-option=pgaes.normalize=case"], 'Did you mean "pages"?'),
        (["--ocr-model-option=batch_size=many"], "batch_size=many: expected a whole number"),
        (["--ocr-thresholds=nowhere.toml"], "nowhere.toml: can't be read"),
        (["--ocr-baseline=nowhere.json"], "nowhere.json: can't be read"),
        (["--ocr-baseline=run.json"], "would overwrite --ocr-baseline"),
        (["--ocr-report=pages.jsonl/report.html"], "can't be written"),
        (["--ocr-model=replay:run.json"], "would overwrite the answers"),
        (["--ocr-shard=3/2"], "write it as I/N"),
        (["--ocr-sample=s0"], 'Did you mean "s0'),
        (["--ocr-endpoint=http://127.0.0.1:1"], "goes with a preset or openai:NAME"),
    ],
)
def test_a_wrong_option_is_a_usage_error(bench, site, arguments, message):
    done = bench(site.pages(2).MODEL, site.DATA, *arguments)
    assert (done.ret, site.calls("load")) == (4, [])
    assert message in done.output
    assert "Traceback" not in done.output


def test_naming_a_benchmark_without_a_model_is_a_usage_error(bench):
    done = bench("--ocr-benchmark=demo")
    assert done.ret == 4
    assert "--ocr-benchmark needs a model" in done.output


def test_a_mistake_found_in_collection_is_a_usage_error(bench, site, pytester, workers):
    site.pages(2).thresholds("[pages.sample]\ncre = { max = 0.1 }")
    pytester.makepyfile(test_own=MARKED + "\ndef test_other(): assert 1")
    done = bench(site.MODEL, site.DATA, "test_own.py", workers)
    assert (done.ret, site.calls("load")) == (4, [])
    assert (
        'thresholds.toml, [pages.sample]: unknown metric "cre". Did you mean "cer"?' in done.output
    )


def test_thresholds_are_found_when_data_elsewhere_moves_the_root(
    bench, site, pytester, monkeypatch
):
    site.pages(2, s00=BAD)
    elsewhere = pytester.mkdir("elsewhere")
    (elsewhere / "thresholds.toml").write_text(GATED)
    monkeypatch.chdir(elsewhere)
    replay = f"--ocr-model=replay:{pytester.path / 'answers.jsonl'}"
    assert bench(replay, "--ocr-data", pytester.path / "pages.jsonl").ret == 1
