"""A data set that can't be loaded fails its own benchmark, and the others go on."""

import json
import shutil

import hub_standin
import pytest
from fakes import BAD, GOLD, draw, junit

from pytest_ocrbench import OcrbenchError, evaluate

LIMITS = "[pages.aggregate]\ncer = { max = 0.1 }\n[page.aggregate]\ncer = { max = 0.1 }\n"
"""The second name is so like the first that it would pass for a typo if it were not in the run."""
FAULT = "page did not run, as its data can't be loaded"
NODE = "test_page[data:page]"


@pytest.fixture
def run(bench, site):
    site.pages(4).thresholds(LIMITS)
    (site.path / "page.jsonl").write_text('{"image": <b>\x1b[31m\n')
    return lambda *more, **to: bench(site.REPLAY, "--ocr-data=page.jsonl", site.DATA, *more, **to)


def mend(site):
    shutil.copy(site.path / "pages.jsonl", site.path / "page.jsonl")


def break_again(site):
    (site.path / "page.jsonl").write_text("{")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with hub_standin.serving(monkeypatch, tmp_path) as hub:
        yield hub


def publish(hub, site, **more):
    files = {f"images/{path.name}": path for path in (site.path / "images").iterdir()}
    return hub.publish("lab/page", {"pages.jsonl": site.path / "pages.jsonl", **files, **more})


def test_it_fails_in_every_output_and_the_others_are_judged(run, site, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(site.path / "summary.md"))
    done = run("--junitxml=r.xml", "--ocr-report=r.html")
    assert (done.ret, done.run["verdict"]) == (1, "fail")
    assert (list(done.run["benchmarks"]), list(done.run["unloaded"])) == (["pages"], ["page"])
    assert list(done.gates.values()) == ["passed"]
    [reason] = done.run["reasons"]
    assert reason.startswith(FAULT)
    assert "page.jsonl" in reason
    done.result.assert_outcomes(passed=5, failed=1)
    assert "page: FAILED" in done.output
    totals, cases = junit(site.path / "r.xml")
    assert totals == {"tests": 6, "failures": 1, "errors": 0, "skipped": 0}
    assert FAULT in cases[NODE].find("failure").text
    assert "### page: FAILED" in (site.path / "summary.md").read_text()
    assert "Failed, as its data can't be loaded" in (site.path / "r.html").read_text()


@pytest.mark.parametrize(
    "selection",
    ["-kArabic", "-knothing", "--ocr-sample=lost", "ocrbench::test_page[s00]", "--ocr-shard=1/2"],
)
def test_no_selection_hides_it(run, site, selection):
    done = run(selection, "--junitxml=r.xml")
    assert (done.ret, done.run["verdict"]) == (1, "fail"), done.output
    assert junit(site.path / "r.xml")[1][NODE].find("failure") is not None


def test_no_mark_of_a_test_file_excuses_it(bench, site, pytester):
    site.pages(2)
    pytester.makeini("[pytest]\nocr_data =\n  pages.jsonl\n  page=nowhere")
    pytester.makepyfile(
        test_both="""
        import pytest

        @pytest.mark.xfail
        @pytest.mark.parametrize("twice", [1, 2])
        @pytest.mark.ocr_benchmark("page")
        def test_page(ocr_result, twice): ...

        @pytest.mark.ocr_benchmark("pages")
        def test_pages(ocr_result): ...
        """
    )
    done = bench(site.REPLAY)
    done.result.assert_outcomes(passed=2, failed=1)
    assert f"FAILED test_both.py::{NODE}" in done.output


def test_lf_fails_until_the_data_are_back_and_then_runs_them(run, site):
    site.pages(4, s01=BAD).thresholds(LIMITS + "[pages.sample]\ncer = { max = 0.1 }")
    run()
    assert run("--lf").run["unloaded"]
    site.pages(4)
    mend(site)
    mended = run("--lf")
    assert (mended.ret, len(mended.samples("page"))) == (0, 4), mended.output
    assert json.loads((site.path / ".pytest_cache/v/cache/lastfailed").read_text()) == {}


