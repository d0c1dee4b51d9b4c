"""A user's function as a metric: through pytest, the command and stored runs."""

import json
import sys
from pathlib import Path
from runpy import run_path

import pytest
from fakes import BAD, GOLD, TYPO, junit
from pages import write
from support import example

from pytest_ocrbench import evaluate, metric
from pytest_ocrbench.scoring.user_metrics import code_digest, source_digest

WEIGHTS = "--ocr-model-option=revision=v1"
CER = "[pages.aggregate]\ncer.max = 0.9\n"
CONFTEST = """
from pathlib import Path
from pytest_ocrbench import metric

WORD = {word!r}

@metric(higher_is_better={higher})
def {name}(answer, sample):
    return {body}

def pytest_ocrbench_metrics():
    return {{"{name}": {name}}}
"""


@pytest.fixture
def define(pytester, monkeypatch):
    """Write a conftest.py with one metric. By default it asks whether the answer has "quick"."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # Two versions may share size and time.

    def rewrite(body="WORD in answer", higher=True, name="has_word", word="quick"):
        pytester.makeconftest(CONFTEST.format(body=body, higher=higher, name=name, word=word))

    rewrite()
    return rewrite


def evaluated(body, higher=True, to="run.json", **settings):
    """Evaluate the site's stored answers with one metric, without the cost of a pytest run."""
    function = eval(f"lambda answer, sample: {body}", {"WORD": "quick"})
    metrics = {"has_word": metric(higher_is_better=higher)(function)}
    run = evaluate("replay:answers.jsonl", "pages.jsonl", metrics=metrics, **settings)
    run.save(to)
    return run


@pytest.mark.usefixtures("define")
def test_it_has_limits_slices_junit_and_a_place_in_the_report(bench, site, pytester):
    site.pages(4, s01=TYPO).thresholds(
        "[pages.sample]\nhas_word.min = 1\n[pages.aggregate]\nhas_word.min = 0.75\n"
        '[pages.by.language."*"]\nhas_word.min = 0.9'
    )
    done = bench(site.REPLAY, site.DATA, "--ocr-report=r.html", "--junitxml=j.xml")
    assert done.gates == {
        "pages.aggregate.has_word": "passed",
        "pages.by.language.Arabic.has_word": "passed",
        "pages.by.language.German.has_word": "failed",
    }
    assert "pages/s01: has_word 0.000 is below the minimum 1" in done.output
    assert done.run["benchmarks"]["pages"]["intervals"]["aggregate"]["has_word"]["high"] == 1
    case = junit(pytester.path / "j.xml")[1]["test_pages[s00]"]
    assert {p.get("name"): p.get("value") for p in case.iter("property")}["has_word"] == "1.0"
    assert "has_word by slice" in (pytester.path / "r.html").read_text()


@pytest.mark.usefixtures("define")
def test_shards_merge_and_runs_compare_without_the_function(bench, site, pytester, ocrbench):
    site.pages(12).thresholds(CER + "[pages.regression]\nhas_word.tolerance = 0.05")
    bench(site.REPLAY, site.DATA, to="old.json")
    site.pages(12, **{f"s0{number}": TYPO for number in range(8)})
    for shard in (1, 2):
        bench(site.REPLAY, site.DATA, f"--ocr-shard={shard}/2", to=f"{shard}.json")
    (pytester.path / "conftest.py").unlink()
    assert ocrbench("merge", "1.json", "2.json", "-o", "new.json")[0] == 1, "it has no baseline"
    code, output = ocrbench("compare", "old.json", "new.json")
    assert (code, "has_word went from 1.000 to 0.333" in output) == (1, True)


