"""The one model host, the cache, and what faults make of them."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from fakes import BAD, GOLD, draw, wait_for

WEIGHTS = "--ocr-model-option=revision=v1"
BATCHED = "--ocr-model=python:model:Batched"


def distinct(count):
    return {f"s{number:02}": f"{GOLD} {number:02}" for number in range(count)}


def test_one_load_and_full_batches(bench, site, workers):
    site.pages(10, **distinct(10))
    done = bench(BATCHED, site.DATA, "--ocr-model-option=suffix=!", workers)
    assert (len(site.calls("load")), site.calls("batch")) == (1, ["4", "4", "2"])
    answers = {name: sample["prediction"] for name, sample in done.samples("pages").items()}
    assert answers == {name: f"{text}!" for name, text in distinct(10).items()}
    assert "10 answers from the model, 0 cache hits, 1 model load" in done.output


@pytest.mark.parametrize("weights", [[], [WEIGHTS]], ids=["uncached", "cached"])
def test_identical_questions_are_inferred_once(bench, site, workers, weights):
    site.pages(7, s02=BAD, s04="raise", s05=BAD, s06="raise")
    done = bench(site.MODEL, site.DATA, *weights, workers)
    assert len(site.calls("read")) == 3
    samples = list(done.samples("pages").values())
    assert [one["prediction"] for one in samples] == [GOLD, GOLD, BAD, GOLD, "", BAD, ""]
    assert [at for at, one in enumerate(samples) if one["outcome"] == "error"] == [4, 6]
    assert "3 answers from the model, 0 cache hits, 4 repeated questions" in done.output


def test_each_of_two_equally_damaged_images_is_named(bench, site):
    site.pages(2)
    for name in ("s00", "s01"):
        (site.path / f"images/{name}.png").write_bytes(b"")
    for name, sample in bench(site.MODEL, site.DATA).samples("pages").items():
        assert f"{name}.png: the file is damaged" in sample["error"]


REFS_FROM_LISTS = """
from pathlib import Path
from pytest_ocrbench import ImageRef, Sample, scored_benchmark

def samples(_):
    path = "images/s00.png"
    data = Path(path).read_bytes()
    for key, value in dict(span=[0, len(data)], crop=[0, 0, 64, 4], data=bytearray(data)).items():
        yield Sample(key, ImageRef(path, **{key: value}), "x")

def pytest_ocrbench_benchmarks():
    return {"lists": scored_benchmark(samples, "text")}