def test_images_that_cannot_be_fetched_fail_their_benchmark_alone(bench, site, hub):
    site.pages(4).thresholds(LIMITS)
    publish(hub, site)
    hub.outage = lambda number: 0 if hub.requests[-1].endswith(".png") else None
    done = bench(site.MODEL, "--ocr-data=hf:lab/page", site.DATA, "-n2")
    done.result.assert_outcomes(passed=5, failed=1)
    assert "can't reach" in done.run["unloaded"]["page"]
    assert list(done.run["benchmarks"]) == ["pages"]


def test_a_download_on_another_thread_ends_with_the_run(bench, site, monkeypatch):
    callbacks = []

    def unreachable(repo, revision, progress):
        callbacks.append(progress)
        raise OSError("out of reach")

    monkeypatch.setattr("pytest_ocrbench.datasets.hub.Repository", unreachable)
    assert bench(site.pages(2).MODEL, "--ocr-benchmark=sard", site.DATA).ret == 1
    with pytest.raises(KeyboardInterrupt):
        callbacks[0]("still downloading")


def test_a_reader_that_trips_over_a_new_layout_shows_no_traceback(bench, site, pytester):
    site.pages(2)
    pytester.makeconftest(
        """
        from pytest_ocrbench.benchmarks.base import BenchmarkDefinition

        def pytest_ocrbench_benchmarks():
            return {"moved": BenchmarkDefinition("", lambda setup: {}["<i>\\nverdict: pass"], ())}
        """
    )
    done = bench(site.MODEL, "--ocr-benchmark=moved", site.DATA, "--ocr-report=r.html")
    assert (done.ret, "Traceback" in done.output) == (1, False)
    assert "KeyError" in done.run["unloaded"]["moved"]
    assert "<i>\\n" not in (site.path / "r.html").read_text()


@pytest.mark.parametrize(
    "mistake",
    [
        "--ocr-option=pages.normalize=csae",
        "--ocr-option=pages.scorer=txet",
        "--ocr-option=pages.prompt_file=absent.txt",
        "--ocr-option=pages.checks=absent.jsonl",
        "--ocr-option=pages.text_column=txet",
        "--ocr-option=page.nromalize=case",
        "--ocr-option=nromalize=case",
        "--ocr-benchmark=dmeo",
        "--ocr-thresholds=typo.toml",
        "--collect-only",
    ],
)
def test_a_mistake_stays_a_usage_error_and_so_does_a_run_of_nothing(run, site, mistake):
    (site.path / "typo.toml").write_text("[pages.aggregate]\ncre = { max = 0.1 }")
    done = run(site.MODEL, "--ocr-benchmark=demo", mistake)
    assert (done.ret, done.run, site.calls("load")) == (4, None, [])


def test_with_no_data_at_all_it_is_a_usage_error_that_gives_each_cause(run, site):
    (site.path / "pages.jsonl").unlink()
    done = run()
    assert (done.ret, done.run) == (4, None)
    assert "page.jsonl" in done.output
    assert "pages.jsonl: no such file" in done.output


@pytest.mark.usefixtures("run")
def test_evaluate_gives_the_others_figures_and_raises_only_without_any():
    lines = []
    done = evaluate(
        lambda image, prompt: GOLD, ["page.jsonl", "pages.jsonl"], progress=lines.append
    )
    assert (done.verdict, done.metrics()["pages/cer"]) == ("fail", 0)
    assert done.reasons[0].startswith(FAULT)
    assert lines[0].startswith("page will fail")
    with pytest.raises(OcrbenchError, match=r"page\.jsonl"):
        evaluate(lambda image, prompt: GOLD, "page.jsonl")


def test_no_command_passes_such_a_run_or_loses_what_is_stored(run, site, ocrbench):
    mend(site)
    run("--snapshot-update", to="whole.json")
    assert ocrbench("accept", "whole.json")[0] == 0
    kept = [site.path / "thresholds.toml", site.path / "baseline.json"]
    kept += (site.path / "ocr_snapshots").rglob("*.ambr")
    before = [path.read_bytes() for path in kept]
    break_again(site)
    assert run("--snapshot-update", "--ocr-baseline=baseline.json").ret == 1
    for words in (["accept"], ["accept", "--loosen"], ["calibrate", "--loosen"]):
        code, output = ocrbench(*words, "run.json")
        assert (code, "The run lacks page" in output) == (4, True)
    assert ocrbench("prune", "run.json")[0] == 0
    assert (len(kept), [path.read_bytes() for path in kept]) == (4, before)
    code, output = ocrbench("compare", "baseline.json", "run.json", "-o", "judged.json")
    assert (code, FAULT in output) == (1, True)
    assert ocrbench("compare", "baseline.json", "judged.json")[0] == 1
    code, output = ocrbench("compare", "run.json", "whole.json")
    assert (code, "could not be loaded then" in output) == (4, True)


