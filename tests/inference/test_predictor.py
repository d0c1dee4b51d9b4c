"""What spares the model a question: the cache, an equal question, or a replay."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from fakes import BAD, GOLD, TYPO, distinct, draw

from pytest_ocrbench import evaluate

WEIGHTS = "--ocr-model-option=revision=v1"


@pytest.mark.parametrize("weights", [[], [WEIGHTS]], ids=["uncached", "cached"])
def test_identical_questions_are_inferred_once(bench, site, weights):
    site.pages(7, s02=BAD, s04="raise", s05=BAD, s06="raise")
    done = bench(site.MODEL, site.DATA, *weights)
    assert len(site.calls("read")) == 3
    samples = list(done.samples("pages").values())
    assert [one["prediction"] for one in samples] == [GOLD, GOLD, BAD, GOLD, "", BAD, ""]
    assert [at for at, one in enumerate(samples) if one["outcome"] == "error"] == [4, 6]
    assert "2 answers from the model, 0 cache hits, 4 repeated questions" in done.output


def test_each_of_two_equally_damaged_images_is_named(bench, site):
    site.pages(2)
    for name in ("s00", "s01"):
        (site.path / f"images/{name}.png").write_bytes(b"")
    for name, sample in bench(site.MODEL, site.DATA).samples("pages").items():
        assert f"{name}.png: the file is damaged" in sample["error"]


def test_a_copy_gets_no_answer_from_an_image_that_changed_before_it_was_read(bench, site):
    site.pages(2)
    with (site.path / "model.py").open("a") as model:
        model.write("\nimport shutil\nshutil.copy('other.png', 'images/s00.png')\n")
    draw(site.path / "other.png", BAD)
    done = bench(site.MODEL, site.DATA, WEIGHTS)
    assert "s00.png was read for this sample too" in done.samples("pages")["s01"]["error"]
    assert not list(site.path.glob(".ocrbench/predictions/*/*/*"))


def test_the_cache_knows_weights_image_prompt_and_settings(bench, site, pytester):
    site.pages(2, **distinct(2))
    (pytester.path / "prompt.txt").write_text("Read it.")

    def asked(*arguments):
        before = len(site.calls("read")), len(site.calls("load"))
        assert bench(site.MODEL, site.DATA, *arguments).run["benchmarks"]["pages"]["scored"] == 2
        return len(site.calls("read")) - before[0], len(site.calls("load")) - before[1]

    assert [asked(), asked(WEIGHTS)] == [(2, 1)] * 2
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

    def run(_):
        return evaluate("python:model:read", "pages.jsonl", model_options={"revision": "v1"})

    with ThreadPoolExecutor(2) as threads:
        assert not any(row["error"] for one in threads.map(run, "ab") for row in one.rows())
    assert "0 answers from the model, 20 cache hits" in bench(site.MODEL, site.DATA, WEIGHTS).output


def test_a_cache_that_cannot_be_written_is_only_a_note(bench, site):
    site.pages(2).thresholds("[pages.sample]\ncer.max = 0")
    done = bench(site.MODEL, site.DATA, WEIGHTS, "--ocr-cache=pages.jsonl/cache")
    assert (done.ret, done.run["verdict"]) == (0, "pass")
    assert "note: Not all answers were cached" in done.output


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
        model.write("if Path('new.png').exists(): Path('new.png').replace('images/s00.png')\n")
    assert bench(site.MODEL, site.DATA, WEIGHTS).samples("pages")["s00"]["prediction"] == BAD
    site.pages(8, **distinct(8))
    assert bench(site.MODEL, site.DATA, WEIGHTS).samples("pages")["s00"]["prediction"] != BAD


def test_a_tests_own_image_may_be_rewritten_between_questions(bench, site, pytester):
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
    bench(site.MODEL, WEIGHTS).result.assert_outcomes(passed=1)


def test_a_tests_own_prompt_wins_over_the_models(bench, pytester):
    draw(pytester.path / "one.png", "one")
    pytester.makepyfile(
        echo="def read(image, prompt): return prompt",
        test_own="def test_own(ocr_model): assert ocr_model.predict('one.png', 'mine') == 'mine'",
    )
    done = bench("--ocr-model=python:echo:read", "--ocr-model-option=prompt=preset")
    done.result.assert_outcomes(passed=1)


def test_replay_reads_a_run_file_with_its_errors(bench, site):
    first = bench(site.pages(3, s01=BAD, s02="raise").MODEL, site.DATA, to="first.json")
    again = bench("--ocr-model=replay:first.json", site.DATA)
    again.result.assert_outcomes(passed=2, errors=1)
    assert (
        again.run["benchmarks"]["pages"]["aggregate"]
        == (first.run["benchmarks"]["pages"]["aggregate"])
    )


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


@pytest.mark.parametrize(
    "model", [["--ocr-model=python:model:read", WEIGHTS], ["--ocr-model=replay:answers.jsonl"]]
)
def test_a_gate_scores_the_stored_answers_of_samples_that_did_not_run(bench, site, model):
    site.pages(4, s01=TYPO, s03=GOLD.upper()).thresholds("[pages.aggregate]\ncer.max = 0.1")
    whole = bench(*model, site.DATA)
    reads = site.calls("read")
    again = bench(*model, site.DATA, "--lf")
    assert (again.ret, again.samples("pages")) == (1, {})
    assert again.run["gates"][0]["value"] == whole.run["gates"][0]["value"]
    rescored = bench(*model, site.DATA, "--lf", "--ocr-option=normalize=case")
    assert (rescored.ret, rescored.run["verdict"]) == (0, "incomplete")
    assert rescored.run["gates"][0]["value"] == 1 / (4 * len(GOLD))
    assert site.calls("read") == reads
    uncached = bench(*model, site.DATA, "-k", "gate or s00", "--ocr-no-cache")
    assert "judged on 1 of 4" in uncached.run["gates"][0]["message"]