"""


def test_an_image_ref_may_be_made_from_lists(bench, site, pytester, workers):
    site.pages(1)
    pytester.makeconftest(REFS_FROM_LISTS)
    samples = bench(site.MODEL, "--ocr-benchmark=lists", workers).samples("lists")
    assert [sample["prediction"] for sample in samples.values()] == [GOLD] * 3


def test_a_path_under_an_unknown_users_home_is_a_plain_error(bench, site):
    done = bench(site.MODEL, "--ocr-data=~scans/pages.jsonl")
    assert (done.ret, "~scans" in done.output, "Traceback" in done.output) == (4, True, False)


def test_a_copy_gets_no_answer_from_an_image_that_changed_before_it_was_read(bench, site):
    site.pages(2)
    with (site.path / "model.py").open("a") as model:
        model.write("\nimport shutil\nshutil.copy('other.png', 'images/s00.png')\n")
    draw(site.path / "other.png", BAD)
    done = bench(site.MODEL, site.DATA, WEIGHTS)
    assert "s00.png was read for this sample too" in done.samples("pages")["s01"]["error"]
    assert not list(site.path.glob(".ocrbench/predictions/*/*/*"))


def test_one_bad_page_does_not_spoil_its_batch(bench, site):
    bench(BATCHED, site.pages(4, s02="raise").DATA).result.assert_outcomes(passed=3, errors=1)


def test_a_dead_host_stops_the_run_and_keeps_its_answers(bench, site, pytester, workers):
    site.pages(30, **distinct(30) | {"s03": "die"})
    done = bench(site.MODEL, site.DATA, WEIGHTS, workers)
    assert (done.ret, done.run["verdict"]) == (1, "fail")
    assert "The model host died (exit code 7). Its last output:\n  > about to die" in done.output
    errors = [one for one in done.samples("pages").values() if one["outcome"] == "error"]
    assert 1 <= len(errors) <= (2 if workers == "-n2" else 1)
    assert all(one["error"].startswith("The model host died") for one in errors)
    (pytester.path / "mended").touch()
    assert "27 answers from the model, 3 cache hits" in bench(site.MODEL, site.DATA, WEIGHTS).output


def test_a_hung_host_is_an_error(bench, site, workers):
    site.pages(3, s01="hang")
    done = bench(site.MODEL, site.DATA, "--ocr-model-option=timeout=2", workers)
    assert done.ret == 1
    assert "The model host seems hung: no answer after 2 s" in done.output
    assert not psutil.pid_exists(int(site.calls("load")[0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ocr-model=python:modle:read"], "No module named 'modle'"),
        (["--ocr-model=python:model:read", "--ocr-model-option=revison=1"], "'revison'"),
    ],
)
def test_a_model_that_cannot_load_is_one_plain_error(bench, site, arguments, message):
    done = bench(*arguments, site.pages().DATA)
    done.result.assert_outcomes(errors=1)
    assert message in done.output
    assert "Traceback" not in done.output


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_run_leaves_no_process_and_loses_no_answer(bench, site, pytester, workers, how):
    site.pages(6, **distinct(6) | {"s03": "hang"})
    with (pytester.path / "model.py").open("a") as model:
        model.write("import subprocess\nchild = subprocess.Popen(['sleep', '600'])\n")
    command = [site.MODEL, site.DATA, WEIGHTS, workers]
    (pytester.path / "killed.json").write_text('{"format": 2, "verdict": "pass"}')
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", *command, "--ocr-json=killed.json"],
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        wait_for(lambda: len(list(pytester.path.glob(".ocrbench/predictions/*/*/*.json"))) == 3)
        family = psutil.Process(run.pid).children(recursive=True)
        assert "sleep" in [process.name() for process in family]
        if how != signal.SIGINT:
            os.kill(run.pid, how)
        if how != signal.SIGKILL:  # A terminal signals the group, and `timeout` does both.
            os.killpg(run.pid, how)
        assert run.wait(60) == (-9 if how == signal.SIGKILL else 2)

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(gone, family)), 60)
    if how != signal.SIGKILL:
        killed = json.loads((pytester.path / "killed.json").read_text())
        assert (killed["verdict"], killed["gaps"]) == ("incomplete", ["the run was interrupted"])
    (pytester.path / "mended").touch()
    assert "3 answers from the model, 3 cache hits" in bench(*command).output


def test_the_cache_knows_weights_image_prompt_and_settings(bench, site, pytester):
    site.pages(2, **distinct(2))
    (pytester.path / "prompt.txt").write_text("Read it.")

    def asked(*arguments):
        before = len(site.calls("read")), len(site.calls("load"))
        assert bench(site.MODEL, site.DATA, *arguments).run["benchmarks"]["pages"]["scored"] == 2
        return len(site.calls("read")) - before[0], len(site.calls("load")) - before[1]

    assert [asked(), asked(), asked(WEIGHTS)] == [(2, 1)] * 3
    assert (pytester.path / ".ocrbench/.gitignore").read_text() == "*\n"
    assert asked(WEIGHTS, "--ocr-option=normalize=case", "--ocr-model-option=batch_size=2") == (
        0,
        0,
    )
    assert asked("--ocr-model-option=revision=v2") == (2, 1)
    assert asked(WEIGHTS, "--ocr-option=prompt_file=prompt.txt") == (2, 1)
    assert asked(WEIGHTS, "--ocr-model-option=max_new_tokens=5") == (2, 1)
    assert asked(WEIGHTS, "--ocr-no-cache") == (2, 1)
    draw(pytester.path / "images/s01.png", BAD)
    assert asked(WEIGHTS) == (1, 1)


def test_a_prompt_file_that_the_models_prompt_replaces_is_pointed_out(bench, site, pytester):
    site.pages(1)
    (pytester.path / "prompt.txt").write_text("Read it.")
    command = site.MODEL, site.DATA, "--ocr-option=prompt_file=prompt.txt"
    assert "replaced yours" not in bench(*command).output
    assert "replaced yours" in bench(*command, "--ocr-model-option=prompt=Go.").output


def test_a_damaged_entry_is_recomputed(bench, site, pytester, ocrbench):
    site.pages(3, **distinct(3))
    bench(site.MODEL, site.DATA, WEIGHTS)
    cut, altered, _ = pytester.path.glob(".ocrbench/predictions/*/*/*.json")
    cut.write_bytes(cut.read_bytes()[:20])
    altered.write_text(altered.read_text().replace("quick", "quack"))
    done = bench(site.MODEL, site.DATA, WEIGHTS)
    assert "2 answers from the model, 1 cache hit," in done.output
    assert "quack" not in str(done.run)
    assert "3 answers" in ocrbench("cache", "--max-days=1")[1]
    assert "0 answers" in ocrbench("cache", "--max-mb=0")[1]


def test_two_runs_share_a_cache(bench, site):
    site.pages(20, **distinct(20))
    command = [sys.executable, "-m", "pytest", site.MODEL, site.DATA, WEIGHTS, "--ocr-score-only"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert "0 answers from the model, 20 cache hits" in bench(*command[3:]).output


def test_a_cache_that_cannot_be_written_is_only_a_note(bench, site):
    site.pages(2).thresholds("[pages.sample]\ncer.max = 0")
    done = bench(site.MODEL, site.DATA, WEIGHTS, "--ocr-cache=pages.jsonl/cache")
    assert (done.ret, done.run["verdict"]) == (0, "pass")
    assert "note: Not all answers were cached" in done.output


def test_a_full_disk_fails_the_run_and_keeps_the_old_files(site, pytester):
    resource = pytest.importorskip("resource")
    command = [sys.executable, "-B", "-m", "pytest", site.REPLAY, site.DATA, "-pno:cacheprovider"]
    command += ["--snapshot-update", "--ocr-json=run.json"]
    site.pages(30)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    files = [pytester.path / "run.json", *pytester.path.glob("ocr_snapshots/*/*")]
    before = [file.read_bytes() for file in files]
    site.pages(30, s00=BAD)
    full = subprocess.run(
        command,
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


def test_replay_reads_a_run_file_with_its_errors(bench, site):
    first = bench(site.pages(3, s01=BAD, s02="raise").MODEL, site.DATA, to="first.json")
    again = bench("--ocr-model=replay:first.json", site.DATA)
    again.result.assert_outcomes(passed=2, errors=1)
    assert (
        again.run["benchmarks"]["pages"]["aggregate"]
        == (first.run["benchmarks"]["pages"]["aggregate"])
    )


def test_fixtures_do_not_reach_the_model_nor_secrets_the_run_file(bench, site, pytester):
    pytester.makepyfile(
        own="""
        import numpy
        from pytest_ocrbench import Prediction

        def read(image, prompt, api_key):
            assert api_key == "hunter2"
            return Prediction(open("answer.txt").read(), tokens=numpy.int64(3))
        """,
        test_own="""
        import pytest

        @pytest.mark.ocr_benchmark("pages")
        def test_pages(ocr_result):
            ocr_result.check()

        @pytest.fixture(autouse=True)
        def elsewhere(monkeypatch, tmp_path):
            monkeypatch.chdir(tmp_path)
        """,
    )
    (pytester.path / "answer.txt").write_text(GOLD)
    model = "--ocr-model=python:own:read", "--ocr-model-option=api_key=hunter2"
    done = bench(*model, site.pages(1).DATA, "test_own.py")
    assert (done.ret, done.samples("pages")["s00"]["tokens"]) == (0, 3)
    assert "hunter2" not in done.output + str(done.run)


def test_an_option_that_is_named_like_a_secret_is_in_the_cache_key(bench, site, pytester):
    pytester.makepyfile(own="def read(image, prompt, stop_token, api_key):\n    return stop_token")
    command = "--ocr-model=python:own:read", site.pages(1).DATA, WEIGHTS

    def answer(token, key):
        options = f"--ocr-model-option=stop_token={token}", f"--ocr-model-option=api_key={key}"
        done = bench(*command, *options)
        return done.samples("pages")["s00"]["prediction"], done.run["usage"]["cache_hits"]

    assert [answer("a", 1), answer("b", 1), answer("b", 2)] == [("a", 0), ("b", 0), ("b", 1)]


def test_an_image_that_is_rewritten_during_a_run_gets_no_other_images_answer(bench, site, pytester):
    site.pages(8, **distinct(8))
    draw(pytester.path / "new.png", BAD)
    with (pytester.path / "model.py").open("a") as model:
        model.write("time.sleep(1)\n")
        model.write("if Path('new.png').exists(): Path('new.png').replace('images/s00.png')\n")
    assert bench(site.MODEL, site.DATA, WEIGHTS).samples("pages")["s00"]["prediction"] == BAD
    site.pages(8, **distinct(8))
    assert bench(site.MODEL, site.DATA, WEIGHTS).samples("pages")["s00"]["prediction"] != BAD


def test_half_an_image_is_an_error_whatever_the_model_tells_pillow(bench, site, pytester):
    image = site.pages(1).path / "images/s00.png"
    image.write_bytes(image.read_bytes()[:60])
    with (pytester.path / "model.py").open("a") as model:
        model.write("from PIL import ImageFile\nImageFile.LOAD_TRUNCATED_IMAGES = True\n")
    assert "truncated" in bench(site.MODEL, site.DATA).samples("pages")["s00"]["error"]


def test_a_tests_own_image_may_be_rewritten_between_questions(bench, site, pytester, workers):
    draw(pytester.path / "one.png", "one")
    draw(pytester.path / "two.png", "two")
    pytester.makepyfile(
        """
        import shutil

        def test_own(ocr_model):
            for name in ("one", "two"):
                assert ocr_model.predict(shutil.copy(f"{name}.png", "page.png"), "") == name
        """
    )
    bench(site.MODEL, WEIGHTS, workers).result.assert_outcomes(passed=1)


def test_a_tests_own_prompt_wins_over_the_models(bench, pytester, workers):
    draw(pytester.path / "one.png", "one")
    pytester.makepyfile(
        echo="def read(image, prompt): return prompt",
        test_own="def test_own(ocr_model): assert ocr_model.predict('one.png', 'mine') == 'mine'",
    )
    done = bench("--ocr-model=python:echo:read", "--ocr-model-option=prompt=preset", workers)
    done.result.assert_outcomes(passed=1)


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_pool_that_a_test_forked_does_not_keep_the_run_from_ending(site, pytester):
    pytester.makepyfile(
        """
        import multiprocessing, pytest

        pools = []

        @pytest.mark.ocr_benchmark("pages")
        def test_pages(ocr_result):
            pools.append(multiprocessing.get_context("fork").Pool(1))
        """
    )
    command = site.MODEL, site.pages(1).DATA, ".", "--ocr-score-only"
    assert pytester.runpytest_subprocess(*command, timeout=30).ret == 0


def test_replay_tells_answers_apart_that_lie_behind_a_link(bench, site, pytester):
    write = (pytester.mkdir("output") / "s00.txt").write_text
    (pytester.mkdir("answers") / "images").symlink_to("../output")
    (pytester.path / "m.csv").write_text(f"image,text\nimages/s00.png,{GOLD}\n")
    prints = set()
    for answer in (GOLD, BAD):
        write(answer)
        done = bench("--ocr-model=replay:answers", "--ocr-data=m.csv")
        assert done.samples("m")["images/s00"]["prediction"] == answer
        prints.add(done.run["model"]["fingerprint"])
    assert len(prints) == 2