@pytest.mark.parametrize("change", ["its file", "a file that it reads"])
def test_changed_code_never_reuses_old_scores(bench, site, pytester, ocrbench, define, change):
    """The old function finds half of the pages wrong, and the new one none of them."""
    half = {"s00": TYPO, "s01": TYPO, "s02": TYPO}
    site.pages(**half).thresholds(
        CER + "has_word.min = 0.1\n[pages.regression]\nhas_word.tolerance = 0"
    )
    (word := pytester.path / "word.txt").write_text("quick")
    if change == "a file that it reads":
        define("Path('word.txt').read_text() in answer")
    command = site.MODEL, site.DATA, WEIGHTS
    assert bench(*command, to="old.json").run["gates"][1]["value"] == 0.5
    word.write_text("fox")
    if change != "a file that it reads":
        define(word="fox")

    from_stored = bench(*command, "-k", "gate")
    assert from_stored.run["gates"][1]["value"] == 1
    compared = bench(*command, "--ocr-baseline=old.json")
    change_found = compared.run["benchmarks"]["pages"]["changes"]["aggregate"]["has_word"]
    assert (compared.run["verdict"], change_found["old"]) == ("pass", 1)
    assert ocrbench("compare", "old.json", "run.json")[0] == 0
    bench(*command)
    code, output = ocrbench("compare", "old.json", "run.json")
    assert (code, "no sample has has_word in both runs" in output) == (1, True)


def test_shards_of_different_code_do_not_merge(bench, site, ocrbench, define):
    bench(site.pages().REPLAY, site.DATA, "--ocr-shard=1/2", to="1.json")
    define(word="fox")
    bench(site.REPLAY, site.DATA, "--ocr-shard=2/2", to="2.json")
    code, output = ocrbench("merge", "1.json", "2.json", "-o", "run.json")
    assert (code, "has_word@" in output) == (4, True)


@pytest.mark.usefixtures("define")
def test_compare_does_not_hold_old_scores_against_mended_gold(bench, site, ocrbench):
    site.pages().thresholds("[pages.regression]\nhas_word.tolerance = 0")
    bench(site.REPLAY, site.DATA, to="old.json")
    bench(site.edit("s00", text=TYPO).REPLAY, site.DATA)
    code, output = ocrbench("compare", "old.json", "run.json", "--require-pass")
    assert (code, "has has_word for s00." in output) == (1, True)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (at "),
        ("float('nan')", "it gave nan"),
        ("float('-inf')", "it gave -inf"),
        ("'1'", "it gave '1'"),
        ("__import__('sys').exit(0)", "SystemExit"),
    ],
)
def test_a_fault_is_that_samples_error(bench, site, define, fault, words):
    define(f"{fault} if sample.id == 's01' else 1")
    site.pages(3).thresholds(CER + "[pages.sample]\nblocking = false")
    done = bench(site.REPLAY, site.DATA)
    done.result.assert_outcomes(passed=3, errors=1)
    broken = done.samples("pages")["s01"]
    assert (done.run["verdict"], broken["prediction"], broken["scores"]["cer"]) == ("fail", GOLD, 0)
    assert broken["error"].startswith('the metric "has_word" failed')
    assert words in broken["error"]


@pytest.mark.parametrize(
    ("body", "higher", "thresholds", "answer", "verdict"),
    [
        ("WORD in answer", True, "[pages.sample]\nhas_word.min = 1", GOLD, "pass"),
        ("WORD in answer", True, "[pages.aggregate]\nhas_word.min = 0.5", TYPO, "pass"),
        ("len(answer)", False, "[pages.sample]\nhas_word.max = 60", GOLD, "pass"),
        ("-len(answer)", True, "[pages.aggregate]\nhas_word.min = -60", GOLD, "pass"),
        # Nothing could fail these.
        ("1", True, "[pages.aggregate]\nhas_word.min = -1", GOLD, "incomplete"),
        ("WORD in answer", True, "[pages.aggregate]\nhas_word.min = 0", GOLD, "incomplete"),
        ("None", True, CER + "[pages.sample]\nhas_word.min = 1", GOLD, "incomplete"),
        ("None", True, CER + "has_word.min = 1", GOLD, "fail"),
        ("1", True, CER + "[pages.sample]\ntokens.max = 5", GOLD, "incomplete"),
        # A blank or looping page meets these.
        ("'x' in answer", False, "[pages.sample]\nhas_word.max = 1", "", "incomplete"),
        ("len(answer)", False, "[pages.aggregate]\nhas_word.max = 60", "", "incomplete"),
        ("WORD in answer", True, "[pages.sample]\nhas_word.min = 1", "quick " * 40, "incomplete"),
        ("1 if answer else None", True, "[pages.aggregate]\nhas_word.min = 1", "", "incomplete"),
    ],
)
def test_what_counts_as_evidence(site, body, higher, thresholds, answer, verdict):
    site.pages(4, s01=answer).thresholds(thresholds)
    run = evaluated(body, higher)
    assert run.verdict == verdict, run.reasons
    assert "more than 100%" not in run.summary()
    pages = json.loads(Path("run.json").read_text())["benchmarks"]["pages"]
    for name, ends in pages["intervals"]["aggregate"].items():
        assert ends["low"] <= pages["aggregate"][name] <= ends["high"]