@pytest.mark.parametrize("order", [1, -1])
def test_one_shard_without_the_data_fails_the_merge(run, site, ocrbench, order):
    run("--ocr-shard=1/2", to="1.json")
    mend(site)
    run("--ocr-shard=2/2", to="2.json")
    code, output = ocrbench("merge", *["1.json", "2.json"][::order], "-o", "merged.json")
    merged = json.loads((site.path / "merged.json").read_text())
    assert (code, FAULT in output, list(merged["unloaded"])) == (1, True, ["page"])
    assert [gate["outcome"] for gate in merged["gates"]] == ["passed"]


def test_a_data_set_that_moved_unasked_does_not_pass_as_the_baselines(
    bench, site, hub, tmp_path, ocrbench
):
    site.pages(4).thresholds("[page.regression]\ncer = { tolerance = 0.1 }")
    first, words = publish(hub, site), [site.REPLAY, "--ocr-data=hf:lab/page"]
    bench(*words, to="old.json")
    words.append("--ocr-baseline=old.json")
    assert bench(*words).run["verdict"] == "pass"
    second = publish(hub, site)
    shutil.rmtree(tmp_path / "hf_assets_cache")  # as on a fresh machine
    moved = bench(*words)
    assert moved.run["verdict"] == "incomplete"
    assert f"--ocr-option=page.revision={first}" in moved.output
    assert ocrbench("compare", "old.json", "run.json", "--require-pass")[0] == 1
    assert bench(*words, f"--ocr-option=revision={second}").run["verdict"] == "pass"
    assert ocrbench("compare", "old.json", "run.json", "--require-pass")[0] == 0


OWN_SNAPSHOTS = """
import pytest

@pytest.mark.ocr_benchmark("pages")
def test_pages(ocr_result, snapshot):
    assert ocr_result.text == snapshot

@pytest.mark.ocr_benchmark("page")
def test_page(ocr_result, snapshot):
    assert ocr_result.text == snapshot
"""


def test_an_update_keeps_the_snapshots_of_syrupys_own_fixture(run, site, pytester):
    pytester.makepyfile(test_own=OWN_SNAPSHOTS)
    mend(site)
    run("test_own.py", "--snapshot-update")
    stored = site.path / "__snapshots__/test_own.ambr"
    before = stored.read_text()
    assert before.count("# name:") == 8
    break_again(site)
    assert run("test_own.py", "--snapshot-update", apart=True).ret == 1
    assert stored.read_text() == before


def test_a_path_under_an_unknown_users_home_is_a_plain_error(bench, site):
    done = bench(site.MODEL, "--ocr-data=~scans/pages.jsonl")
    assert (done.ret, "~scans" in done.output, "Traceback" in done.output) == (4, True, False)


def test_a_prompt_file_that_the_models_prompt_replaces_is_pointed_out(bench, site, pytester):
    site.pages(1)
    (pytester.path / "prompt.txt").write_text("Read it.")
    command = site.MODEL, site.DATA, "--ocr-option=prompt_file=prompt.txt"
    assert "replaced yours" not in bench(*command).output
    assert "replaced yours" in bench(*command, "--ocr-model-option=prompt=Go.").output


def test_a_broken_link_is_only_its_samples_error(bench, site, pytester):
    draw(pytester.path / "scans/a.png", "a")
    (pytester.path / "scans/b.png").symlink_to("gone.png")
    for name in "ab":
        (pytester.path / f"scans/{name}.txt").write_text(name)
    done = bench(site.MODEL, "--ocr-data=scans")
    assert [s["outcome"] for s in done.samples("scans").values()] == ["passed", "error"]
    (pytester.path / "scans/a.txt").unlink()
    (pytester.path / "scans/a.txt").symlink_to("gone.txt")
    refused = bench(site.MODEL, "--ocr-data=scans")
    assert (refused.ret, "a.txt" in refused.output) == (4, True)