def test_a_limit_on_seconds_is_no_evidence(site):
    site.pages(4).thresholds("[pages.aggregate]\nseconds.max = 0.9")
    assert evaluate(lambda image, prompt: GOLD, "pages.jsonl").verdict == "incomplete"


def test_a_sample_that_drops_out_of_a_compared_metric_is_no_pass(site):
    body = "1 if WORD in answer else None"
    site.pages().thresholds("[pages.regression]\nhas_word.tolerance = 0")
    evaluated(body, to="old.json")
    site.pages(s01=TYPO)
    assert evaluated(body, baseline="old.json").verdict == "incomplete"


@pytest.mark.parametrize("scale", [0.001, 1, 100])
def test_a_metrics_scale_does_not_change_the_verdict(site, scale):
    body = f"{scale} * (1 if WORD in answer else 0.5)"
    line = f'has_word = {{ tolerance = {0.06 * scale}, by = ["language"] }}'
    site.pages(20).thresholds(f"[pages.regression]\n{line}")
    evaluated(body, to="old.json")
    site.pages(20, s01=TYPO, s03=TYPO)
    assert evaluated(body, baseline="old.json").verdict == "incomplete"


def test_a_regression_gate_on_a_score_of_0_is_no_evidence(bench, site):
    site.pages(2, s00=TYPO, s01=TYPO).thresholds("[pages.regression]\nexact_match.tolerance = 0")
    bench(site.REPLAY, site.DATA, to="old.json")
    done = bench(site.pages(2, s00=BAD, s01=BAD).REPLAY, site.DATA, "--ocr-baseline=old.json")
    assert done.run["verdict"] == "incomplete"


def test_accepting_keeps_limits_of_another_scale_and_holds_known_failures_to_them(
    bench, site, ocrbench, define
):
    define("len(answer)", higher=False)
    mine = "has_word = { max = 58 }\nseconds = { max = 30 }\n"
    site.pages(8, s01=BAD).thresholds(f"[pages.sample]\n{mine}[pages.aggregate]\n{mine}")
    bench(site.MODEL, site.DATA)
    assert ocrbench("accept", "run.json")[0] == 0
    assert (site.path / "thresholds.toml").read_text().count(mine) == 2
    weekly = site.MODEL, site.DATA, "--ocr-baseline=baseline.json"
    assert bench(*weekly).run["verdict"] == "pass"
    site.pages(8, s01=BAD.replace(" ", "  "))
    done = bench(*weekly)
    assert done.samples("pages")["s01"]["outcome"] == "failed"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cer", "that name is taken"),
        ("Seconds", "is taken"),
        ("count", "is taken"),
        ("é", "letters"),
    ],
)
def test_a_name_that_would_clash_is_refused(bench, site, define, name, words):
    define(name=name)
    done = bench(site.pages().REPLAY, site.DATA)
    assert (done.ret, words in done.output) == (4, True)


@pytest.mark.parametrize(
    ("returned", "words"),
    [("{'mine': len}", "@metric(higher_is_better=True)"), ("[len]", "must return a dict")],
)
def test_a_hook_that_returns_something_else_is_a_usage_error(
    bench, site, pytester, returned, words
):
    pytester.makeconftest(f"def pytest_ocrbench_metrics(): return {returned}")
    done = bench(site.pages().REPLAY, site.DATA)
    assert (done.ret, words in done.output) == (4, True)


def test_an_entry_point_scores_the_benchmarks_that_it_names(bench, site, pytester):
    source = CONFTEST.format(body="1", higher="True, benchmarks='pages'", name="one", word="")
    pytester.makepyfile(their_metrics=source)
    installed = pytester.mkdir("theirs-1.dist-info")
    (installed / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[pytest_ocrbench.metrics]\none = their_metrics:one"
    )
    done = bench(site.pages(2).REPLAY, site.DATA, "--ocr-data=more=pages.jsonl", "-n1", apart=True)
    figures = {name: one["aggregate"].get("one") for name, one in done.run["benchmarks"].items()}
    assert figures == {"pages": 1, "more": None}


def test_changed_prices_fail_numbers_and_the_docs_metric_but_not_cer(bench, pytester):
    receipt = "Rope and tar, delivered to the harbour\nTOTAL {}.50"
    write(pytester.path, {"receipts/a.txt": receipt.format(8), "dearer/a.txt": receipt.format(9)})
    pytester.makeconftest(example("def prices"))
    (pytester.path / "thresholds.toml").write_text(example("prices = "))
    assert bench("--ocr-model=replay:dearer", "--ocr-data=receipts").gates == {
        "receipts.aggregate.cer": "passed",
        "receipts.aggregate.numbers": "failed",
        "receipts.aggregate.prices": "failed",
    }


def test_a_kinder_helper_in_another_file_does_not_let_a_worse_run_through(site, ocrbench):
    """Every answer has changed, so no score can show that the code has."""

    def run(word, to, **answers):
        write(site.path, {f"{word}.py": f"has = lambda answer: {word!r} in answer"})
        function = eval("lambda answer, sample: has(answer)", run_path(f"{word}.py"))
        metrics = {"has_word": metric(higher_is_better=True)(function)}
        site.pages(2, **answers).thresholds(CER + "[pages.regression]\nhas_word.tolerance = 0")
        evaluate("replay:answers.jsonl", "pages.jsonl", metrics=metrics).save(to)

    run("quick", "old.json")
    run("fox", "new.json", s00=TYPO, s01=TYPO)
    code, output = ocrbench("compare", "old.json", "new.json", "--new-images")
    assert (code, "no sample has has_word in both runs" in output) == (1, True)


SOURCE = """
LIMIT = 3
def function(answer, sample): return len(answer) > LIMIT
class Callable:
    def __call__(self, answer, sample): return LIMIT
"""
NAMING = """
import functools, re, helpers

PATTERN, WORDS, UNUSED, KEYS = re.compile("a+"), {"one", "two", "four"}, 1, 7

class Weights:
    KEYS = KEYS
    def __init__(self, size): self.size = size
    def apply(self): return self.size * self.factor() + self.KEYS
    @staticmethod
    def factor(): return FACTOR

FACTOR = 2
weights = Weights(3)

@functools.cache
def cached(text): return len(text) + 4

def make(limit):
    def function(answer, sample, scale, margin=5):
        found = [PATTERN.match(word) for word in WORDS]
        return found, cached(answer), helpers.clean(answer), weights.apply(), limit, function
    return function

function = functools.partial(make(6), scale=8)
"""


@pytest.fixture
def digest_in(tmp_path, monkeypatch):
    def digest_of(folder, old="", new=""):
        files = {"mine.py": NAMING, "helpers.py": "def clean(text): return text.strip()"}
        write(tmp_path / folder, {name: text.replace(old, new) for name, text in files.items()})
        monkeypatch.syspath_prepend(tmp_path / folder)
        function = run_path(str(tmp_path / folder / "mine.py"))["function"]
        del sys.modules["helpers"]
        return code_digest(function)

    return digest_of


@pytest.mark.parametrize(
    "old", ['"a+', '"four', "FACTOR = 2", "s(3", ", 7", "+ 4", "margin=5", "(6", "=8", "strip"]
)
def test_whatever_a_function_names_counts_in_its_digest(digest_in, old):
    assert digest_in("a") != digest_in("b", old, old + "1")


def test_the_folder_and_other_lines_do_not_and_stored_digests_still_match(digest_in):
    assert digest_in("a") == digest_in("b", "}, 1,", "}, 2,") == "ef8848eb"


@pytest.mark.parametrize("name", ["function", "Callable", "Callable()"])
def test_code_without_a_file_counts_by_what_it_compiles_to(name):
    def digest_of(limit):
        exec(
            SOURCE.replace("LIMIT = 3", "").replace("LIMIT", limit),
            module := {"__name__": "__main__"},
        )
        return code_digest(eval(name, module))

    assert digest_of("3") == digest_of("3") != digest_of("4")


def test_the_digest_in_the_keys_of_stored_answers_stays(tmp_path):
    function = run_path(str(write(tmp_path, {"a.py": SOURCE}) / "a.py"))["function"]
    assert source_digest(function) == "9ea6c3a6"
